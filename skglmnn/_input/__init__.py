"""The one input layer: arrays, sparse matrices and frames in; checked columns and codes out."""

from .schema import Schema, Table
from .sources import open_source
from .training import Training, read_training

__all__ = ["Schema", "Table", "Training", "open_source", "read_training"]
