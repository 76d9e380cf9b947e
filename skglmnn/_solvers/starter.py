"""Posing a problem, and finding the best point to start solving it from."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..families import Gaussian
from ..families._likelihood import Likelihood
from ..links import Identity
from .choice import MAX_HESSIAN, Chooser
from .descent import Stopping, descend
from .penalty import Penalty
from .problem import Point, Problem, Quadratic
from .quasi_newton import HessianFree
from .row_space import row_space_fit, row_space_pays
from .start import null_model, other_starts
from .working_set import WorkingSet

_INTERCEPT = np.zeros(1, dtype=np.int64)


class NotFiniteError(ValueError):
    """The sums at the start are not finite, so X may hold NaN or infinity."""


class Starter:
    """Base class of `Solver`, up to the first step."""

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

    def _fit_other(
        self, rows: Any, likelihood: Likelihood, penalty: Penalty, k: int = 1, **options: Any
    ) -> np.ndarray:
        """Return the coefficients of another problem, with an intercept as this one has."""
        raise NotImplementedError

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
        return self._fit_other(
            rows, problem.likelihood, penalty, problem.k, tol=self.tol / 100,
            max_iter=self.max_iter, n_threads=problem.n_threads,
        )  # fmt: skip

    def _valid_start(self, penalty: Penalty) -> Point:
        """Look further where the null model gives some row no valid mean."""
        problem = self.problem
        if not np.isfinite(problem.rows.add_up(_column_sums)).all():
            raise NotFiniteError("X holds NaN, infinity, or numbers too large to compute with.")
        bare = penalty._replace(ridge=0 * penalty.ridge)
        bare = bare if bare.lasso is None else bare._replace(lasso=0 * bare.lasso)

        def least_squares(rows: Any) -> np.ndarray:
            squares = Likelihood(Gaussian(), Identity())
            return self._fit_other(rows, squares, bare)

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


def _column_sums(rows: Any) -> np.ndarray:
    return rows.design.transposed(np.ones(rows.n_rows))
