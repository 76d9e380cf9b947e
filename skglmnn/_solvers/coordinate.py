"""Proximal Newton steps without a Hessian, for active sets too large to factor.

Coordinate descent finds the face, and conjugate gradients cross it: the first alone crawls on
correlated columns.
"""

import math
from typing import Annotated, Any

import numpy as np

from .._numba.jit import (
    Indices,
    Matrix,
    OutMatrix,
    OutVector,
    Vector,
    array,
    inline,
    summing_kernel,
)
from .._numba.pointers import pointer, shift
from .._numba.threads import checkpoint
from .face import find_face
from .penalty import FlatPenalty
from .problem import Point, Problem
from .quasi_newton import dot

_RowNumbers = Annotated[np.ndarray, array(np.uint32)]
# The descent ends when a pass gains this share of what all have gained.
_ENOUGH = 1e-3
# What `_visit` does with each coordinate
_MOMENTS, _SLOPE, _MOVE, _DESCEND = range(4)


@inline
def _gather(count: int, where: Any, entries: Any, values: Any) -> float:
    total = 0.0
    for entry in range(count):
        total += entries[entry] * values[where[entry]]
    return total


@summing_kernel
def _visit(
    starts: Indices, rows: _RowNumbers, values: Vector, weight: Matrix, probability: Matrix,
    total_weight: float, action: int, coordinates: Indices, terms: OutMatrix, state: OutMatrix,
    x: OutVector,
) -> float:  # fmt: skip
    """Go through some coordinates, and return what a descent gained.

    The rows of `terms` are each one's mean, curvature, ridge, lasso and bounds. A column with a
    mean counts as centred, as if the intercept moved with it. The model's gradient in class c's
    eta is `state[c] - weight[c] * state[-1]`; the last row ties the classes together.
    """
    (k, n), gain = weight.shape, 0.0
    mix, total_pull = shift(pointer(state), k * n), state[0].sum()
    for index in range(len(coordinates)):
        j, c = coordinates[index] // k, coordinates[index] % k
        own, heft = shift(pointer(state), c * n), shift(pointer(weight), c * n)
        share = shift(pointer(probability), c * n)
        where, entries = shift(pointer(rows), starts[j]), shift(pointer(values), starts[j])
        count, mean, change = starts[j + 1] - starts[j], terms[0, index], x[index]
        if action == _MOMENTS:
            squares = 0.0
            for entry in range(count):
                i = where[entry]
                squares += entries[entry] ** 2 * heft[i] * (1.0 - share[i] if k > 1 else 1.0)
            terms[0, index], terms[1, index] = _gather(count, where, entries, heft), squares
            continue
        if action != _MOVE:
            slope = _gather(count, where, entries, own) - mean * total_pull
            for entry in range(count if k > 1 else 0):
                slope -= entries[entry] * heft[where[entry]] * mix[where[entry]]
            if action == _SLOPE:
                x[index] = slope
                continue
            aim, stiffness = x[index] * terms[1, index] - slope, terms[1, index] + terms[2, index]
            new = math.copysign(max(abs(aim) - terms[3, index], 0.0), aim) / stiffness
            new = min(max(new, terms[4, index]), terms[5, index])
            change, x[index] = new - x[index], new
            gain += stiffness * change * change
        if change != 0:
            total_pull += change * mean * total_weight
            for entry in range(count):
                own[where[entry]] += change * entries[entry] * heft[where[entry]]
            for entry in range(count if k > 1 else 0):
                mix[where[entry]] += change * entries[entry] * share[where[entry]]
    return gain


