"""The stages of dense columns. `layout` describes what a stage is."""

import functools
import math
from typing import Any

import numpy as np

from .._numba.jit import Doubles, Routine, inline, routine
from .._numba.matmul import add_matvec, add_vecmat, matmul, transpose
from .._numba.pointers import at, prefetch, shift
from .layout import Layout

_CACHE_LINE = 64


@functools.cache
def row_loader(dtype: np.dtype) -> Routine:
    """Return the routine that copies and centres rows whose entries are neighbours."""
    kind, size = dtype.type, dtype.itemsize

    def load_rows(layout: Layout, start: int, n: int, block: Doubles) -> None:
        addresses, runs = at(layout.addresses, np.int64), at(layout.runs, np.int64)
        rows, stride, step = at(layout.rows, np.int64), layout.stride, layout.row_step
        gathers = layout.rows != 0
        ahead = 1 + 4096 // (size * layout.n_dense)
        for i in range(n):
            row = rows[start + i] if gathers else start + i
            coming = rows[start + min(i + ahead, n - 1)] if gathers else row + ahead
            for run in range(layout.n_runs):
                first, width = runs[run], runs[run + 1] - runs[run]
                for line in range(0, min(width * size, 4096), _CACHE_LINE):
                    prefetch(addresses[first] + coming * stride + line)
                source = at(addresses[first] + row * stride, kind)
                centre = at(layout.centre + 8 * first, np.float64)
                target = shift(block, i * step + first)
                for j in range(width):
                    target[j] = source[j] - centre[j]

    return routine(load_rows)


@functools.cache
def column_loader(dtype: np.dtype) -> Routine:
    """Return the routine that copies and centres a piece of each column."""
    kind, size = dtype.type, dtype.itemsize

    def load_columns(layout: Layout, start: int, n: int, block: Doubles) -> None:
        addresses, rows = at(layout.addresses, np.int64), at(layout.rows, np.int64)
        stride, width = layout.stride, layout.n_dense
        for j in range(width):
            centre, address = at(layout.centre, np.float64)[j], addresses[j]
            target = shift(block, j * layout.column_step)
            if layout.rows:
                for i in range(n):
                    target[i] = at(address + rows[start + i] * stride, kind)[0] - centre
            elif stride != size:
                for i in range(n):
                    target[i] = at(address + (start + i) * stride, kind)[0] - centre
            else:
                # The pieces are too short for the processor to see the next one coming.
                coming = addresses[(j + 2) % width] + (start + (j + 2) // width * n) * size
                for line in range(0, n * size, _CACHE_LINE):
                    prefetch(coming + line)
                source = at(address + start * size, kind)
                for i in range(n):
                    target[i] = source[i] - centre

    return routine(load_columns)


@routine
def multiply_one(
    layout: Layout, start: int, n: int, k: int, coef: Doubles, eta: Doubles, block: Doubles
) -> None:
    if layout.column_step == 1:
        add_matvec(n, layout.n_dense, block, layout.row_step, shift(coef, 1), eta)
    else:
        add_vecmat(layout.n_dense, n, shift(coef, 1), block, layout.column_step, eta)


@routine
def transposed_one(
    layout: Layout, start: int, n: int, k: int, r: Doubles, out: Doubles, block: Doubles
) -> None:
    if layout.column_step == 1:
        add_vecmat(n, layout.n_dense, r, block, layout.row_step, shift(out, 1))
    else:
        add_matvec(layout.n_dense, n, block, layout.column_step, r, shift(out, 1))


@routine
def multiply_many(
    layout: Layout, start: int, n: int, k: int, coef: Doubles, eta: Doubles, block: Doubles
) -> None:
    across, down = layout.column_step, layout.row_step
    matmul(n, k, layout.n_dense, block, down, across, shift(coef, k), k, eta, k, True)


@routine
def transposed_many(
    layout: Layout, start: int, n: int, k: int, r: Doubles, out: Doubles, block: Doubles
) -> None:
    across, down = layout.column_step, layout.row_step
    matmul(layout.n_dense, k, n, block, across, down, r, k, shift(out, k), k, True)


@inline
def _block_size(layout: Any) -> int:
    return (layout.block_rows + 16) * ((layout.n_dense + 8) & -8)


@routine
def squares(
    layout: Layout, start: int, n: int, k: int, h: Doubles, out: Doubles, block: Doubles
) -> None:
    """Square the block in place, so this must be the last stage to read it."""
    for i in range(max(n * layout.row_step, layout.n_dense * layout.column_step)):
        block[i] *= block[i]
    across, down = layout.column_step, layout.row_step
    matmul(layout.n_dense, k, n, block, across, down, h, k, shift(out, k), k, True)


def scratch_size(block_rows: int, n_dense: int, gram: bool) -> int:
    """Count the numbers that the block needs, with the Gram stage's copies after it."""
    block = (block_rows + 16) * ((n_dense + 8) & -8)
    return block + gram * (2 * block_rows + 112) * (n_dense + 34)


@functools.cache
def gram(dtype: type) -> Routine:
    """Return the stage for the Gram matrix of the intercept and the dense columns.

    Each block's product is taken in `dtype` and added up in float64.
    """
    # In float32, rows this light would only make subnormal numbers.
    negligible = 1e-12 if dtype is np.float32 else 0.0

    def add_gram(
        layout: Layout, start: int, n: int, k: int, h: Doubles, out: Doubles, block: Doubles
    ) -> None:
        width, heaviest = layout.n_dense + 1, 0.0
        for i in range(n):
            heaviest = h[i] if h[i] > heaviest else heaviest
        if heaviest < 1e-290:
            return
        step, tall = (width + 15) & -16 | 16 * (width > 128), (n + 15) & -16 | 16
        weighted = at(shift(block, _block_size(layout)), dtype)
        panel = shift(weighted, n * step)
        roots = shift(panel, 48 * step)
        scale = 1.0 / heaviest
        for i in range(n):
            roots[i] = math.sqrt(h[i] * scale) if h[i] * scale > negligible else 0.0
        if layout.column_step == 1:
            depth = 0
            for i in range(n):
                root = roots[i]
                if root > 0:
                    source = shift(block, i * layout.row_step)
                    target = shift(weighted, depth * step)
                    target[0] = root
                    for j in range(width - 1):
                        target[j + 1] = root * dtype(source[j])
                    depth += 1
        else:
            depth = n
            for j in range(1, width):
                source, target = shift(block, (j - 1) * layout.column_step), shift(roots, j * tall)
                for i in range(n):
                    target[i] = roots[i] * dtype(source[i])
            transpose(width, n, roots, tall, weighted, step)
        # Panels of rows, each from its diagonal rightwards.
        height = 16 if width <= 96 else 48
        for top in range(0, width, height):
            m, corner = min(height, width - top), shift(weighted, top)
            matmul(m, width - top, depth, corner, 1, step, corner, step, panel, step, False)
            for i in range(m):
                products = shift(panel, i * step + i)
                totals = shift(out, (top + i) * (layout.n_slots + 1))
                for j in range(width - top - i):
                    totals[j] += heaviest * products[j]

    return routine(add_gram)
