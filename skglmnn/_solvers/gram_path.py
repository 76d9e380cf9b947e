"""A whole path of least squares from its Gram matrix, in one kernel.

On few columns, the general solver's Python takes far longer than its arithmetic.
"""

import math
from typing import Annotated, Any

import numpy as np

from .._numba.jit import Matrix, OutMatrix, OutVector, Vector, array, inline, kernel
from .._numba.matmul import add_scaled
from .._numba.pointers import pointer, shift
from .cholesky import backward, forward
from .problem import Point

#: The most columns for which it is the quicker way.
MAX_COLUMNS = 400
# Closer columns than this are left to the general solver.
_LEAST_PIVOT = 1e-7
# A ridge needs a new factor for each alpha, which from this size the general solver makes sooner.
_MOST_REFACTORED = 220
_Members = Annotated[np.ndarray, array(np.int64, writable=True)]


@inline
def _extend_factor(
    gram: np.ndarray, ridge: float, members: np.ndarray, last: int, factor: np.ndarray, work: Any
) -> bool:
    """Add the member at `last` to the Cholesky factor of those before it."""
    column = members[last]
    for i in range(last):
        work[i] = gram[column, members[i]]
    forward(factor, last, work)
    pivot = whole = gram[column, column] + ridge
    for i in range(last):
        factor[i, last] = work[i]
        pivot -= work[i] * work[i]
    factor[last, last] = math.sqrt(pivot)
    return pivot > _LEAST_PIVOT * whole


@kernel
def _trace(
    gram: Matrix, slope: Vector, ridge: Vector, lasso: Vector, alphas: Vector, first: int,
    members: _Members, factor: OutMatrix, scratch: OutMatrix, out: OutMatrix, gains: OutVector,
) -> int:  # fmt: skip
    """Solve for each alpha by the feature-sign method, and return how many were solved."""
    p, size, n_factored, has_ridge = len(slope), 0, 0, False
    x = pointer(scratch)
    signs, work, gradient = shift(x, p), shift(x, 2 * p), shift(x, 3 * p)
    for j in range(first, p):
        has_ridge |= ridge[j] > 0
        if lasso[j] == 0:
            members[size], size = j, size + 1
    for number in range(len(alphas)):
        alpha, n_factored, is_solved = alphas[number], 0 if has_ridge else n_factored, False
        if has_ridge and size > _MOST_REFACTORED:
            return number
        for _ in range(4 * p + 20):
            for last in range(n_factored, size):
                if not _extend_factor(
                    gram, alpha * ridge[members[last]], members, last, factor, work
                ):
                    return number
            n_factored = size
            for i in range(size):
                work[i] = -slope[members[i]] - alpha * lasso[members[i]] * signs[members[i]]
            forward(factor, size, work)
            backward(factor, size, work)
            # Move towards that solution until a coefficient would change its sign.
            share, leaving = 1.0, -1
            for i in range(size):
                j = members[i]
                if work[i] * signs[j] < 0 and x[j] / (x[j] - work[i]) <= share:
                    share, leaving = x[j] / (x[j] - work[i]), i
            for i in range(size):
                x[members[i]] = (1 - share) * x[members[i]] + share * work[i]
            if leaving >= 0:
                x[members[leaving]] = signs[members[leaving]] = 0.0
                size, n_factored = size - 1, leaving
                for i in range(leaving, size):
                    members[i] = members[i + 1]
                continue
            for j in range(p):
                gradient[j] = slope[j]
            for i in range(size):
                add_scaled(p, x[members[i]], shift(pointer(gram), members[i] * p), gradient)
            keenest, entering = alpha * (1 + 1e-11), -1
            for j in range(first, p):
                if lasso[j] > 0 and signs[j] == 0 and abs(gradient[j]) > keenest * lasso[j]:
                    keenest, entering = abs(gradient[j]) / lasso[j], j
            if entering < 0:
                is_solved = True
                break
            signs[entering] = -1.0 if gradient[entering] > 0 else 1.0
            members[size], size = entering, size + 1
        if not is_solved:
            return number
        for j in range(p):
            out[number, j] = x[j]
            gains[number] -= 0.5 * x[j] * (slope[j] + gradient[j])
    return len(alphas)


def trace_path(
    null: Point, ridge: np.ndarray, lasso: np.ndarray, alphas: np.ndarray, fit_intercept: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return theta and the loss under each positive alpha times the penalties, as far as it can.

    `null` has no coefficient but the intercept, and was swept for the exact Hessian.
    """
    p, n = len(ridge), len(alphas) * null.is_finite
    changes, gains = np.empty((n, p)), np.zeros(n)
    n_solved = _trace(
        null.sums.second[0], null.gradient, ridge, lasso, alphas[:n], int(not fit_intercept),
        np.empty(p, np.int64), np.zeros((p, p)), np.zeros((4, p)), changes, gains,
    )  # fmt: skip
    return null.theta + changes[:n_solved], np.maximum(null.loss - gains[:n_solved], 0)
