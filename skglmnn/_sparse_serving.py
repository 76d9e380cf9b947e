"""GLM predictions from a sparse matrix as it lies: one product does not repay a conversion."""

import functools
import math
from typing import Annotated, Any

import numpy as np

from ._numba.jit import Kernel, OutMatrix, OutVector, Vector, array, inline, kernel
from ._numba.matmul import add_scaled
from ._numba.pointers import call, pointer, shift
from ._numba.threads import checkpoint, parallel_map
from .families._likelihood import finished

_Marks = Annotated[np.ndarray, array(np.int32, writable=True)]
_NO_MARKS = np.empty(0, dtype=np.int32)
# Fewer entries and rows than this do not repay a kernel's compilation.
_LARGE = 100_000
# The etas of a chunk of rows stay in the second-level cache.
_CHUNK_CELLS, _CHUNK_ENTRIES = 2**15, 2**18


@inline
def _first_from(indices: Any, low: int, high: int, row: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if indices[middle] < row else (low, middle)
    return low


@inline
def _add_entry(k: int, value: float, coef: Any, column: int, eta: Any, row: int) -> None:
    if k == 1:
        eta[row] += value * coef[column]
    else:
        add_scaled(k, value, shift(coef, column * k), shift(eta, row * k))


@functools.cache
def _product_kernel(index_type: np.dtype, value_type: np.dtype) -> Kernel:
    Places: Any = Annotated[np.ndarray, array(index_type)]
    Values: Any = Annotated[np.ndarray, array(value_type)]

    def product(
        by_row: bool, starts: Places, indices: Places, values: Values, first: int, k: int,
        coef: Vector, finish: int, parameters: Vector, marks: _Marks, buffer: OutVector,
        out: OutMatrix,
    ) -> bool:  # fmt: skip
        """Predict rows from `first` on; fail if eta is not finite, or columns are not sorted."""
        n, eta, finite = len(out), pointer(buffer) if finish else pointer(out), True
        bounds, places, entries = pointer(starts), pointer(indices), pointer(values)
        intercept, slopes, rows = pointer(coef), shift(pointer(coef), k), pointer(marks)
        for c in range(k):
            for i in range(n):
                eta[i * k + c] = intercept[c]
        if len(marks):
            # The ends of short rows cannot be foreseen, so each entry looks up its row instead.
            base, row = np.int64(bounds[first]), 0
            for i in range(n):
                rows[bounds[first + i] - base] = i
            for entry in range(base, base + len(marks) - 1):
                row = max(row, rows[entry - base])
                _add_entry(k, np.float64(entries[entry]), slopes, places[entry], eta, row)
        elif by_row:
            for i in range(n):
                total = 0.0
                for entry in range(bounds[first + i], bounds[first + i + 1]):
                    total += entries[entry] * slopes[places[entry]]
                eta[i] += total
        for column in range(0 if by_row else len(starts) - 1):
            ends = np.int64(bounds[column]), np.int64(bounds[column + 1])
            low, high = _first_from(places, *ends, first), _first_from(places, *ends, first + n)
            for entry in range(low, high):
                row = places[entry] - first
                if not 0 <= row < n:
                    return False
                _add_entry(k, np.float64(entries[entry]), slopes, column, eta, row)
        for i in range(n * k):
            finite &= abs(eta[i]) < np.inf
        if finish:
            call(finish, n, k, eta, pointer(parameters), pointer(out))
        return finite

    return kernel(product)


def _by_kernel(X: Any, coef: np.ndarray, finish: Any, n_threads: int) -> tuple[np.ndarray, bool]:
    n, k = X.shape[0], coef.shape[1]
    address, parameters, width = finish or (0, coef[0], k)
    parts = X.indptr.astype(X.indices.dtype, copy=False), X.indices, X.data
    starts, indices, values = map(np.ascontiguousarray, parts)
    product, out = _product_kernel(indices.dtype, values.dtype), np.empty((n, width))
    by_row = X.format == "csr"
    is_marked = by_row and (k > 1 or X.nnz < 8 * n)
    wanted = max(n * k / _CHUNK_CELLS, X.nnz / _CHUNK_ENTRIES)
    # Each chunk of CSC searches every column.
    step = math.ceil(
        n / (wanted if by_row else min(wanted, max(n_threads, X.nnz / 64 / X.shape[1])))
    )

    def predict_chunk(first: int) -> bool:
        checkpoint()
        own, marks = out[first : first + step], _NO_MARKS
        if is_marked:
            marks = np.zeros(starts[first + len(own)] - starts[first] + 1, np.int32)
        return product(
            by_row, starts, indices, values, first, k, coef.ravel(), address, parameters, marks,
            np.empty(len(own) * k if finish else 0), own,
        )  # fmt: skip

    return out, all(parallel_map(predict_chunk, range(0, n, step), n_threads))


def _by_scipy(X: Any, coef: np.ndarray, finish: Any, n_threads: int) -> tuple[np.ndarray, bool]:
    eta = X @ coef[1:, 0] if coef.shape[1] == 1 else X @ coef[1:]
    eta = np.ascontiguousarray(eta, np.float64).reshape(X.shape[0], -1)
    eta += coef[0]
    return eta if finish is None else finished(eta, *finish), bool(np.isfinite(eta.sum()))


def predict_sparse(X: Any, coef: np.ndarray, finish: Any, n_threads: int) -> np.ndarray | None:
    """Return what `Design.predict` would, or None if eta is not finite."""
    is_large = X.format in ("csr", "csc") and X.nnz + X.shape[0] >= _LARGE
    is_readable = X.dtype.char in "fd" or X.dtype.kind in "iu"
    for method in [_by_kernel] * (is_large and is_readable) + [_by_scipy]:
        values, succeeded = method(X, coef, finish, n_threads)
        if succeeded:
            return values
    return None
