"""The Tobit family: a censored normal."""

import math
from dataclasses import dataclass
from typing import Any

from .._numba.jit import inline
from .._numba.vector_math import log
from ..links import log_normal_cdf, normal_cdf
from ._base import Family, Mean


@inline
def _expected_excess(z: float) -> float:
    """Return the mean of max(0, z + standard normal noise)."""
    below, density, _ = normal_cdf(z)
    return z * below + density


@dataclass(frozen=True)
class Tobit(Family):
    """A normal variable with mean eta, seen only between two limits.

    Rows at or beyond a limit count as censored. The loss is the negative log-likelihood.

    Parameters
    ----------
    left, right : float or None, default=0.0 and None
        The limits; None for no limit.
    sigma : float or None, default=None
        The standard deviation before censoring. None estimates it by maximum likelihood.
    """

    left: float | None = 0.0
    right: float | None = None
    sigma: float | None = None

    links = ("identity",)
    has_dispersion = False
    _extra = "sigma"

    def __post_init__(self) -> None:
        self._check_field("left")
        self._check_field("right")
        self._check_field("sigma", low=0.0)
        if self.left is not None and self.right is not None and self.left >= self.right:
            raise ValueError(f"Tobit's left ({self.left}) must be below right ({self.right}).")

    def variance(self: Any, mu: Any) -> Any:
        """Return the variance before censoring."""
        return self.sigma**2 * mu**0

    def _extra_range(self, mean: float, variance: float) -> tuple[float, float]:
        return math.sqrt(variance), math.inf

    # In compiled code a limit of None is NaN, with which every comparison is false.

    def _expectation(self: Any, mu: float) -> float:
        below, above = (self.left - mu) / self.sigma, (mu - self.right) / self.sigma
        # From the nearest point within the limits, so that the tails do not cancel.
        inside = self.left if below > 0.0 else self.right if above > 0.0 else mu
        raised, lowered = _expected_excess(-abs(below)), _expected_excess(-abs(above))
        raised = 0.0 if math.isnan(self.left) else raised
        lowered = 0.0 if math.isnan(self.right) else lowered
        return inside + self.sigma * (raised - lowered)

    def _likelihood_terms(self: Any, y: float, mean: Mean) -> tuple[float, ...]:
        left, right, precision = self.left, self.right, 1.0 / self.sigma
        z_slope = precision if y >= right else -precision
        z = (mean.plain[0] - (left if y <= left else right if y >= right else y)) * z_slope
        value, slope, bend = log_normal_cdf(z)
        log_density = -0.5 * z * z - 0.9189385332046727 + log(precision)
        if not ((y <= left) | (y >= right)):
            value, slope, bend = log_density, -z, -1.0
        seen = 0.0 if (y <= left) | (y >= right) else 1.0
        curvature = -bend * precision * precision
        turn = bend * z + slope
        return (
            -value, -slope * z_slope, curvature, curvature,
            slope * z + seen, -turn * z, turn * z_slope,
        )  # fmt: skip
