"""How kernels see a design matrix, and its three operations on one block of rows.

Coefficients sit in *slots*: the intercept, the dense columns, then the indexed ones (factor
levels or sparse columns). Each format supplies *stages*, which are routines with the signature
(layout, start, n, k, source, target, block). `block` holds the dense columns of the n rows.
"""

from typing import Annotated, Any

import numba
import numpy as np

from .._numba.jit import array, inline
from .._numba.pointers import at, call, pointer, shift

FIELDS = (
    "n_slots", "n_dense", "block_rows", "scratch_size",
    # Dense columns, and the steps between rows and between columns of `block`
    "load", "addresses", "stride", "rows", "centre", "runs", "n_runs", "row_step", "column_step",
    # Factors or CSR
    "n_factors", "indices", "starts", "values", "n_rows",
    # Stages; zero where there is none
    "dense_multiply", "dense_transposed", "dense_second",
    "indexed_multiply", "indexed_transposed", "indexed_second",
)  # fmt: skip
LAYOUT = np.dtype([(name, np.int64) for name in FIELDS])
Layout = Annotated[Any, numba.from_dtype(LAYOUT)]
Layouts = Annotated[np.ndarray, array(LAYOUT)]


def address_of(values: np.ndarray | None) -> int:
    """Return where an array starts, or zero for None."""
    return 0 if values is None else values.ctypes.data


def padded(count: int) -> int:
    """Round up to whole cache lines of float64."""
    return (count + 7) & -8


def new_scratch(layouts: np.ndarray, per_row: int = 0) -> np.ndarray:
    """Return a kernel's scratch space, with `per_row` more numbers for each row of a block.

    Kernels could allocate it themselves, but would take a second longer to compile.
    """
    return np.empty(layouts["scratch_size"].item() + per_row * layouts["block_rows"].item() + 8)


@inline
def aligned(buffer: np.ndarray) -> Any:
    """Point at the first whole cache line of a buffer that has eight numbers to spare."""
    return shift(pointer(buffer), (-np.int64(buffer.ctypes.data) & 63) >> 3)


@inline
def load_block(layout: Any, start: int, n: int, scratch: Any) -> Any:
    """Return the dense block: a centred copy in `scratch`, or the rows where they lie."""
    if layout.load:
        call(layout.load, layout, start, n, scratch)
    elif layout.n_dense:
        return at(at(layout.addresses, np.int64)[0] + start * layout.stride, np.float64)
    return scratch


@inline
def multiply(layout: Any, start: int, n: int, k: int, coef: Any, eta: Any, block: Any) -> None:
    """Set eta (n x k) to the block's rows times coef (slots x k)."""
    for j in range(k):
        eta[j] = coef[j]
    if k == 1:
        intercept = coef[0]
        for i in range(n):
            eta[i] = intercept
    else:
        for i in range(1, n):
            for j in range(k):
                eta[i * k + j] = coef[j]
    if layout.dense_multiply:
        call(layout.dense_multiply, layout, start, n, k, coef, eta, block)
    if layout.indexed_multiply:
        call(layout.indexed_multiply, layout, start, n, k, coef, eta, block)


@inline
def column_sum(n: int, values: Any, step: int) -> float:
    """Add n numbers, in four chains so that the additions overlap."""
    a = b = c = d = 0.0
    for quad in range(n >> 2):
        i = 4 * quad * step
        a, b = a + values[i], b + values[i + step]
        c, d = c + values[i + 2 * step], d + values[i + 3 * step]
    for i in range(n & -4, n):
        a += values[i * step]
    return (a + b) + (c + d)


@inline
def add_transposed(layout: Any, start: int, n: int, k: int, r: Any, out: Any, block: Any) -> None:
    """Add to out (slots x k) the block's transpose times r (n x k)."""
    for j in range(k):
        out[j] += column_sum(n, shift(r, j), k)
    if layout.dense_transposed:
        call(layout.dense_transposed, layout, start, n, k, r, out, block)
    if layout.indexed_transposed:
        call(layout.indexed_transposed, layout, start, n, k, r, out, block)


@inline
def add_second(layout: Any, start: int, n: int, k: int, h: Any, out: Any, block: Any) -> None:
    """Add the block's second moments under weights h, which must not be negative.

    The layout's stages decide which: a Gram matrix (k is 1; each entry off the diagonal lands in
    one triangle or the other), or just the columns' squares (slots x k, without the intercept).
    """
    if layout.dense_second:
        call(layout.dense_second, layout, start, n, k, h, out, block)
    if layout.indexed_second:
        call(layout.indexed_second, layout, start, n, k, h, out, block)
