"""The levels of categorical columns: counting, ordering and matching them by label."""

import functools
import re
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from .._numba.jit import Kernel, OutVector, Vector, array, kernel
from .sources import Coded, plain_label

_NUMBER = re.compile(r"\s*[-+(]?[$€£]?\s*(\d[\d.,' ]*|[.,]\d+)([eE][-+]?\d+)?\s*[%$€£)]?\s*")
_FRACTION = re.compile(r"\d[.,]\d")
_DATE = re.compile(r"\s*\d{1,4}([-/.])\d{1,2}\1\d{1,4}([ T].*)?")
_LABELS_INSPECTED = 2000

_Lookup = Annotated[np.ndarray, array(np.int32)]
_OutCodes = Annotated[np.ndarray, array(np.int32, writable=True)]


@functools.cache
def _kernels(dtype: np.dtype) -> tuple[Kernel, Kernel]:
    """NumPy would first copy the codes to 64 bits, which takes longer than either loop."""
    Codes: Any = Annotated[np.ndarray, array(dtype)]

    def count(codes: Codes, weight: Vector, totals: OutVector) -> None:
        for i in range(len(codes)):
            totals[np.uint64(codes[i] + 1)] += weight[i] if len(weight) else 1.0

    def recode(codes: Codes, lookup: _Lookup, out: _OutCodes) -> int:
        largest = 0
        for i in range(len(codes)):
            out[i] = lookup[np.uint64(codes[i] + 1)]
            largest = max(largest, out[i])
        return largest

    return kernel(count), kernel(recode)


def count_levels(coded: Coded, weight: np.ndarray | None) -> dict[Any, float]:
    """Return the weight of each label, in the column's order; None labels the missing rows."""
    codes, labels = coded
    totals = np.zeros(len(labels) + 1)
    weight = np.empty(0) if weight is None else weight
    _kernels(codes.dtype)[0](np.ascontiguousarray(codes), weight, totals)
    missing, *others = totals.tolist()
    return {**dict(zip(map(plain_label, labels), others, strict=True)), None: missing}


def why_not_a_factor(labels: list[Any], n_rows: int) -> str | None:
    """Say why a column of text is unlikely to be meant as categories, if it is."""
    texts = [str(label) for label in labels[:: 1 + len(labels) // _LABELS_INSPECTED]]
    if len(labels) > 10 and sum(map(bool, map(_DATE.fullmatch, texts))) >= 0.8 * len(texts):
        return "holds dates as text. Turn it into numbers, such as days since a start"
    numbers = [text for text in texts if _NUMBER.fullmatch(text)]
    others = [text for text in texts if not _NUMBER.fullmatch(text)]
    fractions = sum(map(bool, map(_FRACTION.search, numbers)))
    if (len(numbers) > 10 or fractions > 2) and len(others) <= max(2, 0.2 * len(texts)):
        example = (others or numbers)[0]
        return f"holds numbers as text, such as {example!r}. Convert it to numbers"
    if len(labels) >= max(20, 0.9 * n_rows) or len(labels) > max(1000, 0.5 * n_rows):
        return (
            f"has {len(labels):,} different values in {n_rows:,} rows, like an identifier. Drop it"
        )
    return None


@dataclass
class Factor:
    """A categorical column: its levels, and each one's share of the training weight."""

    position: int
    levels: list[Any]
    shares: np.ndarray

    @classmethod
    def from_counts(cls, position: int, counts: dict[Any, float], ordered: bool) -> Factor:
        """Keep the levels that have weight: in the given order or sorted, the missing one last."""
        levels = [label for label, total in counts.items() if total > 0 and label is not None]
        if not ordered:
            levels.sort(key=lambda label: (isinstance(label, str), label))
        levels += [None] * (counts.get(None, 0) > 0)
        totals = np.array([counts[level] for level in levels])
        return cls(position, levels, totals / totals.sum())

    @functools.cached_property
    def numbering(self) -> dict[Any, int]:
        return {level: code for code, level in enumerate(self.levels)}

    def encode(self, coded: Coded, out: np.ndarray) -> list[Any]:
        """Write each row's level, and return the unseen labels, whose code is `len(levels)`."""
        codes, labels = coded
        unseen, find = len(self.levels), self.numbering.get
        labels = [None, *map(plain_label, labels)]
        lookup = np.array([find(label, unseen) for label in labels], dtype=np.int32)
        if _kernels(codes.dtype)[1](np.ascontiguousarray(codes), lookup, out) < unseen:
            return []
        return [labels[int(code) + 1] for code in np.unique(codes[out == unseen])]
