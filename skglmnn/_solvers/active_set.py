"""Proximal Newton steps for the lasso and for bounds, solved exactly by an active set."""

import math
from typing import Any

import numpy as np

from .._design.matrix import Second
from .face import Face, FaceFactor, find_face
from .penalty import FlatPenalty
from .problem import Point, Problem
from .quasi_newton import Secants, known_rate, refresh_pays
from .rank import SINGLE_PIVOT, cheapest_request, extra_border, solve_with_extra
from .rows import EXACT, Request


class ActiveSet:
    """Steps from the whole Hessian. `quasi_newton.Newton` explains the methods."""

    aliased = None
    #: How many may enter at once, for each member.
    growth = 1.0
    hessian: np.ndarray

    def __init__(self, problem: Problem, unpenalised: np.ndarray) -> None:
        self.problem, self.pinned = problem, problem.pinned(unpenalised)
        self.request: Request | None = cheapest_request(problem.rows)
        self.factor, self.secants = FaceFactor(), Secants(10)
        self.point: Any = None
        self.age = math.inf

    def use(self, penalty: FlatPenalty) -> None:
        self.penalty = penalty
        if penalty.ridge.any():
            self.secants.pairs.clear()
            self.factor.clear()

    def adopt(self, other: ActiveSet) -> bool:
        if self.problem.rows.design.n_indexed or other.factor.least_pivot <= SINGLE_PIVOT:
            return False
        if not other.hessian.diagonal().all():
            return False
        self.hessian, self.point = other.hessian, other.point
        return True

    def _take_curvature(self, point: Point) -> None:
        self.hessian = self.problem.hessian(point)

    def start(self, point: Point) -> None:
        self._take_curvature(point)
        self.point, self.age = point, 0
        self.factor.clear()
        self.secants.pairs.clear()

    def advance(self, old: Point, new: Point, refresh: bool) -> None:
        if refresh:
            self.start(new)
        else:
            self.age += 1
            if not self._is_exact():
                self.secants.add(old, new, self.penalty.ridge)

    def _is_exact(self) -> bool:
        """Whether the model is the loss itself."""
        return self.problem.likelihood.is_quadratic and self.point.request == EXACT

    def _cost(self) -> float:
        assert self.request is not None
        # On a large Hessian a step costs many sweeps too, so in steps it is never dear.
        return min(self.problem.cost(self.request, 1, self.factor.size), 12.0)

    def wants_refresh(self, size: float, rate: float, target: float) -> bool:
        return not self._is_exact() and refresh_pays(self._cost(), self.age, size, rate, target)

    def _add(self, entering: np.ndarray) -> None:
        rows = np.concatenate([self.factor.members, entering])
        self.factor.add(entering, self.hessian, rows, entering, self.penalty.ridge)
        sound = self.factor.least_pivot > SINGLE_PIVOT and self.factor.scale.all()
        if self.request != EXACT and not sound:
            self.request = EXACT
            self.start(self.problem.evaluate(self.point.theta, EXACT))
            self._add(rows)
        elif self.factor.damp_if_broken():
            self._add(rows)

    def _entering(self, face: Face) -> np.ndarray:
        """Return those inside the face that are not members, then the keenest at its edge."""
        urge = face.urge.copy()
        urge[self.factor.members] = 0.0
        entering = np.flatnonzero(urge > 1)
        if len(entering) < 2:
            return entering
        # The largest first, as those that come last are the cheapest to drop.
        entering = entering[np.argsort(-urge[entering], kind="stable")]
        n_inside = int(np.count_nonzero(urge == np.inf))
        return entering[: n_inside + self._room(self.factor.size + n_inside)]

    def _room(self, n_members: int) -> int:
        # The lasso never needs more members than there are etas.
        n_etas = self.problem.rows.n_rows * self.problem.k
        spare = math.inf if self.penalty.ridge.any() else n_etas - n_members
        return int(max(5, min(max(40, n_members * self.growth), spare / 2)))

    def _model_gradient(self, point: Point, x: np.ndarray) -> np.ndarray | None:
        """Return the quadratic model's gradient at x, if that is cheaper than a sweep."""
        n = self.problem.n_coef
        return point.gradient[:n] + np.einsum("ij,j->i", self.hessian, x[:n] - point.theta[:n])

    def _border(self) -> np.ndarray:
        return self.point.sums.first.ravel()

    def _step_within(self, point: Point, face: Face) -> np.ndarray | None:
        """Return a step that knows the secants, and theta or sigma, if it stays on the face."""
        descent, solve = -face.slope, self.factor.solve
        if self.problem.has_extra:
            border = extra_border(solve, self._border(), self.point, point.gradient[-1])
            descent = np.append(descent, -point.gradient[-1])
            step = self.secants.solve(descent, lambda g: solve_with_extra(solve, border, g))
        else:
            step = self.secants.solve(descent, solve)
        x = (point.theta + step)[: self.problem.n_coef]
        return step if ((face.low <= x) & (x <= face.high)).all() else None

    def step(self, point: Point, accuracy: float) -> np.ndarray:
        x = point.theta.copy()
        gradient: Any = point.gradient
        for attempt in range(100):
            face = find_face(x, gradient, self.penalty, self.pinned)
            entering = self._entering(face)
            if len(entering):
                self._add(entering)
            elif attempt:
                break
            corrected = attempt == 0 and (self.secants.pairs or self.problem.has_extra)
            if corrected and (step := self._step_within(point, face)) is not None:
                return step
            before, size = x.copy(), self.factor.size
            self.factor.slide(face, x)
            if self.factor.size < size:
                self.secants.pairs.clear()
            if (x == before).all() or (gradient := self._model_gradient(point, x)) is None:
                break
        if self.problem.has_extra:
            x[-1] += self.problem.lone_extra_step(point)
        return x - point.theta

    def diagonal(self) -> np.ndarray:
        diagonal, scale = np.zeros(self.problem.n_coef), self.factor.scale
        diagonal[self.factor.members[scale > 0]] = scale[scale > 0] ** -2
        return diagonal

    def known_rate(self) -> float:
        return known_rate(self.problem, self)

    def condition(self) -> float:
        return max(self.factor.least_pivot, 1e-13) ** -0.5


