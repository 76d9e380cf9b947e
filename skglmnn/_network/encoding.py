"""From a table's columns to a network's inputs: scaled numbers, bins, and rows to look up."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._design import DenseColumns, Design
from .._input import Schema, Table
from .._input.sources import MAX_DENSIFIED
from .._numba.jit import Indices, Kernel, Matrix, Vector, array, kernel
from .._numba.pointers import pointer, shift
from .._numba.threads import checkpoint, parallel_map
from .bins import choose_knots, knot_profile

#: With more numeric columns, "auto" does not bin them.
MAX_BINNED = 512
_N_BINS = 96
_CHUNK_CELLS = 2**17
_SAMPLE_ROWS = 30_000
# The rows of `Encoder.rules`
CENTRE, FACTOR, LOW, HIGH, FILL = range(5)
_NO_CODES, _NO_STARTS, _NO_INDICES = np.empty((0, 0), np.int32), np.empty(0, int), np.empty(0, "i4")
_NO_ENTRIES: dict[type, np.ndarray] = {kind: np.empty(0, kind) for kind in (np.float32, np.float64)}

_Codes = Annotated[np.ndarray, array(np.int32, 2)]
_OutSlots = Annotated[np.ndarray, array(np.int32, 2, writable=True)]


class Encoded(NamedTuple):
    """Rows as kernels read them. Parts that are absent have no columns, or no entries."""

    #: The scaled numbers, then a flag for each column that had missing numbers in training.
    dense: np.ndarray
    #: The table row of each factor's level, then that of the knot below each binned number.
    slots: np.ndarray
    #: How far each binned number lies towards the next knot.
    fractions: np.ndarray
    #: A sparse matrix, in place of `dense`.
    starts: np.ndarray
    indices: np.ndarray
    entries: np.ndarray


@functools.cache
def _encode_kernel(dtype: type) -> Kernel:
    Out: Any = Annotated[np.ndarray, array(dtype, 2, writable=True)]

    def encode_rows(
        X: Matrix, codes: _Codes, first: int, rules: Matrix, flagged: Indices, knots: Vector,
        slot_starts: Indices, dense: Out, slots: _OutSlots, fractions: Out,
    ) -> bool:  # fmt: skip
        p, n_factors, n_binned, infinite = X.shape[1], len(codes), fractions.shape[1], False
        rule, starts = pointer(rules), pointer(slot_starts)
        for i in range(len(dense)):
            row, out = shift(pointer(X), i * p), shift(pointer(dense), i * dense.shape[1])
            for j in range(p):
                x = row[j] if row[j] == row[j] else rule[FILL * p + j]
                infinite |= abs(x) == np.inf
                x = rule[LOW * p + j] if x < rule[LOW * p + j] else x
                x = rule[HIGH * p + j] if x > rule[HIGH * p + j] else x
                out[j] = (x - rule[CENTRE * p + j]) * rule[FACTOR * p + j]
            for j in range(len(flagged)):
                out[p + j] = row[pointer(flagged)[j]] != row[pointer(flagged)[j]]
            own = shift(pointer(slots), i * slots.shape[1])
            for j in range(n_factors):
                own[j] = starts[j] + pointer(codes)[j * codes.shape[1] + first + i]
            for j in range(n_binned):
                start, x = starts[n_factors + j], row[j]
                edges, below = shift(pointer(knots), start - starts[n_factors]), 0
                # The last slot of a column is for a missing number.
                last = starts[n_factors + j + 1] - start - 2
                span = last
                while span > 1:
                    half = span >> 1
                    below += half * (edges[below + half] <= x)
                    span -= half
                fraction = (x - edges[below]) / (edges[below + 1] - edges[below])
                fraction = 0.0 if fraction < 0.0 else fraction if fraction < 1.0 else 1.0
                own[n_factors + j] = start + (below if x == x else last)
                pointer(fractions)[i * n_binned + j] = fraction
        return infinite

    return kernel(encode_rows)


def chunks(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Cut rows into runs that fit the cache."""
    step = max(1, _CHUNK_CELLS // max(1, n_columns))
    return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))


