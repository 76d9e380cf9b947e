"""Faces of a lasso penalty with bounds, and a Cholesky factor that follows the active set.

Within a face no coefficient changes sign or passes a bound, so the objective is smooth.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np

from .._numba.jit import Indices, Matrix, OutMatrix, OutVector, Vector, array, inline, kernel
from .._numba.pointers import pointer, shift
from .cholesky import Mask, backward, eliminate, forward, solve_scaled
from .penalty import FlatPenalty

_OutIndices = Annotated[np.ndarray, array(np.int64, writable=True)]
# A slope within this share of the lasso's own does not free a coefficient: it is rounding.
_TIE = 1e-11


class Face(NamedTuple):
    """For each coefficient: its slope on the face, its limits there, and its claim to be on it."""

    slope: np.ndarray
    low: np.ndarray
    high: np.ndarray
    #: Infinite if it is between its limits, above one if it wants to leave one, else at most one.
    urge: np.ndarray


@kernel
def _find_face(
    theta: Vector, gradient: Vector, ridge: Vector, lasso: Vector, lower: Vector, upper: Vector,
    pinned: Mask, face: OutMatrix,
) -> None:  # fmt: skip
    for j in range(face.shape[1]):
        x, strength = theta[j], lasso[j]
        smooth = gradient[j] + ridge[j] * x
        rises = smooth + (strength if x >= 0 else -strength) < -_TIE * strength and x < upper[j]
        falls = smooth + (strength if x > 0 else -strength) > _TIE * strength and x > lower[j]
        inside = lower[j] < x < upper[j] and (x != 0 or strength == 0)
        if pinned[j] or not (rises or falls or inside):
            may_move = not pinned[j] and (x < upper[j] if smooth < 0 else x > lower[j])
            nearness = min(abs(smooth) / strength, 1.0) if may_move and strength > 0 else 0.0
            face[0, j], face[1, j], face[2, j], face[3, j] = 0.0, x, x, nearness
            continue
        positive = x > 0 or (x == 0 and rises)
        face[0, j] = smooth + (strength if positive else -strength)
        face[1, j] = max(lower[j], 0.0) if positive and strength > 0 else lower[j]
        face[2, j] = min(upper[j], 0.0) if not positive and strength > 0 else upper[j]
        face[3, j] = np.inf if inside else min(1.0 + _TIE + abs(face[0, j]) / strength, 1e300)


def find_face(
    theta: np.ndarray, gradient: np.ndarray, penalty: FlatPenalty, pinned: np.ndarray
) -> Face:
    """Return the face on which the coefficients, as many as `pinned` has, descend from theta."""
    face = np.empty((4, len(pinned)))
    _find_face(theta, gradient, *penalty[:4], pinned, face)
    return Face(*face)


@inline
def _delete(factor: np.ndarray, size: int, index: int, z: np.ndarray) -> None:
    """Take a column out of R by Givens rotations, and keep R'z as it was."""
    step = factor.shape[1]
    for i in range(index + 1):
        row = shift(pointer(factor), i * step + index)
        for j in range(size - 1 - index):
            row[j] = row[j + 1]
    for i in range(index, size - 1):
        row, below = (
            shift(pointer(factor), i * step + i),
            shift(pointer(factor), (i + 1) * step + i),
        )
        for j in range(size - 1 - i):
            below[j] = below[j + 1]
        length = math.sqrt(row[0] * row[0] + below[0] * below[0])
        cos, sin = row[0] / length, below[0] / length
        for j in range(size - 1 - i):
            row[j], below[j] = cos * row[j] + sin * below[j], cos * below[j] - sin * row[j]
        z[i], z[i + 1] = cos * z[i] + sin * z[i + 1], cos * z[i + 1] - sin * z[i]


