"""Factoring the whole Hessian in the cheapest precision that its conditioning allows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from ..families import Gaussian
from ..families._likelihood import Likelihood
from ..links import Identity
from .cholesky import Factor
from .problem import Point, Problem
from .rows import EXACT, Request, stack_factors

# The least pivot at which a Hessian from float32, and one from float64, still steers well.
SINGLE_PIVOT = 1e-4
_DOUBLE_PIVOT = 1e-10
_PIVOT_FLOOR = 1e-14
# A column is aliased if the earlier ones leave less than this share of its centred length,
ALIASED = 1e-10
# or less than this share of its mean: its own rounding.
_ROUNDING = 1e-14


def cheapest_request(rows: Any) -> Request:
    """Ask for float32 where it saves time. An inexact Hessian changes the rate, not the answer."""
    n_dense = rows.design.n_dense
    pays = n_dense > 12 and rows.n_rows * n_dense**2 > 2e7
    return Request("full", "single") if pays else EXACT


Solve = Callable[[np.ndarray], np.ndarray]


def extra_border(
    solve: Solve, border: np.ndarray, point: Point, slope: float
) -> tuple[np.ndarray, float]:
    """Return H⁻¹ times the border of theta or sigma, and the curvature that is left to it.

    Far from the optimum the likelihood is not concave in it, and the curvature is raised.
    """
    solved = solve(border)
    explained, own = float((solved * border).sum()), point.extra_curvature
    left = own - explained if own > 1.01 * explained else explained
    return solved, max(left, 0.5 * abs(slope), 1e-300)


def solve_with_extra(solve: Solve, border: Any, gradient: np.ndarray) -> np.ndarray:
    """Apply the inverse of the Hessian with its `extra_border`."""
    solved, curvature = border
    extra = (gradient[-1] - (solved * gradient[:-1]).sum()) / curvature
    return np.append(solve(gradient[:-1]) - extra * solved, extra)


class FullFactor:
    """Factors the Hessian at each refresh; the first settles which columns are aliased."""

    def __init__(
        self, problem: Problem, unpenalised: np.ndarray, aliased: np.ndarray | None = None
    ) -> None:
        self.problem, self.unpenalised = problem, unpenalised
        self.request = cheapest_request(problem.rows)
        self.pinned = problem.pinned(unpenalised)
        self.aliased: np.ndarray | None = None
        if aliased is not None:
            self._pin(aliased)
        self.uses_qr = False
        self.border = np.empty(0), 1.0
        self.cost = problem.cost(self.request, 1, problem.n_coef)

    def adopt(self, other: Any) -> bool:
        """Take over a sample's factor. Rare levels and near aliases need all rows."""
        if other.factor.pivots.min() <= SINGLE_PIVOT or other.aliased.any():
            self.request = EXACT
            return False
        if self.problem.rows.design.n_indexed or self.cost < 0.6:
            return False
        self.aliased, self.factor, self.point = other.aliased, other.factor, other.point
        self.border = other.border
        return True

    def refresh(self, point: Point, ridge: np.ndarray) -> None:
        """Take the curvature of a point that was swept with `request`."""
        self.point = point
        self.factor = self._factor(point, ridge[: self.problem.n_coef])
        if self.problem.has_extra:
            border = point.sums.first.ravel()
            self.border = extra_border(self.factor.solve, border, point, point.gradient[-1])

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        if not self.problem.has_extra:
            return self.factor.solve(gradient)
        return solve_with_extra(self.factor.solve, self.border, gradient)

    def _hessian(self, point: Point) -> np.ndarray:
        hessian, k = self.problem.hessian(point), self.problem.k
        if k > 1:
            # Only the ridge holds the sum of a column's classes, which starts and stays at zero.
            columns = np.flatnonzero(~self.unpenalised)
            blocks = hessian.reshape(-1, k, self.problem.n_columns, k)
            own = blocks[columns, :, columns, :]
            own += np.trace(own, axis1=1, axis2=2)[:, None, None] / k**2
            blocks[columns, :, columns, :] = own
        return hessian

    def _factor(self, point: Point, ridge: np.ndarray) -> Factor:
        if self.uses_qr:
            return self._by_qr(point, ridge)
        first = self.aliased is None
        floor = _DOUBLE_PIVOT if first else _PIVOT_FLOOR
        hessian, n_threads = self._hessian(point), self.problem.n_threads
        factor = Factor.of_hessian(hessian, ridge, self.pinned, floor, first, n_threads)
        if point.request != EXACT and not self.single_suffices(factor):
            self.request = EXACT
            self.point = self.problem.evaluate(point.theta, EXACT)
            return self._factor(self.point, ridge)
        if first:
            if factor.pivots.min() <= floor and not self._exactly_aliased(factor, point, ridge):
                self.uses_qr = True
                return self._by_qr(point, ridge)
            self._pin((factor.pivots <= floor) | (factor.scale == 0))
        return factor

    def _pin(self, dropped: np.ndarray) -> None:
        self.aliased = dropped & ~self.pinned
        self.pinned = self.pinned | dropped

    def single_suffices(self, factor: Factor) -> bool:
        # Squares of tiny columns underflow in float32, and those of huge ones overflow.
        scale = factor.scale[~self.pinned]
        in_range = factor.is_finite and 0 < 1e-13 * scale.max() < scale.min()
        return in_range and factor.pivots.min() > SINGLE_PIVOT

    def _rounding(self, lengths: np.ndarray) -> np.ndarray:
        """Return each coordinate's rounding noise, as a share of its length."""
        problem = self.problem
        shifts = np.abs(problem.rows.design.shifts())[:, None] * lengths[: problem.k].max()
        ratios = np.divide(
            np.repeat(shifts, problem.k), lengths, where=lengths > 0, out=0 * lengths
        )
        return _ROUNDING * ratios

    def _exactly_aliased(self, factor: Factor, point: Point, ridge: np.ndarray) -> bool:
        """Tell duplicates and full sets of indicators from near ones in one pass, without QR."""
        problem = self.problem
        direction = factor.null_direction(np.flatnonzero(factor.pivots <= _DOUBLE_PIVOT))
        left = problem.rows.curvature_along(
            problem.likelihood_at(point.theta), problem.coef(point.theta), problem.coef(direction),
            problem.weight_scale,
        )  # fmt: skip
        return left + (ridge * direction**2).sum() < ALIASED**2

    def _by_qr(self, point: Point, ridge: np.ndarray) -> Factor:
        problem, size = self.problem, self.problem.n_coef
        root = problem.rows.triangular_factor(
            problem.likelihood_at(point.theta), problem.coef(point.theta), problem.weight_scale
        )
        root = np.vstack([root, np.diag(np.sqrt(ridge))])
        lengths = np.linalg.norm(root, axis=0)
        kept = np.flatnonzero(~self.pinned & (lengths > 0))
        upper = stack_factors([root[:, kept] / lengths[kept]])
        if self.aliased is None:
            threshold = ALIASED + self._rounding(lengths)
            while len(small := np.flatnonzero(np.abs(upper.diagonal()) < threshold[kept])):
                upper = scipy.linalg.qr_delete(np.eye(len(kept)), upper, small[0], which="col")[1]
                kept, upper = np.delete(kept, small[0]), upper[:-1]
            self._pin(~np.isin(np.arange(size), kept))
        factor = Factor(np.eye(size), np.zeros(size), np.ones(size))
        factor.factor[np.ix_(kept, kept)] = upper
        factor.scale[kept], factor.pivots[kept] = 1 / lengths[kept], upper.diagonal() ** 2
        return factor

    def diagonal(self) -> np.ndarray:
        scale = self.factor.scale
        return np.divide(1.0, scale * scale, where=scale > 0, out=np.zeros(len(scale)))

    def condition(self) -> float:
        # Cholesky's pivots are raised to their floor. Those below it come from separation.
        floor = 1e-24 if self.uses_qr else _PIVOT_FLOOR
        return float(max(self.factor.pivots[~self.pinned].min(initial=1.0), floor)) ** -0.5


def factor_columns(problem: Problem) -> FullFactor | None:
    """Factor the columns' own Gram matrix, whose aliases are every class's; None if not finite."""
    squares = Likelihood(Gaussian(), Identity())
    plain = Problem(problem.rows, squares, 1, problem.fit_intercept, problem.n_threads)
    columns, zeros = FullFactor(plain, np.ones(plain.size, dtype=bool)), np.zeros(plain.size)
    point = plain.evaluate(zeros, columns.request)
    if not point.is_finite:
        return None
    columns.refresh(point, zeros)
    return columns
