"""Link functions: how a model's mean follows from its linear predictor eta."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy.special

from ._numba.jit import inline
from ._numba.vector_math import erfcx, exp, expm1, like, log, log1p

__all__ = [
    "CLogLog",
    "Identity",
    "Inverse",
    "InverseSquared",
    "Link",
    "Log",
    "Logit",
    "Probit",
    "Sqrt",
]

#: A value with its first and second derivatives in eta.
Jet = tuple[Any, Any, Any]


@dataclass(frozen=True)
class Link:
    """Base class of links.

    A subclass defines the static methods `link` and `inverse`. numba compiles `inverse`, so it
    may use arithmetic, `math` and NumPy's scalar functions. Override `complement`, `log_inverse`
    and `log_complement` where the mean rounds to 0 or 1 in the tails.

    Attributes
    ----------
    name : str
        The name in messages and tables.
    eta_min : float
        The loss is infinite where eta is below this.

    Examples
    --------
    >>> class Cube(Link):
    ...     link = staticmethod(np.cbrt)
    ...     @staticmethod
    ...     def inverse(eta):
    ...         return eta**3, 3 * eta**2, 6 * eta
    """

    name: ClassVar[str] = "link"
    eta_min: ClassVar[float] = -math.inf

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__.lower())

    @staticmethod
    def link(mu: Any) -> Any:
        """Return eta for a mean, or for an array of means."""
        raise NotImplementedError

    @staticmethod
    def inverse(eta: Any) -> Jet:
        """Return the mean at one eta, and its first and second derivatives."""
        raise NotImplementedError

    @staticmethod
    def complement(eta: Any, mean: Jet) -> Any:
        """Return 1 - mean, given the result of `inverse`."""
        return 1.0 - mean[0]

    @staticmethod
    def log_inverse(eta: Any, mean: Jet) -> Jet:
        """Return log(mean) and its two derivatives, given the result of `inverse`."""
        slope = mean[1] / mean[0]
        return log(mean[0]), slope, mean[2] / mean[0] - slope * slope

    @staticmethod
    def log_complement(eta: Any, mean: Jet) -> Jet:
        """Return log(1 - mean) and its two derivatives, given the result of `inverse`."""
        slope = mean[1] / (mean[0] - 1.0)
        return log1p(-mean[0]), slope, mean[2] / (mean[0] - 1.0) - slope * slope


class Identity(Link):
    """The mean is eta."""

    @staticmethod
    def link(mu: Any) -> Any:
        return mu

    @staticmethod
    def inverse(eta: Any) -> Jet:
        return eta, like(eta, 1), like(eta, 0)


class Log(Link):
    """The mean is exp(eta), so effects multiply."""

    @staticmethod
    def link(mu: Any) -> Any:
        return np.log(mu)

    @staticmethod
    def inverse(eta: Any) -> Jet:
        mu = exp(eta)
        return mu, mu, mu

    @staticmethod
    def log_inverse(eta: Any, mean: Jet) -> Jet:
        return eta, 1.0, 0.0


@inline
def log_logistic(eta: Any) -> Jet:
    """Return the log of the logistic function, and its two derivatives."""
    zero, one = like(eta, 0), like(eta, 1)
    odds = exp(-abs(eta))
    larger = one / (one + odds)
    value = (eta if eta < zero else zero) - log1p(odds)
    return value, (one if eta < zero else odds) * larger, -odds * larger * larger


class Logit(Link):
    """The mean is the logistic function of eta; with several classes, the softmax."""

    @staticmethod
    def link(mu: Any) -> Any:
        return scipy.special.logit(mu)

    @staticmethod
    def inverse(eta: Any) -> Jet:
        one = like(eta, 1)
        odds = exp(-abs(eta))
        larger = one / (one + odds)
        mu = (odds if eta < like(eta, 0) else one) * larger
        slope = odds * larger * larger
        return mu, slope, slope * (one - mu - mu)

    @staticmethod
    def complement(eta: Any, mean: Jet) -> Any:
        odds = exp(-abs(eta))
        return (1.0 if eta < 0.0 else odds) * (1.0 / (1.0 + odds))

    @staticmethod
    def log_inverse(eta: Any, mean: Jet) -> Jet:
        return log_logistic(eta)

    @staticmethod
    def log_complement(eta: Any, mean: Jet) -> Jet:
        value, slope, bend = log_logistic(-eta)
        return value, -slope, bend


@inline
def _normal_tail(z: Any) -> tuple[Any, Any]:
    """Return the normal density, and the probability beyond |z| over that density."""
    density = exp(like(z, -0.5) * (z * z)) * like(z, 0.3989422804014327)
    return density, erfcx(abs(z) * like(z, 0.7071067811865476)) * like(z, 1.2533141373155003)


@inline
def normal_cdf(z: Any) -> Jet:
    """Return the standard normal distribution function, and its two derivatives."""
    density, mills = _normal_tail(z)
    tail = density * mills
    return tail if z < like(z, 0) else like(z, 1) - tail, density, -z * density


@inline
def log_normal_cdf(z: Any) -> Jet:
    """Return the log of the standard normal distribution function, and its two derivatives."""
    density, mills = _normal_tail(z)
    tail = density * mills
    lower, upper = log(mills) - 0.5 * (z * z) - 0.9189385332046727, log1p(-tail)
    slope = (1.0 if z < 0.0 else density) / (mills if z < 0.0 else 1.0 - tail)
    # Far to the left, slope + z cancels.
    return lower if z < 0.0 else upper, slope, -1.0 if z < -1e4 else -slope * (slope + z)


class Probit(Link):
    """The mean is the standard normal distribution function of eta."""

    @staticmethod
    def link(mu: Any) -> Any:
        return scipy.special.ndtri(mu)

    @staticmethod
    def inverse(eta: Any) -> Jet:
        return normal_cdf(eta)

    @staticmethod
    def complement(eta: Any, mean: Jet) -> Any:
        return normal_cdf(-eta)[0]

    @staticmethod
    def log_inverse(eta: Any, mean: Jet) -> Jet:
        return log_normal_cdf(eta)

    @staticmethod
    def log_complement(eta: Any, mean: Jet) -> Jet:
        value, slope, bend = log_normal_cdf(-eta)
        return value, -slope, bend


class CLogLog(Link):
    """The mean is 1 - exp(-exp(eta)): the chance of at least one Poisson event."""

    @staticmethod
    def link(mu: Any) -> Any:
        return np.log(-np.log1p(-mu))

    @staticmethod
    def inverse(eta: Any) -> Jet:
        rate = exp(700.0 if eta > 700.0 else eta)
        slope = rate * exp(-rate)
        return -expm1(-rate), slope, slope * (1.0 - rate)

    @staticmethod
    def complement(eta: Any, mean: Jet) -> Any:
        return exp(-exp(eta))

    @staticmethod
    def log_inverse(eta: Any, mean: Jet) -> Jet:
        rate = exp(700.0 if eta > 700.0 else eta)
        low, high, slope = log(mean[0]), log1p(-exp(-rate)), mean[1] / mean[0]
        if eta < -18.0:
            return eta - 0.5 * rate, 1.0 - 0.5 * rate, -0.5 * rate
        return low if eta < 0.0 else high, slope, slope * (1.0 - rate - slope)

    @staticmethod
    def log_complement(eta: Any, mean: Jet) -> Jet:
        rate = exp(eta)
        return -rate, -rate, -rate


class Sqrt(Link):
    """The mean is the square of a positive eta."""

    eta_min = 0.0

    @staticmethod
    def link(mu: Any) -> Any:
        return np.sqrt(mu)

    @staticmethod
    def inverse(eta: Any) -> Jet:
        return eta * eta, 2.0 * eta, 2.0


class Inverse(Link):
    """The mean is 1 / eta."""

    @staticmethod
    def link(mu: Any) -> Any:
        return np.divide(1.0, mu)

    @staticmethod
    def inverse(eta: Any) -> Jet:
        mu = 1.0 / eta
        return mu, -mu * mu, 2.0 * mu * mu * mu


class InverseSquared(Link):
    """The mean is 1 / sqrt(eta)."""

    name = "inverse_squared"
    eta_min = 0.0

    @staticmethod
    def link(mu: Any) -> Any:
        return np.divide(1.0, np.square(mu))

    @staticmethod
    def inverse(eta: Any) -> Jet:
        mu = 1.0 / np.sqrt(eta)
        slope = -0.5 * mu * mu * mu
        return mu, slope, -1.5 * slope * mu * mu


LINKS: dict[str, Link] = {
    link.name: link()
    for link in (Identity, Log, Logit, Probit, CLogLog, Sqrt, Inverse, InverseSquared)
}
