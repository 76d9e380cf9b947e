"""Starting a solver, and running it for one penalty after another."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..families import Gaussian
from ..families._likelihood import Likelihood
from ..links import Identity
from .barrier import Barred, eta_edges
from .choice import MAX_HESSIAN, Chooser
from .descent import Outcome, Status, Stopping, descend
from .gram_path import can_trace, trace_path
from .penalty import Penalty
from .problem import Point, Problem, Quadratic
from .quasi_newton import HessianFree, Newton
from .rank import FullFactor
from .row_space import row_space_fit, row_space_pays
from .rows import EXACT
from .separation import EscapeFinder
from .start import null_model, other_starts
from .working_set import WorkingSet

_HAIR = 1e-8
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


class Solver:
    """Fits rows with one penalty after another, each from where the last ended.

    The penalties must all be smooth, or none. `many` says that there will be enough of them to
    repay reducing least squares to its Gram matrix.
    """

    def __init__(
        self,
        rows: Any,
        likelihood: Likelihood,
        k: int = 1,
        *,
        fit_intercept: bool = True,
        method: str = "auto",
        tol: float | None = None,
        max_iter: int = 1000,
        n_threads: int = 1,
        start: np.ndarray | None = None,
        report: Callable[[float], None] | None = None,
        many: bool = False,
    ) -> None:
        rows = rows.centred(rows.design.suggest_centre()) if fit_intercept else rows
        self.problem = problem = Problem(rows, likelihood, k, fit_intercept, n_threads)
        self.chooser, self.max_iter, self.report = Chooser(problem, method), max_iter, report
        # Without a Hessian each digit costs as much as the first.
        self.tol = (1e-8 if problem.n_coef <= MAX_HESSIAN else 1e-6) if tol is None else tol
        self.null_theta, self.start = null_model(problem), start
        self.shifts = None if rows.design.centre is None else rows.design.shifts()[:, None]
        self.model: Any = None
        self.many = many
        self.point: Point | None = None
        self.trail: list[np.ndarray] = []

    # Models

    def _ready(self, problem: Problem, penalty: Penalty) -> Any:
        model = self.chooser.model(problem, penalty)
        self._use(model, penalty)
        return model

    def _use(self, model: Any, penalty: Penalty) -> None:
        if not isinstance(model, WorkingSet):
            model.use(penalty.flatten(self.problem.k, self.problem.has_extra))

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

    def _start_from(self, coef: np.ndarray | None, penalty: Penalty) -> np.ndarray:
        """Turn coefficients for the columns as given, or None for the null model, into theta."""
        theta = self.null_theta.copy()
        start = self.problem.coef(theta)
        if coef is not None:
            start[:] = coef
        if penalty.lower is not None and penalty.upper is not None:
            np.clip(start, penalty.lower[:, None], penalty.upper[:, None], out=start)
        if coef is not None and self.shifts is not None:
            start[0] += (self.shifts * start).sum(axis=0)
        start[0] *= self.problem.fit_intercept
        return self._centre_classes(theta, penalty)

    def _sample_start(self, penalty: Penalty, theta: np.ndarray) -> tuple[np.ndarray, Any] | None:
        """Fit a sample roughly, which spares all rows the first few sweeps."""
        problem, n_rows = self.problem, self.problem.rows.n_rows
        one_in = min(max(16, n_rows // 200_000), n_rows // (30 * problem.size))
        if one_in < 4 or problem.sweep_work() < 3e6:
            return None
        # Least squares gains only where its one Hessian is too rough to start from afar.
        request = self.model.request
        if request is None or (problem.likelihood.is_quadratic and request.second != "single"):
            return None
        sample = problem.on(problem.rows.sample(one_in))
        model = self._ready(sample, penalty)
        point = sample.evaluate(theta, model.request)
        if not point.is_finite:
            return None
        if problem.likelihood.link.name in ("log", "logit", "probit", "cloglog"):
            # A level may have no events in the sample, and must not be left far out.
            prior = 20 * abs(point.loss) / sample.rows.n_rows * problem.rows.design.is_level()
            self._use(model, penalty._replace(ridge=penalty.ridge + prior))
        model.start(point)
        # Near enough to measure by, and it spares a pass.
        self.null_loss = point.loss
        precision = 0.3 * math.sqrt(problem.size / sample.rows.n_rows)
        outcome = descend(sample, model, point, Stopping(precision, 10, point.loss))
        return (outcome.theta, model) if outcome.status == "converged" else None

    def _solve_narrow(self, rows: Any, penalty: Penalty) -> np.ndarray:
        problem = self.problem
        return solve(
            rows, problem.likelihood, penalty, problem.k, fit_intercept=problem.fit_intercept,
            tol=self.tol / 100, max_iter=self.max_iter, n_threads=problem.n_threads,
        ).coef  # fmt: skip

    def _valid_start(self, penalty: Penalty) -> Point:
        """Look further where the null model gives some row no valid mean."""
        problem = self.problem
        if not np.isfinite(problem.rows.add_up(_column_sums)).all():
            raise NotFiniteError("X holds NaN, infinity, or numbers too large to compute with.")
        bare = penalty._replace(ridge=0 * penalty.ridge)
        bare = bare if bare.lasso is None else bare._replace(lasso=0 * bare.lasso)

        def least_squares(rows: Any) -> np.ndarray:
            squares = Likelihood(Gaussian(), Identity())
            return solve(rows, squares, bare, fit_intercept=problem.fit_intercept).coef

        for coef in other_starts(problem, least_squares):
            point = problem.evaluate(self._start_from(coef, penalty), self.model.request)
            if point.is_finite:
                return point
        raise ValueError(
            f"No start was found at which link={problem.likelihood.link.name!r} gives every row a "
            f"finite {problem.likelihood.family.name} loss. Check the size of y and of the offset, "
            "fit an intercept, or use another link."
        )

    def _informed_start(self, penalty: Penalty, null: np.ndarray) -> Point | None:
        """Start from given coefficients or a smaller problem's, if they rival the null model."""
        model, adopted = self.model, False
        if self.start is not None:
            theta = self._start_from(self.start, penalty)
        elif isinstance(model, HessianFree) and row_space_pays(self.problem, penalty):
            if (coef := row_space_fit(self.problem, penalty.ridge, self._solve_narrow)) is None:
                return None
            theta = self._centre_classes(coef.ravel(), penalty)
        elif rough := self._sample_start(penalty, null):
            theta, adopted = (
                rough[0],
                not self.problem.likelihood.is_quadratic and model.adopt(rough[1]),
            )
        else:
            return None
        point = self.problem.evaluate(theta, None if adopted else model.request)
        if point.is_finite and point.loss <= self.null_loss + 0.1 * abs(self.null_loss) < math.inf:
            if not adopted:
                model.start(point)
            # An aliased column stays where it starts, which must be zero.
            if model.aliased is None or not theta[: len(model.aliased)][model.aliased].any():
                return point
        self.model = self._ready(self.problem, penalty)
        return None

    def _begin(self, penalty: Penalty) -> Point:
        """Choose the model, and return the best start with the model ready at it."""
        null, problem = self._start_from(None, penalty), self.problem
        self.model = self._ready(problem, penalty)
        whole = self.model.request is not None and self.model.request.shape == "full"
        if self.many and whole and problem.likelihood.is_quadratic:
            self.problem = problem = Quadratic(problem, null)
            self.model = self._ready(problem, penalty)
        if (point := self._informed_start(penalty, null)) is None:
            point = problem.evaluate(null, self.model.request)
            point = point if point.is_finite else self._valid_start(penalty)
            self.null_theta, self.null_loss = point.theta, point.loss
            self.model.start(point)
        return point

    # Solving

    def _along_the_boundary(self, penalty: Penalty, stopping: Stopping) -> Outcome:
        """Follow a fading barrier for as long as the rows near the edge can be told from it."""
        plain, theta, n_iter = self.problem.likelihood, self.null_theta, 0
        status: Status = "stalled"
        for power in range(1, 11):
            problem = self.problem.on(self.problem.rows)
            strength = stopping.null_loss / 10**power
            problem.likelihood = Barred(plain.family, plain.link, plain.estimates_extra, strength)
            model = self._ready(problem, penalty)
            model.start(point := problem.evaluate(theta, model.request))
            rules = stopping._replace(
                tol=max(stopping.tol, 1e-6), find_escape=None, has_barrier=True
            )
            outcome = _descend(problem, model, point, penalty, rules)
            n_iter += outcome.n_iter
            if outcome.status != "converged":
                break
            theta, status = outcome.point.theta, "converged" if power >= 5 else status
        return Outcome(theta, self.problem.evaluate(theta), status, n_iter)

    def _descend_then_newton(
        self, point: Point, penalty: Penalty, stopping: Stopping, n_steps: int,
        finder: EscapeFinder | None,
    ) -> Outcome:  # fmt: skip
        """Descend without the Hessian; if that is slow or may be separated, end by Newton."""
        problem, aliased = self.problem, self.model.aliased
        suspect = None if finder is None else finder.suspect
        first = stopping._replace(max_iter=min(stopping.max_iter, n_steps), find_escape=suspect)
        outcome = descend(problem, self.model, point, first)
        if outcome.status == "converged":
            return outcome
        if outcome.n_iter == stopping.max_iter:
            return Outcome(outcome.point.theta, outcome.point, "max_iter", outcome.n_iter)
        self.model = Newton(FullFactor(problem, penalty.unpenalised(), aliased))
        self._use(self.model, penalty)
        self.model.start(point := problem.evaluate(outcome.point.theta, self.model.request))
        rest = stopping._replace(max_iter=stopping.max_iter - outcome.n_iter)
        second = descend(problem, self.model, point, rest)
        return second._replace(n_iter=outcome.n_iter + second.n_iter)

    def _carry_on(self, stride: float) -> np.ndarray | None:
        """Extend the line through the last two solutions; a coefficient stops at zero."""
        if not stride or len(self.trail) < 2:
            return None
        before, last = self.trail
        guess = last + stride * (last - before)
        coef = guess[self.problem.k : self.problem.n_coef]
        coef *= coef * last[self.problem.k : self.problem.n_coef] > 0
        return guess

    def trace(self, unit: Penalty, alphas: np.ndarray) -> list[Solution]:
        """Solve for the first of some falling multiples of a penalty, all at once.

        It may solve none: that takes least squares on few columns, which must not be too close.
        """
        problem = self.problem
        if self.chooser.method == "hessian_free" or not can_trace(problem, unit):
            return []
        null = problem.evaluate(self.null_theta, EXACT)
        coefs, losses = trace_path(null, unit, alphas[alphas > 0], problem.fit_intercept)
        if self.shifts is not None:
            coefs[:, 0] -= np.einsum("ij,j", coefs, self.shifts[:, 0])
        none = np.zeros(problem.size, dtype=bool)
        return [
            Solution(coef, problem.likelihood, "converged", 1, loss, 2 * loss, none, none)
            for coef, loss in zip(coefs[:, :, None], losses.tolist(), strict=True)
        ]

    def solve(self, penalty: Penalty, tol: float | None = None, stride: float = 0.0) -> Solution:
        """Minimise the loss plus a penalty, to the solver's own tolerance unless one is given.

        On a path, `stride` is the step to this penalty as a multiple of the step before.
        """
        if self.point is None:
            self.point = self._begin(penalty)
        else:
            self._use(self.model, penalty)
        problem, family = self.problem, self.problem.likelihood.family
        has_edge = family.support.closed and family.support.low > -math.inf
        unheld = penalty.ridge == 0 if penalty.lasso is None else penalty.ridge + penalty.lasso == 0
        may_separate = (has_edge or family.name == "tobit") and unheld[1:].any()
        finder = EscapeFinder(problem, self.null_theta) if may_separate else None
        stopping = Stopping(
            tol or self.tol, self.max_iter, abs(self.null_loss), finder, self.report
        )
        if isinstance(self.model, WorkingSet):
            outcome = self.model.descend(self.point, penalty, stopping, self._carry_on(stride))
            self.trail = [*self.trail[-1:], outcome.theta]
        elif n_steps := self.chooser.steps_before_newton(self.model, penalty):
            outcome = self._descend_then_newton(self.point, penalty, stopping, n_steps, finder)
        else:
            outcome = descend(problem, self.model, self.point, stopping)
        if finder:
            outcome = finder.review(self.model, outcome, isinstance(self.model, HessianFree))
        if eta_edges(problem.likelihood):
            if outcome.status == "stalled":
                second = self._along_the_boundary(penalty, stopping)
                outcome = second if second.status == "converged" else outcome
            # A hair back from any edge, or rounding could give a training row an invalid mean.
            inward = _HAIR * (self.null_theta - outcome.theta) * (outcome.theta != 0)
            outcome = outcome._replace(theta=outcome.theta + inward)
        self.point = outcome.point
        aliased = separated = np.zeros(problem.n_columns, dtype=bool)
        if finder and outcome.escape is not None:
            separated = finder.columns(outcome.escape)
        if self.model.aliased is not None:
            aliased = problem.coef(self.model.aliased).max(axis=1)
        coef = problem.coef(self._centre_classes(outcome.theta.copy(), penalty))
        if self.shifts is not None:
            coef[0] -= (self.shifts * coef).sum(axis=0)
        if problem.k > 1:
            # Without a penalty the first class is the baseline, as in R; with one, none is.
            free = penalty.unpenalised()
            coef[free] -= coef[free, :1] if free.all() else coef[free].mean(axis=1, keepdims=True)
        return Solution(
            coef, problem.likelihood_at(outcome.theta), outcome.status, outcome.n_iter,
            outcome.point.loss + outcome.loss_change,
            outcome.point.pearson + 2 * outcome.loss_change, aliased, separated,
        )  # fmt: skip


def _column_sums(rows: Any) -> np.ndarray:
    return rows.design.transposed(np.ones(rows.n_rows))


def _descend(
    problem: Problem, model: Any, point: Point, penalty: Penalty, stopping: Stopping
) -> Outcome:
    if isinstance(model, WorkingSet):
        return model.descend(point, penalty, stopping)
    return descend(problem, model, point, stopping)


def solve(
    rows: Any, likelihood: Likelihood, penalty: Penalty, k: int = 1, **options: Any
) -> Solution:
    """Fit rows with one penalty; k is the number of classes for multinomial. See `Solver`."""
    return Solver(rows, likelihood, k, **options).solve(penalty)
