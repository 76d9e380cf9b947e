"""Cholesky factors that keep the columns' order, so that later aliased columns drop, as in R."""

import functools
import math
from typing import Annotated, Any

import numpy as np

from .._numba.jit import Matrix, OutMatrix, OutVector, Vector, array, inline, kernel
from .._numba.matmul import add_matvec, add_scaled, add_vecmat, matmul
from .._numba.pointers import pointer, shift
from .._numba.threads import checkpoint, parallel_map

Mask = Annotated[np.ndarray, array(np.bool_)]
_PANEL = 24
# A large matrix goes in bands of rows, whose products threads can share.
_BAND, _LARGE = 144, 800


@inline
def _subtract_products(
    factor: np.ndarray, above: int, top: int, bottom: int, left: int, right: int
) -> None:
    """Take from a block of the matrix what the factor's rows from `above` to `top` explain."""
    row_step, entries = factor.shape[1], pointer(factor)
    known = shift(entries, above * row_step)
    # The product can only be added, so the block is negated before and after.
    for turn in range(2 if top > above else 0):
        for i in range(top, bottom):
            row = shift(entries, i * row_step + left)
            for j in range(right - left):
                row[j] = -row[j]
        if turn == 0:
            matmul(
                bottom - top, right - left, top - above, shift(known, top), 1, row_step,
                shift(known, left), row_step, shift(entries, top * row_step + left), row_step, True,
            )  # fmt: skip


@kernel
def _update_band(factor: OutMatrix, top: int, bottom: int, right: int, left: int) -> None:
    _subtract_products(factor, 0, top, bottom, left, min(left + _BAND, right))


@kernel
def _eliminate(
    factor: OutMatrix, begin: int, end: int, first: int, size: int, floor: float, drop: bool,
    buffer: OutVector, pivots: OutVector,
) -> None:  # fmt: skip
    row_step, entries = factor.shape[1], pointer(factor)
    negated = pointer(buffer)
    for top in range(begin, end, _PANEL):
        bottom = min(top + _PANEL, end)
        _subtract_products(factor, begin, top, bottom, max(top, first), size)
        for j in range(top, bottom):
            left = max(j, first)
            row = shift(entries, j * row_step + left)
            for i in range(top, j):
                negated[i - top] = -entries[i * row_step + j]
            above = shift(entries, top * row_step + left)
            add_vecmat(j - top, size - left, negated, above, row_step, row)
            if j >= first:
                pivots[j] = row[0]
                row[0] = row[0] if row[0] > floor else 0.0 if drop else max(floor, -row[0])
                diagonal = math.sqrt(row[0])
            else:
                diagonal = entries[j * row_step + j]
            scale = 1.0 / diagonal if diagonal > 0 else 0.0
            for i in range(size - left):
                row[i] *= scale


def eliminate(
    factor: np.ndarray, first: int, size: int, floor: float, drop: bool, pivots: np.ndarray,
    n_threads: int = 1,
) -> None:  # fmt: skip
    """Turn columns `first` to `size` of a matrix with a unit diagonal into those of its factor R.

    The columns before must be factored already. A pivot is the share of its column's square
    that the earlier columns leave unexplained. One below `floor` is raised to it or, with
    `drop`, leaves a row of zeros.
    """
    height = _BAND if size - first > _LARGE else max(size, 1)
    for top in range(0, size, height):
        bottom = min(top + height, size)
        if top:
            checkpoint()
            update = functools.partial(_update_band, factor, top, bottom, size)
            parallel_map(update, range(max(top, first), size, _BAND), n_threads)
        _eliminate(factor, top, bottom, first, size, floor, drop, np.empty(_PANEL), pivots)


@kernel
def _standardise(
    hessian: Matrix, ridge: Vector, pinned: Mask, factor: OutMatrix, scale: OutVector
) -> float:
    size, largest = len(scale), 0.0
    for j in range(size):
        diagonal = hessian[j, j] + ridge[j]
        scale[j] = 0.0 if pinned[j] or not diagonal > 0 else 1.0 / math.sqrt(diagonal)
        largest += diagonal
    for i in range(size):
        source, target = shift(pointer(hessian), i * size), shift(pointer(factor), i * size)
        for j in range(size):
            target[j] = source[j] * scale[i] * pointer(scale)[j]
        target[i] = 1.0
    return largest


