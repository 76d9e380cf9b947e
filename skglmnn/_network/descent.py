"""The training kernel: for each batch the loss, its gradient by back-propagation, and a step."""

from typing import Annotated, Any

import numpy as np

from .._numba.jit import Indices, Matrix, OutMatrix, Vector, array, inline, kernel
from .._numba.matmul import add_scaled, transpose
from .._numba.pointers import at, call, pointer, prefetch, shift
from ..families._compiled import EXTRA_CURVATURE, EXTRA_GRADIENT, GRADIENT, N_PLANES
from .forward import Layers, forward_layer
from .optimisers import Segments
from .teamwork import claim, finish_task, wait_for

PLAN = np.dtype(
    [
        (name, np.int64)
        for name in (
            "terms", "step", "knots",  # routines
            "has_extra", "block_rows", "averaging", "average_every",
            # Where the knots' table rows and their columns' weights start among the weights
            "knot_table", "bins",
            # Where things start in a shard's scratch space
            "block", "errors", "other_errors", "flipped", "doubles",
        )
    ]
)  # fmt: skip
# The rows of a member's state. Each shard of a batch has a row of gradients.
WEIGHTS, AVERAGE, MEANS, SQUARES, GRADIENTS = range(5)

# A row whose eta is outside the link's domain gets this loss, and a push back towards its start.
_OUTSIDE_LOSS, _OUTSIDE_PUSH = 100.0, 10.0
_LARGEST_ERROR = 1e4
_STEP_CHUNK = 4096

_Plans = Annotated[np.ndarray, array(PLAN)]
_Floats = Annotated[np.ndarray, array(np.float32)]
_FloatRows = Annotated[np.ndarray, array(np.float32, 2)]
_Words = Annotated[np.ndarray, array(np.int32)]
_WordRows = Annotated[np.ndarray, array(np.int32, 2)]
_OutFloatRows = Annotated[np.ndarray, array(np.float32, 2, writable=True)]
_OutLongs = Annotated[np.ndarray, array(np.int64, writable=True)]


def doubles_needed(block_rows: int, k: int) -> int:
    """Count the float64 numbers that `descend` keeps in its scratch space."""
    return block_rows * k * (2 + N_PLANES)


