"""Dask collections. Import this only once one has been met: Dask is an optional extra.

`read_partitions` surveys X and y once, and gives one delayed `Training` for each partition.
`PartitionedRows` lets the solvers sweep those. `map_partitions` predicts lazily.
"""

from .collections import map_partitions
from .reading import Partitions, read_partitions
from .rows import PartitionedRows
from .scoring import accuracy

__all__ = ["PartitionedRows", "Partitions", "accuracy", "map_partitions", "read_partitions"]
