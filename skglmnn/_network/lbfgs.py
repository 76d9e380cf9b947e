"""L-BFGS, one iteration at a time, so that it shares the epochs' loop and its early stopping."""

from collections import deque

import numpy as np

from .member import Lesson, Member
from .optimisers import penalty

_MEMORY = 10
_HALVINGS = 25


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.einsum("i,i", a, b))


class Lbfgs:
    """The curvature that a member's last few iterations have shown."""

    def __init__(self, member: Member, lesson: Lesson, n_threads: int) -> None:
        self.member, self.lesson, self.n_threads = member, lesson, n_threads
        self.pairs: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_MEMORY)
        self.point = member.weights.astype(np.float64)
        self.sums, self.value, self.gradient = self._evaluate(self.point)

    def _evaluate(self, point: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
        member = self.member
        member.weights[:] = point
        member.shape.fill_knots(member.weights)
        sums, gradient = member.gradient(self.lesson, self.n_threads)
        value, slope = penalty(member.segments, point)
        # At zero, L1 holds a weight against any gradient that is weaker than itself.
        for segment in member.segments[member.segments["l1"] > 0]:
            part = slice(segment["start"], segment["stop"])
            slope[part] -= (point[part] == 0) * gradient[part].clip(-segment["l1"], segment["l1"])
        return sums, sums[0] / len(self.lesson.rows) + value, gradient + slope

    def _direction(self) -> np.ndarray:
        direction, shares = -self.gradient, []
        for move, change in reversed(self.pairs):
            shares.append(_dot(move, direction) / _dot(move, change))
            direction = direction - shares[-1] * change
        if not self.pairs:
            return direction / max(1.0, _dot(direction, direction) ** 0.5)
        direction *= _dot(*self.pairs[-1]) / _dot(self.pairs[-1][1], self.pairs[-1][1])
        for (move, change), share in zip(self.pairs, reversed(shares), strict=True):
            direction += (share - _dot(change, direction) / _dot(move, change)) * move
        return direction

    def iterate(self) -> np.ndarray:
        """Move the member's weights by one line search, and return the kernel's sums there."""
        if self.member.likelihood.estimates_extra:
            self.sums, self.value, self.gradient = self._evaluate(self.point)
        direction, step = self._direction(), 1.0
        for _ in range(_HALVINGS):
            point = self.point + step * direction
            if self.member.recipe.l1:
                weights = slice(self.member.shape.bias_starts[0])
                point[weights] *= point[weights] * self.point[weights] >= 0
            sums, value, gradient = self._evaluate(point)
            move, change = point - self.point, gradient - self.gradient
            if value <= self.value + 1e-4 * min(0.0, _dot(self.gradient, move)):
                if _dot(move, change) > 1e-10 * _dot(change, change):
                    self.pairs.append((move, change))
                self.point, self.sums, self.value, self.gradient = point, sums, value, gradient
                return sums
            step /= 2
        self.pairs.clear()
        return self._evaluate(self.point)[0]
