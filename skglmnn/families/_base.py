"""What a family must say about itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, NamedTuple

from .._numba.jit import inline
from .._numba.vector_math import log
from ..links import Jet

#: One row's loss, then its gradient, observed curvature and expected curvature in eta.
Terms = tuple[Any, Any, Any, Any]


class Support(NamedTuple):
    """The values that y may take.

    Parameters
    ----------
    low, high : float
        The ends of the range.
    closed : bool
        Whether y may equal a finite end.
    """

    low: float = -math.inf
    high: float = math.inf
    closed: bool = True


class Mean(NamedTuple):
    """A row's mean on three scales. The compiler drops those that a family does not read."""

    plain: Jet
    log: Jet
    log_complement: Jet


@dataclass(frozen=True)
class Family:
    """Base class of families.

    A subclass defines `variance` and `unit_deviance`. numba compiles both, so they may use
    arithmetic, `math`, NumPy's scalar functions, and the numeric fields of a frozen dataclass.

    Attributes
    ----------
    name : str
        The name in messages and tables.
    links : tuple of str
        The built-in links that suit the family, the default first.
    support : Support
        The values that y may take.
    has_dispersion : bool
        Whether the variance of y is `variance` times an unknown factor.

    Examples
    --------
    >>> class Geometric(Family):
    ...     support = Support(low=0.0)
    ...     def variance(self, mu):
    ...         return mu * (1 + mu)
    ...     def unit_deviance(self, y, mu):
    ...         own = y * math.log(y / mu) if y > 0 else 0.0
    ...         return 2 * (own - (1 + y) * math.log((1 + y) / (1 + mu)))
    """

    name: ClassVar[str] = "family"
    links: ClassVar[tuple[str, ...]] = ("log", "identity", "sqrt", "inverse", "inverse_squared")
    has_dispersion: ClassVar[bool] = True

    # The field that is estimated by maximum likelihood when it is None.
    _extra: ClassVar[str | None] = None
    # Exact `Terms` from (family, y, mean), in place of those derived from the variance.
    _terms: ClassVar[Callable[..., Any] | None] = None
    # `Terms` of the negative log-likelihood, followed by its gradient and curvature in the log
    # of the extra field, and its mixed derivative.
    _likelihood_terms: ClassVar[Callable[..., Any] | None] = None

    def __init_subclass__(cls) -> None:
        own = vars(cls)
        cls.name = own.get("name", cls.__name__.lower())
        if "unit_deviance" in own and "_terms" not in own:
            cls._terms = None

    @property
    def support(self) -> Support:
        return Support()

    def variance(self, mu: Any) -> Any:
        """Return the variance of y at a mean, up to the dispersion."""
        raise NotImplementedError

    def unit_deviance(self, y: float, mu: float) -> float:
        """Return one row's deviance. Built-in families compute theirs from eta instead."""
        raise NotImplementedError

    def _expectation(self, mu: float) -> float:
        """Return the mean of y, given the inverse link of eta."""
        return mu

    def _equivalent(self) -> Family:
        """Return the family whose formulas serve this one."""
        return self

    def _extra_range(self, mean: float, variance: float) -> tuple[float, float]:
        """Return a start and a ceiling for the extra field, from the moments of y."""
        raise NotImplementedError

    def _check_field(self, field: str, low: float = -math.inf) -> None:
        value = getattr(self, field)
        if value is not None and not (isinstance(value, Real) and low < float(value) < math.inf):
            wanted = "a finite number" if low == -math.inf else f"a number above {low:g}"
            raise ValueError(f"{type(self).__name__}'s {field} must be {wanted}; got {value!r}.")


@inline
def through(jet: Jet, loss: float, gradient: float, observed: float, expected: float) -> Terms:
    """Turn derivatives in the value of `jet` into derivatives in eta."""
    squared = jet[1] * jet[1]
    return loss, gradient * jet[1], observed * squared + gradient * jet[2], expected * squared


@inline
def x_log_x(x: float) -> float:
    """x log(x), which is zero at zero."""
    return x * log(x if x > 0.0 else 1.0)
