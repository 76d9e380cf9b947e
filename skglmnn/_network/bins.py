"""Piecewise-linear bins: where a column's knots lie, and how its weights give their table rows.

A column has a slot for each knot and a last one for a missing number, and a row of weights for
each slot. The first row scales a trend. Each later one is the step from one knot to the next, so
L1 on them is a total-variation penalty. The steps are centred, so an average row of X gets zero,
as does a missing number that training never saw.
"""

import functools

import numpy as np

from .._numba.jit import Routine, routine
from .._numba.matmul import add_scaled
from .._numba.pointers import call, shift
from .activations import Floats
from .forward import Longs

# The height of a step whose weight is one, and the most that a trend may stray from its mean
_STEP_HEIGHT, _TREND_LIMIT = 0.38, 6.0
# The rows of a column's profile: the rise of the trend into each knot, each weight's part in the
# first knot, and the height of each step
RISE, FIRST, STEP = range(3)


def choose_knots(
    values: np.ndarray, low: float, high: float, n_bins: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return increasing knots from `low` to `high`, and the share of the values at each."""
    if not low < high:
        return np.array([0.0, 1.0]), np.array([0.5, 0.5])
    knots, counts = np.unique(np.append(values, [low, high]), return_counts=True)
    if len(knots) > n_bins + 1:
        # A very common value, such as zero, takes one knot and leaves the rest to the others.
        capped = counts
        for _ in range(5):
            capped = np.minimum(counts, capped.sum() / n_bins)
        ranks = np.cumsum(capped)
        picks = np.searchsorted(ranks, np.linspace(0, ranks[-1], n_bins + 1)[1:-1])
        picks = np.unique(np.concatenate([[0], picks, [len(knots) - 1]]))
        borders = np.append(0, (picks[:-1] + picks[1:]) // 2 + 1)
        knots, counts = knots[picks], np.add.reduceat(counts, borders)
    return knots, counts / counts.sum()


def _standardised(scores: np.ndarray, shares: np.ndarray) -> np.ndarray:
    scores = scores - shares @ scores
    return scores / np.sqrt(shares @ scores**2)


def knot_profile(knots: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return a column's profile, with an entry for each slot."""
    linear = _standardised((knots - knots[0]) / (knots[-1] - knots[0]), shares)
    below = np.cumsum(shares) - shares
    # Between the value and its rank, so that a long tail does not take up the whole trend
    trend = 2 * np.arcsinh(linear / 2) + _standardised(below + shares / 2, shares)
    trend, step = _standardised(trend, shares), _STEP_HEIGHT * (len(knots) > 2)
    trend *= min(1.0, _TREND_LIMIT / np.abs(trend).max())
    profile = np.zeros((3, len(knots) + 1), np.float32)
    profile[RISE, :-1], profile[STEP, 1:-1] = np.diff(trend, prepend=0), step
    profile[FIRST, :-1] = trend[0], *(step * (below[1:] - 1))
    return profile


def knot_rows(profile: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a column's table rows. Between steps, `knot_routine` does the same."""
    rows = profile[RISE, :, None] * weights[0] + profile[STEP, :, None] * weights
    rows[0] = np.einsum("s,su", profile[FIRST], weights)
    return np.vstack([np.cumsum(rows[:-1], axis=0), weights[-1]])


@functools.cache
def knot_routine(width: int) -> Routine:
    """Return the routine that fills the knots' table rows, or hands their gradient back."""

    def between(
        backward: int, product: int, n_columns: int, starts: Longs, profiles: Floats, table: Floats,
        all_weights: Floats,
    ) -> None:  # fmt: skip
        one, n_slots = np.float32(1), starts[n_columns] - starts[0]
        for i in range(0 if backward else n_slots * width):
            table[i] = 0
        for column in range(n_columns):
            start, n = starts[column] - starts[0], starts[column + 1] - starts[column] - 1
            rise, first = (
                shift(profiles, RISE * n_slots + start),
                shift(profiles, FIRST * n_slots + start),
            )
            step = profiles[STEP * n_slots + start + 1]
            rows, weights = shift(table, start * width), shift(all_weights, start * width)
            if backward:
                add_scaled(width, one, shift(rows, n * width), shift(weights, n * width))
                for knot in range(n - 1, 0, -1):
                    row = shift(rows, knot * width)
                    add_scaled(width, one, row, shift(row, -width))
                for knot in range(1, n):
                    add_scaled(width, step, shift(rows, knot * width), shift(weights, knot * width))
                    add_scaled(width, first[knot], rows, shift(weights, knot * width))
                call(product, 1, width, n, rise, 0, 1, rows, weights, 1)
            else:
                add_scaled(width, one, shift(weights, n * width), shift(rows, n * width))
                call(product, 1, width, n, first, 0, 1, weights, rows, 1)
                for knot in range(1, n):
                    add_scaled(width, step, shift(weights, knot * width), shift(rows, knot * width))
                    add_scaled(width, rise[knot], weights, shift(rows, knot * width))
                for knot in range(1, n):
                    row = shift(rows, knot * width)
                    add_scaled(width, one, shift(row, -width), row)
        for i in range(n_slots * width if backward else 0):
            table[i] = 0

    return routine(between)
