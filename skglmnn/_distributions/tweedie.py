"""Tweedie's distribution for a power between 1 and 2: a Poisson number of gamma amounts.

Everything is a sum over that number. Amounts are in units of the gamma's scale, so a row is known
by the Poisson's rate alone.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import gammainc, gammaincc, gammaincinv, gammaln

from .base import Law, Tails

_GRID = 2048
_MAX_STEPS = 200


def _series(x: np.ndarray, rate: np.ndarray, shape: float) -> Iterator[tuple[Any, ...]]:
    """Yield rows, a number of amounts for each, and the log of that number's weight.

    The terms that matter lie in a bell around a known peak. Where it is wide, every few terms
    times their spacing give the same sum to rounding, so the work does not grow with the rate.
    """
    log_rate = np.log(rate)
    peak = np.exp((log_rate + shape * np.log(x / shape)) / (1 + shape))
    spacing = np.maximum(1, np.floor(0.5 * np.sqrt(peak / (1 + shape))))
    count = np.maximum(1, np.floor(peak - 8 * np.sqrt(peak)))
    last, constant = peak + 8 * np.sqrt(peak) + 6, np.log(spacing) - rate
    rows = np.arange(len(x))
    while len(rows):
        yield rows, count, count * log_rate[rows] - gammaln(count + 1) + constant[rows]
        count = count + spacing[rows]
        going = count <= last[rows]
        rows, count = rows[going], count[going]


def _log_density(x: np.ndarray, rate: np.ndarray, shape: float) -> np.ndarray:
    """Return the log density of log x."""
    total, log_x = np.full(len(x), -np.inf), np.log(x)
    for rows, count, log_weight in _series(x, rate, shape):
        term = log_weight + count * shape * log_x[rows] - gammaln(count * shape)
        total[rows] = np.logaddexp(total[rows], term)
    return total - x


def _tails(x: np.ndarray, rate: np.ndarray, shape: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities of a positive amount below x, and of one above."""
    is_low, near = x < rate * shape, np.zeros(len(x))
    for side, tail in ((is_low, gammainc), (~is_low, gammaincc)):
        own, total = x[side], np.zeros(side.sum())
        for rows, count, log_weight in _series(own, rate[side], shape):
            total[rows] += np.exp(log_weight) * tail(count * shape, own[rows])
        near[side] = total
    far = -np.expm1(-rate) - near
    return np.where(is_low, near, far), np.where(is_low, far, near)


def _start(q: float, rate: np.ndarray, shape: float) -> np.ndarray:
    """Guess log quantiles by the gamma with the moments of the positive amounts.

    Many rows share its error, which is smooth in the rate, so it is measured on a grid.
    """
    positive = -np.expm1(-rate)
    mean = rate * shape / positive
    scale = 1 + shape - mean * np.exp(-rate)
    guess = np.log((scale * gammaincinv(mean / scale, 1 - (1 - q) / positive)).clip(1e-300))
    if len(rate) <= _GRID:
        return guess
    # Near the least rate with a positive quantile, the latter is a power of the excess.
    excess = np.log((rate + np.log(q)).clip(1e-300))
    order = np.argsort(excess)[np.linspace(0, len(rate) - 1, _GRID).astype(np.intp)]
    errors = _log_quantile(q, rate[order], shape) - guess[order]
    return guess + np.interp(excess, excess[order], errors)


def _log_quantile(q: float, rate: np.ndarray, shape: float) -> np.ndarray:
    """Solve for positive quantiles by Newton's method, within a bracket that shrinks."""
    point, rows = _start(q, rate, shape), np.arange(len(rate))
    low, high = np.full(len(rate), -700.0), np.log(rate * shape / (1 - q))
    point = point.clip(low, high)
    for _ in range(_MAX_STEPS):
        here, own = point[rows], rate[rows]
        below, above = _tails(np.exp(here), own, shape)
        excess = below - (q - np.exp(-own)) if q < 0.5 else (1 - q) - above
        low, high = np.where(excess < 0, here, low), np.where(excess > 0, here, high)
        with np.errstate(all="ignore"):
            newton = here - excess / np.exp(_log_density(np.exp(here), own, shape))
        is_inside = (newton >= low) & (newton <= high) & (np.abs(newton - here) < 50)
        point[rows] = np.where(is_inside, newton, np.maximum((low + high) / 2, high - 50))
        # The error after a Newton step is about its square, in units of the spread.
        is_met = is_inside & (np.abs(newton - here) * np.sqrt(1 + own * shape) < 1e-5)
        going = ~is_met & (high - low > 1e-13)
        rows, low, high = rows[going], low[going], high[going]
        if len(rows) == 0:
            break
    return point


class CompoundPoisson(Law):
    def __init__(self, power: float, mean: np.ndarray, dispersion: Any) -> None:
        self.shape = (2 - power) / (power - 1)
        self.rate = mean ** (2 - power) / (dispersion * (2 - power))
        self.scale = dispersion * (power - 1) * mean ** (power - 1)

    def quantile(self, q: float) -> np.ndarray:
        result, positive = np.zeros(self.rate.shape), np.exp(-self.rate) < q
        result[positive] = np.exp(_log_quantile(q, self.rate[positive], self.shape))
        return result * self.scale

    def sample(self, generator: Any, n_draws: int) -> np.ndarray:
        counts = generator.poisson(self.rate, (n_draws, *self.rate.shape))
        return generator.gamma(counts * self.shape, self.scale)

    def _positive(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Mark the positive amounts that the model allows, and return their sizes and rates."""
        rows = (y > 0) & (self.rate > 0)
        return rows, y[rows] / self.scale[rows], self.rate[rows]

    def log_density(self, y: np.ndarray) -> np.ndarray:
        result, (rows, x, rate) = np.where(y > 0, -np.inf, -self.rate), self._positive(y)
        result[rows] = _log_density(x, rate, self.shape) - np.log(y[rows])
        return result

    def tails(self, y: np.ndarray) -> Tails:
        nothing, (rows, x, rate) = np.exp(-self.rate), self._positive(y)
        below, above = np.zeros(y.shape), -np.expm1(-self.rate)
        below[rows], above[rows] = _tails(x, rate, self.shape)
        return below + nothing * (y > 0), nothing * (y == 0), above
