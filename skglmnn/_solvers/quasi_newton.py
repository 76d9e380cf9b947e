"""Steps for smooth objectives: a Hessian or a stand-in, corrected by L-BFGS between refreshes."""

import collections
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._numba.jit import OutVector, Vector, kernel, summing_kernel
from .penalty import FlatPenalty
from .preconditioners import Preconditioner
from .problem import Point, Problem
from .rank import FullFactor
from .rows import Request


@summing_kernel
def add_then_dot(scale: float, addend: Vector, values: OutVector, other: Vector) -> float:
    """Add a multiple of `addend` to `values`, and return their product with `other`.

    NumPy's own product would wake the BLAS threads, which then spin against ours.
    """
    for j in range(len(values)):
        values[j] += scale * addend[j]
    total = 0.0
    for j in range(len(values)):
        total += values[j] * other[j]
    return total


@kernel
def _secant(
    old: Vector, new: Vector, old_gradient: Vector, new_gradient: Vector, ridge: Vector,
    step: OutVector, change: OutVector,
) -> None:  # fmt: skip
    for j in range(len(step)):
        step[j] = moved = new[j] - old[j]
        change[j] = new_gradient[j] - old_gradient[j] + ridge[j] * moved


def dot(left: np.ndarray, right: np.ndarray) -> float:
    return float(np.einsum("i,i", left, right))


