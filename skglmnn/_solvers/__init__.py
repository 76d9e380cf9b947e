"""Solvers. They see the sums of a sweep and a penalty, never a matrix format or a family."""

from .penalty import Penalty
from .rows import Rows
from .solve import Solution, Solver, solve

__all__ = ["Penalty", "Rows", "Solution", "Solver", "solve"]
