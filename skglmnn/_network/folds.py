"""Which rows each member trains on, and which it holds out."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._input import Training
from .._input.sources import MAX_DENSIFIED
from .encoding import dense_block
from .member import Lesson

#: Up to this many rows, neither their order nor repeats in place of weights change a fit.
MOST_ROWS_MERGED = 1000
# A class with fewer rows is never held out.
_RARE = 5


def _sortable(values: np.ndarray) -> list[bytes]:
    """Return bytes for each row that sort as its numbers do, whatever the columns' units."""
    bits = np.ascontiguousarray(np.where(np.isnan(values), np.nan, values + 0.0)).view(np.int64)
    keys = (bits ^ (bits >> 63 | np.int64(-(2**63)))).astype(">i8")
    return [row.tobytes() for row in keys]


def merge_rows(training: Training) -> tuple[Training, np.ndarray]:
    """Sort the rows and merge equal ones. Also number the groups of rows that share their X."""
    table, numbers, n = training.table, training.table.numbers, training.table.n_rows
    is_wide = sp.issparse(numbers) and numbers.shape[1] > MAX_DENSIFIED
    parts = [dense_block(None if is_wide else numbers, slice(0, n))]
    parts += [] if table.codes is None else [table.codes.T]
    parts += [] if table.offset is None else [table.offset]
    inputs = _sortable(np.column_stack(parts))
    if is_wide:
        entries = np.column_stack([numbers.indices, numbers.data])
        rows = np.split(entries, numbers.indptr[1:-1])
        inputs = [key + row.tobytes() for key, row in zip(inputs, rows, strict=True)]
    keys = list(zip(inputs, _sortable(training.y.reshape(n, -1)), strict=True))
    firsts = {key: row for row, key in enumerate(keys)}
    numbering = {key: number for number, key in enumerate(sorted(firsts))}
    kept = np.array([firsts[key] for key in numbering])
    weight = np.bincount([numbering[key] for key in keys], training.weight).astype(np.float64)
    groups = np.cumsum([0] + [inputs[a] != inputs[b] for a, b in zip(kept, kept[1:], strict=False)])
    return training._replace(table=table.take(kept), y=training.y[kept], weight=weight), groups


def place_rows(y: np.ndarray, is_classes: bool, groups: Any, seed: int) -> np.ndarray:
    """Give each row a place in [0, 1), or NaN to keep it in training. Any span is stratified.

    Rows with the same X share a place: with one held out, the other would teach the opposite.
    """
    rng, target = np.random.default_rng(seed), y[:, 0]
    leaders = np.arange(len(y)) if groups is None else np.unique(groups, return_index=True)[1]
    order = rng.permutation(len(leaders))
    ranks = np.searchsorted(np.unique(target[leaders[order[:200]]]), target[leaders[order]])
    order = order[np.argsort(ranks.astype(np.uint8), kind="stable")]
    places = np.empty(len(order))
    places[order] = (rng.random() + 0.6180339887498949 * np.arange(len(order))) % 1
    places = places if groups is None else places[groups]
    if is_classes and y.shape[1] == 1:
        codes = target.astype(np.intp)
        places[(np.bincount(codes) < _RARE)[codes]] = np.nan
    return places


def hold_out(places: np.ndarray, fraction: float, member: int) -> np.ndarray:
    """Mark a member's validation rows. Each member takes the next span, so all rows are learned."""
    held = (places - member * fraction) % 1 < fraction
    if held.all() or not held.any():
        held[np.nanargmin(places)] ^= True
    return held


class Course:
    """One member's rows. `n_rows` counts those of an epoch, at hand or not."""

    def __init__(self, lesson: Lesson, validation: Lesson | None, null_loss: float) -> None:
        self.lesson, self.validation, self.null_loss = lesson, validation, null_loss
        self.n_rows = len(lesson.rows)
