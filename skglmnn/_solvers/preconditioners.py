"""Stand-ins for a Hessian that would not pay or fit: its diagonal, or one block for each class."""

import numpy as np

from .._numba.jit import Matrix, OutMatrix, summing_kernel
from .._numba.pointers import pointer, shift
from .._numba.threads import parallel_map
from .cholesky import Factor
from .problem import Point, Problem
from .rank import FullFactor
from .rows import DIAGONAL, Request


@summing_kernel
def _solve_centred(gradient: Matrix, means: Matrix, inverse: Matrix, out: OutMatrix) -> None:
    n_columns, k = gradient.shape
    slopes, centres, scales, steps = (
        pointer(gradient),
        pointer(means),
        pointer(inverse),
        pointer(out),
    )
    first, moved = slopes[0], 0.0
    for j in range(1, n_columns if k == 1 else 0):
        steps[j] = (slopes[j] - centres[j] * first) * scales[j]
    for j in range(1, n_columns if k == 1 else 0):
        moved += centres[j] * steps[j]
    for c in range(k):
        steps[c] = slopes[c] * scales[c] - moved
    for j in range(k, n_columns * k if k > 1 else 0, k):
        for c in range(k):
            steps[j + c] = (slopes[j + c] - centres[j + c] * slopes[c]) * scales[j + c]
        for c in range(k):
            steps[c] -= centres[j + c] * steps[j + c]


@summing_kernel
def _centre_classes(step: OutMatrix) -> None:
    n_columns, k = step.shape
    for j in range(n_columns):
        row, total = shift(pointer(step), j * k), 0.0
        for c in range(k):
            total += row[c]
        for c in range(k):
            row[c] -= total / k


class Preconditioner:
    """What both share: theta or sigma stands apart, and the classes stay symmetric."""

    request: Request
    cost: float
    aliased: np.ndarray | None = None
    _condition = 1.0

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def _refresh(self, point: Point, ridge: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _solve(self, gradient: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def adopt(self, other: object) -> bool:
        return False

    def refresh(self, point: Point, ridge: np.ndarray) -> None:
        self.point = point
        self._diagonal = self._refresh(point, self.problem.coef(ridge)).ravel()
        self._extra = self.problem.lone_extra_curvature(point)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        step = self._solve(self.problem.coef(gradient))
        if self.problem.k > 1:
            _centre_classes(step)
        return (
            np.append(step, gradient[-1] / self._extra) if self.problem.has_extra else step.ravel()
        )

    def diagonal(self) -> np.ndarray:
        return self._diagonal

    def condition(self) -> float:
        return self._condition


class Diagonal(Preconditioner):
    """The diagonal that the Hessian would have with centred columns."""

    request, cost = DIAGONAL, 1.0
    floor: np.ndarray | None = None

    def _refresh(self, point: Point, ridge: np.ndarray) -> np.ndarray:
        first, squares = point.sums.first, point.sums.second
        self.means = first / first[0] if self.problem.fit_intercept else np.zeros(first.shape)
        # What is left of a constant column is rounding, which must not be magnified.
        spread = squares - self.means * first
        diagonal = np.where(spread > 1e-14 * squares, spread, 0.0) + ridge
        diagonal[0] = first[0] * self.problem.fit_intercept
        # A separated column loses all its curvature, and its steps must die away with it.
        self.floor = 1e-9 * diagonal if self.floor is None else self.floor
        held = diagonal + self.floor
        rows, shrunk = self.problem.rows, ridge > 0
        if rows.design.n_dense > rows.n_rows and shrunk.any():
            # Scaled by the ridge alone, steps stay in the span of the rows, and never meet the
            # many directions in which only the ridge curves.
            even = ridge * np.median(held[shrunk] / ridge[shrunk])
            held = np.where(held < 10 * even, even, held)
        elif rows.design.is_sparse and rows.design.n_columns > rows.n_rows:
            # Sparse columns differ too much for that, and do best part of the way there.
            held /= np.cbrt(np.minimum(held / np.where(shrunk, ridge, np.inf), 500.0).clip(1.0))
        self.inverse = np.divide(1.0, held, where=diagonal > 0, out=np.zeros(first.shape))
        return diagonal

    def _solve(self, gradient: np.ndarray) -> np.ndarray:
        step = np.empty(gradient.shape)
        _solve_centred(gradient, self.means, self.inverse, step)
        return step


class ClassBlocks(Preconditioner):
    """Each class's own block of the multinomial Hessian.

    Without a penalty, `columns` tells which are aliased, and how close the others are.
    """

    def __init__(self, problem: Problem, columns: FullFactor | None = None) -> None:
        super().__init__(problem)
        self.request, self._condition = Request("blocks", "single"), 1.0
        self.pinned = np.zeros(problem.n_columns, dtype=bool)
        self.pinned[0] = not problem.fit_intercept
        if columns is not None and columns.aliased is not None:
            self.pinned, self.aliased = columns.pinned, np.repeat(columns.aliased, problem.k)
            if not columns.single_suffices(columns.factor):
                self.request, self._condition = Request("blocks", "double"), columns.condition()
        self.cost = problem.cost(self.request, problem.k, problem.n_columns)

    def _refresh(self, point: Point, ridge: np.ndarray) -> np.ndarray:
        grams, problem = point.sums.second, self.problem
        own = np.diagonal(grams, axis1=1, axis2=2)
        # A block can be singular where the whole Hessian is not, so each leans on the average.
        floor = max(1e-6 / self._condition**2, 1e-15)
        ridges = ridge.T + 10 * floor * own.mean(axis=0)
        self.factors = parallel_map(
            lambda c: Factor.of_hessian(grams[c], ridges[c].copy(), self.pinned, floor, False),
            range(problem.k),
            problem.n_threads,
        )
        return (own + ridges).T

    def _solve(self, gradient: np.ndarray) -> np.ndarray:
        steps = [
            factor.solve(own) for factor, own in zip(self.factors, gradient.T.copy(), strict=True)
        ]
        return np.stack(steps, axis=1)
