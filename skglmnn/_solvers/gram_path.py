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
from .penalty import Penalty
from .problem import Point, Problem

# The most columns for which it is the quicker way.
_MAX_COLUMNS = 400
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
    gram: Matrix, slope: Vector, ridge: Vector, up: Vector, down: Vector, alphas: Vector,
    first: int, members: _Members, factor: OutMatrix, scratch: OutMatrix, out: OutMatrix,
    gains: OutVector,
) -> int:  # fmt: skip
    """Solve for each alpha by the feature-sign method, and return how many were solved.

    A coefficient pays `up` for each unit above zero and `down` for each below; infinity forbids.
    """
    p, size, n_factored, has_ridge = len(slope), 0, 0, False
    x = pointer(scratch)
    signs, work, gradient = shift(x, p), shift(x, 2 * p), shift(x, 3 * p)
    for j in range(first, p):
        has_ridge |= ridge[j] > 0
        if up[j] == 0 and down[j] == 0:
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
                j = members[i]
                work[i] = -slope[j] - alpha * (up[j] if signs[j] > 0 else -down[j])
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
            keenest, entering = 0.0, -1
            for j in range(first, p):
                price = alpha * (up[j] if gradient[j] < 0 else down[j])
                # The margin keeps rounding from freeing a coefficient.
                excess = abs(gradient[j]) - price - 1e-12 * (price + abs(slope[j]))
                is_out = signs[j] == 0 and up[j] + down[j] > 0
                if is_out and excess > keenest * math.sqrt(gram[j, j]):
                    keenest, entering = excess / math.sqrt(gram[j, j]), j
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


def can_trace(problem: Problem, penalty: Penalty) -> bool:
    """Say whether it is least squares on few columns, with no bound but zero."""
    if not problem.likelihood.is_quadratic or problem.size > _MAX_COLUMNS:
        return False
    lower, upper = penalty.lower, penalty.upper
    if lower is None or upper is None:
        return penalty.centre is None
    return bool((((lower == 0) | (lower == -np.inf)) & ((upper == 0) | (upper == np.inf))).all())


def trace_path(
    null: Point, unit: Penalty, alphas: np.ndarray, fit_intercept: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return theta and the loss under each positive multiple of a penalty, as far as it can.

    `null` has no coefficient but the intercept, and was swept for the exact Hessian.
    """
    p, n = len(unit.ridge), len(alphas) * null.is_finite
    prices = [
        np.zeros(p) if unit.lasso is None else np.where(bound == 0, np.inf, unit.lasso)
        for bound in (unit.upper, unit.lower)
    ]
    changes, gains = np.empty((n, p)), np.zeros(n)
    n_solved = _trace(
        null.sums.second[0], null.gradient, unit.ridge, *prices, alphas[:n], int(not fit_intercept),
        np.empty(p, np.int64), np.zeros((p, p)), np.zeros((4, p)), changes, gains,
    )  # fmt: skip
    return null.theta + changes[:n_solved], np.maximum(null.loss - gains[:n_solved], 0)
