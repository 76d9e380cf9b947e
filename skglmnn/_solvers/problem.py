"""The smooth part of the objective as a function of one flat vector, theta.

theta holds the coefficients (columns x k, the intercept first), then the log of an estimated
theta or sigma if there is one.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._numba.jit import Matrix, Vector, summing_kernel
from ..families._likelihood import Likelihood
from .rows import DIAGONAL, EXACT, Request, Sums
from .sweep import PEARSON, TOTAL_EXTRA_CURVATURE, TOTAL_EXTRA_GRADIENT, TOTAL_LOSS

# The Python around a sweep, in the design's units of work.
_OVERHEAD = 150_000


@summing_kernel
def _total(values: Vector) -> float:
    total = 0.0
    for j in range(len(values)):
        total += values[j]
    return total


class Point(NamedTuple):
    """The weighted mean loss and its derivatives at theta."""

    theta: np.ndarray
    loss: float
    gradient: np.ndarray
    sums: Sums
    request: Request | None

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.loss + _total(self.gradient))

    @property
    def pearson(self) -> float:
        return float(self.sums.scalars[PEARSON])

    @property
    def extra_curvature(self) -> float:
        return float(self.sums.scalars[TOTAL_EXTRA_CURVATURE])


class Problem:
    """Rows, in memory or in partitions, with a likelihood."""

    def __init__(
        self,
        rows: Any,
        likelihood: Likelihood,
        k: int,
        fit_intercept: bool,
        n_threads: int,
        extra_limits: tuple[float, float] = (-math.inf, math.inf),
    ) -> None:
        self.rows, self.likelihood, self.k = rows, likelihood, k
        self.fit_intercept, self.n_threads = fit_intercept, n_threads
        # Below the floor the likelihood has no maximum; the ceiling stands in for infinity.
        self.extra_floor, self.extra_ceiling = extra_limits
        self.n_columns = rows.design.n_columns
        self.n_coef, self.has_extra = self.n_columns * k, likelihood.estimates_extra
        self.size = self.n_coef + self.has_extra
        self.weight_scale = 1.0 / rows.total_weight

    def on(self, rows: Any) -> Problem:
        """Pose the same problem on other rows or columns."""
        limits = self.extra_floor, self.extra_ceiling
        return Problem(rows, self.likelihood, self.k, self.fit_intercept, self.n_threads, limits)

    def coef(self, theta: np.ndarray) -> np.ndarray:
        """View the coefficients in theta."""
        return theta[: self.n_coef].reshape(-1, self.k)

    def coordinates(self, columns: np.ndarray) -> np.ndarray:
        """Return where in theta some columns, and the extra, lie."""
        flat = (columns[:, None] * self.k + np.arange(self.k)).ravel()
        return np.append(flat, self.n_coef) if self.has_extra else flat

    def likelihood_at(self, theta: np.ndarray) -> Likelihood:
        if not self.has_extra:
            return self.likelihood
        return self.likelihood.with_extra(min(max(theta[-1], -700.0), self.extra_ceiling, 700.0))

    def sweep_work(self, n_grams: int = 0) -> float:
        design = self.rows.design
        squares = n_grams * design.n_slots**2 * 30
        return self.rows.n_rows * design.row_work(self.k, n_grams) + 10 * self.size + squares

    def cost(self, request: Request, n_factors: int, factor_size: int) -> float:
        """Estimate the price of curvature and its Cholesky factors, in plain sweeps."""
        curvature = self.sweep_work(request.count_grams(self.k)) - self.sweep_work()
        factoring = n_factors * factor_size**2 * (factor_size / 100 + 8)
        # Partitions may have to be read from disk, which costs more than sweeping them.
        reading = 1 if self.rows.in_memory else 2
        return (curvature + factoring) / (reading * self.sweep_work() + _OVERHEAD)

    def evaluate(self, theta: np.ndarray, request: Request | None = None) -> Point:
        """Sweep the rows."""
        sums = self.rows.sweep(
            self.likelihood_at(theta), self.coef(theta), request, self.weight_scale, self.n_threads
        )
        gradient = sums.gradient.ravel()
        if self.has_extra:
            slope = sums.scalars[TOTAL_EXTRA_GRADIENT]
            if theta[-1] >= self.extra_ceiling and slope <= 0:
                slope, sums.scalars[TOTAL_EXTRA_CURVATURE] = 0.0, 1.0
            gradient = np.append(gradient, slope)
        return Point(theta, float(sums.scalars[TOTAL_LOSS]), gradient, sums, request)

    def lone_extra_curvature(self, point: Point) -> float:
        """Return a curvature for theta or sigma by itself that keeps its step moderate."""
        return max(abs(point.extra_curvature), 0.5 * abs(point.gradient[-1]), 1e-300)

    def lone_extra_step(self, point: Point) -> float:
        return float(-point.gradient[-1] / self.lone_extra_curvature(point))

    def hessian(self, point: Point) -> np.ndarray:
        """Assemble the Hessian of the coefficients from a sweep that took all of it."""
        grams, k = point.sums.second, self.k
        if k == 1:
            return grams[0]
        ones, others = np.triu_indices(k, 1)
        blocks = np.zeros((k, k, *grams.shape[1:]))
        blocks[ones, others] = blocks[others, ones] = -grams
        blocks[np.diag_indices(k)] = -blocks.sum(axis=1)
        return blocks.transpose(2, 0, 3, 1).reshape(self.n_coef, self.n_coef)

    def pinned(self, unpenalised: np.ndarray) -> np.ndarray:
        """Mark the coefficients that never move, given which columns have no penalty or bound.

        These are an absent intercept, and the first class where only differences matter.
        """
        pinned = np.zeros((self.n_columns, self.k), dtype=bool)
        if self.k > 1:
            pinned[:, 0] = unpenalised
        if not self.fit_intercept:
            pinned[0] = True
        return pinned.ravel()


class Quadratic(Problem):
    """Least squares from one exact sweep, after which no point needs the rows."""

    def __init__(self, problem: Problem, theta: np.ndarray) -> None:
        vars(self).update(vars(problem))
        self.base = problem.evaluate(theta, EXACT)

    def evaluate(self, theta: np.ndarray, request: Request | None = None) -> Point:
        base, change = self.base, theta - self.base.theta
        gradient = base.gradient + np.einsum("ij,j->i", base.sums.second[0], change)
        loss = max(base.loss + 0.5 * float(np.einsum("i,i", base.gradient + gradient, change)), 0.0)
        if request == DIAGONAL:
            return super().evaluate(theta, request)
        sums = base.sums._replace(scalars=np.array([loss, 2 * loss, 0.0, 0.0]))
        return Point(theta, loss, gradient, sums, request and EXACT)


@summing_kernel
def _loss_change(gram: Matrix, slope: Vector, shifts: Vector, base: float, coef: Vector) -> float:
    """Return the loss at coef, for uncentred columns, less that of the intercept `base` alone."""
    moved = coef[0] - base
    for j in range(1, len(coef)):
        moved += shifts[j] * coef[j]
    total = 0.0
    for i in range(len(coef)):
        change = coef[i] if i else moved
        if change != 0:
            pull = gram[i, 0] * moved
            for j in range(1, len(coef)):
                pull += gram[i, j] * coef[j]
            total += change * (slope[i] + 0.5 * pull)
    return total


def least_squares_loss(rows: Any, likelihood: Likelihood) -> Callable[[np.ndarray], float]:
    """Return the mean loss as a function of the coefficients, which never visits the rows again."""
    rows = rows.centred(rows.design.suggest_centre())
    shifts, problem = rows.design.shifts(), Problem(rows, likelihood, 1, True, 1)
    base = np.zeros(problem.size)
    base[0] = rows.target_sums(1, False)[0] * problem.weight_scale
    point = problem.evaluate(base, EXACT)
    given = point.sums.second[0], point.gradient, shifts, base[0]
    return lambda coef: max(point.loss + _loss_change(*given, coef.ravel()), 0.0)
