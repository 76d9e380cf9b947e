"""Each family's distribution, from SciPy where it has it.

A row of weight w is the average of w units, so its variance is dispersion * V(mean) / w.
"""

from typing import Any

import numpy as np
from scipy import stats
from scipy.special import betainccinv, betaincinv, betaln, gammainccinv, gammaln, ndtri, xlogy

from .. import families
from ..families._likelihood import Likelihood
from .base import Law, Tails
from .censored import CensoredNormal
from .interpolation import interpolated, tabulated
from .tweedie import TweedieLaw

_LOG_ROOT = 0.5 * np.log(2 * np.pi)


class Continuous(Law):
    """`location + scale * standard`, where `standard` is a SciPy distribution.

    One with an argument is positive, and has no location.
    """

    standard: Any

    def __init__(self, arguments: Any, scale: Any, location: Any = 0) -> None:
        self.arguments, self.scale, self.location = arguments, scale, location

    def quantile(self, q: float) -> np.ndarray:
        if not self.arguments or np.size(self.arguments[0]) == 1:
            return self.location + self.scale * self.standard.ppf(q, *self.arguments)
        (shapes,) = self.arguments
        with np.errstate(divide="ignore", invalid="ignore"):
            logs = interpolated(
                lambda x: np.log(self.standard.ppf(q, np.exp(x))), np.log(shapes).ravel()
            )
        return self.scale * np.exp(logs).reshape(shapes.shape)

    def tails(self, y: np.ndarray) -> Tails:
        x = (y - self.location) / self.scale
        return self.standard.cdf(x, *self.arguments), 0.0, self.standard.sf(x, *self.arguments)


class Normal(Continuous):
    standard = stats.norm

    def sample(self, generator: Any, n_draws: int) -> np.ndarray:
        draws = generator.standard_normal((n_draws, *self.location.shape))
        return self.location + self.scale * draws

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return -0.5 * ((y - self.location) / self.scale) ** 2 - (np.log(self.scale) + _LOG_ROOT)


class GammaAmounts(Continuous):
    standard = stats.gamma

    def sample(self, generator: Any, n_draws: int) -> np.ndarray:
        return self.scale * generator.standard_gamma(*self.arguments, (n_draws, *self.scale.shape))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        x, (shape,) = y / self.scale, self.arguments
        return shape * np.log(x) - x - np.log(y) - gammaln(shape)


class WaldAmounts(Continuous):
    standard = stats.invgauss

    def sample(self, generator: Any, n_draws: int) -> np.ndarray:
        (mean,) = self.arguments
        return self.scale * generator.wald(mean, 1.0, (n_draws, *mean.shape))

    def log_density(self, y: np.ndarray) -> np.ndarray:
        x, (mean,) = y / self.scale, self.arguments
        return -0.5 * (x / mean - 1) ** 2 / x - 1.5 * np.log(x) - (np.log(self.scale) + _LOG_ROOT)


class Counted(Law):
    """A count of SciPy's, divided by `units`."""

    standard: Any
    #: The method of a NumPy generator that draws it.
    drawn_by: str

    def __init__(self, likelihood: Likelihood, eta: np.ndarray, mean: Any, units: Any) -> None:
        self.likelihood, self.eta, self.mean, self.units = likelihood, eta, mean, units

    def arguments(self) -> tuple[Any, ...]:
        raise NotImplementedError

    def steps_passed(self, q: float, counts: np.ndarray, *arguments: Any) -> np.ndarray:
        """Return how many of some rising counts have a distribution function below q, by row."""
        raise NotImplementedError

    def log_saturated(self, y: np.ndarray, count: np.ndarray) -> Any:
        """Return the log probability of y, were it the mean."""
        raise NotImplementedError

    def quantile(self, q: float) -> np.ndarray:
        *shared, own = self.arguments()
        if all(np.size(argument) == 1 for argument in shared):
            shared = [np.ravel(argument)[0] for argument in shared]
            least, most = np.sort(self.standard.ppf(q, *shared, [own.min(), own.max()]))
            if most - least < own.size:
                # The points at which the quantile steps up are far fewer to find than the rows.
                counts = self.steps_passed(q, np.arange(least, most), *shared, own)
                return (least + counts) / self.units
        return self.standard.ppf(q, *self.arguments()) / self.units

    def sample(self, generator: Any, n_draws: int) -> np.ndarray:
        size = n_draws, *self.mean.shape
        return getattr(generator, self.drawn_by)(*self.arguments(), size) / self.units

    def log_density(self, y: np.ndarray) -> np.ndarray:
        # The loss is exact far in the tails, and the gamma function extends it between counts.
        loss = self.likelihood.loss(y, self.eta)
        return self.log_saturated(y, y * self.units) - self.units * loss

    def tails(self, y: np.ndarray) -> Tails:
        count, arguments = _whole(y * self.units, "y * weight / dispersion"), self.arguments()
        below, above = self.standard.cdf(count - 1, *arguments), self.standard.sf(count, *arguments)
        return below, self.standard.pmf(count, *arguments), above


