"""From Dask arrays and frames to delayed partitions whose rows line up, and back."""

from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np

from .._input.sources import is_dask

_REALIGN = (
    "Take both from one Dask frame, or give both known chunk sizes, as "
    "to_dask_array(lengths=True) and compute_chunk_sizes() do."
)


def shared(value: Any) -> Any:
    """Make one task of a value that many use, so that it is sent to each worker once."""
    return dask.delayed(value, traverse=False)


def _blocks(collection: Any) -> list[Any]:
    if not isinstance(collection, da.Array):
        return collection.to_delayed()
    whole_rows = collection.rechunk({1: -1}) if collection.ndim == 2 else collection
    # Fusing would make X and y each load a source that they share.
    return whole_rows.to_delayed(optimize_graph=False).ravel().tolist()


def _lengths(collection: Any) -> tuple[int, ...] | None:
    if isinstance(collection, da.Array) and not np.isnan(collection.shape[0]):
        return collection.chunks[0]
    return None


def _count_rows(collection: Any) -> tuple[int, ...]:
    count = dask.delayed(lambda block: block.shape[0])
    return _lengths(collection) or dask.compute(*map(count, _blocks(collection)))


def _is_paired(X: Any, values: Any) -> bool:
    """Whether partitions can be matched one to one, without a pass to count their rows."""
    if not is_dask(values):
        return False
    if _lengths(X) and _lengths(values):
        return _lengths(X) == _lengths(values)
    counts = (c.numblocks[0] if isinstance(c, da.Array) else c.npartitions for c in (X, values))
    return len(set(counts)) == 1


def _aligned(X: Any, values: Any, name: str) -> Any:
    if values is None or np.isscalar(values) or _is_paired(X, values):
        return values
    if not is_dask(values):
        values = da.from_array(np.asarray(values), chunks=-1, name=False)
    elif not isinstance(values, da.Array):
        values = values.to_dask_array(lengths=True)
    elif not _lengths(values):
        values = values.copy().compute_chunk_sizes()
    lengths = _count_rows(X)
    if sum(lengths) != len(values):
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: "
            f"X has {sum(lengths)} rows, but {name} has {len(values)}."
        )
    return values.rechunk({0: lengths})


def _together(X: Any, y: Any, weight: Any) -> list[Any]:
    for name, values in (("y", y), ("sample_weight", weight)):
        if values is None or np.isscalar(values):
            continue
        indexed = hasattr(X, "index") and hasattr(values, "index")
        if values.shape[0] != X.shape[0] or (indexed and not X.index.equals(values.index)):
            raise ValueError(f"X and {name} are partitioned differently. {_REALIGN}")
    return [X, y, weight]


def partitions(X: Any, y: Any, sample_weight: Any) -> list[Any]:
    """Return a delayed [X, y, sample_weight] for each partition of X."""
    if X.ndim != 2:
        raise ValueError(f"Expected 2D array, got {X.ndim}D array instead.")
    columns = [X, _aligned(X, y, "y"), _aligned(X, sample_weight, "sample_weight")]
    if not any(isinstance(column, da.Array) for column in columns):
        # One expression, so that a file is read once, and only for the columns in use.
        paired = X.map_partitions(
            _together, *columns[1:], meta=(None, object), enforce_metadata=False,
            align_dataframes=False, transform_divisions=False,
        )  # fmt: skip
        return paired.to_delayed()
    first = _blocks(X)
    others = (_blocks(c) if is_dask(c) else [c] * len(first) for c in columns[1:])
    return list(map(dask.delayed(_together), first, *others, strict=True))


def _apply(function: Callable[[Any], Any], block: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    return np.asarray(function(block), dtype) if block.shape[0] else np.empty((0, *shape), dtype)


def map_partitions(
    function: Callable[[Any], Any], X: Any, shape: tuple[int, ...], dtype: Any
) -> Any:
    """Return a lazy array with `function`'s result, of a given shape, for each row of X."""
    blocks, task, apply = _blocks(X), shared([function]), dask.delayed(_apply)
    parts = [
        da.from_delayed(apply(task[0], block, shape, dtype), (length, *shape), dtype)
        for block, length in zip(blocks, _lengths(X) or [np.nan] * len(blocks), strict=True)
    ]
    return da.concatenate(parts, allow_unknown_chunksizes=True)
