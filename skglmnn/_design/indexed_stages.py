"""The stages of factors (one integer code a row) and of CSR matrices."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._numba.jit import Doubles, Routine, inline, routine
from .._numba.matmul import add_scaled
from .._numba.pointers import at, shift
from .layout import Layout

# Both formats give a row as a range of entries, and an entry as a slot and a value.


@inline
def factor_entries(layout: Any, row: int) -> tuple[int, int]:
    return 0, layout.n_factors


@inline
def factor_entry(layout: Any, row: int, entry: int) -> tuple[int, float]:
    code = at(layout.indices, np.int32)[entry * layout.n_rows + row]
    return at(layout.starts, np.int64)[entry] + code, 1.0


@inline
def csr_entries(layout: Any, row: int) -> tuple[int, int]:
    starts = at(layout.starts, np.int64)
    return starts[row], starts[row + 1]


@inline
def csr_entry(layout: Any, row: int, entry: int) -> tuple[int, float]:
    return 1 + at(layout.indices, np.int32)[entry], at(layout.values, np.float64)[entry]


FACTORS = factor_entries, factor_entry
CSR = csr_entries, csr_entry


class Stages(NamedTuple):
    multiply: Routine
    transposed: Routine
    squares: Routine
    gram: Routine


@functools.cache
def stages(entries: Callable[..., Any], entry: Callable[..., Any], single: bool) -> Stages:
    """Return one format's stages, for k = 1 if `single` and otherwise for any k."""

    def multiply(
        layout: Layout, start: int, n: int, k: int, coef: Doubles, eta: Doubles, block: Doubles
    ) -> None:
        for i in range(n):
            first, stop = entries(layout, start + i)
            total = 0.0
            for index in range(first, stop):
                slot, value = entry(layout, start + i, index)
                if single:
                    total += value * coef[slot]
                else:
                    add_scaled(k, value, shift(coef, slot * k), shift(eta, i * k))
            if single:
                eta[i] += total

    def scatter(square: bool) -> Routine:
        def transposed(
            layout: Layout, start: int, n: int, k: int, r: Doubles, out: Doubles, block: Doubles
        ) -> None:
            for i in range(n):
                first, stop = entries(layout, start + i)
                residual = r[i]
                for index in range(first, stop):
                    slot, value = entry(layout, start + i, index)
                    value = value * value if square else value
                    if single:
                        out[slot] += value * residual
                    else:
                        add_scaled(k, value, shift(r, i * k), shift(out, slot * k))

        return routine(transposed)

    def gram(
        layout: Layout, start: int, n: int, k: int, h: Doubles, out: Doubles, block: Doubles
    ) -> None:
        # The Gram stage of the dense columns has finished with the room after the block.
        dense = shift(block, layout.scratch_size - layout.n_dense - 1)
        dense[0] = 1.0
        for i in range(n):
            first, stop = entries(layout, start + i)
            for j in range(layout.n_dense):
                dense[j + 1] = block[i * layout.row_step + j * layout.column_step]
            for index in range(first, stop):
                slot, value = entry(layout, start + i, index)
                weight, totals = h[i] * value, shift(out, slot * layout.n_slots)
                add_scaled(layout.n_dense + 1, weight, dense, totals)
                for other in range(index, stop):
                    slot, value = entry(layout, start + i, other)
                    totals[slot] += weight * value

    return Stages(routine(multiply), scatter(False), scatter(True), routine(gram))
