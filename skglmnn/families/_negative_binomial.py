"""The negative binomial family."""

from dataclasses import dataclass
from typing import Any

from .._numba.jit import inline
from .._numba.vector_math import log, log1p, polynomial
from ._base import Family, Mean, Support, Terms, through, x_log_x

# The Bernoulli numbers of Stirling's series, which is exact to rounding from _SHIFT upwards.
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730}
_SHIFT = 10
_log_gamma_tail = polynomial([value / (m * (m - 1)) for m, value in _BERNOULLI.items()])
_digamma_tail = polynomial([value / m for m, value in _BERNOULLI.items()])
_trigamma_tail = polynomial(list(_BERNOULLI.values()))


@inline
def _stirling_remainders(x: float) -> tuple[float, float, float, float]:
    """Return x (x + 1) ... up to the shift, and the small terms of log gamma and its slopes."""
    product, slope, bend = 1.0, 0.0, 0.0
    for step in range(_SHIFT):
        factor = x + step
        product, slope, bend = product * factor, slope * factor + product, bend * factor + 2 * slope
    slope, bend = slope / product, bend / product
    small = 1.0 / (x + _SHIFT)
    square = small * small
    return (
        product,
        small * _log_gamma_tail(square),
        -0.5 * small - square * _digamma_tail(square) - slope,
        square * (0.5 + small * _trigamma_tail(square)) + slope * slope - bend,
    )


@inline
def _log_rising(x: float, y: float) -> tuple[float, float, float]:
    """Return log gamma(x + y) - log gamma(x) and two derivatives in x, exact for huge x too."""
    low, high = _stirling_remainders(x), _stirling_remainders(x + y)
    start = x + _SHIFT
    growth = log1p(y / start)
    leading = (start - 0.5) * growth + y * (log(start + y) - 1.0)
    return (
        leading + high[1] - low[1] - log(high[0] / low[0]),
        growth + high[2] - low[2],
        high[3] - low[3] - y / (start * (start + y)),
    )


@inline
def _with_derivatives(loss: float, y: float, mean: Mean, theta: float) -> Terms:
    mu = mean.plain[0]
    reciprocal = 1.0 / (mu + theta)
    share = theta * reciprocal
    observed = share * mu * (y + theta) * reciprocal
    return through(mean.log, loss, share * (mu - y), observed, share * mu)


@dataclass(frozen=True)
class NegativeBinomial(Family):
    """Overdispersed counts, with variance ``mean + mean**2 / theta``.

    Parameters
    ----------
    theta : float or None, default=None
        None estimates it by maximum likelihood. For counts that vary no more than Poisson's, the
        estimate stops at 1e8 times the larger of one and the mean.
    """

    theta: float | None = None

    name = "negative_binomial"
    links = ("log", "identity", "sqrt")
    support = Support(low=0.0)
    has_dispersion = False
    _extra = "theta"

    def __post_init__(self) -> None:
        self._check_field("theta", low=0.0)

    def variance(self, mu: Any) -> Any:
        return mu + mu**2 / self.theta

    def _extra_range(self, mean: float, variance: float) -> tuple[float, float]:
        return mean**2 / max(variance - mean, 0.1 * mean**2), 1e8 * max(mean, 1.0)

    def _terms(self: Any, y: float, mean: Mean) -> Terms:
        mu, theta = mean.plain[0], self.theta
        spread = log1p(abs(y - mu) / (theta + (mu if mu < y else y)))
        loss = x_log_x(y) - y * mean.log[0] - (y + theta) * (spread if mu < y else -spread)
        return _with_derivatives(loss, y, mean, theta)

    def _likelihood_terms(self: Any, y: float, mean: Mean) -> tuple[float, ...]:
        mu, theta = mean.plain[0], self.theta
        rising, digamma, trigamma = _log_rising(theta, y)
        spread = log1p(mu / theta)
        loss = _log_rising(1.0, y)[0] - rising + theta * spread
        loss += y * (log(theta) + spread - mean.log[0])
        reciprocal = 1.0 / (mu + theta)
        excess = (y - mu) * reciprocal
        gradient = theta * (spread + excess - digamma)
        curvature = gradient - theta * (theta * (trigamma + excess * reciprocal) + mu * reciprocal)
        mixed = -theta * excess * mu * reciprocal * mean.log[1]
        return _with_derivatives(loss, y, mean, theta) + (gradient, curvature, mixed)
