"""A family with its link: the one object through which models meet either."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from .._numba.jit import OutVector, Vector, kernel
from .._numba.pointers import call, pointer
from ..links import LINKS, Identity, Link
from . import _compiled
from ._base import Family
from ._classes import Binomial, Multinomial, log_softmax, softmax_mean, softmax_terms
from ._dispersion import Gamma, Gaussian, InverseGaussian, Poisson, Tweedie
from ._negative_binomial import NegativeBinomial
from ._tobit import Tobit

FAMILIES: dict[str, Family] = {
    family.name: family()
    for family in (
        Gaussian, Binomial, Multinomial, Poisson, Gamma, InverseGaussian, Tweedie,
        NegativeBinomial, Tobit,
    )
}  # fmt: skip


def resolve_family(family: Any) -> Family:
    """Turn the `family` parameter into an object."""
    if isinstance(family, Family):
        return family
    if isinstance(family, str) and family in FAMILIES:
        return FAMILIES[family]
    raise ValueError(f"family must be a Family object or one of {list(FAMILIES)}; got {family!r}.")


def resolve_link(link: Any, family: Family) -> Link:
    """Turn the `link` parameter into an object, and refuse one that does not suit the family."""
    if isinstance(link, str):
        link = LINKS.get(family.links[0] if link == "auto" else link, link)
    if not isinstance(link, Link):
        raise ValueError(f"link must be 'auto', a Link object or one of {[*LINKS]}; got {link!r}.")
    built_in = link == LINKS.get(link.name)
    if link.name not in family.links if built_in else isinstance(family, Multinomial | Tobit):
        raise ValueError(
            f"link={link.name!r} does not suit the {family.name} family, "
            f"which takes {list(family.links)}."
        )
    return link


@kernel
def _call_terms(
    address: int, n: int, k: int, y: Vector, eta: Vector, parameters: Vector, out: OutVector
) -> None:
    call(address, n, k, pointer(y), pointer(eta), pointer(parameters), pointer(out))


@kernel
def _call_mean(address: int, n: int, k: int, eta: Vector, fields: Vector, out: OutVector) -> None:
    call(address, n, k, pointer(eta), pointer(fields), pointer(out))


def _flat(values: Any) -> np.ndarray:
    return np.ascontiguousarray(values, dtype=np.float64).ravel()


def finished(eta: np.ndarray, address: int, parameters: np.ndarray, width: int) -> np.ndarray:
    """Return the rows of `width` numbers that a routine makes of eta (rows x k)."""
    out = np.empty((len(eta), width))
    _call_mean(address, *eta.shape, _flat(eta), parameters, out.ravel())
    return out


@dataclasses.dataclass(frozen=True)
class Likelihood:
    """The loss of y given eta: half the deviance, or the negative log-likelihood.

    The latter serves Tobit, and a negative binomial while `estimates_extra` is set. "Extra" is
    always the log of theta or sigma. Multinomial y holds class numbers as floats.
    """

    family: Family
    link: Link
    estimates_extra: bool = False

    @classmethod
    def resolve(cls, family: Any, link: Any) -> Likelihood:
        """Build it from an estimator's parameters."""
        family = resolve_family(family)
        unknown = family._extra is not None and getattr(family, family._extra) is None
        return cls(family, resolve_link(link, family), unknown)

    def __reduce__(self) -> tuple[Any, ...]:
        # The cached addresses mean nothing in another process.
        return type(self), tuple(getattr(self, field.name) for field in dataclasses.fields(self))

    @property
    def is_multinomial(self) -> bool:
        return isinstance(self.family, Multinomial)

    @functools.cached_property
    def is_quadratic(self) -> bool:
        return type(self.family._equivalent()) is Gaussian and type(self.link) is Identity

    @property
    def is_deviance(self) -> bool:
        """Whether the loss is half a deviance."""
        return not (self.estimates_extra or isinstance(self.family, Tobit))

    @property
    def extra_index(self) -> int:
        """Where in `parameters` the estimated theta or sigma sits; -1 if there is none."""
        names = _compiled.field_names(type(self.family))
        return names.index(str(self.family._extra)) if self.estimates_extra else -1

    @functools.cached_property
    def parameters(self) -> np.ndarray:
        """The family's fields as routines read them, with NaN for None."""
        names = _compiled.field_names(type(self.family))
        return np.array([getattr(self.family, name) for name in names] or [0], dtype=np.float64)

    def _kinds(self, family: Family) -> tuple[Any, Any]:
        """Routines are compiled for classes, and read an instance's fields as they run."""
        return type(family), type(self.link)

    @functools.cached_property
    def terms_address(self) -> int:
        """The routine (n, k, y, eta, parameters, out); k is 1 except for multinomial."""
        if self.is_multinomial:
            return softmax_terms.address
        return _compiled.terms_routine(
            *self._kinds(self.family._equivalent()), not self.is_deviance
        ).address

    @functools.cached_property
    def mean_address(self) -> int:
        """The routine (n, k, eta, parameters, out); `out` must not be `eta`."""
        if self.is_multinomial:
            return softmax_mean.address
        return _compiled.mean_routine(*self._kinds(self.family)).address

    def probability_address(self, logarithm: bool = False) -> int:
        """The routine like `mean_address` that writes a probability for each class."""
        if self.is_multinomial:
            return (log_softmax if logarithm else softmax_mean).address
        return _compiled.two_class_routine(self._kinds(self.family)[1], logarithm).address

    def with_extra(self, extra: float) -> Likelihood:
        """Return a copy whose theta or sigma is exp(extra)."""
        changes: dict[str, Any] = {str(self.family._extra): math.exp(extra)}
        return dataclasses.replace(self, family=dataclasses.replace(self.family, **changes))

    def extra_range(self, mean: float, variance: float) -> tuple[float, float]:
        """Return a start and a ceiling for the extra, from the moments of y."""
        start, ceiling = self.family._extra_range(mean, variance)
        return math.log(start), math.log(ceiling)

    def terms(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """Return the unweighted planes of `_compiled`, each flat."""
        k = eta.shape[1] if self.is_multinomial else 1
        n = eta.size // k
        if y.size != n:
            raise ValueError(f"y has {y.size} values, but the model predicts {n}.")
        planes = np.empty((4 if self.is_deviance else _compiled.N_PLANES, eta.size))
        _call_terms(self.terms_address, n, k, _flat(y), _flat(eta), self.parameters, planes.ravel())
        return planes

    def loss(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """Return the loss of each entry of y."""
        return self.terms(y, eta)[_compiled.LOSS, : y.size].reshape(y.shape)

    def mean(self, eta: np.ndarray) -> np.ndarray:
        """Return the mean of y, in the shape of eta."""
        k = eta.shape[1] if self.is_multinomial else 1
        return finished(eta.reshape(-1, k), self.mean_address, self.parameters, k).reshape(
            eta.shape
        )

    def probabilities(self, eta: np.ndarray, logarithm: bool = False) -> np.ndarray:
        """Return one column for each class."""
        k = eta.shape[1] if self.is_multinomial else 1
        address = self.probability_address(logarithm)
        return finished(eta.reshape(-1, k), address, self.parameters, max(k, 2))

    def check_support(self, smallest: float, largest: float) -> None:
        """Refuse a y with values that the family cannot produce."""
        low, high, closed = self.family.support
        for value in (smallest, largest):
            if not (low <= value <= high if closed else low < value < high):
                wanted = f"{'at least' if closed else 'above'} {low:g}"
                wanted += f" and {'at most' if closed else 'below'} {high:g}" * (high < math.inf)
                raise ValueError(
                    f"y is outside the range of the {self.family.name} family: "
                    f"it must be {wanted}, but holds {value:g}."
                )

    def check_target(self, smallest: float, largest: float) -> None:
        """Refuse a y that is outside the support, or for which no finite model is best."""
        self.check_support(smallest, largest)
        low, high, _ = self.family.support
        if isinstance(self.family, Tobit):
            left, right = self.parameters[:2]
            if largest <= left or smallest >= right:
                raise ValueError(f"Every y is censored by {self.family}: there is nothing to fit.")
            if smallest == largest and self.estimates_extra:
                raise ValueError("y is constant, so Tobit's sigma cannot be estimated.")
        elif largest == low or smallest == high:
            raise ValueError(
                f"y is all {'zero' if largest == 0 else f'{largest:g}'}, "
                f"for which the {self.family.name} family has no finite fit."
            )

    def check_exposure(self) -> None:
        """Refuse an exposure with a link under which the mean does not grow in step with it."""
        if self.link.name not in ("log", "cloglog"):
            raise ValueError(
                f"exposure needs link='log' or link='cloglog', not {self.link.name!r}. "
                "Use offset for a term on the scale of the link."
            )
