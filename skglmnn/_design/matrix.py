"""The design matrix: an intercept, numeric columns and factors, in the order of `coef_`."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp

from .._numba.jit import Matrix, OutVector, Vector, kernel
from .._numba.pointers import call, pointer, shift
from .._numba.threads import checkpoint, parallel_map
from . import dense_stages, indexed_stages
from .dense import DenseColumns
from .layout import (
    FIELDS,
    LAYOUT,
    Layouts,
    add_second,
    add_transposed,
    address_of,
    aligned,
    load_block,
    multiply,
    new_scratch,
)

#: Which second moments a pass takes: none, the columns' squares, or a Gram matrix in a precision.
Second = Literal[None, "squares", "single", "double"]

# Work counts the numbers read, of which a core takes a few in a nanosecond.
_CHUNK_WORK = 400_000
_CALL_WORK = 2e8
_MAX_CHUNKS = 64
_MANY_COLUMNS = 1000


@kernel
def _multiply_rows(
    layouts: Layouts, start: int, stop: int, k: int, coef: Vector, offset: Vector,
    finish: int, parameters: Vector, width: int, buffer: OutVector, out: OutVector,
) -> bool:  # fmt: skip
    layout = layouts[0]
    scratch, finite = aligned(buffer), True
    for first in range(start, stop, layout.block_rows):
        n, result = min(layout.block_rows, stop - first), shift(pointer(out), first * width)
        eta = shift(scratch, layout.scratch_size) if finish else result
        multiply(layout, first, n, k, pointer(coef), eta, load_block(layout, first, n, scratch))
        for i in range(n if len(offset) else 0):
            eta[i] += pointer(offset)[first + i]
        for i in range(n * k):
            finite &= abs(eta[i]) < np.inf
        if finish:
            call(finish, n, k, eta, pointer(parameters), result)
    return finite


@kernel
def _reduce_rows(
    layouts: Layouts, start: int, stop: int, k: int, values: Vector, second: bool,
    buffer: OutVector, out: OutVector,
) -> None:  # fmt: skip
    layout = layouts[0]
    for first in range(start, stop, layout.block_rows):
        n, source = min(layout.block_rows, stop - first), shift(pointer(values), first * k)
        block = load_block(layout, first, n, aligned(buffer))
        if second:
            add_second(layout, first, n, k, source, pointer(out), block)
        else:
            add_transposed(layout, first, n, k, source, pointer(out), block)


@kernel
def _lies_far_from_zero(quantiles: Matrix, spreads: float) -> bool:
    far = False
    for j in range(quantiles.shape[1]):
        far |= abs(quantiles[1, j]) > spreads * (quantiles[2, j] - quantiles[0, j])
    return far


@kernel
def _symmetrise(flat: OutVector, size: int) -> None:
    for first in range(0, len(flat), size * size):
        gram = shift(pointer(flat), first)
        for top in range(0, size, 16):
            for j in range(top, size):
                for i in range(top, min(top + 16, j)):
                    total = gram[i * size + j] + gram[j * size + i]
                    gram[i * size + j] = gram[j * size + i] = total


NOTHING = np.empty(0)


class Design:
    """A matrix whose column 0 is the intercept.

    Parameters
    ----------
    n_rows : int
    numbers : DenseColumns, float64 CSR without duplicates, or None
    codes : int32 array of shape (n_factors, n_rows), or None
    level_counts : for each factor, how many codes there are
    slots : for each column, its place among intercept, numbers and levels; None for all in order
    centre : what to subtract from each numeric column (of a sparse one, its entries), or None
    """

    def __init__(
        self,
        n_rows: int,
        numbers: Any = None,
        codes: np.ndarray | None = None,
        level_counts: Any = (),
        slots: np.ndarray | None = None,
        centre: np.ndarray | None = None,
    ) -> None:
        self.n_rows, self.numbers, self.codes = n_rows, numbers, codes
        self.level_counts, self.slots, self.centre = level_counts, slots, centre
        self.dense = numbers if isinstance(numbers, DenseColumns) else None
        self.n_dense = 0 if self.dense is None else self.dense.shape[1]
        self.n_slots = 1 + (0 if numbers is None else numbers.shape[1]) + sum(level_counts)
        self.n_columns = self.n_slots if slots is None else len(slots)
        self.is_sparse = numbers is not None and self.dense is None
        if self.is_sparse and codes is not None:
            self.numbers = sp.hstack([numbers, self._indicators()], format="csr")
            self.codes, self.level_counts = None, ()
        # Indexed entries in an average row
        self.n_indexed = self.numbers.nnz / n_rows if self.is_sparse else len(level_counts)
        self._layouts: dict[Any, np.ndarray] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Design, self._parts()

    def _parts(self) -> tuple[Any, ...]:
        return self.n_rows, self.numbers, self.codes, self.level_counts, self.slots, self.centre

    def _indicators(self) -> Any:
        assert self.codes is not None
        indices = (self.codes.T + np.cumsum([0, *self.level_counts[:-1]], dtype=np.int32)).ravel()
        starts = np.arange(self.n_rows + 1) * len(self.codes)
        shape = self.n_rows, sum(self.level_counts)
        return sp.csr_array((np.ones(len(indices)), indices, starts), shape=shape)

    # Views and copies

    def centred(self, centre: np.ndarray | None) -> Design:
        """View the matrix with `centre` taken from its dense columns."""
        return Design(self.n_rows, self.numbers, self.codes, self.level_counts, self.slots, centre)

    def quantiles(self) -> np.ndarray:
        """Return a low value, the median and a high value of each dense column, from a few rows."""
        assert self.dense is not None
        count = min(self.n_rows, 31 if self.n_dense <= _MANY_COLUMNS else 7)
        values = self.dense.spaced_rows(count).astype(np.float64, order="C")
        values.sort(axis=0)
        return values.take([count // 8, count // 2, count - 1 - count // 8], axis=0)

    def suggest_centre(self) -> np.ndarray | None:
        """Return each dense column's rough median, or None if all are near zero anyway.

        Any value within a column's spread keeps products exact; solvers see to the true mean.
        """
        if self.dense is None:
            return self._sparse_centre() if self.is_sparse and self.n_rows > 1 else None
        quantiles = self.quantiles()
        # Among thousands of columns, a few rows make some spread look small by chance.
        is_far = _lies_far_from_zero(quantiles, 2.0 if self.n_dense <= _MANY_COLUMNS else 10.0)
        return quantiles[1] if is_far else None

    def _sparse_centre(self) -> np.ndarray | None:
        """A column far from zero for its spread has no zeros, so it can be centred as it is."""
        matrix = self.numbers
        (first, last), ends = matrix.indptr[[0, -2]], matrix.indptr[[1, -1]]
        columns, here, there = np.intersect1d(
            matrix.indices[first : ends[0]], matrix.indices[last : ends[1]], True, True
        )
        one, other = matrix.data[first + here], matrix.data[last + there]
        far = (np.abs(one) > 100 * np.abs(one - other)) & (np.abs(one) > 1)
        if not far.any():
            return None
        far &= np.bincount(matrix.indices)[columns] == self.n_rows
        centre = np.zeros(matrix.shape[1])
        centre[columns[far]] = one[far]
        return centre if far.any() else None

    def shifts(self) -> np.ndarray:
        """Return what has been subtracted from each column."""
        shifts = np.zeros(self.n_slots)
        if self.centre is not None:
            shifts[1 : 1 + len(self.centre)] = self.centre
        return self.from_slots(shifts)

    def is_level(self) -> np.ndarray:
        """Mark the columns that are levels of factors."""
        return self.from_slots(np.arange(self.n_slots) >= self.n_slots - sum(self.level_counts))

    def take(self, rows: np.ndarray, copy: bool = False) -> Design:
        """Keep some rows. Dense columns are copied only on request."""
        numbers = self.numbers
        if self.dense is not None:
            numbers = self.dense.take(rows)
            numbers = DenseColumns(numbers.to_array()) if copy else numbers
        elif numbers is not None:
            numbers = numbers[rows]
        codes = None if self.codes is None else self.codes.take(rows, axis=1)
        return Design(len(rows), numbers, codes, *self._parts()[3:])

    def select(self, columns: np.ndarray) -> Design:
        """Keep some columns, numbered in increasing order and starting with the intercept."""
        picks = (columns if self.slots is None else self.slots[columns])[1:] - 1
        if len(picks) == 0:
            return Design(self.n_rows)
        if self.dense is None or self.codes is not None:
            return Design(self.n_rows, self._as_csr[:, picks])
        centre = None if self.centre is None else self.centre[picks]
        return Design(self.n_rows, self.dense.select(picks), centre=centre)

    def dense_values(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Return some rows of the dense columns, centred, as float64; do not write to them."""
        assert self.dense is not None
        values = self.dense.to_array(start, stop, np.float64)
        return values if self.centre is None else values - self.centre

    @functools.cached_property
    def _as_csr(self) -> Any:
        """Every slot but the intercept."""
        if self.is_sparse:
            matrix = self.numbers
            if self.centre is not None:
                values = matrix.data - self.centre[matrix.indices]
                matrix = sp.csr_array((values, matrix.indices, matrix.indptr), shape=matrix.shape)
            return matrix
        parts = [sp.csr_array(self.dense_values())] if self.dense is not None else []
        parts += [self._indicators()] if self.codes is not None else []
        return sp.hstack(parts or [sp.csr_array((self.n_rows, 0))], format="csr")

    def to_csc(self) -> Any:
        """Copy every column, the intercept too, into a CSC matrix."""
        matrix = sp.hstack([sp.csc_array(np.ones((self.n_rows, 1))), self._as_csr.tocsc()], "csc")
        return matrix if self.slots is None else matrix[:, self.slots]

    def to_array(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        """Copy a range of rows, with the intercept, into a float64 array."""
        part = self.take(np.arange(start, self.n_rows if stop is None else min(stop, self.n_rows)))
        only_dense = self.dense is not None and self.codes is None
        values = np.ones((part.n_rows, self.n_slots))
        values[:, 1:] = part.dense_values() if only_dense else part._as_csr.toarray()
        return values if self.slots is None else values[:, self.slots]

    # Between columns and slots

    def to_slots(self, coef: np.ndarray) -> np.ndarray:
        """Spread one row for each column over the slots."""
        if self.slots is None:
            return np.ascontiguousarray(coef)
        spread = np.zeros((self.n_slots, *coef.shape[1:]))
        spread[self.slots] = coef
        return spread

    def from_slots(self, sums: np.ndarray) -> np.ndarray:
        """Pick one row for each column from the slots."""
        return sums if self.slots is None else sums[self.slots]

    def finish_gram(self, flat: np.ndarray) -> np.ndarray:
        """Make symmetric matrices over the columns from what Gram stages added up, in place."""
        _symmetrise(flat, self.n_slots)
        grams = flat.reshape(-1, self.n_slots, self.n_slots)
        return grams if self.slots is None else grams.take(self.slots, 1).take(self.slots, 2)

    # Kernels

    @functools.cached_property
    def _indexed_arrays(self) -> tuple[Any, Any, Any]:
        if not self.is_sparse:
            starts = 1 + self.n_dense + np.cumsum([0, *self.level_counts], dtype=np.int64)
            return np.ascontiguousarray(self.codes, np.int32), starts, None
        matrix = self._as_csr
        arrays = (matrix.indices, np.int32), (matrix.indptr, np.int64), (matrix.data, np.float64)
        indices, starts, values = (np.ascontiguousarray(*pair) for pair in arrays)
        return indices, starts, values

    def layout(self, k: int, second: Second = None, transposed: bool = True) -> np.ndarray:
        """Describe the matrix to kernels, with the stages for k outputs."""
        key = k == 1, second, transposed
        if second is None and self.n_rows <= 2000:
            # On few rows, building another layout takes longer than it saves.
            key = next((known for known in self._layouts if known[0] == key[0] and known[1]), key)
        if key not in self._layouts:
            self._layouts[key] = self._build_layout(*key)
        return self._layouts[key]

    def _build_layout(self, single: bool, second: Second, transposed: bool) -> np.ndarray:
        gram = second in ("single", "double")
        # A block should stay in the second-level cache; a Gram matrix needs depth more than that.
        block_rows = 256 if self.n_dense <= 128 else max(8, 2**15 // self.n_dense & -8)
        if gram:
            block_rows = 256 if self.n_dense <= 400 else 1024
        elif self.dense is not None and not self.dense.by_row:
            block_rows = max(block_rows, 128)
        block_rows = min(block_rows, self.n_rows)
        fields = dict.fromkeys(FIELDS, 0)
        fields.update(n_slots=self.n_slots, block_rows=block_rows, n_rows=self.n_rows)
        fields["scratch_size"] = dense_stages.scratch_size(block_rows, self.n_dense, gram)
        if gram:
            precision = np.float32 if second == "single" else np.float64
            fields["dense_second"] = dense_stages.gram(precision).address
        if self.dense is not None:
            # Second moments write to the block, or after it.
            fields.update(self.dense.layout_fields(block_rows, self.centre, second is None))
            stage = dense_stages.multiply_one if single else dense_stages.multiply_many
            fields["dense_multiply"] = stage.address
            if transposed:
                stage = dense_stages.transposed_one if single else dense_stages.transposed_many
                fields["dense_transposed"] = stage.address
            if second == "squares":
                fields["dense_second"] = dense_stages.squares.address
        if self.is_sparse or self.codes is not None:
            kinds = indexed_stages.CSR if self.is_sparse else indexed_stages.FACTORS
            stages = indexed_stages.stages(*kinds, single)
            fields["indices"], fields["starts"], fields["values"] = map(
                address_of, self._indexed_arrays
            )
            fields.update(
                n_factors=len(self.level_counts), indexed_multiply=stages.multiply.address
            )
            if transposed:
                fields["indexed_transposed"] = stages.transposed.address
            if second is not None:
                fields["indexed_second"] = (stages.gram if gram else stages.squares).address
        return np.array([tuple(fields.values())], dtype=LAYOUT)

    def row_work(self, k: int = 1, n_grams: int = 0) -> float:
        """Estimate the work of a pass on one row, in numbers read."""
        first = 12 * k + self.n_dense * (1 + k // 4) + self.n_indexed * (3 + k // 2)
        second = self.n_dense * (self.n_dense / 90 + 1) + 10
        return first + n_grams * (second + self.n_indexed * (self.n_indexed + self.n_dense / 2 + 4))

    def add_up(
        self, visit: Callable[[int, int, np.ndarray], Any], row_work: float, size: int, threads: int
    ) -> np.ndarray:
        """Have `visit(start, stop, sums)` add every row to `size` sums, on threads.

        The chunks follow from the shape alone and are added in order, so the result is the same
        for any number of threads. Each call is short, so Ctrl-C is heard.
        """
        work = self.n_rows * row_work
        if work < 2 * _CHUNK_WORK:
            visit(0, self.n_rows, total := np.zeros(size))
            return total
        # Each chunk has sums of its own, which must stay small beside the data.
        affordable = self.n_rows * (self.n_dense + self.n_indexed + 4) / (24 * size + 1)
        wanted = min(work / _CHUNK_WORK, max(2, affordable), _MAX_CHUNKS, self.n_rows)
        n_chunks = 1 << int(max(wanted, 1)).bit_length() - 1
        rows_per_call = max(1024, int(_CALL_WORK / row_work) & -1024)

        # Fresh memory costs more to touch than to add to, so all but the result's is kept.
        spare = vars(self).pop("_spare", NOTHING)
        spare = spare if len(spare) >= (n_chunks - 1) * size else np.empty((n_chunks - 1) * size)
        buffers = [np.empty(size), *(spare[chunk * size :] for chunk in range(n_chunks - 1))]

        def add_chunk(chunk: int) -> np.ndarray:
            sums, stop = buffers[chunk][:size], (chunk + 1) * self.n_rows // n_chunks
            sums.fill(0.0)
            for start in range(chunk * self.n_rows // n_chunks, stop, rows_per_call):
                checkpoint()
                visit(start, min(start + rows_per_call, stop), sums)
            return sums

        total, *others = parallel_map(add_chunk, range(n_chunks), threads)
        with np.errstate(invalid="ignore", over="ignore"):
            for sums in others:
                total += sums
        self._spare = spare
        return total

    def predict(
        self,
        coef: np.ndarray,
        offset: np.ndarray | None,
        n_threads: int,
        finish: tuple[int, np.ndarray, int] | None = None,
    ) -> tuple[np.ndarray, bool]:
        """Return X @ coef + offset, for coef (columns x k), and whether all of it was finite.

        `finish` holds a routine (n, k, eta, parameters, out), its parameters and the width of its
        result, which is then returned in place of the product.
        """
        k = coef.shape[1]
        address, parameters, width = finish or (0, NOTHING, k)
        layouts, flat = self.layout(k, transposed=False), self.to_slots(coef).ravel()
        out, offsets = np.empty((self.n_rows, width)), NOTHING if offset is None else offset

        def visit(start: int, stop: int, failures: np.ndarray) -> None:
            failures[0] += not _multiply_rows(
                layouts, start, stop, k, flat, offsets, address, parameters, width,
                new_scratch(layouts, k), out.ravel(),
            )  # fmt: skip

        return out, not self.add_up(visit, self.row_work(k), 1, n_threads)[0]

    def multiply(self, coef: np.ndarray, n_threads: int = 1) -> np.ndarray:
        """Return X @ coef, for a vector or a matrix."""
        product = self.predict(coef.reshape(self.n_columns, -1), None, n_threads)[0]
        return product.reshape(self.n_rows, *coef.shape[1:])

    def _reduce(self, values: np.ndarray, second: Second, size: int, n_threads: int) -> np.ndarray:
        k, flat = values.size // self.n_rows, np.ascontiguousarray(values, np.float64).ravel()
        layouts = self.layout(k, second)

        def visit(start: int, stop: int, sums: np.ndarray) -> None:
            _reduce_rows(
                layouts, start, stop, k, flat, second is not None, new_scratch(layouts), sums
            )

        return self.add_up(visit, self.row_work(k, second is not None), size, n_threads)

    def transposed(self, r: np.ndarray, n_threads: int = 1) -> np.ndarray:
        """Return X.T @ r, for a vector or a matrix."""
        sums = self._reduce(r, None, self.n_slots * (r.size // self.n_rows), n_threads)
        return self.from_slots(sums.reshape(self.n_slots, *r.shape[1:]))

    def gram(
        self, weights: np.ndarray, n_threads: int = 1, second: Second = "double"
    ) -> np.ndarray:
        """Return X.T @ diag(weights) @ X, for weights that are not negative."""
        return self.finish_gram(self._reduce(weights, second, self.n_slots**2, n_threads))[0]