@inline
def _judge(
    plan: Any, n: Any, k: Any, n_targets: Any, rows: Any, task: Any, values: Any, share: Any,
    eta: Any, errors: Any, sums: Any,
) -> None:  # fmt: skip
    """From the last layer's values, write eta and the errors, and add to the sums."""
    y, is_weighted, row_weight, base, scale, unit, family = task
    targets, planes, loss = shift(eta, n * k), shift(eta, 2 * n * k), 0.0
    for j in range(k):
        for i in range(n):
            eta[i * k + j] = base[rows[i] * k + j] + scale[j] * values[i * k + j]
    for j in range(n_targets):
        for i in range(n):
            targets[i * n_targets + j] = y[rows[i] * n_targets + j]
    call(plan.terms, n * n_targets, k // n_targets, targets, eta, family, planes)
    for j in range(k):
        for i in range(n):
            entry, weight = i * k + j, row_weight[rows[i]] if is_weighted else 1.0
            own = unit[j] * planes[entry if n_targets == k else i]
            error = unit[j] * scale[j] * planes[GRADIENT * n * k + entry]
            if not own + abs(error) < np.inf:
                own = _OUTSIDE_LOSS + abs(values[entry])
                error = _OUTSIDE_PUSH if values[entry] > 0 else -_OUTSIDE_PUSH
            elif plan.has_extra:
                sums[1] += weight * planes[EXTRA_GRADIENT * n * k + entry]
                sums[2] += weight * planes[EXTRA_CURVATURE * n * k + entry]
            loss += weight * own if j < n_targets else 0.0
            error = error if error < _LARGEST_ERROR else _LARGEST_ERROR
            errors[entry] = weight * share * (error if error > -_LARGEST_ERROR else -_LARGEST_ERROR)
    sums[0] += loss


@inline
def _update(
    plan: Any, segment: Any, low: Any, high: Any, weights: Any, size: Any, n_shards: Any,
    stamps: Any, rate: Any, number: Any,
) -> None:  # fmt: skip
    """Step the part of a segment between two bounds, on the sum of the shards' gradients."""
    chunk, high = segment.lazy_width or _STEP_CHUNK, min(high, segment.stop)
    first, waited = max(low, segment.start) - chunk, 1
    slot = first // chunk
    while first + chunk < high:
        first, slot = first + chunk, slot + 1
        if segment.lazy_width:
            if stamps[slot] > 0:
                continue
            waited, stamps[slot] = number + 1 + stamps[slot], number + 1
        n, own = min(chunk, high - first), shift(weights, first)
        total = shift(own, GRADIENTS * size)
        for shard in range(1, n_shards):
            part = shift(total, shard * size)
            for i in range(n):
                total[i] += part[i]
                part[i] = 0
        moments = shift(own, MEANS * size), shift(own, SQUARES * size)
        call(plan.step, segment, n, own, total, *moments, rate, number, waited)


@kernel
def descend(
    plans: _Plans, layers: Layers, segments: Segments, bin_starts: Indices, profiles: _FloatRows,
    dense: _FloatRows, slots: _WordRows, fractions: _FloatRows, starts: Indices, indices: _Words,
    entries: _Floats, y: Matrix, row_weight: Vector, base: Matrix, scale: Vector, unit: Vector,
    family: Vector, order: Indices, first: int, stop: int, batch_size: int, rates: Vector,
    steps_taken: int, seed: int, state: _OutFloatRows, stamps: _OutLongs, spaces: _OutFloatRows,
    etas: OutMatrix, sums: OutMatrix, counters: _OutLongs, seat: int,
) -> None:  # fmt: skip
    """Visit order[first:stop], where batches start at multiples of `batch_size`.

    eta is `base` plus `scale` times the last layer, and `unit` multiplies each target's loss.
    Without `rates`, leave the gradient to add up; with room in `etas`, only write them. A shard's
    `sums` gain the loss, then its gradient and curvature in the family's extra parameter.
    Several threads may call at once, with the same `counters` and each with its own `seat`.
    """
    plan, last, product, n_dense = plans[0], len(layers) - 1, layers[0].product, layers[0].n_in
    k, learning, n_shards, size = base.shape[1], len(etas) == 0, len(spaces), state.shape[1]
    weights, board, phase = pointer(state), pointer(counters), 0
    indexed = (
        pointer(slots),
        pointer(fractions),
        pointer(starts),
        pointer(indices),
        pointer(entries),
    )
    task = (
        pointer(y), len(row_weight), pointer(row_weight), pointer(base), pointer(scale),
        pointer(unit), pointer(family),
    )  # fmt: skip
    columns = product, len(bin_starts) - 1, pointer(bin_starts), pointer(profiles)
    while first < stop:
        batch = first // batch_size
        batch_stop = min((batch + 1) * batch_size, len(order))
        count, share = min(batch_stop, stop) - first, 1.0 / (batch_stop - batch * batch_size)
        for turn in range(n_shards):
            shard = (seat + turn) % n_shards
            if not claim(board, shard, phase):
                continue
            scratch = shift(pointer(spaces), shard * spaces.shape[1])
            gradient, block = shift(weights, (GRADIENTS + shard) * size), shift(scratch, plan.block)
            eta = at(shift(scratch, plan.doubles), np.float64)
            low, high = first + count * shard // n_shards, first + count * (shard + 1) // n_shards
            for start in range(low, high, plan.block_rows):
                n, rows = min(high - start, plan.block_rows), shift(pointer(order), start)
                for i in range(n * n_dense):
                    block[i] = 0
                for i in range(n):
                    source = shift(pointer(dense), rows[i] * n_dense)
                    add_scaled(n_dense, np.float32(1), source, shift(block, i * n_dense))
                    # The rows lie anywhere, and what comes later can load meanwhile.
                    prefetch(np.int64(y.ctypes.data) + 8 * y.shape[1] * rows[i])
                    prefetch(np.int64(base.ctypes.data) + 8 * k * rows[i])
                    prefetch(np.int64(slots.ctypes.data) + 4 * slots.shape[1] * rows[i])
                    prefetch(np.int64(fractions.ctypes.data) + 4 * fractions.shape[1] * rows[i])
                values = block
                for index in range(last + 1):
                    layer = layers[index]
                    values = forward_layer(layer, n, weights, values, rows, indexed, scratch)
                    if layer.drop and learning:
                        key = seed + (index * len(order) + start) * layer.n_out
                        slopes = shift(scratch, layer.slopes)
                        call(layer.drop, n * layer.n_out, layer.dropout, key, values, slopes)
                errors, others = shift(scratch, plan.errors), shift(scratch, plan.other_errors)
                own_sums = shift(pointer(sums), shard * sums.shape[1])
                _judge(plan, n, k, y.shape[1], rows, task, values, share, eta, errors, own_sums)
                for i in range(0 if learning else n * k):
                    pointer(etas)[start * k + i] = eta[i]

                for index in range(last if learning else -1, -1, -1):
                    layer = layers[index]
                    n_in, width, slopes = layer.n_in, layer.n_out, shift(scratch, layer.slopes)
                    for i in range(n * width if layer.activate else 0):
                        errors[i] *= slopes[i]
                    if layer.finish_errors:
                        call(layer.finish_errors, n, width, errors, slopes)
                    call(
                        product, 1, width, n, scratch, 0, 1, errors, shift(gradient, layer.bias), 1
                    )
                    if layer.look_up:
                        marks = pointer(stamps)
                        call(layer.look_up, layer, 1, n, rows, *indexed, gradient, errors, marks)
                    inputs = shift(scratch, layers[index - 1].values) if index else block
                    sink = shift(gradient, layer.weights)
                    if width == 1:
                        call(product, 1, n_in, n, errors, 0, 1, inputs, sink, 1)
                    else:
                        call(product, n_in, width, n, inputs, 1, n_in, errors, sink, 1)
                    if index:
                        matrix = shift(weights, layer.weights)
                        flipped = shift(scratch, plan.flipped + layer.weights - layers[1].weights)
                        if start == low:
                            transpose(n_in, width, matrix, width, flipped, n_in)
                        call(product, n, n_in, width, errors, width, 1, flipped, others, 0)
                        errors, others = others, errors
            if plan.knots and learning:
                table, bins = shift(gradient, plan.knot_table), shift(gradient, plan.bins)
                call(plan.knots, 1, *columns, table, bins)
            finish_task(board)
        first, phase = first + count, phase + 1
        wait_for(board, phase * n_shards)
        if first < batch_stop or len(rates) == 0:
            continue

        rate, number = pointer(rates)[batch], steps_taken + batch + 1
        for turn in range(n_shards):
            shard = (seat + turn) % n_shards
            if not claim(board, shard, phase):
                continue
            low, high = size * shard // n_shards & -16, size * (shard + 1) // n_shards & -16
            for index in range(len(segments)):
                segment, marks = segments[index], pointer(stamps)
                _update(plan, segment, low, high, weights, size, n_shards, marks, rate, number)
            if plan.knots:
                table, bins = shift(weights, plan.knot_table), shift(weights, plan.bins)
                call(plan.knots, 0, *columns, table, bins)
            if plan.averaging and number % plan.average_every == 0:
                # The window is a fixed share of the steps so far.
                part = np.float32(
                    plan.averaging / (plan.averaging + number // plan.average_every - 1)
                )
                own, average = shift(weights, low), shift(weights, AVERAGE * size + low)
                for i in range(high - low):
                    average[i] += part * (own[i] - average[i])
            finish_task(board)
        phase += 1
        wait_for(board, phase * n_shards)