class _QuadraticModel:
    """The model of one step, over the coordinates that may move."""

    def __init__(self, owner: CoordinateDescent, point: Point, moving: np.ndarray) -> None:
        problem = owner.problem
        weights = problem.rows.weights(problem.weight_scale).T
        gradient, curvature = problem.rows.derivatives(
            problem.likelihood_at(point.theta), problem.coef(point.theta), problem.n_threads
        )
        probability = np.ascontiguousarray(curvature.T)
        weight = probability * weights
        self.total_weight = weight.sum()
        self.arrays = (*owner.arrays, weight, probability, self.total_weight)
        self.state = np.zeros((problem.k + 1, problem.rows.n_rows))
        np.multiply(gradient.T, weights, out=self.state[:-1])
        self.moving, self.x = moving, point.theta[moving]
        self.terms = np.stack([self.x, self.x, *(field[moving] for field in owner.penalty[:4])])
        self._visit(_MOMENTS)
        first, squares = self.terms[:2].copy()
        self.terms[0] = first / self.total_weight * owner.centres
        self.terms[1] = np.maximum(squares - self.terms[0] * first, 1e-14 * squares + 1e-300)

    def _visit(self, action: int) -> float:
        checkpoint()
        return _visit(*self.arrays, action, self.moving, self.terms, self.state, self.x)

    def descend(self) -> float:
        """Take a pass of coordinate descent, and return its gain."""
        return self._visit(_DESCEND)

    def cross_face(self, max_steps: int) -> tuple[float, bool]:
        """Move by conjugate gradients; return the gain, and whether all of the move was taken."""
        lasso, lower, upper = self.terms[3:]
        free = np.flatnonzero((lower < self.x) & (self.x < upper) & ((self.x != 0) | (lasso == 0)))
        coordinates, terms, x = self.moving[free], self.terms.take(free, axis=1), self.x[free]
        _, curvature, ridge, lasso, lower, upper = terms

        def times_hessian(direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            effect, product = np.zeros(self.state.shape), np.empty(len(x))
            _visit(*self.arrays, _MOVE, coordinates, terms, effect, direction)
            _visit(*self.arrays, _SLOPE, coordinates, terms, effect, product)
            return product + ridge * direction, effect

        slope = np.empty(len(x))
        _visit(*self.arrays, _SLOPE, coordinates, terms, self.state, slope)
        slope += ridge * x + lasso * np.sign(x)
        low = np.where((x > 0) & (lasso > 0), np.maximum(lower, 0), lower)
        high = np.where((x < 0) & (lasso > 0), np.minimum(upper, 0), upper)
        move, residual, inverse = np.zeros(len(x)), -slope, 1 / (curvature + ridge)
        direction = residual * inverse
        size = first_size = dot(residual, direction)
        for _ in range(max_steps):
            checkpoint()
            product = times_hessian(direction)[0]
            if not (bend := dot(direction, product)) > 0:
                break
            move += size / bend * direction
            residual -= size / bend * product
            size, last_size = dot(residual, residual * inverse), size
            if size < _ENOUGH * first_size:
                break
            direction = residual * inverse + size / last_size * direction
        for share in (1.0, 0.3, 0.1, 0.01):
            moved = np.clip(x + share * move, low, high)
            product, effect = times_hessian(moved - x)
            if (gain := -dot(moved - x, 2 * slope + product)) > 0:
                self.x[free] = moved
                self.state += effect
                return gain, share == 1
        return 0.0, False


class CoordinateDescent:
    """Needs only the columns, as CSC. `quasi_newton.Newton` explains the methods."""

    request = None
    age = 0.0

    def __init__(self, problem: Problem) -> None:
        self.problem, matrix = problem, problem.rows.design.to_csc()
        self.arrays = matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data
        # With one output the intercept is eliminated, which centres every column.
        self.centres = problem.fit_intercept and problem.k == 1
        self.pinned = np.zeros(problem.n_coef, dtype=bool)
        self.pinned[: problem.k] = self.centres or not problem.fit_intercept

    def use(self, penalty: FlatPenalty) -> None:
        self.penalty = penalty

    def start(self, point: Point) -> None:
        """Nothing to do: each step takes its own curvature."""

    def advance(self, old: Point, new: Point, refresh: bool) -> None:
        """Nothing to do: each step takes its own curvature."""

    def wants_refresh(self, size: float, rate: float, target: float) -> bool:
        return False

    def step(self, point: Point, accuracy: float) -> np.ndarray:
        problem = self.problem
        urge = find_face(point.theta, point.gradient, self.penalty, self.pinned).urge
        moving = np.flatnonzero(urge > 0.9)
        model = _QuadraticModel(self, point, moving)
        gained, max_steps = model.descend(), 8
        for _ in range(50):
            last = model.descend()
            if not last > max(_ENOUGH * gained, 1e-2 * accuracy**2):
                break
            gain, whole = model.cross_face(max_steps)
            gained += last + gain + model.descend()
            max_steps = min(2 * max_steps, 256) if whole else max(max_steps // 2, 4)
        step, self._diagonal = np.zeros(problem.size), np.zeros(problem.n_coef)
        step[moving], self._diagonal[moving] = model.x - point.theta[moving], model.terms[1]
        if self.centres:
            step[0] = -model.state[0].sum() / model.total_weight
        if problem.has_extra:
            step[-1] = problem.lone_extra_step(point)
        return step

    def diagonal(self) -> np.ndarray:
        return self._diagonal

    def known_rate(self) -> float:
        return 1.0

    def condition(self) -> float:
        return 1.0