def dense_block(numbers: Any, rows: slice) -> np.ndarray:
    """Return some rows of `Table.numbers` as contiguous float64."""
    if numbers is None:
        return np.empty((rows.stop - rows.start, 0))
    if isinstance(numbers, DenseColumns):
        return np.ascontiguousarray(numbers.to_array(rows.start, rows.stop), np.float64)
    return numbers[rows].toarray()


def _summarise(table: Table, weight: Any, n_threads: int) -> tuple[np.ndarray, ...]:
    """Return each dense column's mean, deviation, least and greatest, and if any is missing."""
    # Sums about a value from the column keep the digits of timestamps.
    head = dense_block(table.numbers, slice(0, min(table.n_rows, 64)))
    origin = np.nan_to_num(np.fmax.reduce(head), posinf=0.0, neginf=0.0)

    def summarise(rows: slice) -> np.ndarray:
        checkpoint()
        block = dense_block(table.numbers, rows)
        own = np.ones(len(block)) if weight is None else weight[rows]
        low, high, block = np.fmin.reduce(block), np.fmax.reduce(block), block - origin
        seen, missing = np.full(len(origin), own.sum()), np.isnan(block)
        if (gaps := missing.any(axis=0)).any():
            seen, block[missing] = np.einsum("i,ij", own, ~missing), 0.0
        with np.errstate(all="ignore"):
            sums = np.einsum("i,ij", own, block), np.einsum("i,ij", own, block * block)
        return np.array([seen, *sums, gaps, low, high])

    parts = np.array(parallel_map(summarise, [*chunks(table.n_rows, len(origin))], n_threads))
    with np.errstate(all="ignore"):
        seen, first, second, gaps = parts[:, :4].sum(axis=0)
        deviation = np.sqrt(np.maximum(second / seen - (first / seen) ** 2, 0))
        moments = np.nan_to_num(origin + first / seen), np.nan_to_num(deviation)
    low, high = np.fmin.reduce(parts[:, 4]), np.fmax.reduce(parts[:, 5])
    return *moments, np.where(seen > 0, low, 0), np.where(seen > 0, high, 0), gaps > 0


