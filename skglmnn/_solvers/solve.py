"""Choosing a solver and a start, and running it for one penalty after another."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..families import Gaussian
from ..families._likelihood import Likelihood
from ..links import Identity
from .descent import Model, Outcome, Status, Stopping, descend
from .penalty import Penalty
from .preconditioners import ClassBlocks, Diagonal
from .problem import Point, Problem
from .quasi_newton import HessianFree, Newton
from .rank import FullFactor, cheapest_request
from .separation import EscapeFinder
from .start import null_model

#: The most coefficients for which a whole Hessian is ever formed (200 MB).
MAX_HESSIAN = 5000
_INTERCEPT = np.zeros(1, dtype=np.int64)


class NotFiniteError(ValueError):
    """The sums at the start are not finite, so X may hold NaN or infinity."""


class Solution(NamedTuple):
    #: Columns x k, the intercept first, for the columns as given.
    coef: np.ndarray
    #: With theta or sigma as estimated.
    likelihood: Likelihood
    status: Status
    n_iter: int
    #: The weighted means of the loss and of the squared Pearson residuals.
    loss: float
    pearson: float
    #: For each column, the intercept first.
    aliased: np.ndarray
    separated: np.ndarray


def hessian_pays(problem: Problem, penalty: Penalty) -> bool:
    """Say whether the whole Hessian is worth its price. Without a penalty it also finds aliases."""
    if problem.n_coef <= 300:
        return True
    cost = problem.cost(cheapest_request(problem), 1, problem.n_coef)
    if penalty.unpenalised().all():
        return problem.n_coef <= 2000 or (problem.n_coef <= MAX_HESSIAN and cost < 300)
    return problem.n_coef <= MAX_HESSIAN and cost < 40


class Solver:
    """Fits rows with one penalty after another, each from where the last ended."""

    def __init__(
        self,
        rows: Any,
        likelihood: Likelihood,
        k: int = 1,
        *,
        fit_intercept: bool = True,
        method: str = "auto",
        tol: float = 1e-8,
        max_iter: int = 1000,
        n_threads: int = 1,
        start: np.ndarray | None = None,
        report: Callable[[float], None] | None = None,
    ) -> None:
        rows = rows.centred(rows.design.suggest_centre()) if fit_intercept else rows
        self.problem = problem = Problem(rows, likelihood, k, fit_intercept, n_threads)
        self.method, self.tol, self.max_iter, self.report = method, tol, max_iter, report
        self.null_theta, self.start = null_model(problem), start
        self.shifts = None if rows.design.centre is None else rows.design.shifts()[:, None]
        self.model: Any = None
        self.point: Point | None = None

    # Models

    def _choose_model(self, problem: Problem, penalty: Penalty) -> Model:
        if self.method == "newton" and problem.n_coef > MAX_HESSIAN:
            raise ValueError(
                f"solver='newton' takes at most {MAX_HESSIAN:,} coefficients, but this model has "
                f"{problem.n_coef:,}. Use solver='auto'."
            )
        if self.method == "newton" or (
            self.method == "auto" and hessian_pays(self.problem, penalty)
        ):
            return Newton(FullFactor(problem, penalty.unpenalised()))
        if problem.k > 1 and problem.k * problem.n_columns**2 <= MAX_HESSIAN**2:
            blocks = ClassBlocks(problem)
            if blocks.cost < 150:
                return HessianFree(blocks)
        return HessianFree(Diagonal(problem))

    def _ready(self, problem: Problem, penalty: Penalty) -> Any:
        model = self._choose_model(problem, penalty)
        model.use(penalty.flatten(problem.k, problem.has_extra))
        return model

    # Starts

    @functools.cached_property
    def null_loss(self) -> float:
        problem = self.problem
        narrow = problem.on(problem.rows.select(_INTERCEPT))
        return narrow.evaluate(self.null_theta[problem.coordinates(_INTERCEPT)]).loss

    def _centre_classes(self, theta: np.ndarray, penalty: Penalty) -> np.ndarray:
        """Give each column's classes the sum at which the ridge is least."""
        if self.problem.k > 1 and penalty.is_smooth:
            coef = self.problem.coef(theta)
            coef -= (coef if penalty.centre is None else coef - penalty.centre).mean(axis=1)[
                :, None
            ]
            coef[0] *= self.problem.fit_intercept
        return theta

    def _given_start(self, coef: np.ndarray) -> np.ndarray:
        theta = self.null_theta.copy()
        start = self.problem.coef(theta)
        start[:] = coef
        if self.shifts is not None:
            start[0] += (self.shifts * coef).sum(axis=0)
        start[0] *= self.problem.fit_intercept
        return theta

    def _sample_start(self, penalty: Penalty, theta: np.ndarray) -> tuple[np.ndarray, Any] | None:
        """Fit a sample roughly, which spares all rows the first few sweeps."""
        problem = self.problem
        one_in = min(
            max(16, problem.rows.n_rows // 200_000), problem.rows.n_rows // (30 * problem.size)
        )
        if one_in < 4 or problem.sweep_work() < 3e6 or problem.likelihood.is_quadratic:
            return None
        sample = problem.on(problem.rows.sample(one_in))
        model = self._ready(sample, penalty)
        point = sample.evaluate(theta, model.request)
        if not self._is_finite(point):
            return None
        model.start(point)
        precision = 0.3 * math.sqrt(problem.size / sample.rows.n_rows)
        outcome = descend(sample, model, point, Stopping(precision, 10, point.loss))
        return (outcome.theta, model) if outcome.status == "converged" else None

    @staticmethod
    def _is_finite(point: Point) -> bool:
        return math.isfinite(point.loss + point.gradient.sum())

    def _feasible_start(self, penalty: Penalty) -> np.ndarray:
        """Look further where the null model leaves the link's domain."""
        problem, rows = self.problem, self.problem.rows
        if rows.has_offset and problem.fit_intercept:
            low, high, total, _ = rows.offset_summary()
            for offset in (low, high):
                theta = self.null_theta.copy()
                theta[0] = problem.likelihood.link.link(self._mean_target) - offset
                if self._is_finite(problem.evaluate(theta)):
                    return theta
        if problem.k == 1 and not problem.likelihood.is_quadratic:
            for share in (0.5, 1.0):
                linear = rows.smoothed(share, self._mean_target).linearised(problem.likelihood)
                squares = Likelihood(Gaussian(), Identity())
                bare = penalty._replace(ridge=0 * penalty.ridge)
                bare = bare if bare.lasso is None else bare._replace(lasso=0 * bare.lasso)
                coef = solve(
                    linear.centred(None), squares, bare, fit_intercept=problem.fit_intercept
                ).coef
                if self._is_finite(problem.evaluate(theta := self._given_start(coef))):
                    return theta
            raise NotFiniteError(
                f"No start was found at which link={problem.likelihood.link.name!r} gives every row "
                f"a valid {problem.likelihood.family.name} mean. Fit an intercept, or use link='auto'."
            )
        raise NotFiniteError("X, y or the offset holds numbers too large to compute with.")

    @functools.cached_property
    def _mean_target(self) -> float:
        return float(self.problem.rows.target_sums(1, False)[0] * self.problem.weight_scale)

    def _begin(self, penalty: Penalty) -> Point:
        """Choose the model, and return the best start with the model ready at it."""
        problem = self.problem
        self.model = model = self._ready(problem, penalty)
        null = model.penalty.clip(self._centre_classes(self.null_theta.copy(), penalty))
        if self.start is not None:
            theta = model.penalty.clip(self._centre_classes(self._given_start(self.start), penalty))
            point = problem.evaluate(theta, model.request)
            if self._is_finite(point) and self._improves(point) and self._start_at(point):
                return point
        elif rough := self._sample_start(penalty, null):
            adopted = model.adopt(rough[1])
            point = problem.evaluate(rough[0], None if adopted else model.request)
            if (
                self._is_finite(point)
                and self._improves(point)
                and (adopted or self._start_at(point))
            ):
                return point
        if self.start is not None or rough:
            self.model = model = self._ready(problem, penalty)
        point = problem.evaluate(null, model.request)
        if not self._is_finite(point):
            self.null_theta = self._feasible_start(penalty)
            point = problem.evaluate(self.null_theta, model.request)
        self.null_loss = point.loss
        model.start(point)
        return point

    def _improves(self, point: Point) -> bool:
        return not point.loss > self.null_loss + 0.1 * abs(self.null_loss)

    def _start_at(self, point: Point) -> bool:
        """Start the model, unless that would freeze an aliased column at other than zero."""
        self.model.start(point)
        aliased = self.model.aliased
        return aliased is None or not point.theta[: len(aliased)][aliased].any()

    # Solving

    def _along_the_boundary(self, penalty: Penalty, stopping: Stopping) -> Outcome:
        """Reach an optimum on the edge of the link's domain, where Newton's steps jam.

        Moving y towards its mean adds a log barrier, which then fades.
        """
        theta, n_iter = self.null_theta, 0
        for share in 10.0 ** -np.arange(1, 11):
            problem = self.problem.on(self.problem.rows.smoothed(share, self._mean_target))
            model = self._ready(problem, penalty)
            model.start(point := problem.evaluate(theta, model.request))
            outcome = descend(problem, model, point, stopping._replace(find_escape=None))
            theta, n_iter = outcome.point.theta, n_iter + outcome.n_iter
        return outcome._replace(theta=theta, point=self.problem.evaluate(theta), n_iter=n_iter)

    def solve(self, penalty: Penalty) -> Solution:
        """Minimise the loss plus a penalty."""
        problem = self.problem
        if self.point is None:
            self.point = self._begin(penalty)
        else:
            self.model.use(penalty.flatten(problem.k, problem.has_extra))
        family = problem.likelihood.family
        may_separate = family.support.closed and family.support.low == 0 or family.name == "tobit"
        finder = EscapeFinder(problem, self.null_theta) if may_separate else None
        stopping = Stopping(self.tol, self.max_iter, abs(self.null_loss), finder, self.report)
        outcome = descend(problem, self.model, self.point, stopping)
        if outcome.status == "stalled" and may_separate and problem.k == 1:
            second = self._along_the_boundary(penalty, stopping)
            outcome = second if second.status == "converged" else outcome
        self.point = outcome.point
        separated = np.zeros(problem.n_columns, dtype=bool)
        if finder and outcome.escape is not None:
            separated = finder.columns(outcome.escape)
        aliased = self.model.aliased
        aliased = separated & False if aliased is None else problem.coef(aliased).any(axis=1)
        coef = problem.coef(self._centre_classes(outcome.theta.copy(), penalty))
        if self.shifts is not None:
            coef[0] -= (self.shifts * coef).sum(axis=0)
        return Solution(
            coef, problem.likelihood_at(outcome.theta), outcome.status, outcome.n_iter,
            outcome.point.loss, outcome.point.pearson, aliased, separated,
        )  # fmt: skip


def solve(
    rows: Any, likelihood: Likelihood, penalty: Penalty, k: int = 1, **options: Any
) -> Solution:
    """Fit rows with one penalty; k is the number of classes for multinomial. See `Solver`."""
    return Solver(rows, likelihood, k, **options).solve(penalty)
