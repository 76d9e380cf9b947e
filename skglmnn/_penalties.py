"""From the penalty parameters, given for X's columns, to a penalty on each coefficient."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._coefficients import CoefficientMap
from ._input import Schema
from ._parameters import check_flag
from ._solvers import Penalty, Solution
from ._solvers.rows import DIAGONAL
from ._task import Task
from .families._likelihood import Likelihood


def per_column(name: str, value: Any, schema: Schema, default: float) -> np.ndarray:
    """Spread a number, a list or a dict by column over the columns of X."""
    values = np.full(schema.n_features, default)
    try:
        if isinstance(value, Mapping) or (schema.names and hasattr(value, "keys")):
            for column, number in value.items():
                is_name = isinstance(column, str)
                values[(schema.names or []).index(column) if is_name else column] = number
        elif value is not None:
            given = np.asarray(value, dtype=np.float64)
            others = [j for j in (schema.offset, schema.exposure) if j is not None]
            if given.shape == (schema.n_features - len(others),):
                values[np.delete(np.arange(schema.n_features), others)] = given
            elif given.shape in ((), values.shape):
                values[:] = given
            else:
                raise ValueError(f"it has shape {given.shape}")
    except (TypeError, ValueError, IndexError) as error:
        raise ValueError(
            f"{name} must be a number, a list with one for each of X's {schema.n_features} "
            f"columns, or a dict by column: {error}."
        ) from None
    if np.isnan(values).any():
        raise ValueError(f"{name} must not hold NaN.")
    return values


def column_factors(estimator: Any, schema: Schema) -> np.ndarray:
    """Return `penalty_factor` for each column of X."""
    factors = per_column("penalty_factor", estimator.penalty_factor, schema, 1.0)
    if not 0 <= factors.min() <= factors.max() < np.inf:
        raise ValueError("penalty_factor must be finite and not negative.")
    return factors


def _spreads(rows: Any, n_threads: int) -> np.ndarray:
    """Return each column's weighted standard deviation, or one if it is constant."""
    rows = rows.centred(rows.design.suggest_centre())
    zeros, squares = np.zeros((rows.design.n_columns, 1)), Likelihood.resolve("gaussian", "auto")
    sums = rows.sweep(squares, zeros, DIAGONAL, 1 / rows.total_weight, n_threads)
    with np.errstate(invalid="ignore"):
        variance = (sums.second - sums.first**2).ravel()
    return np.sqrt(np.where(variance > 1e-14 * sums.second.ravel(), variance, 1.0))


def count_effective(
    task: Task, solution: Solution, penalty: Penalty | None, n_threads: int
) -> float:
    """Return the degrees of freedom that the coefficients, without the intercept, use up.

    A coefficient that a ridge shrinks uses less than one. Where that matters, it is estimated as
    if the columns were independent, which needs no Hessian and always leaves some freedom.
    """
    active, n_rows = np.flatnonzero(solution.coef[1:, 0]) + 1, task.rows.n_rows
    if penalty is None or 20 * len(active) < n_rows or not penalty.ridge.any():
        return len(active)
    from scipy.optimize import brentq  # slow to import

    sums = task.rows.sweep(
        solution.likelihood, solution.coef, DIAGONAL, 1 / task.rows.total_weight, n_threads
    )
    first, ridge = sums.first[:, 0], penalty.ridge[active]
    curvature = np.maximum(sums.second[active, 0] - first[active] ** 2 / first[0], 1e-300)

    def surplus(count: float) -> float:
        left = curvature * (1 - count / (n_rows - 1))
        return float((left / (left + ridge)).sum()) - count

    most = (n_rows - 1) * (1 - 1e-9)
    return brentq(surplus, 0, most) if n_rows > 1 and surplus(most) < 0 else most


class PenaltyShape:
    """Everything about an estimator's penalty but `alpha` and `l1_ratio`."""

    def __init__(self, estimator: Any, coefficients: CoefficientMap, rows: Any) -> None:
        check_flag("standardize", estimator.standardize)
        schema = coefficients.schema
        self.ridge = np.ones(coefficients.size)
        if estimator.penalty_factor is not None:
            self.ridge = column_factors(estimator, schema)[coefficients.owners]
        self.ridge[0] = 0.0
        self.lasso = self.ridge
        if estimator.standardize:
            spreads = _spreads(rows, estimator._threads)
            self.lasso, self.ridge = self.ridge * spreads, self.ridge * spreads**2
        self.is_bounded = estimator.lower_bounds is not None or estimator.upper_bounds is not None
        self._bounds: Any = None
        if self.is_bounded:
            lower = per_column("lower_bounds", estimator.lower_bounds, schema, -np.inf)
            upper = per_column("upper_bounds", estimator.upper_bounds, schema, np.inf)
            if len(bad := np.flatnonzero((lower > upper) | (lower == np.inf) | (upper == -np.inf))):
                raise ValueError(
                    f"lower_bounds and upper_bounds leave column {schema.name(bad[0])!r} no value."
                )
            self._bounds = lower[coefficients.owners], upper[coefficients.owners]
            self._bounds[0][0], self._bounds[1][0] = -np.inf, np.inf

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        if self._bounds is None:
            self._bounds = np.full(len(self.ridge), -np.inf), np.full(len(self.ridge), np.inf)
        return self._bounds

    def at(self, alpha: float, l1_ratio: float) -> Penalty:
        """Return the penalty of a given strength."""
        ridge = alpha * (1 - l1_ratio) * self.ridge
        if alpha * l1_ratio == 0 and not self.is_bounded:
            return Penalty(ridge)
        return Penalty(ridge, alpha * l1_ratio * self.lasso, *self.bounds)
