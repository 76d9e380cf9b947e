"""The training kernel: for each batch the loss, its gradient by back-propagation, and a step."""

from typing import Annotated, Any

import numpy as np

from .._numba.jit import Indices, Matrix, OutMatrix, OutVector, Vector, array, inline, kernel
from .._numba.matmul import add_scaled, transpose
from .._numba.pointers import at, call, pointer, shift
from ..families._compiled import EXTRA_CURVATURE, EXTRA_GRADIENT, GRADIENT, N_PLANES
from .forward import Layers, forward_layer
from .optimisers import Segments

PLAN = np.dtype(
    [
        (name, np.int64)
        for name in (
            # Routines. Without `step` the gradient is left to add up.
            "terms", "step", "has_extra", "block_rows", "averaging",
            # Where things start in the scratch space
            "block", "errors", "other_errors", "flipped", "doubles",
        )
    ]
)  # fmt: skip
# The rows of a member's state
WEIGHTS, GRADIENTS, MEANS, SQUARES, AVERAGE = range(5)
# The columns of `bases`: for each binned column its basis's shape, and where its parts start
N_KNOTS, N_BASIS, BASIS, KNOT_TABLE, COEFFICIENTS = range(5)

# A row whose eta is outside the link's domain gets this loss, and a push back towards its start.
_OUTSIDE_LOSS, _OUTSIDE_PUSH = 100.0, 10.0
_LARGEST_ERROR = 1e4
AVERAGE_EVERY = 4

_Plans = Annotated[np.ndarray, array(PLAN)]
_Floats = Annotated[np.ndarray, array(np.float32)]
_FloatRows = Annotated[np.ndarray, array(np.float32, 2)]
_Words = Annotated[np.ndarray, array(np.int32)]
_WordRows = Annotated[np.ndarray, array(np.int32, 2)]
_LongRows = Annotated[np.ndarray, array(np.int64, 2)]
_OutFloats = Annotated[np.ndarray, array(np.float32, writable=True)]
_State = Annotated[np.ndarray, array(np.float32, 2, writable=True)]
_Stamps = Annotated[np.ndarray, array(np.int64, writable=True)]


@inline
def _step(
    address: Any, segment: Any, first: Any, n: Any, state: Any, size: Any, rate: Any, number: Any,
    waited: Any,
) -> None:  # fmt: skip
    weights = shift(state, first)
    call(
        address, segment, n, weights, shift(weights, GRADIENTS * size),
        shift(weights, MEANS * size), shift(weights, SQUARES * size), rate, number, waited,
    )  # fmt: skip


