"""Running a solver for one penalty after another."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..families._likelihood import Likelihood
from .barrier import Barred, eta_edges
from .descent import Outcome, Status, Stopping, descend
from .gram_path import can_trace, trace_path
from .penalty import Penalty
from .problem import Point, Problem
from .quasi_newton import HessianFree, Newton
from .rank import FullFactor
from .rows import EXACT
from .separation import EscapeFinder
from .starter import Starter
from .working_set import WorkingSet

_HAIR = 1e-8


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


class Solver(Starter):
    """Fits rows with one penalty after another, each from where the last ended.

    The penalties must all be smooth, or none. `many` says that there will be enough of them to
    repay reducing least squares to its Gram matrix.
    """

    def _fit_other(
        self, rows: Any, likelihood: Likelihood, penalty: Penalty, k: int = 1, **options: Any
    ) -> np.ndarray:
        options["fit_intercept"] = self.problem.fit_intercept
        return solve(rows, likelihood, penalty, k, **options).coef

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