@inline
def forward(factor: np.ndarray, size: int, x: Any) -> None:
    """Apply the inverse of R' to x. Dropped columns come out zero."""
    for j in range(size):
        row = shift(pointer(factor), j * factor.shape[1] + j)
        x[j] = x[j] / row[0] if row[0] != 0 else 0.0
        if x[j] != 0:
            add_scaled(size - j - 1, -x[j], shift(row, 1), shift(x, j + 1))


@inline
def backward(factor: np.ndarray, size: int, x: Any) -> None:
    """Apply the inverse of R to x. Dropped columns come out zero."""
    step = factor.shape[1]
    # Four rows at a time, with the solution negated so that their products can be added.
    for top in range((size - 1) & -4, -1, -4):
        bottom, rows = min(top + 4, size), shift(pointer(factor), top * step)
        later = shift(rows, bottom)
        add_matvec(bottom - top, size - bottom, later, step, shift(x, bottom), shift(x, top))
        for j in range(bottom - 1, top - 1, -1):
            row = shift(rows, (j - top) * step)
            for i in range(j + 1, bottom):
                x[j] += row[i] * x[i]
            x[j] = -x[j] / row[j] if row[j] != 0 else 0.0
    for j in range(size):
        x[j] = -x[j]


@kernel
def solve_scaled(factor: Matrix, scale: Vector, values: Vector, out: OutVector) -> None:
    """Apply D (R'R)⁻¹ D, where D is the diagonal `scale`. `out` may be `values`."""
    for j in range(len(scale)):
        out[j] = values[j] * scale[j]
    forward(factor, len(scale), pointer(out))
    backward(factor, len(scale), pointer(out))
    for j in range(len(scale)):
        out[j] *= scale[j]


@kernel
def _solve_upper(factor: Matrix, values: OutVector) -> None:
    backward(factor, len(values), pointer(values))


class Factor:
    """R with R'R = D (H + ridge) D, where the diagonal D scales each column to unit length."""

    def __init__(self, factor: np.ndarray, scale: np.ndarray, pivots: np.ndarray) -> None:
        self.factor, self.scale, self.pivots = factor, scale, pivots
        self.is_finite = True

    @classmethod
    def of_hessian(
        cls, hessian: np.ndarray, ridge: np.ndarray, pinned: np.ndarray, floor: float, drop: bool,
        n_threads: int = 1,
    ) -> Factor:  # fmt: skip
        """Factor by Cholesky. Pinned columns, and those without curvature, take no part."""
        size = len(hessian)
        result = cls(np.empty((size, size)), np.empty(size), np.empty(size))
        trace = _standardise(hessian, ridge, pinned, result.factor, result.scale)
        result.is_finite = math.isfinite(trace)
        eliminate(result.factor, 0, size, floor, drop, result.pivots, n_threads)
        return result

    def solve(self, values: np.ndarray) -> np.ndarray:
        """Apply the inverse of H + ridge."""
        out = np.empty(len(values))
        solve_scaled(self.factor, self.scale, values, out)
        return out

    def lower_root(self) -> np.ndarray:
        """Return L with L L' = H + ridge."""
        lengths = np.divide(1.0, self.scale, where=self.scale > 0, out=np.zeros(len(self.scale)))
        return (np.triu(self.factor) * lengths).T

    def solve_upper(self, values: np.ndarray) -> np.ndarray:
        """Apply the inverse of L'. Dropped columns come out zero."""
        _solve_upper(self.factor, values := values.copy())
        return values * self.scale

    def null_direction(self, dropped: np.ndarray) -> np.ndarray:
        """Mix the dropped columns, each less its regression on the columns before it."""
        mix = np.sqrt(np.arange(1.0, len(dropped) + 1) / len(dropped))
        values = -(np.triu(self.factor)[:, dropped] * mix).sum(axis=1)
        direction = self.solve_upper(values)
        direction[dropped] = mix * self.scale[dropped]
        return direction
