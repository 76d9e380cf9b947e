"""Tweedie's distribution, for the powers at which it is none of SciPy's."""

from typing import Any

import numpy as np

from . import tweedie_contour, tweedie_series
from .base import Law, Tails
from .interpolation import interpolated

_MAX_STEPS = 200
# Above power 2, a draw of more parts than this is slower than the search for a quantile.
_MOST_PARTS = 300


class TweedieLaw(Law):
    """y is `scale` times an x with the mean `rate * shape`. Both are negative above power 2."""

    def __init__(self, power: float, mean: np.ndarray, dispersion: Any) -> None:
        self.shape = (2 - power) / (power - 1)
        self.rate = mean ** (2 - power) / (dispersion * (2 - power))
        self.scale = dispersion * (power - 1) * mean ** (power - 1)
        self.standard: Any = tweedie_series if power < 2 else tweedie_contour

    def _chance_of_zero(self, rate: np.ndarray) -> np.ndarray:
        return np.exp(-rate) if self.shape > 0 else np.zeros(rate.shape)

    def _log_quantile(self, q: Any, rate: np.ndarray) -> np.ndarray:
        """Solve for positive quantiles of x by Newton's method, within a bracket that shrinks."""
        rows, shape, standard = np.arange(len(rate)), self.shape, self.standard
        low, high = np.full(len(rate), -700.0), np.log(rate * shape / (1 - q))
        point, q = standard.guess(q, rate, shape).clip(low, high), np.broadcast_to(q, len(rate))
        for _ in range(_MAX_STEPS):
            here, own, level = point[rows], rate[rows], q[rows]
            below, above = standard.tails(np.exp(here), own, shape)
            below -= level - self._chance_of_zero(own)
            excess = np.where(level < 0.5, below, 1 - level - above)
            low, high = np.where(excess < 0, here, low), np.where(excess > 0, here, high)
            with np.errstate(all="ignore"):
                newton = here - excess / np.exp(standard.log_density(np.exp(here), own, shape))
            is_inside = (newton >= low) & (newton <= high) & (np.abs(newton - here) < 50)
            point[rows] = np.where(is_inside, newton, np.maximum((low + high) / 2, high - 50))
            # The error after a Newton step is about its square, in units of the spread.
            is_met = is_inside & (np.abs(newton - here) * np.sqrt(1 + own * shape) < 1e-5)
            going = ~is_met & (high - low > 1e-13)
            rows, low, high = rows[going], low[going], high[going]
            if len(rows) == 0:
                break
        return point

    def quantile(self, q: float) -> np.ndarray:
        result, positive = np.zeros(self.rate.shape), self._chance_of_zero(self.rate) < q
        # Near the least rate with a positive quantile, the latter is a power of the excess.
        least, sign = (-np.log(q), 1) if self.shape > 0 else (0.0, -1)
        logs = interpolated(
            lambda excess: self._log_quantile(q, least + sign * np.exp(excess)),
            np.log((sign * self.rate[positive] - least).clip(1e-300)),
        )
        result[positive] = np.exp(logs)
        return result * self.scale

    def sample(self, generator: Any, n_draws: int) -> np.ndarray:
        rate = np.broadcast_to(self.rate, (n_draws, *self.rate.shape))
        if self.shape > 0:
            return generator.gamma(generator.poisson(rate) * self.shape, self.scale)
        x, is_few = np.empty(rate.shape), (rate < 0) & (rate > -_MOST_PARTS)
        x[is_few] = tweedie_contour.draw(generator, rate[is_few], self.shape)
        if not is_few.all():
            levels = generator.random(np.count_nonzero(~is_few)).clip(1e-17)
            x[~is_few] = np.exp(self._log_quantile(levels, rate[~is_few]))
        return x * self.scale

    def _positive(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Mark the positive amounts that the model allows, and return their x and rates."""
        rows = (y > 0) & (self.rate != 0)
        return rows, y[rows] / self.scale[rows], self.rate[rows]

    def log_density(self, y: np.ndarray) -> np.ndarray:
        result, (rows, x, rate) = np.where(y > 0, -np.inf, -self.rate), self._positive(y)
        result[rows] = self.standard.log_density(x, rate, self.shape) - np.log(y[rows])
        return result

    def tails(self, y: np.ndarray) -> Tails:
        nothing, (rows, x, rate) = self._chance_of_zero(self.rate), self._positive(y)
        below, above = np.zeros(y.shape), 1 - nothing
        below[rows], above[rows] = self.standard.tails(x, rate, self.shape)
        return below + nothing * (y > 0), nothing * (y == 0), above
