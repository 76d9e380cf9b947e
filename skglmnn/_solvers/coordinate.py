"""Proximal Newton steps by coordinate descent, for active sets too large to factor."""

import math
from typing import Annotated, Any

import numpy as np

from .._numba.jit import Indices, Matrix, OutMatrix, OutVector, Vector, array, summing_kernel
from .._numba.pointers import pointer, shift
from .._numba.threads import checkpoint
from .face import find_face
from .penalty import FlatPenalty
from .problem import Point, Problem

_RowNumbers = Annotated[np.ndarray, array(np.uint32)]
# Passes between extrapolations
_PASSES = 6
# The descent ends when a pass gains this share of what all have gained.
_ENOUGH = 1e-5


@summing_kernel
def _moments(
    starts: Indices, rows: _RowNumbers, values: Vector, weight: Matrix, probability: Matrix,
    coordinates: Indices, first: OutVector, second: OutVector,
) -> None:  # fmt: skip
    k = len(weight)
    for index in range(len(coordinates)):
        j, c = coordinates[index] // k, coordinates[index] % k
        total = squares = 0.0
        for entry in range(starts[j], starts[j + 1]):
            i, value = pointer(rows)[entry], pointer(values)[entry]
            part = value * (weight[c, i] * (1.0 - probability[c, i]) if k > 1 else weight[0, i])
            total, squares = total + part, squares + part * value
        first[index], second[index] = total, squares


@summing_kernel
def _passes(
    starts: Indices, rows: _RowNumbers, values: Vector, weight: Matrix, probability: Matrix,
    coordinates: Indices, terms: Matrix, total_weight: float, pull: OutMatrix, mix: OutVector,
    trail: OutMatrix,
) -> tuple[float, float]:  # fmt: skip
    """Fill each row of `trail` with a pass from the row before; return all gain and the last.

    The model's gradient in eta is `pull - weight * mix`; the second part ties classes together.
    A column with a mean counts as centred, as if the intercept moved with it.
    """
    k, gain, last = len(weight), 0.0, 0.0
    total_pull = pull.sum()
    for number in range(1, len(trail)):
        last = 0.0
        for index in range(len(coordinates)):
            j, c = coordinates[index] // k, coordinates[index] % k
            mean, curvature, ridge, lasso, lower, upper = terms[index]
            own, heft = shift(pointer(pull), c * len(mix)), shift(pointer(weight), c * len(mix))
            where, entries = shift(pointer(rows), starts[j]), shift(pointer(values), starts[j])
            count, slope = starts[j + 1] - starts[j], -mean * total_pull
            if k == 1:
                for entry in range(count):
                    slope += entries[entry] * own[where[entry]]
            else:
                for entry in range(count):
                    i = where[entry]
                    slope += entries[entry] * (own[i] - heft[i] * mix[i])
            old = trail[number - 1, index]
            aim = old * curvature - slope
            new = math.copysign(max(abs(aim) - lasso, 0.0), aim) / (curvature + ridge)
            new = trail[number, index] = min(max(new, lower), upper)
            change = new - old
            if change == 0:
                continue
            last += (curvature + ridge) * change * change
            total_pull += change * mean * total_weight
            for entry in range(count):
                own[where[entry]] += change * entries[entry] * heft[where[entry]]
            for entry in range(count if k > 1 else 0):
                mix[where[entry]] += change * entries[entry] * probability[c, where[entry]]
        gain += last
    return gain, last


def _extrapolate(trail: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Anderson's estimate of where the passes lead."""
    changes = np.diff(trail, axis=0) * scale
    products = np.einsum("ai,bi->ab", changes, changes)
    products += 1e-12 * products.trace() * np.eye(len(products))
    shares = np.linalg.solve(products, np.ones(len(products)))
    return np.einsum("a,ai->i", shares / shares.sum(), trail[1:])


class CoordinateDescent:
    """Needs only the columns, as CSC. `quasi_newton.Newton` explains the methods."""

    request = None
    age = 0.0

    def __init__(self, problem: Problem) -> None:
        self.problem, self.matrix = problem, problem.rows.design.to_csc()
        matrix = self.matrix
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
        problem, penalty, k = self.problem, self.penalty, self.problem.k
        likelihood, weights = (
            problem.likelihood_at(point.theta),
            problem.rows.weights(problem.weight_scale),
        )
        gradient, curvature = problem.rows.derivatives(
            likelihood, problem.coef(point.theta), problem.n_threads
        )
        start, weight, probability = (
            np.ascontiguousarray(values.T)
            for values in (weights * gradient, weights * curvature, curvature)
        )
        total_weight = weight.sum()
        moving = np.flatnonzero(
            find_face(point.theta, point.gradient, penalty, self.pinned).urge > 0.9
        )
        first, second = np.empty((2, len(moving)))
        _moments(*self.arrays, weight, probability, moving, first, second)
        means = first / total_weight * self.centres
        spread = np.maximum(second - means * first, 1e-14 * second + 1e-300)
        terms = np.stack([means, spread, *(field[moving] for field in penalty[:4])], axis=1)
        step, self._diagonal = np.zeros(problem.size), np.zeros(problem.n_coef)
        self._diagonal[moving] = spread

        def state_at(x: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            """Return the model's value, `pull` and `mix`."""
            step[moving] = x - point.theta[moving]
            change = problem.rows.design.multiply(problem.coef(step), problem.n_threads).T
            pull, mix = start + weight * change, (probability * change).sum(axis=0) * (k > 1)
            value = ((start + pull) * change).sum() - (weights[:, 0] * mix * mix).sum()
            value -= pull.sum() ** 2 / total_weight * self.centres
            _, slope, bend = penalty.along(point.theta, point.gradient, step)
            return 0.5 * value + slope + 0.5 * bend, np.ascontiguousarray(pull), mix

        trail = np.tile(point.theta[moving], (_PASSES + 1, 1))
        pull, mix, gained = start.copy(), np.zeros(problem.rows.n_rows), 0.0
        for _ in range(200):
            checkpoint()
            gain, last = _passes(
                *self.arrays, weight, probability, moving, terms, total_weight, pull, mix, trail
            )
            gained += gain
            if not last > max(_ENOUGH * gained, 1e-2 * accuracy**2):
                break
            guess = np.clip(_extrapolate(trail, np.sqrt(spread)), terms[:, 4], terms[:, 5])
            guess[(guess * trail[-1] <= 0) & (terms[:, 3] > 0)] = 0.0
            trail[0] = trail[-1]
            value, *state = state_at(guess)
            if value < state_at(trail[0])[0]:
                trail[0], (pull, mix) = guess, state
        step[moving] = trail[-1] - point.theta[moving]
        if self.centres:
            step[0] = -pull.sum() / total_weight
        if problem.has_extra:
            step[-1] = problem.lone_extra_step(point)
        return step

    def diagonal(self) -> Any:
        return self._diagonal

    def condition(self) -> float:
        return 1.0