@inline
def _average(averaging: Any, number: Any, n: Any, weights: Any, size: Any) -> None:
    """Now and then, update an average whose window is a fixed share of the steps so far."""
    if averaging and number % AVERAGE_EVERY == 0:
        share = np.float32(averaging / (averaging + number // AVERAGE_EVERY - 1))
        average = shift(weights, AVERAGE * size)
        for i in range(n):
            average[i] += share * (weights[i] - average[i])


@kernel
def step_all(
    segments: Segments, address: int, state: _State, others: Indices, averaging: int, rate: float,
    number: int,
) -> None:  # fmt: skip
    """Take one step on segments that are not lazy. `others` are the addresses of more gradient."""
    weights, size = pointer(state), state.shape[1]
    for index in range(len(segments)):
        segment = segments[index]
        for first in range(segment.start, segment.stop, 4096):
            n, total = min(4096, segment.stop - first), shift(weights, GRADIENTS * size + first)
            for other in others:
                part = shift(at(other, np.float32), first)
                for i in range(n):
                    total[i] += part[i]
                    part[i] = 0
            _step(address, segment, first, n, weights, size, rate, number, 1)
            _average(averaging, number, n, shift(weights, first), size)


@kernel
def descend(
    plans: _Plans, layers: Layers, segments: Segments, bases: _LongRows, basis: _Floats,
    dense: _FloatRows, slots: _WordRows, fractions: _FloatRows, starts: Indices, indices: _Words,
    entries: _Floats, y: Matrix, row_weight: Vector, base: Matrix, scale: Vector, unit: Vector,
    family: Vector, order: Indices, first: int, stop: int, batch_size: int, rates: Vector,
    steps_taken: int, seed: int, state: _State, gradient_sum: _OutFloats, stamps: _Stamps,
    space: _OutFloats, etas: OutMatrix, sums: OutVector,
) -> None:  # fmt: skip
    """Visit order[first:stop], where batches start at multiples of `batch_size`.

    eta is `base` plus `scale` times the last layer, and `unit` multiplies each target's loss.
    With room in `etas`, only write them and the loss. `sums` gains the loss, then its gradient and
    curvature in the family's extra parameter.
    """
    plan, last, product = plans[0], len(layers) - 1, layers[0].product
    k, n_targets, learning = base.shape[1], y.shape[1], len(etas) == 0
    n_dense = layers[0].n_in
    weights, gradient, scratch = pointer(state), pointer(gradient_sum), pointer(space)
    indexed = (
        pointer(slots),
        pointer(fractions),
        pointer(starts),
        pointer(indices),
        pointer(entries),
    )
    block, flipped = shift(scratch, plan.block), shift(scratch, plan.flipped)
    eta = at(shift(scratch, plan.doubles), np.float64)
    targets, planes = shift(eta, plan.block_rows * k), shift(eta, 2 * plan.block_rows * k)
    while first < stop:
        batch = first // batch_size
        batch_stop = min((batch + 1) * batch_size, len(order))
        n = min(min(batch_stop, stop) - first, plan.block_rows)
        rows = shift(pointer(order), first)

        for i in range(n * n_dense):
            block[i] = 0
        for i in range(n if n_dense else 0):
            source = shift(pointer(dense), rows[i] * n_dense)
            add_scaled(n_dense, np.float32(1), source, shift(block, i * n_dense))
        values = block
        for index in range(last + 1):
            layer = layers[index]
            values = forward_layer(layer, n, weights, values, rows, indexed, scratch)
            if layer.drop and learning:
                start = seed + (index * len(order) + first) * layer.n_out
                slopes = shift(scratch, layer.slopes)
                call(layer.drop, n * layer.n_out, layer.dropout, start, values, slopes)

        for i in range(n):
            for j in range(k):
                shifted = pointer(scale)[j] * values[i * k + j]
                eta[i * k + j] = pointer(base)[rows[i] * k + j] + shifted
            for j in range(n_targets):
                targets[i * n_targets + j] = pointer(y)[rows[i] * n_targets + j]
        call(plan.terms, n * n_targets, k // n_targets, targets, eta, pointer(family), planes)
        errors, others = shift(scratch, plan.errors), shift(scratch, plan.other_errors)
        share, loss = 1.0 / (batch_stop - batch * batch_size), 0.0
        for i in range(n):
            weight = pointer(row_weight)[rows[i]] if len(row_weight) else 1.0
            for j in range(k):
                entry, own_unit = i * k + j, pointer(unit)[j]
                own = own_unit * planes[entry if n_targets == k else i]
                error = own_unit * pointer(scale)[j] * planes[GRADIENT * n * k + entry]
                if not own + abs(error) < np.inf:
                    own = _OUTSIDE_LOSS + abs(values[entry])
                    error = _OUTSIDE_PUSH if values[entry] > 0 else -_OUTSIDE_PUSH
                elif plan.has_extra:
                    pointer(sums)[1] += weight * planes[EXTRA_GRADIENT * n * k + entry]
                    pointer(sums)[2] += weight * planes[EXTRA_CURVATURE * n * k + entry]
                loss += weight * own if j < n_targets else 0.0
                errors[entry] = weight * share * min(max(error, -_LARGEST_ERROR), _LARGEST_ERROR)
        pointer(sums)[0] += loss
        if not learning:
            for i in range(n * k):
                pointer(etas)[first * k + i] = eta[i]
            first += n
            continue

        for index in range(last, -1, -1):
            layer = layers[index]
            n_in, width = layer.n_in, layer.n_out
            if layer.activate or layer.drop:
                slopes = shift(scratch, layer.slopes)
                for i in range(n * width):
                    errors[i] *= slopes[i]
                if layer.finish_errors:
                    call(layer.finish_errors, n, width, errors, slopes)
            call(product, 1, width, n, scratch, 0, 1, errors, shift(gradient, layer.bias), 1)
            if layer.look_up:
                call(layer.look_up, layer, 1, n, rows, *indexed, gradient, errors, pointer(stamps))
            inputs = shift(scratch, layers[index - 1].values) if index else block
            sink = shift(gradient, layer.weights)
            if width == 1:
                call(product, 1, n_in, n, errors, 0, 1, inputs, sink, 1)
            else:
                call(product, n_in, width, n, inputs, 1, n_in, errors, sink, 1)
            if index:
                transpose(n_in, width, shift(weights, layer.weights), width, flipped, n_in)
                call(product, n, n_in, width, errors, width, 1, flipped, others, 0)
                errors, others = others, errors
        first += n
        if first < batch_stop:
            continue

        width = layers[0].n_out // max(slots.shape[1], 1)
        for column in range(len(bases)):
            own = shift(pointer(bases), column * bases.shape[1])
            matrix, table = shift(pointer(basis), own[BASIS]), shift(gradient, own[KNOT_TABLE])
            n_knots, n_basis, sink = own[N_KNOTS], own[N_BASIS], shift(gradient, own[COEFFICIENTS])
            call(product, n_basis, width, n_knots, matrix, 1, n_basis, table, sink, 1)
            for i in range(n_knots * width):
                table[i] = 0
        if not plan.step:
            continue
        rate, number, size = pointer(rates)[batch], steps_taken + batch + 1, state.shape[1]
        for index in range(len(segments)):
            segment = segments[index]
            start, length, lazy_width = (
                segment.start,
                segment.stop - segment.start,
                segment.lazy_width,
            )
            stamp = shift(pointer(stamps), start // max(lazy_width, 1))
            for slot in range(length // lazy_width if lazy_width else 1):
                waited = 1
                if lazy_width:
                    if stamp[slot] > 0:
                        continue
                    waited = number + 1 + stamp[slot]
                    stamp[slot], length = number + 1, lazy_width
                own_start = start + slot * lazy_width
                _step(plan.step, segment, own_start, length, weights, size, rate, number, waited)
        for column in range(len(bases)):
            own = shift(pointer(bases), column * bases.shape[1])
            matrix, table = shift(pointer(basis), own[BASIS]), shift(weights, own[KNOT_TABLE])
            n_knots, n_basis, source = own[N_KNOTS], own[N_BASIS], shift(weights, own[COEFFICIENTS])
            call(product, n_knots, width, n_basis, matrix, n_basis, 1, source, table, 0)
        _average(plan.averaging, number, size, weights, size)


def doubles_needed(block_rows: int, k: int) -> int:
    """Count the float64 numbers that `descend` keeps in its scratch space."""
    return block_rows * k * (2 + N_PLANES)