class LazyActiveSet(ActiveSet):
    """For k = 1 and many columns: only the members' part of the Hessian is ever computed."""

    growth = 0.25

    def __init__(self, problem: Problem, unpenalised: np.ndarray) -> None:
        super().__init__(problem, unpenalised)
        self.request, self.is_sound = None, True

    def move_to(self, problem: Problem, unpenalised: np.ndarray) -> None:
        """Go on with other columns, among which the members keep their places."""
        self.problem, self.pinned = problem, problem.pinned(unpenalised)
        self.secants.pairs.clear()

    def use(self, penalty: FlatPenalty) -> None:
        # The old ridge stays in the factor, as one more way in which it is out of date.
        self.penalty = penalty

    def _take_curvature(self, point: Point) -> None:
        problem = self.problem
        likelihood, coef = problem.likelihood_at(point.theta), problem.coef(point.theta)
        curvature = problem.rows.derivatives(likelihood, coef, problem.n_threads)[1]
        self.curvature = curvature * problem.rows.weights(problem.weight_scale)

    def _cost(self) -> float:
        size, problem = self.factor.size, self.problem
        work = size**2 * (problem.rows.n_rows / 70 + size / 100 + 30)
        return 0.5 + work / (problem.sweep_work() + 2 * size**2 + 500_000)

    def _is_exact(self) -> bool:
        return self.problem.likelihood.is_quadratic and not self.penalty.ridge.any()

    def _add(self, entering: np.ndarray) -> None:
        design, threads = self.problem.rows.design, self.problem.n_threads
        rows = np.concatenate([self.factor.members, entering])
        if len(entering) * design.n_columns >= len(rows) ** 2:
            columns = np.union1d(0, rows)
            # A Hessian that will go out of date anyway can come from float32.
            rough = self.is_sound and len(rows) > 200 and not self.problem.likelihood.is_quadratic
            precision: Second = "single" if rough else "double"
            hessian = design.select(columns).gram(self.curvature[:, 0], threads, precision)
            rows = np.searchsorted(columns, rows)
            columns = rows[self.factor.size :]
        else:
            weighted = np.ones((design.n_rows, len(entering)))
            weighted[:, entering > 0] = design.dense.select(entering[entering > 0] - 1).to_array()
            hessian = design.transposed(weighted * self.curvature, threads)
            columns = np.arange(len(entering))
        members = np.concatenate([self.factor.members, entering])
        self.factor.add(entering, hessian, rows, columns, self.penalty.ridge)
        if self.is_sound and not (
            self.factor.least_pivot > SINGLE_PIVOT and self.factor.scale.all()
        ):
            self.is_sound = False
            self.factor.clear()
            self._add(members)
        elif self.factor.damp_if_broken():
            self._add(members)

    def _model_gradient(self, point: Point, x: np.ndarray) -> None:
        return None

    def _border(self) -> np.ndarray:
        return np.zeros(self.problem.n_coef)