def _are_pixels(table: Table, low: np.ndarray, high: np.ndarray) -> bool:
    """Say whether many columns resemble their neighbours, as in an image or a signal."""
    if len(low) < 32:
        return False
    rows = np.arange(0, table.n_rows, 1 + table.n_rows // 500)
    sample = dense_block(table.take(rows).numbers, slice(0, len(rows)))
    with np.errstate(all="ignore"):
        sample = (sample - sample.mean(axis=0)) / sample.std(axis=0)
        likeness = np.mean(sample[:, 1:] * sample[:, :-1], axis=0)
    # One range for all is a hint too, but one-hot columns and scaled tables have that as well.
    if np.mean((low == low.min()) & (high == high.max())) >= 0.5:
        return bool(np.mean(likeness > 0.2) >= 0.5)
    return len(low) > 128 and bool(np.mean(likeness > 0.5) >= 0.5)


@dataclasses.dataclass
class Encoder:
    """How a table becomes `Encoded`. Its fields are plain data."""

    #: "bins", "standard" or "none".
    kind: str
    is_sparse: bool
    #: For each numeric column: (clip(x, low, high) - centre) * factor, with a fill for NaN.
    rules: np.ndarray
    #: The numeric columns that get a flag for missing numbers.
    flagged: np.ndarray
    #: Where the slots of each factor start, then those of each binned column, and their end.
    slot_starts: np.ndarray
    n_factors: int
    #: The binned columns' knots, each column's followed by a NaN.
    knots: np.ndarray
    #: The binned columns' profiles, side by side: see `bins`.
    profiles: np.ndarray

    @classmethod
    def identity(cls, n_columns: int) -> Encoder:
        """Pass numbers through unchanged."""
        rules = np.repeat([[0.0], [1.0], [-np.inf], [np.inf], [0.0]], n_columns, axis=1)
        return cls(
            "none",
            False,
            rules,
            _NO_STARTS,
            np.zeros(1, int),
            0,
            np.empty(0),
            np.empty((3, 0), np.float32),
        )

    @classmethod
    def learn(
        cls, schema: Schema, table: Table, weight: Any, kind: str, n_threads: int,
        is_start: bool = False,
    ) -> Encoder:  # fmt: skip
        """Learn it from the training rows, or from just their start. `kind` may be "auto"."""
        p = len(schema.numeric)
        self = cls.identity(p)
        self.n_factors, self.is_sparse = len(schema.factors), sp.issparse(table.numbers)
        self.is_sparse &= p > MAX_DENSIFIED
        sizes = [len(factor.levels) + 1 for factor in schema.factors]
        if self.is_sparse:
            if kind == "bins":
                raise ValueError(
                    f"numeric_encoding='bins' takes at most {MAX_DENSIFIED} sparse columns, "
                    f"but X has {p:,}."
                )
            self.kind = "none" if kind == "none" else "standard"
            if kind != "none":
                self.rules[FACTOR] = _sparse_factors(table.numbers)
        else:
            mean, deviation, low, high, gaps = _summarise(table, weight, n_threads)
            if np.isinf(low).any() or np.isinf(high).any():
                schema.refuse_non_finite(table.numbers, allow_nan=True)
            if kind == "auto":
                kind = "standard" if p > MAX_BINNED or _are_pixels(table, low, high) else "bins"
            self.kind, self.flagged, self.rules[FILL] = kind, np.flatnonzero(gaps), mean
            if kind != "none":
                varies = (high > low) & (deviation > 0)
                # A constant column is silenced, unless later rows may vary.
                spread = np.where(
                    varies, deviation, np.maximum(abs(mean), 1) if is_start else np.inf
                )
                self.rules[CENTRE], self.rules[FACTOR] = mean, 1 / spread
            if kind == "bins" and p:
                with np.errstate(over="ignore"):
                    self.rules[LOW], self.rules[HIGH] = 2 * low - high, 2 * high - low
                sizes += self._learn_bins(table, low, high)
        self.slot_starts = np.cumsum([0, *sizes])
        return self

    def _learn_bins(self, table: Table, low: Any, high: Any) -> list[int]:
        if table.n_rows > _SAMPLE_ROWS:
            table = table.take(np.sort(np.random.default_rng(0).choice(table.n_rows, _SAMPLE_ROWS)))
        sample, all_knots, profiles = dense_block(table.numbers, slice(0, table.n_rows)), [], []
        for j, column in enumerate(sample.T):
            knots, shares = choose_knots(column[np.isfinite(column)], low[j], high[j], _N_BINS)
            profiles.append(knot_profile(knots, shares) * bool(low[j] < high[j]))
            all_knots.append(np.append(knots, np.nan))
        self.knots, self.profiles = np.concatenate(all_knots), np.hstack(profiles)
        return list(map(len, all_knots))

    @functools.cached_property
    def n_dense(self) -> int:
        return 0 if self.is_sparse else self.rules.shape[1] + len(self.flagged)

    @functools.cached_property
    def n_binned(self) -> int:
        return len(self.slot_starts) - 1 - self.n_factors

    @property
    def n_numbers(self) -> int:
        """Count the inputs that are numbers, dense or sparse."""
        return self.rules.shape[1] + len(self.flagged)

    @property
    def n_levels(self) -> int:
        """Count the factors' slots, which include one for each factor's unseen levels."""
        return int(self.slot_starts[self.n_factors])

    def fill_unseen(self, levels: np.ndarray, schema: Schema) -> None:
        """In rows of weights for the levels, give each factor's unseen ones its average."""
        for start, factor in zip(self.slot_starts, schema.factors, strict=False):
            stop = start + len(factor.levels)
            levels[stop] = np.einsum("l,lu", factor.shares, levels[start:stop])

    def to_state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _allocate(self, table: Table, rows: slice, dtype: type) -> Encoded:
        n, sparse = rows.stop - rows.start, None
        if self.is_sparse:
            numbers = table.numbers
            if not sp.issparse(numbers):
                matrix = sp.csr_array(dense_block(numbers, rows))
            else:
                matrix = numbers if n == table.n_rows else numbers[rows]
            entries = (matrix.data * self.rules[FACTOR, matrix.indices]).astype(dtype)
            entries[np.isnan(matrix.data)] = 0
            sparse = matrix.indptr.astype(np.int64), np.asarray(matrix.indices, np.int32), entries
        return self._empty(n, dtype, sparse)

    def _empty(self, n: int, dtype: type, sparse: Any = None) -> Encoded:
        sparse = sparse or (_NO_STARTS, _NO_INDICES, _NO_ENTRIES[dtype])
        slots = np.empty((n, self.n_factors + self.n_binned), np.int32)
        return Encoded(
            np.empty((n, self.n_dense), dtype), slots, np.empty((n, self.n_binned), dtype), *sparse
        )

    def _fill_block(self, block: np.ndarray, codes: np.ndarray, first: int, out: Any) -> bool:
        """Return whether the block holds infinity."""
        return _encode_kernel(out[0].dtype.type)(
            block, codes, first, self.rules, self.flagged, self.knots, self.slot_starts, *out
        )

    def _fill(self, schema: Schema, table: Table, rows: slice, *out: np.ndarray) -> None:
        block = dense_block(None if self.is_sparse else table.numbers, rows)
        codes = _NO_CODES if table.codes is None else table.codes
        if self._fill_block(block, codes, rows.start, out):
            schema.refuse_non_finite(table.numbers, allow_nan=True)

    def encode_array(self, X: np.ndarray, dtype: type) -> Encoded | None:
        """Encode rows that are all dense numbers; or return None, if one is infinite."""
        encoded = self._empty(len(X), dtype)
        block = np.ascontiguousarray(X, np.float64)
        return None if self._fill_block(block, _NO_CODES, 0, encoded[:3]) else encoded

    def encode(
        self, schema: Schema, table: Table, dtype: type, rows: slice | None = None, threads: int = 1
    ) -> Encoded:
        """Encode a few rows at once, or all of them chunk by chunk. Infinity is refused."""
        encoded = self._allocate(table, rows or slice(0, table.n_rows), dtype)
        if self.is_sparse and not np.isfinite(encoded.entries).all():
            schema.refuse_non_finite(table.numbers, allow_nan=True)
        if rows is not None:
            self._fill(schema, table, rows, *encoded[:3])
            return encoded

        def fill(rows: slice) -> None:
            checkpoint()
            self._fill(schema, table, rows, *(part[rows] for part in encoded[:3]))

        parallel_map(fill, [*chunks(table.n_rows, self.n_dense + self.n_factors)], threads)
        return encoded

    def design(self, encoded: Encoded) -> Design:
        """View the numbers and the factors as a GLM's design matrix; bins play no part."""
        n, starts = len(encoded.dense), self.slot_starts[: self.n_factors + 1]
        numbers: Any = DenseColumns(encoded.dense) if self.n_dense else None
        if self.is_sparse:
            parts = encoded.entries.astype(np.float64), encoded.indices, encoded.starts
            numbers = sp.csr_array(parts, shape=(n, self.n_numbers))
        codes = (encoded.slots[:, : self.n_factors] - starts[:-1]).T.astype(np.int32, order="C")
        return Design(n, numbers, codes if self.n_factors else None, np.diff(starts).tolist())


def _sparse_factors(matrix: Any) -> float:
    """Scale all columns alike, since a rare word's own deviation would make it huge."""
    entries = matrix.data[np.isfinite(matrix.data)]
    size = np.sqrt(np.square(entries).sum() / matrix.shape[0])
    return 1 / size if size > 0 else 1.0