@kernel
def _slide(
    factor: OutMatrix, size: int, members: _OutIndices, scale: OutVector, slope: Vector,
    low: Vector, high: Vector, x: OutVector, work: OutMatrix,
) -> int:  # fmt: skip
    """Take Newton steps, dropping each member that meets a limit, until one completes."""
    z, step, room = work[0], work[1], work[2]
    for i in range(size):
        z[i] = -slope[members[i]] * scale[i]
    forward(factor, size, pointer(z))
    while size:
        for i in range(size):
            step[i] = z[i]
        backward(factor, size, pointer(step))
        share = 1.0
        for i in range(size):
            j = members[i]
            step[i] *= scale[i]
            room[i] = ((high[j] if step[i] > 0 else low[j]) - x[j]) / step[i] if step[i] else 2.0
            room[i] = 0.0 if low[j] == high[j] else room[i]
            share = room[i] if room[i] < share else share
        for i in range(size):
            j = members[i]
            x[j] = min(max(x[j] + share * step[i], low[j]), high[j])
            z[i] *= 1.0 - share
        if share == 1.0:
            break
        for i in range(size - 1, -1, -1):
            if room[i] <= share:
                x[members[i]] = high[members[i]] if step[i] > 0 else low[members[i]]
                _delete(factor, size, i, z)
                size -= 1
                for later in range(i, size):
                    members[later], scale[later] = members[later + 1], scale[later + 1]
    return size


@kernel
def _write_columns(
    hessian: Matrix, rows: Indices, columns: Indices, ridge: Vector, first: int, members: Indices,
    damping: float, scale: OutVector, factor: OutMatrix,
) -> None:  # fmt: skip
    for i in range(first, len(rows)):
        diagonal = hessian[rows[i], columns[i - first]] + ridge[members[i]]
        scale[i] = 1.0 / math.sqrt(diagonal) if diagonal > 0 else 0.0
    for i in range(len(rows)):
        source = shift(pointer(hessian), rows[i] * hessian.shape[1])
        target = shift(pointer(factor), i * factor.shape[1])
        for j in range(max(i, first), len(rows)):
            target[j] = source[pointer(columns)[j - first]] * scale[i] * pointer(scale)[j]
        if i >= first:
            target[i] = 1.0 + damping


class FaceFactor:
    """The scaled Cholesky factor of the Hessian among the members of a face."""

    def __init__(self) -> None:
        self.size = 0
        self._factor, self._scale = np.zeros((0, 0)), np.zeros(0)
        self._members = np.zeros(0, dtype=np.int64)
        self.least_pivot = 1.0
        #: The share by which the diagonal is raised.
        self.damping = 0.0

    @property
    def members(self) -> np.ndarray:
        return self._members[: self.size]

    @property
    def scale(self) -> np.ndarray:
        return self._scale[: self.size]

    def clear(self) -> None:
        self.size, self.least_pivot = 0, 1.0

    def damp_if_broken(self) -> bool:
        """Many dependent members magnify rounding without end. Then clear it, to be added anew."""
        is_broken = not (self.least_pivot > -1e-11 or self.damping)
        if is_broken:
            self.damping = 1e-9
            self.clear()
        return is_broken

    def add(
        self, entering: np.ndarray, hessian: np.ndarray, rows: np.ndarray, columns: np.ndarray,
        ridge: np.ndarray,
    ) -> None:  # fmt: skip
        """Add members. `hessian[rows][:, columns]` is that of all members by the new ones."""
        first, size = self.size, self.size + len(entering)
        if size > len(self._members):
            # An odd number of cache lines keeps the rows out of each other's cache sets.
            capacity = (2 * size + 15) & -16 | 8
            factor = np.zeros((capacity, capacity))
            factor[:first, :first] = self._factor[:first, :first]
            self._factor, self._scale = factor, np.resize(self._scale, capacity)
            self._members = np.resize(self._members, capacity)
        self._members[first:size], self.size = entering, size
        _write_columns(
            hessian,
            rows,
            columns,
            ridge,
            first,
            self.members,
            self.damping,
            self._scale,
            self._factor,
        )
        pivots = np.ones(size)
        eliminate(self._factor, first, size, 1e-13, False, pivots)
        self.least_pivot = float(np.minimum(self.least_pivot, pivots.min()))

    def slide(self, face: Face, x: np.ndarray) -> None:
        """Move x to the least of the quadratic model, on the face or on an edge that it meets."""
        work = np.empty((3, self.size))
        self.size = _slide(self._factor, self.size, self._members, self._scale, *face[:3], x, work)

    def solve(self, values: np.ndarray) -> np.ndarray:
        """Apply the inverse Hessian among the members; the others get zero."""
        own, result = values[self.members], np.zeros(len(values))
        solve_scaled(self._factor, self.scale, own, own)
        result[self.members] = own
        return result
