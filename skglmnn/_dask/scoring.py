"""Accuracy, added up where the rows are."""

from typing import Any

import dask
import numpy as np

from .. import _scoring
from .collections import partitions, shared


def _count_hits(part: list[Any], models: list[Any]) -> tuple[float, float]:
    X, y, weight = part
    total = X.shape[0] if weight is None else np.sum(weight)
    if total == 0:
        return 0.0, 0.0
    return _scoring.accuracy(y, models[0].predict(X), weight) * total, total


def accuracy(model: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """Return a classifier's weighted share of right predictions."""
    count, models = dask.delayed(_count_hits), shared([model])
    counts = dask.compute(*(count(part, models) for part in partitions(X, y, sample_weight)))
    hits, total = np.sum(counts, axis=0)
    return float(hits / total)