class Secants:
    """The last few steps, each with the change that it made in the gradient."""

    def __init__(self, length: int) -> None:
        self.pairs: collections.deque[Any] = collections.deque(maxlen=length)

    def add(self, old: Point, new: Point, ridge: np.ndarray) -> bool:
        step, change = np.empty(len(ridge)), np.empty(len(ridge))
        _secant(old.theta, new.theta, old.gradient, new.gradient, ridge, step, change)
        curvature = dot(step, change)
        if curvature > 0:
            self.pairs.append((step, change, curvature))
        return curvature > 0

    def solve(self, gradient: np.ndarray, base: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply L-BFGS's inverse Hessian, which starts from `base`. Overwrites `gradient`."""
        if not self.pairs:
            return base(gradient)
        shares, scale, addend = [], 0.0, self.pairs[0][0]
        for step, change, curvature in reversed(self.pairs):
            shares.append(add_then_dot(scale, addend, gradient, step) / curvature)
            scale, addend = -shares[-1], change
        add_then_dot(scale, addend, gradient, addend)
        result, scale = base(gradient), 0.0
        for (step, change, curvature), share in zip(self.pairs, reversed(shares), strict=True):
            scale, addend = share - add_then_dot(scale, addend, result, change) / curvature, step
        add_then_dot(scale, addend, result, addend)
        return result


def refresh_pays(cost: float, age: float, size: float, rate: float, target: float) -> bool:
    """Say whether fresh curvature at the next point would reach the target sooner.

    `cost` and `age` are in sweeps, and the age of a sample's curvature is infinite. `size` and
    `target` are relative to the loss's scale. `rate` is zero until two steps have been seen.
    """
    if age == 0:
        # The rate seen so far is that of older curvature; Newton's own is about the step's size.
        rate = min(rate, size) if rate < 0.3 else rate
        if rate == 0 or size * rate * rate < target:
            return cost < 0.6 and size > 1e-2
    if cost < 0.6 or (age == math.inf and cost < 2.5):
        return True
    if age + 1 < cost / 4 or rate == 0:
        return False
    stale = math.log(target / size) / math.log(rate) if rate < 0.9 else math.inf
    fresh = math.log2(max(1.0, math.log(target) / math.log(min(0.5, size * rate))))
    return stale > cost + fresh + 1


def known_rate(problem: Problem, model: Any) -> float:
    """For least squares with a fresh and whole Hessian, only that Hessian's rounding is left."""
    request = model.request
    if not problem.likelihood.is_quadratic or model.age or not request or request.shape != "full":
        return 1.0
    # The figure for float64 is far above its rounding, so that close columns get a second step.
    return (2e-8 if request.second == "single" else 1e-9) * model.condition() ** 2


class Newton:
    """Steps from the whole Hessian."""

    def __init__(self, curvature: FullFactor | Preconditioner, length: int = 10) -> None:
        self.curvature, self.secants = curvature, Secants(length)
        #: Sweeps since the last refresh.
        self.age = math.inf

    @property
    def request(self) -> Request:
        return self.curvature.request

    def use(self, penalty: FlatPenalty) -> None:
        """Adopt a penalty, with the curvature already taken."""
        self.penalty = penalty
        self.secants.pairs.clear()
        if hasattr(self.curvature, "point"):
            self.curvature.refresh(self.curvature.point, penalty.ridge)

    @property
    def aliased(self) -> np.ndarray | None:
        return self.curvature.aliased

    def adopt(self, other: Newton) -> bool:
        """Start from the curvature of a sample, if that speaks for all rows."""
        return self.curvature.adopt(other.curvature)

    def start(self, point: Point) -> None:
        """Take the curvature of a point that was swept with `request`."""
        self.curvature.refresh(point, self.penalty.ridge)
        self.secants.pairs.clear()
        self.age = 0

    def advance(self, old: Point, new: Point, refresh: bool) -> None:
        """Learn from a step; with `refresh`, the new point was swept with `request`."""
        if refresh:
            self.start(new)
        else:
            self.age += 1
            self.secants.add(old, new, self.penalty.ridge)

    def wants_refresh(self, size: float, rate: float, target: float) -> bool:
        if self.curvature.problem.likelihood.is_quadratic and self.age < math.inf:
            return False
        return refresh_pays(self.curvature.cost, self.age, size, rate, target)

    def _base(self, gradient: np.ndarray) -> np.ndarray:
        return self.curvature.solve(gradient)

    def step(self, point: Point, accuracy: float) -> np.ndarray:
        """Return the step to the least of the quadratic model."""
        return self.secants.solve(self.penalty.descent(point.theta, point.gradient), self._base)

    def diagonal(self) -> np.ndarray:
        return self.curvature.diagonal()

    def condition(self) -> float:
        return self.curvature.condition()

    def known_rate(self) -> float:
        """Return the share of the distance that a step leaves, or one if only a sweep can tell."""
        return known_rate(self.curvature.problem, self)


class HessianFree(Newton):
    """L-BFGS with a preconditioner, which is taken again for as long as it keeps changing."""

    def __init__(self, curvature: Preconditioner) -> None:
        problem = curvature.problem
        # Each secant costs four passes over theta, which should not outweigh the sweep.
        super().__init__(curvature, int(np.clip(problem.sweep_work() / (12 * problem.size), 3, 30)))
        self.interval, self.stretch = max(1.0, curvature.cost / 4), 1.0

    def use(self, penalty: FlatPenalty) -> None:
        super().use(penalty)
        # Without a penalty, a separated column's curvature falls at every step.
        self.patience = 3.0 if penalty.ridge.any() else 1.3

    def advance(self, old: Point, new: Point, refresh: bool) -> None:
        learned = self.secants.add(old, new, self.penalty.ridge)
        self.age += 1
        if refresh:
            before = self.diagonal()
            self.curvature.refresh(new, self.penalty.ridge)
            self.age = 0
            settled = (np.abs(self.diagonal() - before) <= 0.3 * before).all()
            self.interval = self.interval * (8 if settled else self.patience)
        if learned and self.age % 4 < 1:
            _, change, curvature = self.secants.pairs[-1]
            self.stretch = curvature / dot(change, self.curvature.solve(change))

    def wants_refresh(self, size: float, rate: float, target: float) -> bool:
        return not self.curvature.problem.likelihood.is_quadratic and self.age + 1 >= self.interval

    def _base(self, gradient: np.ndarray) -> np.ndarray:
        step = self.curvature.solve(gradient)
        step *= self.stretch
        return step