def _whole(values: Any, name: str) -> np.ndarray:
    rounded = np.rint(values)
    if not np.allclose(values, rounded, rtol=1e-6, atol=1e-3):
        example = np.ravel(values)[np.abs(values - rounded).argmax()]
        raise ValueError(f"{name} must be whole counts for this family, but holds {example:g}.")
    return rounded.astype(np.int64)


class PoissonCounts(Counted):
    standard, drawn_by = stats.poisson, "poisson"

    def arguments(self) -> tuple[Any, ...]:
        return (self.units * self.mean,)

    def quantile(self, q: float) -> np.ndarray:
        (rate,) = self.arguments()
        if (is_huge := rate > 1e9).any():
            # SciPy's search fails for these, but a normal with a term for skew is as exact.
            normal = np.ceil(rate + ndtri(q) * np.sqrt(rate) + (ndtri(q) ** 2 - 4) / 6)
            return np.where(is_huge, normal, self.standard.ppf(q, rate * ~is_huge)) / self.units
        return super().quantile(q)

    def steps_passed(self, q: float, counts: np.ndarray, *arguments: Any) -> np.ndarray:
        return np.searchsorted(gammainccinv(counts + 1, q), arguments[0])

    def log_saturated(self, y: np.ndarray, count: np.ndarray) -> Any:
        return tabulated(lambda n: xlogy(n, n) - n - gammaln(n + 1), count)


class NegativeBinomialCounts(Counted):
    standard, drawn_by = stats.nbinom, "negative_binomial"

    def arguments(self) -> tuple[Any, ...]:
        theta = self.likelihood.parameters[0]
        return self.units * theta, theta / (theta + self.mean)

    def steps_passed(self, q: float, counts: np.ndarray, *arguments: Any) -> np.ndarray:
        size, chance = arguments
        return np.searchsorted(-betaincinv(size, counts + 1, q), -chance)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        theta = self.likelihood.parameters[0]
        count, size = y * self.units, theta * self.units

        def log_ways(n: np.ndarray) -> np.ndarray:
            return -np.log(n + size) - betaln(n + 1, size)

        ways = log_ways(count) if np.ndim(size) else tabulated(log_ways, count)
        odds = self.mean / theta
        return ways + xlogy(count, odds) - (count + size) * np.log1p(odds)


class BinomialCounts(Counted):
    standard, drawn_by = stats.binom, "binomial"

    def arguments(self) -> tuple[Any, ...]:
        return _whole(self.units, "sample_weight"), self.mean

    def steps_passed(self, q: float, counts: np.ndarray, *arguments: Any) -> np.ndarray:
        n_trials, chance = arguments
        return np.searchsorted(betainccinv(counts + 1, n_trials - counts, q), chance)

    def log_saturated(self, y: np.ndarray, count: np.ndarray) -> Any:
        if ((y == 0) | (y == 1)).all():
            return 0.0
        misses = self.units - count
        ways = gammaln(self.units + 1) - gammaln(count + 1) - gammaln(misses + 1)
        return ways + xlogy(count, y) + xlogy(misses, 1 - y)


