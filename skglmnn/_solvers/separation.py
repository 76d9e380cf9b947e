"""Telling separation from slow convergence: under it, the objective falls for ever along a ray."""

import functools

import numpy as np

from .descent import Model, Outcome
from .problem import Point, Problem
from .rows import DIAGONAL

_FAR = 30.0
# The share of its null curvature below which a direction's has collapsed.
_COLLAPSED = 1e-4


class EscapeFinder:
    """Tests the steps of a descent whose gains have become tiny but shrink slowly."""

    def __init__(self, problem: Problem, null_theta: np.ndarray) -> None:
        self.problem, self.null_theta = problem, null_theta
        self.failures = self.calls = 0

    @functools.cached_property
    def null_curvature(self) -> np.ndarray:
        """The diagonal of the Hessian at the null model."""
        sums = self.problem.evaluate(self.null_theta, DIAGONAL).sums
        sums.second[0] = sums.first[0]
        return sums.second.ravel()

    def _objective(self, model: Model, theta: np.ndarray) -> float:
        return self.problem.evaluate(theta).loss + model.penalty.value(theta)

    def _length(self, ray: np.ndarray) -> float:
        return float((self.null_curvature * ray[: self.problem.n_coef] ** 2).sum())

    def _is_flat(self, ray: np.ndarray, gain: float) -> bool:
        return gain < 1e-3 * self._length(ray)

    def suspect(self, model: Model, point: Point, step: np.ndarray) -> np.ndarray | None:
        """Return a step that has lost its curvature, which is a sign of separation but no proof."""
        gain = -sum(model.penalty.along(point.theta, point.gradient, step)[:2])
        return step if self._is_flat(step, gain) else None

    def _escapes(self, model: Model, point: Point, ray: np.ndarray, gain: float) -> bool:
        """Whether the objective is lower far along a ray, and no higher as far again."""
        penalty, far = model.penalty, point.theta + _FAR * ray
        if not self._is_flat(ray, gain) or (penalty.clip(far) != far).any():
            return False
        objective = point.loss + penalty.value(point.theta)
        slack, reached = 1e-4 * gain + 1e-13 * abs(objective), self._objective(model, far)
        return reached <= objective and self._objective(model, far + _FAR * ray) <= reached + slack

    def __call__(self, model: Model, point: Point, step: np.ndarray) -> np.ndarray | None:
        # A long descent without separation must not pay for a test at every step.
        self.calls += 1
        if self.calls < 2 ** (self.failures - 3):
            return None
        self.failures += 1
        ray = step.copy()
        ray[self.problem.n_coef :] = 0.0
        gain = -sum(model.penalty.along(point.theta, point.gradient, step)[:2])
        # Under complete separation, the coefficients themselves are such a ray.
        rays = [ray, point.theta / _FAR] if point.loss < 100 * gain else [ray]
        return next((ray for ray in rays if self._escapes(model, point, ray, gain)), None)

    def _is_adrift(self, point: Point, step: np.ndarray) -> bool:
        """Whether a step moved eta far where the loss has no curvature left."""
        problem = self.problem

        def curvature(theta: np.ndarray) -> float:
            return problem.rows.curvature_along(
                problem.likelihood_at(theta), problem.coef(theta), problem.coef(step),
                problem.weight_scale,
            )  # fmt: skip

        # Most last steps are plainly too short, which spares two passes.
        least = 1e-3 * self.null_curvature[0]
        if not self._length(step) > least:
            return False
        length = curvature(self.null_theta)
        return length > least and curvature(point.theta) < 1e-7 * length

    def review(self, model: Model, outcome: Outcome, is_rough: bool) -> Outcome:
        """Look for a separation that a finished descent has missed."""
        point, n_coef = outcome.point, self.problem.n_coef
        if is_rough and outcome.status == "converged":
            # Hessian-free steps fail the usual test, but their columns' lost curvature shows.
            ray = np.zeros(self.problem.size)
            collapsed = model.diagonal()[:n_coef] < _COLLAPSED * self.null_curvature
            ray[:n_coef] = np.where(collapsed, point.theta[:n_coef] / _FAR, 0.0)
            if self._escapes(model, point, ray, 0.0):
                theta = outcome.theta + 10 * ray
                return outcome._replace(theta=theta, status="separated", escape=ray)
        # One eta can lose its curvature and stay finite, as where counts differ a billionfold.
        if (
            self.problem.k > 1
            and outcome.drift is not None
            and self._is_adrift(point, outcome.drift)
        ):
            # Rounding ended the descent, and its last step is noise.
            return outcome._replace(theta=point.theta, status="separated", escape=outcome.drift)
        return outcome

    def columns(self, escape: np.ndarray) -> np.ndarray:
        """Mark the columns that take a real part in an escape, on the user's uncentred scale."""
        problem = self.problem
        ray = problem.coef(escape).copy()
        ray[0] -= problem.rows.design.shifts() @ ray
        if problem.k > 1:
            ray -= np.median(ray, axis=1, keepdims=True)
        parts = (np.abs(ray) * np.sqrt(problem.coef(self.null_curvature))).max(axis=1)
        return parts > 1e-4 * parts.max()
