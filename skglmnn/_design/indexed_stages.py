"""The stages of factors (one integer code a row) and of CSR matrices."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._numba.jit import Doubles, Routine, inline, routine
from .._numba.matmul import add_scaled
from .._numba.pointers import at, shift
from .layout import Layout

# Both formats give a row as a range of entries, and an entry as a slot and a value. `view` holds
# the layout's fields in registers, where no store can be suspected of changing them.


@inline
def _view(layout: Any) -> tuple[Any, ...]:
    arrays = (
        at(layout.starts, np.int64),
        at(layout.indices, np.int32),
        at(layout.values, np.float64),
    )
    return arrays + (layout.n_factors, layout.n_rows)


@inline
def factor_entries(view: Any, row: int) -> tuple[int, int]:
    return 0, view[3]


@inline
def factor_entry(view: Any, row: int, entry: int) -> tuple[int, float]:
    starts, codes, _, _, n_rows = view
    return starts[entry] + codes[entry * n_rows + row], 1.0


@inline
def csr_entries(view: Any, row: int) -> tuple[int, int]:
    return view[0][row], view[0][row + 1]


@inline
def csr_entry(view: Any, row: int, entry: int) -> tuple[int, float]:
    return 1 + view[1][entry], view[2][entry]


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
        view = _view(layout)
        for i in range(n):
            first, stop = entries(view, start + i)
            # Two sums, so that their additions overlap.
            even = odd = 0.0
            for pair in range((stop - first) >> 1 if single else 0):
                slot, value = entry(view, start + i, first + 2 * pair)
                other_slot, other = entry(view, start + i, first + 2 * pair + 1)
                even, odd = even + value * coef[slot], odd + other * coef[other_slot]
            for index in range(stop - ((stop - first) & 1) if single else first, stop):
                slot, value = entry(view, start + i, index)
                if single:
                    even += value * coef[slot]
                else:
                    add_scaled(k, value, shift(coef, slot * k), shift(eta, i * k))
            if single:
                eta[i] += even + odd

    def scatter(square: bool) -> Routine:
        def transposed(
            layout: Layout, start: int, n: int, k: int, r: Doubles, out: Doubles, block: Doubles
        ) -> None:
            view = _view(layout)
            for i in range(n):
                first, stop = entries(view, start + i)
                residual = r[i]
                for index in range(first, stop):
                    slot, value = entry(view, start + i, index)
                    value = value * value if square else value
                    if single:
                        out[slot] += value * residual
                    else:
                        add_scaled(k, value, shift(r, i * k), shift(out, slot * k))

        return routine(transposed)

    gram = _factor_gram if entry is factor_entry else _csr_gram
    return Stages(routine(multiply), scatter(False), scatter(True), gram)


@routine
def _csr_gram(
    layout: Layout, start: int, n: int, k: int, h: Doubles, out: Doubles, block: Doubles
) -> None:
    view, n_slots = _view(layout), layout.n_slots
    for i in range(n):
        first, stop = csr_entries(view, start + i)
        for index in range(first, stop):
            slot, value = csr_entry(view, start + i, index)
            weight, totals = h[i] * value, shift(out, slot * n_slots)
            totals[0] += weight
            for other in range(index, stop):
                slot, value = csr_entry(view, start + i, other)
                totals[slot] += weight * value


@routine
def _factor_gram(
    layout: Layout, start: int, n: int, k: int, h: Doubles, out: Doubles, block: Doubles
) -> None:
    """Go through the block once for each factor, since loops over a row's few are slow."""
    starts, codes, _, n_factors, n_rows = _view(layout)
    n_dense, n_slots = layout.n_dense, layout.n_slots
    # The Gram stage of the dense columns has finished with the room after the block.
    width = min((n_dense + 4) & -4, n_slots)
    dense = shift(block, layout.scratch_size - n * width)
    for j in range(width):
        source = shift(block, (j - 1) * layout.column_step)
        for i in range(n):
            dense[i * width + j] = source[i * layout.row_step] if 0 < j <= n_dense else j == 0
    for factor in range(n_factors):
        own, table = shift(codes, factor * n_rows + start), shift(out, starts[factor] * n_slots)
        diagonal = shift(table, starts[factor])
        for i in range(n):
            weight, level = h[i], own[i]
            add_scaled(width, weight, shift(dense, i * width), shift(table, level * n_slots))
            diagonal[level * (n_slots + 1)] += weight
        # Two at a time, so that their additions overlap.
        for other in range(factor + 1, n_factors, 2):
            has_next = other + 1 < n_factors
            left, right = shift(table, starts[other]), shift(table, starts[other + 1])
            levels = shift(codes, other * n_rows + start)
            for i in range(n):
                weight, row = h[i], own[i] * n_slots
                left[row + levels[i]] += weight
                if has_next:
                    right[row + levels[n_rows + i]] += weight
