"""Tobit's distribution: a normal with a point mass at each limit."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from .base import Law, Tails

# Beyond this many deviations the normal's density and tail are zero in float64.
_FAR = 40.0


class CensoredNormal(Law):
    """`weight` counts equal rows."""

    def __init__(self, likelihood: Any, eta: np.ndarray, weight: Any = 1.0) -> None:
        family = likelihood.family
        self.likelihood, self.eta, self.weight, self.sigma = likelihood, eta, weight, family.sigma
        self.left = -np.inf if family.left is None else family.left
        self.right = np.inf if family.right is None else family.right

    def censor(self, values: np.ndarray) -> np.ndarray:
        return values.clip(self.left, self.right)

    def quantile(self, q: float) -> np.ndarray:
        return self.censor(self.eta + self.sigma * ndtri(q))

    def sample(self, generator: Any, n_draws: int) -> np.ndarray:
        return self.censor(generator.normal(self.eta, self.sigma, (n_draws, *self.eta.shape)))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return -self.weight * self.likelihood.loss(y, self.eta)

    def tails(self, y: np.ndarray) -> Tails:
        z = (self.censor(y) - self.eta) / self.sigma
        below, above, low, high = ndtr(z), ndtr(-z), y <= self.left, y >= self.right
        return below * ~low, below * low + above * high, above * ~high

    def limits(self) -> tuple[np.ndarray, ...]:
        """Return both limits in deviations from eta, then the standard normal density at each."""
        ends = [
            ((end - self.eta) / self.sigma).clip(-_FAR, _FAR) for end in (self.left, self.right)
        ]
        return *ends, *(np.exp(-0.5 * end * end) / np.sqrt(2 * np.pi) for end in ends)

    def uncensored_share(self) -> np.ndarray:
        """Return the probability between the limits, which is also the mean's slope in eta."""
        low, high = self.limits()[:2]
        return np.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low))

    def variance(self) -> np.ndarray:
        low, high, low_density, high_density = self.limits()
        # Moments about the nearest point within the limits, so that the tails do not cancel.
        origin, inside = np.clip(0.0, low, high), self.uncensored_share()
        first = low_density - high_density - origin * inside
        second = (1 + origin**2) * inside
        second += (low - 2 * origin) * low_density - (high - 2 * origin) * high_density
        for gap, mass in ((low - origin, ndtr(low)), (high - origin, ndtr(-high))):
            first, second = first + gap * mass, second + gap * gap * mass
        return self.sigma**2 * (second - first * first).clip(0)
