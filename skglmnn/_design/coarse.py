"""A 16-bit copy of dense columns, which bounds X.T @ r for a quarter of the memory traffic."""

from typing import Annotated, Any

import numpy as np

from .._numba.jit import OutVector, array, inline, kernel, summing_kernel
from .._numba.pointers import at, pointer, shift
from .._numba.threads import parallel_map
from .layout import Layouts, aligned, load_block, new_scratch
from .matrix import Design

_Lines = Annotated[np.ndarray, array(np.uint16, 2, writable=True)]
_Floats = Annotated[np.ndarray, array(np.float32, writable=True)]
# Rounding to the top half of a float32, with room for the rounding of float32 sums.
_ERROR = 1.1 * 2.0**-8
_N_PIECES = 2


@kernel
def _copy(
    layouts: Layouts,
    start: int,
    stop: int,
    lines: _Lines,
    buffer: OutVector,
    single: _Floats,
    squares: OutVector,
) -> None:
    layout = layouts[0]
    by_row, bits = layout.column_step == 1, at(pointer(single), np.uint32)
    for first in range(start, stop, layout.block_rows):
        n = min(layout.block_rows, stop - first)
        block = load_block(layout, first, n, aligned(buffer))
        count, length = (n, layout.n_dense) if by_row else (layout.n_dense, n)
        for line in range(count):
            source = shift(block, line * (layout.row_step if by_row else layout.column_step))
            place = (first + line) * length if by_row else line * layout.n_rows + first
            target = shift(pointer(lines), place)
            for i in range(length):
                pointer(single)[i] = source[i]
            for i in range(length):
                target[i] = (bits[i] + 0x8000) >> 16
            for i in range(length if by_row else 0):
                pointer(squares)[i] += source[i] * source[i]
            for i in range(0 if by_row else length):
                squares[line] += source[i] * source[i]


@inline
def _widen(line: Any, i: int) -> Any:
    return np.uint32(np.uint32(line[i]) << 16).view(np.float32)


@summing_kernel
def _multiply(lines: _Lines, start: int, stop: int, by_row: bool, r: _Floats, out: _Floats) -> None:
    length, values, totals = lines.shape[1], pointer(r), pointer(out)
    for index in range(start, stop, 2):
        other = min(index + 1, stop - 1)
        one, two = shift(pointer(lines), index * length), shift(pointer(lines), other * length)
        if by_row:
            first, second = r[index], r[other] if other > index else np.float32(0)
            for i in range(length):
                totals[i] += first * _widen(one, i) + second * _widen(two, i)
        else:
            first = second = np.float32(0)
            for i in range(length):
                first, second = (
                    first + values[i] * _widen(one, i),
                    second + values[i] * _widen(two, i),
                )
            out[index], out[other] = first, second


class CoarseColumns:
    """For a design that has only dense columns, and no more than about 10,000 rows."""

    def __init__(self, design: Design, n_threads: int) -> None:
        assert design.dense is not None
        self.n_threads, self.width = n_threads, design.n_dense
        layouts = design.layout(1)
        self.by_row = bool(layouts["column_step"][0] == 1)
        shape = design.dense.shape
        self.lines = lines = np.empty(shape if self.by_row else shape[::-1], dtype=np.uint16)

        def copy(start: int, stop: int, sums: np.ndarray) -> None:
            line = np.empty(lines.shape[1], np.float32)
            _copy(layouts, start, stop, lines, new_scratch(layouts), line, sums)

        squares = design.add_up(copy, design.row_work(), self.width, n_threads)
        self.lengths = np.sqrt(squares)
        # Outside this range float32 rounds more coarsely than the bound allows for.
        self.lengths[(squares > 1e60) | ((squares < 1e-60) & (squares > 0))] = np.inf

    def bound_transposed(self, r: np.ndarray) -> np.ndarray:
        """Return the ends of an interval around each entry of X.T @ r, without the intercept."""
        length = np.sqrt((r * r).sum()) + 1e-300
        unit, count = (r / length).astype(np.float32), len(self.lines)

        def multiply(piece: int) -> np.ndarray:
            out = np.zeros(self.width, dtype=np.float32)
            start, stop = (end * count // _N_PIECES for end in (piece, piece + 1))
            _multiply(self.lines, start, stop, self.by_row, unit, out)
            return out

        middle = np.nan_to_num(sum(parallel_map(multiply, range(_N_PIECES), self.n_threads)))
        return length * (middle + _ERROR * np.array([[-1.0], [1.0]]) * self.lengths)
