"""Dense, sparse and categorical columns behind X @ w, X.T @ r and X.T W X. No family is here."""

from .dense import DenseColumns
from .matrix import Design

__all__ = ["DenseColumns", "Design"]