class Classes(Law):
    """Class numbers, for one target or several labels. `weight` counts equal rows."""

    def __init__(self, likelihood: Likelihood, eta: np.ndarray, weight: Any) -> None:
        self.likelihood, self.eta, self.weight = likelihood, eta, weight

    def _probabilities(self) -> np.ndarray:
        """Return rows x targets x classes."""
        flat = self.likelihood.probabilities(self.eta)
        return flat.reshape(len(self.eta), -1, flat.shape[1])

    def sample(self, generator: Any, n_draws: int) -> np.ndarray:
        shares = self._probabilities()
        uniform = generator.random((n_draws, *shares.shape[:2]))
        edge, numbers = np.zeros(shares.shape[:2]), np.zeros(uniform.shape, dtype=np.intp)
        for number in range(shares.shape[2] - 1):
            edge += shares[:, :, number]
            numbers += uniform >= edge
        return numbers

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return -self.weight * self.likelihood.loss(y, self.eta)

    def tails(self, y: np.ndarray) -> Tails:
        probabilities = self._probabilities()
        side = np.sign(np.arange(probabilities.shape[-1]) - y[..., None])
        below, at, above = ((probabilities * (side == sign)).sum(axis=-1) for sign in (-1, 0, 1))
        return below, at, above


class Given(Law):
    """The frozen SciPy distribution that a user's family returns."""

    def __init__(self, frozen: Any, shape: tuple[int, ...]) -> None:
        self.frozen, self.shape, self.is_discrete = frozen, shape, hasattr(frozen.dist, "pmf")

    def quantile(self, q: float) -> np.ndarray:
        return self.frozen.ppf(q)

    def sample(self, generator: Any, n_draws: int) -> np.ndarray:
        return self.frozen.rvs(size=(n_draws, *self.shape), random_state=generator)

    def log_density(self, y: np.ndarray) -> np.ndarray:
        return self.frozen.logpmf(y) if self.is_discrete else self.frozen.logpdf(y)

    def tails(self, y: np.ndarray) -> Tails:
        if self.is_discrete:
            return self.frozen.cdf(y - 1), self.frozen.pmf(y), self.frozen.sf(y)
        return self.frozen.cdf(y), 0.0, self.frozen.sf(y)


def has_law(family: Any) -> bool:
    """Say whether a family has a distribution: a user's may give only a variance."""
    is_special = isinstance(family, families.Multinomial | families.Tobit)
    return is_special or family._terms is not None or hasattr(family, "distribution")


def _checked_mean(likelihood: Likelihood, eta: np.ndarray) -> np.ndarray:
    mean, (low, high, closed) = likelihood.mean(eta), likelihood.family.support
    is_valid = (mean >= low) & (mean <= high) if closed else (mean > low) & (mean < high)
    if not (is_valid := is_valid & np.isfinite(mean)).all():
        raise ValueError(
            f"Under link={likelihood.link.name!r} a row's mean is {mean[~is_valid][0]:g}, "
            f"for which the {likelihood.family.name} family has no distribution."
        )
    return mean


def law_of(
    likelihood: Likelihood, eta: np.ndarray, dispersion: Any, weight: Any, classifies: bool = False
) -> Law:
    """Return the distribution of y at eta (rows x k); the weights are a column, or a number."""
    family: Any = likelihood.family
    if not has_law(family):
        raise ValueError(
            f"The {family.name} family gives only a variance and a deviance. Add a method "
            "distribution(mean, dispersion) that returns a frozen SciPy distribution."
        )
    if classifies or likelihood.is_multinomial:
        return Classes(likelihood, eta, weight)
    if isinstance(family, families.Tobit):
        return CensoredNormal(likelihood, eta, weight)
    if not np.all(np.asarray(dispersion) > 0):
        raise ValueError(
            f"dispersion_ is {dispersion}: the model fits its training rows exactly, or has as "
            "many coefficients as rows. Set dispersion_ from the residuals of other rows."
        )
    mean, spread = _checked_mean(likelihood, eta), dispersion / weight
    if hasattr(family, "distribution"):
        return Given(family.distribution(mean, spread), mean.shape)
    match family._equivalent():
        case families.Gaussian():
            return Normal((), np.sqrt(spread), mean)
        case families.Gamma():
            return GammaAmounts((1 / spread,), mean * spread)
        case families.InverseGaussian():
            return WaldAmounts((mean * spread,), 1 / spread)
        case families.Poisson():
            return PoissonCounts(likelihood, eta, mean, 1 / spread)
        case families.NegativeBinomial():
            return NegativeBinomialCounts(likelihood, eta, mean, weight)
        case families.Binomial():
            return BinomialCounts(likelihood, eta, mean, weight)
    return TweedieLaw(family.power, mean, spread)
