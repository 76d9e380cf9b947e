"""The forward pass over a block of rows, which training and serving share."""

import functools
from typing import Annotated, Any

import numba
import numpy as np

from .._numba.jit import Routine, array, inline, pointer_to, routine
from .._numba.matmul import add_scaled, add_vecmat, matmul
from .._numba.pointers import call, shift
from .._numba.vector_math import like

LAYER = np.dtype(
    [
        (name, np.int64)
        for name in (
            # n_in counts the dense inputs alone; a first layer looks the others up.
            "n_in", "n_out", "n_factors", "n_binned", "is_sparse", "first_level",
            # Where its parts start among the weights, and in the scratch space
            "weights", "bias", "values", "slopes",
            # Routines; zero where there is none
            "product", "look_up", "activate", "finish_errors", "drop",
            # For serving: whether it reads X, and where its values go among the outputs, or -1
            "is_first", "output",
        )
    ]
    + [("dropout", np.float64)]
)  # fmt: skip
Layer = Annotated[Any, numba.from_dtype(LAYER)]
Layers = Annotated[np.ndarray, array(LAYER)]
Longs = Annotated[Any, pointer_to(np.int64)]
Words = Annotated[Any, pointer_to(np.int32)]


@functools.cache
def product_routine(dtype: type) -> Routine:
    """Return `matmul` as a routine, so that it is compiled once for every kernel."""
    Reals: Any = Annotated[Any, pointer_to(dtype)]

    def product(
        m: int, n: int, depth: int, a: Reals, a_row: int, a_column: int, b: Reals, c: Reals,
        accumulate: int,
    ) -> None:  # fmt: skip
        if (m == 1) & (a_column == 1) & (accumulate != 0):
            add_vecmat(depth, n, a, b, n, c)
        else:
            matmul(m, n, depth, a, a_row, a_column, b, n, c, n, accumulate != 0)

    return routine(product)


@inline
def _move(backward: Any, width: Any, scale: Any, table: Any, slot: Any, values: Any) -> None:
    entry = shift(table, slot * width)
    add_scaled(width, scale, values if backward else entry, entry if backward else values)


@functools.cache
def look_up_routine(dtype: type, embedding: int, lazy: bool = False) -> Routine:
    """Return the routine that adds table rows to a first layer's values, or errors to the table.

    With an `embedding` width, each column has units of its own; without, all share the layer's.
    A `lazy` one marks the table rows that it writes to, by making their stamps negative.
    """
    Reals: Any = Annotated[Any, pointer_to(dtype)]

    def look_up(
        layer: Layer, backward: int, n: int, rows: Longs, slots: Words, fractions: Reals,
        starts: Longs, indices: Words, entries: Reals, table: Reals, values: Reals, stamps: Longs,
    ) -> None:  # fmt: skip
        n_factors, n_binned, n_out = layer.n_factors, layer.n_binned, layer.n_out
        width, one = embedding if embedding else n_out, like(table[0], 1)
        first_level = layer.first_level
        for i in range(n):
            row, out = rows[i], shift(values, i * n_out)
            own = shift(slots, row * (n_factors + n_binned))
            for j in range(n_factors):
                slot = first_level + own[j]
                _move(backward, width, one, table, slot, shift(out, j * embedding))
                if lazy and backward:
                    stamps[slot] = -abs(stamps[slot])
            if embedding:
                for j in range(n_factors, n_factors + n_binned):
                    upper, units = fractions[row * n_binned + j - n_factors], shift(out, j * width)
                    _move(backward, width, one - upper, table, own[j], units)
                    _move(backward, width, upper, table, own[j] + 1, units)
            elif layer.is_sparse:
                for entry in range(starts[row], starts[row + 1]):
                    _move(backward, width, entries[entry], table, indices[entry], out)
                    if lazy and backward:
                        stamps[indices[entry]] = -abs(stamps[indices[entry]])

    return routine(look_up)


@inline
def forward_layer(
    layer: Any, n: Any, weights: Any, inputs: Any, rows: Any, indexed: Any, scratch: Any
) -> Any:
    """Compute a layer's values for n rows, from dense `inputs` and the `rows` of `indexed`."""
    values, width, bias = shift(scratch, layer.values), layer.n_out, shift(weights, layer.bias)
    # The scratch space starts with ones, whose product with the bias copies it to every row.
    call(layer.product, n, width, 1, scratch, 0, 0, bias, values, 0)
    matrix = shift(weights, layer.weights)
    if layer.n_in:
        call(layer.product, n, width, layer.n_in, inputs, layer.n_in, 1, matrix, values, 1)
    if layer.look_up:
        call(layer.look_up, layer, 0, n, rows, *indexed, matrix, values, rows)
    if layer.activate:
        call(layer.activate, n, width, values, shift(scratch, layer.slopes))
    return values
