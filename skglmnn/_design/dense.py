"""Dense columns of any order and numeric type, read where they lie."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import dense_stages
from .layout import address_of, padded


class DenseColumns:
    """Chosen rows and columns of a 2-D array, or of a list of columns of one type. No copy."""

    def __init__(
        self,
        source: np.ndarray | Sequence[np.ndarray],
        picks: np.ndarray | None = None,
        rows: np.ndarray | None = None,
    ) -> None:
        if isinstance(source, np.ndarray):
            (n_rows, n_columns), self.dtype = source.shape, source.dtype
            self.stride = source.strides[0]
            self.by_row = source.strides[1] == source.itemsize != self.stride and n_columns > 1
        else:
            if len({column.strides for column in source}) > 1:
                source = [np.ascontiguousarray(column) for column in source]
            n_rows, n_columns, self.dtype = len(source[0]), len(source), source[0].dtype
            self.stride, self.by_row = source[0].strides[0], False
        self.source, self.picks, self.rows = source, picks, rows
        self.shape = (
            n_rows if rows is None else len(rows),
            n_columns if picks is None else len(picks),
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # Addresses and strides mean nothing in another process.
        return DenseColumns, (self.source, self.picks, self.rows)

    def take(self, rows: np.ndarray) -> DenseColumns:
        """View some rows, given by their numbers."""
        rows = np.ascontiguousarray(rows, np.int64) if self.rows is None else self.rows[rows]
        return DenseColumns(self.source, self.picks, rows)

    def select(self, columns: np.ndarray) -> DenseColumns:
        """View some columns, given by their numbers."""
        picks = columns if self.picks is None else self.picks[columns]
        return DenseColumns(self.source, picks, self.rows)

    def column(self, index: int) -> np.ndarray:
        """Return one column in its own type; do not write to it."""
        index = index if self.picks is None else self.picks[index]
        values = (
            self.source[:, index] if isinstance(self.source, np.ndarray) else self.source[index]
        )
        return values if self.rows is None else values[self.rows]

    def spaced_rows(self, count: int) -> np.ndarray:
        """Return evenly spaced rows as a 2-D array; do not write to it."""
        step = self.shape[0] // count
        if isinstance(self.source, np.ndarray) and self.rows is None and self.picks is None:
            return self.source[step // 2 :: step][:count]
        return self.take(step // 2 + step * np.arange(count)).to_array()

    def to_array(self, start: int = 0, stop: int | None = None, dtype: Any = None) -> np.ndarray:
        """Return a range of rows as a 2-D array in either order; do not write to it."""
        rows: Any = slice(start, stop) if self.rows is None else self.rows[start:stop]
        source, picks = self.source, self.picks
        if not isinstance(source, np.ndarray):
            chosen = source if picks is None else [source[index] for index in picks]
            return np.array([column[rows] for column in chosen], dtype=dtype or self.dtype).T
        if picks is not None and self.rows is not None:
            values = source[np.ix_(rows, picks)] if self.by_row else source.T[np.ix_(picks, rows)].T
        elif self.rows is not None:
            values = source[rows] if self.by_row else source.T[:, rows].T
        else:
            values = source[rows]
            if picks is not None and len(picks) > 64 and len(self._runs) == 2:
                values = values[:, picks[0] : picks[-1] + 1]
            elif picks is not None:
                # Along a row first, as each of its cache lines may hold several of the picks.
                values = (
                    values.take(picks, axis=1)
                    if self.by_row and values.flags.c_contiguous
                    else values[:, picks]
                )
        return values.astype(dtype or self.dtype, copy=False)

    @functools.cached_property
    def _addresses(self) -> np.ndarray:
        """Where each column starts."""
        if isinstance(self.source, np.ndarray):
            picks = np.arange(self.shape[1]) if self.picks is None else self.picks.astype(np.int64)
            return picks * self.source.strides[1] + address_of(self.source)
        addresses = np.array([address_of(column) for column in self.source], dtype=np.int64)
        return addresses if self.picks is None else addresses[self.picks]

    @functools.cached_property
    def _runs(self) -> np.ndarray:
        """The bounds of each run of neighbouring columns."""
        if self.picks is None:
            return np.array([0, self.shape[1]], dtype=np.int64)
        breaks = np.flatnonzero(np.diff(self.picks) != 1) + 1
        return np.concatenate([[0], breaks, [self.shape[1]]]).astype(np.int64)

    def _steps_in_place(self) -> tuple[int, int] | None:
        """Return the strides in elements, if stages can read the source as their block."""
        source = self.source
        if not isinstance(source, np.ndarray) or self.dtype != np.float64 or self.rows is not None:
            return None
        if (self.picks is not None and len(self._runs) > 2) or not (
            self.by_row or self.stride == 8
        ):
            return None
        return self.stride // 8, source.strides[1] // 8

    def layout_fields(
        self, block_rows: int, centre: np.ndarray | None, read_only: bool
    ) -> dict[str, int]:
        """Describe the columns to kernels. The object must outlive their use."""
        width = self.shape[1]
        fields = {"n_dense": width, "addresses": address_of(self._addresses), "stride": self.stride}
        steps = self._steps_in_place() if centre is None and read_only else None
        if steps is None:
            # The eight keep the columns of a block out of each other's cache sets.
            steps = (padded(width), 1) if self.by_row else (1, padded(block_rows) + 8)
            loader = dense_stages.row_loader if self.by_row else dense_stages.column_loader
            fields.update(
                load=loader(self.dtype).address,
                rows=address_of(self.rows),
                centre=address_of(self._no_centre if centre is None else centre),
                runs=address_of(self._runs),
                n_runs=len(self._runs) - 1,
            )
        fields["row_step"], fields["column_step"] = steps
        return fields

    @functools.cached_property
    def _no_centre(self) -> np.ndarray:
        return np.zeros(self.shape[1])
