"""Families whose variance is a power of the mean. The loss is half the deviance."""

from dataclasses import dataclass
from typing import Any

from .._numba.vector_math import exp, log
from ._base import Family, Mean, Support, Terms, through, x_log_x


class Gaussian(Family):
    """Real numbers with constant variance: least squares."""

    links = ("identity", "log", "sqrt", "inverse")

    def variance(self, mu: Any) -> Any:
        return mu**0

    def _terms(self, y: float, mean: Mean) -> Terms:
        error = mean.plain[0] - y
        return through(mean.plain, 0.5 * error * error, error, 1.0, 1.0)


class Poisson(Family):
    """Counts or rates, with variance equal to the mean."""

    links = ("log", "identity", "sqrt", "inverse")
    support = Support(low=0.0)
    has_dispersion = False

    def variance(self, mu: Any) -> Any:
        return mu

    def _terms(self, y: float, mean: Mean) -> Terms:
        mu = mean.plain[0]
        return through(mean.log, x_log_x(y) - y * mean.log[0] + (mu - y), mu - y, mu, mu)


class Gamma(Family):
    """Positive amounts, with variance proportional to the square of the mean."""

    links = ("log", "identity", "sqrt", "inverse")
    support = Support(low=0.0, closed=False)

    def variance(self, mu: Any) -> Any:
        return mu**2

    def _terms(self, y: float, mean: Mean) -> Terms:
        ratio = y / mean.plain[0]
        return through(mean.log, ratio - 1.0 - log(ratio), 1.0 - ratio, ratio, 1.0)


class InverseGaussian(Family):
    """Positive amounts, with variance proportional to the cube of the mean."""

    name = "inverse_gaussian"
    support = Support(low=0.0, closed=False)

    def variance(self, mu: Any) -> Any:
        return mu**3

    def _terms(self, y: float, mean: Mean) -> Terms:
        mu = mean.plain[0]
        reciprocal = 1.0 / (mu if mu > 0.0 else 0.0)
        gap = 1.0 - y * reciprocal
        observed = (1.0 - 2.0 * gap) * reciprocal
        return through(mean.log, 0.5 * gap * gap / y, gap * reciprocal, observed, reciprocal)


_WHOLE_POWERS: dict[float, Family] = {0: Gaussian(), 1: Poisson(), 2: Gamma(), 3: InverseGaussian()}


@dataclass(frozen=True)
class Tweedie(Family):
    """Amounts with variance proportional to ``mean ** power``.

    Parameters
    ----------
    power : float, default=1.5
        Zero, or at least one. Between 1 and 2, y is a Poisson number of gamma amounts and may be
        exactly zero. 0, 1, 2 and 3 are the gaussian, Poisson, gamma and inverse gaussian.
    """

    power: float = 1.5

    def __post_init__(self) -> None:
        self._check_field("power")
        if self.power is None or (self.power < 1 and self.power != 0):
            raise ValueError(f"Tweedie's power must be 0 or at least 1; got {self.power!r}.")

    @property
    def support(self) -> Support:
        return Support(low=0.0, closed=self.power < 2) if self.power else Support()

    def variance(self, mu: Any) -> Any:
        return mu**self.power

    def _equivalent(self) -> Family:
        return _WHOLE_POWERS.get(self.power, self)

    def _terms(self, y: float, mean: Mean) -> Terms:
        one_less, two_less = 1.0 - self.power, 2.0 - self.power
        tilt = exp(one_less * mean.log[0])
        seen, fitted = y * tilt, mean.plain[0] * tilt
        own = exp(two_less * log(y))
        loss = (own - two_less * seen + one_less * fitted) * (1.0 / (one_less * two_less))
        return through(mean.log, loss, fitted - seen, two_less * fitted - one_less * seen, fitted)
