"""Inverting the information without losing the digits of nearly collinear columns.

The information squares the condition number. Where that costs too much, its Cholesky factor gives
a basis in which the columns are nearly orthogonal, and the rows are summed again in that basis.
This is as exact as a QR decomposition, and still only adds sums across partitions.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from .._solvers.cholesky import Factor
from .._solvers.rank import ALIASED
from . import sums

_PIVOT_FLOOR = 1e-13
# A variance inflation factor of 1e7 leaves eight digits.
_MOST_INFLATION = 1e7
_MOST_REFINEMENTS = 3


class Inverse(NamedTuple):
    #: Parameters x free ones: root @ root.T is the inverse, with zeros for those held fixed.
    root: np.ndarray
    #: The columns that these rows cannot tell from others.
    aliased: np.ndarray
    #: How many of those are left out of the model's rank.
    n_dropped: int
    is_delicate: bool


def _inverse_factor(matrix: np.ndarray, held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return upper triangular W with W W' the inverse, and each variance inflation factor."""
    factor = Factor.of_hessian(
        np.ascontiguousarray(matrix), np.zeros(len(held)), held, _PIVOT_FLOOR, False
    )
    inverse = scipy.linalg.lapack.dtrtri(np.triu(factor.factor))[0]
    with np.errstate(over="ignore", invalid="ignore"):
        return factor.scale[:, None] * inverse, np.einsum("ij,ij->i", inverse, inverse)


def _column_gram(information: np.ndarray, n_columns: int, k: int) -> np.ndarray:
    own = information[: n_columns * k, : n_columns * k]
    return np.einsum("ikjk->ij", own.reshape(n_columns, k, n_columns, k))


def _over_parameters(basis: np.ndarray, fit: sums.Fitted) -> np.ndarray:
    spread = np.kron(basis, np.eye(fit.coef.shape[1]))
    return scipy.linalg.block_diag(spread, 1.0) if fit.likelihood.estimates_extra else spread


def invert(
    rows: Any, fit: sums.Fitted, information: np.ndarray, prior: np.ndarray, held: np.ndarray,
    separated: np.ndarray,
) -> Inverse:  # fmt: skip
    """Invert the information plus a diagonal `prior`, over the parameters that are not `held`.

    The vanishing curvature of `separated` columns is no reason for more passes.
    """
    (n_columns, k), held = fit.coef.shape, held.copy()
    held_by_column = held[: fit.coef.size].reshape(n_columns, k)
    first = matrix = information + np.diag(prior)
    lengths = np.sqrt(_column_gram(first, n_columns, k).diagonal())
    aliased = (lengths == 0) & ~held_by_column.all(axis=1) & ~separated
    held_by_column[lengths == 0] = True
    n_dropped, basis, n_refinements = int(aliased.sum()), None, 0
    # A basis mixes columns, so all must have the same classes free.
    free: Any = ~held_by_column.all(axis=1)
    may_refine = (held_by_column[free] == held_by_column[free][:1]).all() and free[1:].any()
    while True:
        root, inflation = _inverse_factor(matrix, held)
        is_exact = inflation[: fit.coef.size].reshape(n_columns, k)[~separated] < _MOST_INFLATION
        if not may_refine or (is_exact.all() and basis is None):
            break
        step = _inverse_factor(_column_gram(matrix, n_columns, k), ~free)[0]
        step[~free, ~free] = step[0, 0] = 1.0
        refined = step if basis is None else basis @ step
        # Each new column has length one, so the diagonal tells how little of the old was left.
        is_null = (np.abs(refined.diagonal()) * lengths * ALIASED > 1) & free & ~separated
        is_null[0] = False
        for column in np.flatnonzero(is_null):
            parts = np.abs(refined[:, column]) * lengths
            # Unless the solver left it at zero, its share in the others' coefficients is arbitrary.
            aliased |= (parts > 1e-4 * parts.max()) & fit.coef[column].any()
        if is_null.any():
            aliased, free, n_dropped = aliased | is_null, free & ~is_null, n_dropped + is_null.sum()
            held_by_column[is_null], matrix, basis, n_refinements = True, first, None, 0
        elif is_exact.all() or n_refinements == _MOST_REFINEMENTS:
            break
        else:
            basis, n_refinements = refined, n_refinements + 1
            matrix = rows.add_up(sums.information_in_basis, fit, basis)
            if prior.any():
                spread = _over_parameters(basis, fit)
                matrix = matrix + spread.T @ (prior[:, None] * spread)
    root = root[:, root.diagonal() != 0]
    root = root if basis is None else _over_parameters(basis, fit) @ root
    return Inverse(root, aliased, int(n_dropped), basis is not None)
