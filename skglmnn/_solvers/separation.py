"""Telling separation from slow convergence: under it, the objective falls for ever along a ray."""

import functools

import numpy as np

from .descent import Model
from .problem import Point, Problem
from .rows import DIAGONAL

_FAR = 30.0
# The share of its null curvature below which a direction's has collapsed.
_COLLAPSED = 1e-6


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

    def __call__(self, model: Model, point: Point, step: np.ndarray) -> np.ndarray | None:
        # A long descent without separation must not pay for a test at every step.
        self.calls += 1
        if self.calls < 2 ** (self.failures - 3):
            return None
        self.failures += 1
        problem, penalty = self.problem, model.penalty
        whole = step.copy()
        whole[problem.n_coef :] = 0.0
        # Without a Hessian the other coordinates of a step are too rough to be followed far.
        collapsed = model.diagonal()[: problem.n_coef] < _COLLAPSED * self.null_curvature
        part = np.zeros(len(step))
        part[: problem.n_coef] = np.where(collapsed, point.theta[: problem.n_coef] / _FAR, 0.0)
        slopes = penalty.along(point.theta, point.gradient, step)
        objective = point.loss + penalty.value(point.theta)
        rays = [whole, part] + [point.theta / _FAR] * (point.loss < -100 * sum(slopes[:2]))
        for ray in rays:
            length = (self.null_curvature * ray[: problem.n_coef] ** 2).sum()
            far = point.theta + _FAR * ray
            if -sum(slopes[:2]) >= 1e-3 * length or (penalty.clip(far) != far).any():
                continue
            # Lower there, and no higher as far again: an overshoot would rise.
            reached = self._objective(model, far)
            slack = -1e-4 * sum(slopes[:2]) + 1e-13 * abs(objective)
            if reached <= objective and self._objective(model, far + _FAR * ray) <= reached + slack:
                return ray
        return None

    def columns(self, escape: np.ndarray) -> np.ndarray:
        """Mark the columns that take a real part in an escape, on the user's uncentred scale."""
        problem = self.problem
        ray = problem.coef(escape).copy()
        ray[0] -= problem.rows.design.shifts() @ ray
        if problem.k > 1:
            ray -= np.median(ray, axis=1, keepdims=True)
        parts = (np.abs(ray) * np.sqrt(problem.coef(self.null_curvature))).max(axis=1)
        return parts > 1e-4 * parts.max()
