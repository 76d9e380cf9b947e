"""GLM predictions for a few rows, where building a design matrix would take most of the time."""

import math
from typing import Annotated, Any

import numpy as np

from ._coefficients import CoefficientMap
from ._input.sources import Source
from ._numba.jit import Matrix, OutMatrix, OutVector, Vector, array, summing_kernel
from ._numba.pointers import call, pointer, shift

_Places = Annotated[np.ndarray, array(np.int64, 2)]
_IN_ORDER = np.empty((0, 0), dtype=np.int64)
# Places that are no coefficient's: a reference level, and a term that goes into eta as it is.
_REFERENCE, _AS_IS = -1, -2
#: The most numbers that an array, and the most rows that a table with labels, may have.
MAX_NUMBERS, MAX_ROWS = 100_000, 16


@summing_kernel
def _predict(
    values: Matrix, places: _Places, coef: Vector, intercept: Vector, finish: int,
    parameters: Vector, buffer: OutVector, out: OutMatrix,
) -> bool:  # fmt: skip
    (n, width), k = values.shape, len(intercept)
    eta, finite = pointer(buffer) if finish else pointer(out), True
    for i in range(n):
        row = shift(pointer(values), i * width)
        for c in range(k):
            own, total = shift(pointer(coef), c * (len(coef) // k)), intercept[c]
            for j in range(0 if len(places) else width):
                total += row[j] * own[j]
            for j in range(width if len(places) else 0):
                place = places[i, j]
                total += row[j] * (own[place] if place >= 0 else 1.0 if place == _AS_IS else 0.0)
            eta[i * k + c] = total
            finite &= abs(total) < np.inf
    if finish:
        call(finish, n, k, eta, pointer(parameters), pointer(out))
    return finite


class FewRows:
    """Predicts ordinary rows. Whatever needs a warning or an error, it leaves to the full path."""

    def __init__(self, coefficients: CoefficientMap) -> None:
        self.coefficients, self.schema = coefficients, coefficients.schema
        self._places: list[Any] | None = None

    def _column_places(self) -> list[Any]:
        """For each column of X: its place in `coef_`, or a dict of its levels' places."""
        if self._places is None:
            owners = self.coefficients.owners[1:]
            places: list[Any] = np.searchsorted(owners, np.arange(self.schema.n_features)).tolist()
            for factor in self.schema.factors:
                skipped = factor.position in self.coefficients.references
                first = places[factor.position]
                own = [_REFERENCE] * skipped + [*range(first, first + len(factor.levels) - skipped)]
                places[factor.position] = dict(zip(factor.levels, own, strict=True))
            for position in {self.schema.offset, self.schema.exposure} - {None}:
                places[position] = _AS_IS  # type: ignore[index]
            self._places = places
        return self._places

    def _terms(self, rows: list[list[Any]]) -> tuple[np.ndarray, np.ndarray] | None:
        columns, exposure, all_places = self._column_places(), self.schema.exposure, []
        try:
            for row in rows:
                places = columns.copy()
                for factor in self.schema.factors:
                    j = factor.position
                    places[j], row[j] = columns[j][row[j]], 1.0
                if exposure is not None:
                    row[exposure] = math.log(row[exposure])
                all_places.append(places)
            return np.array(rows, dtype=np.float64), np.array(all_places, dtype=np.int64)
        except KeyError, TypeError, ValueError:
            return None

    def predict(self, source: Source, coef: np.ndarray, intercept: Any, finish: Any) -> Any:
        """Return what `Design.predict` would, or None."""
        X, terms = source.X, None
        if type(X) is not np.ndarray or X.size > MAX_NUMBERS or X.dtype.kind in "mM":
            return None
        if self.schema.is_plain and X.dtype.kind in "fiu":
            terms = np.ascontiguousarray(X, dtype=np.float64), _IN_ORDER
        elif len(X) <= MAX_ROWS:
            terms = self._terms(X.tolist())
        intercept = np.array(intercept, dtype=np.float64, ndmin=1)
        if terms is None or coef.size != len(intercept) * (self.coefficients.size - 1):
            return None
        address, parameters, width = finish or (0, intercept, len(intercept))
        flat, out = np.ascontiguousarray(coef, np.float64).ravel(), np.empty((len(X), width))
        buffer = np.empty(len(X) * len(intercept))
        return out if _predict(*terms, flat, intercept, address, parameters, buffer, out) else None
