"""Ridge, lasso and bounds, each with its own strength for each column."""

from typing import Any, NamedTuple

import numpy as np

from .._numba.jit import OutVector, Vector, summing_kernel

_ABSENT = np.empty(0)


class Penalty(NamedTuple):
    """sum(lasso * |coef| + ridge / 2 * (coef - centre)²), with lower <= coef <= upper.

    Each field has an entry for each column, the intercept first. `centre` is columns x k, and
    serves the ridge alone. The bounds come together, and with `lasso`, which may be all zero.
    """

    ridge: np.ndarray
    lasso: np.ndarray | None = None
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    centre: np.ndarray | None = None

    @classmethod
    def of_ridge(cls, alpha: float, n_columns: int, centre: np.ndarray | None = None) -> Penalty:
        """Put the same ridge on every column but the intercept."""
        ridge = np.full(n_columns, float(alpha))
        ridge[0] = 0.0
        return cls(ridge, centre=centre)

    @property
    def is_smooth(self) -> bool:
        return self.lasso is None

    def unpenalised(self) -> np.ndarray:
        """Mark the columns on which it has no hold."""
        free = self.ridge == 0
        if self.lasso is not None:
            free &= self.lasso == 0
        if self.lower is not None and self.upper is not None:
            free &= (self.lower == -np.inf) & (self.upper == np.inf)
        return free

    def select(self, columns: np.ndarray) -> Penalty:
        fields: list[Any] = [None if field is None else field[columns] for field in self]
        return Penalty(*fields)

    def flatten(self, k: int, has_extra: bool) -> FlatPenalty:
        """Spread it over theta."""

        def spread(field: np.ndarray | None, extra: float = 0.0) -> np.ndarray:
            if field is None:
                return _ABSENT
            flat = field.ravel() if k == 1 or field.ndim == 2 else np.repeat(field, k)
            return np.append(flat, extra) if has_extra else flat

        bounds = spread(self.lower, -np.inf), spread(self.upper, np.inf)
        return FlatPenalty(spread(self.ridge), spread(self.lasso), *bounds, spread(self.centre))


@summing_kernel
def _along(
    theta: Vector, gradient: Vector, step: Vector, ridge: Vector, lasso: Vector, centre: Vector
) -> tuple[float, float, float]:
    slope = pull = bend = 0.0
    for j in range(len(theta)):
        slope += gradient[j] * step[j]
        pull += ridge[j] * theta[j] * step[j]
        bend += ridge[j] * step[j] * step[j]
    for j in range(len(centre)):
        pull -= ridge[j] * centre[j] * step[j]
    for j in range(len(lasso)):
        moved = theta[j] + step[j]
        # Where the sign holds, the difference of the sizes would lose a small step to rounding.
        growth = step[j] if theta[j] > 0 else -step[j]
        pull += lasso[j] * (growth if moved * theta[j] > 0 else abs(moved) - abs(theta[j]))
    return slope, pull, bend


@summing_kernel
def _descent(theta: Vector, gradient: Vector, ridge: Vector, out: OutVector) -> None:
    for j in range(len(out)):
        out[j] = -gradient[j] - ridge[j] * theta[j]


class FlatPenalty(NamedTuple):
    """A penalty with an entry for each coordinate of theta. Absent fields are empty."""

    ridge: np.ndarray
    lasso: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    centre: np.ndarray

    def along(self, theta: np.ndarray, gradient: np.ndarray, step: np.ndarray) -> Any:
        """Return the loss's slope along a step, and the penalty's pull and bend.

        A share t of the step changes the penalty by at most t * pull + t² * bend / 2, and the
        whole step by just that.
        """
        return _along(theta, gradient, step, self.ridge, self.lasso, self.centre)

    def value(self, theta: np.ndarray) -> float:
        offset = theta - self.centre if len(self.centre) else theta
        sizes = (self.lasso * np.abs(theta)).sum() if len(self.lasso) else 0.0
        return float(0.5 * (self.ridge * offset * offset).sum() + sizes)

    def descent(self, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Return minus the gradient of the loss and the ridge together."""
        out = np.empty(len(theta))
        _descent(theta - self.centre if len(self.centre) else theta, gradient, self.ridge, out)
        return out

    def clip(self, theta: np.ndarray) -> np.ndarray:
        return np.clip(theta, self.lower, self.upper) if len(self.lower) else theta
