"""Optimisers. Each knows only flat weights, their gradient, and two numbers of state for each."""

import functools
import math
from typing import Annotated, Any

import numba
import numpy as np

from .._numba.jit import Routine, array, inline, routine
from .activations import Floats

#: A stretch of the weights, with its penalties and the optimiser's constants.
SEGMENT = np.dtype(
    # With a `lazy_width`, only the rows of that width that a batch has touched are updated.
    [("start", np.int64), ("stop", np.int64), ("lazy_width", np.int64)]
    + [
        (name, np.float32)
        for name in (
            "l2", "l1", "elimination",
            # Like l2 and l1, but in step with the size of each weight's own gradient
            "decay", "shrink",
            "momentum", "memory", "epsilon",
        )
    ]
)  # fmt: skip
Segment = Annotated[Any, numba.from_dtype(SEGMENT)]
Segments = Annotated[np.ndarray, array(SEGMENT)]

_ZERO, _ONE = np.float32(0), np.float32(1)

# A rule takes the gradient, the state, the constants, and Adam's two corrections. It returns the
# move at a rate of one, how far a steady unit gradient would move, and the new state.


def _sgd(g: Any, m: Any, v: Any, momentum: Any, memory: Any, epsilon: Any, *_: Any) -> Any:
    m = momentum * m + g
    return m, _ONE / (_ONE - momentum), m, v


def _nesterov(g: Any, m: Any, v: Any, momentum: Any, memory: Any, epsilon: Any, *_: Any) -> Any:
    m = momentum * m + g
    return momentum * m + g, _ONE / (_ONE - momentum), m, v


def _rmsprop(g: Any, m: Any, v: Any, momentum: Any, memory: Any, epsilon: Any, *_: Any) -> Any:
    v = memory * v + (_ONE - memory) * g * g
    reach = _ONE / (math.sqrt(v) + epsilon)
    return reach * g, reach, m, v


def _adadelta(g: Any, m: Any, v: Any, momentum: Any, memory: Any, epsilon: Any, *_: Any) -> Any:
    v = memory * v + (_ONE - memory) * g * g
    reach = math.sqrt((m + epsilon) / (v + epsilon))
    move = reach * g
    return move, reach, memory * m + (_ONE - memory) * move * move, v


def _adam(
    g: Any, m: Any, v: Any, momentum: Any, memory: Any, epsilon: Any, first: Any, second: Any
) -> Any:
    m = momentum * m + (_ONE - momentum) * g
    v = memory * v + (_ONE - memory) * g * g
    reach = _ONE / (math.sqrt(v * second) + epsilon)
    return reach * first * m, reach, m, v


RULES = {
    "sgd": _sgd, "nesterov": _nesterov, "rmsprop": _rmsprop, "adadelta": _adadelta, "adam": _adam,
}  # fmt: skip


@inline
def _flushed(x: Any, least: Any) -> Any:
    """Subnormal numbers are many times slower, and whatever decays ends up among them."""
    return _ZERO if abs(x) < np.float32(least) else x


@functools.cache
def step_routine(name: str, eliminates: bool) -> Routine:
    """Return the routine that updates n weights, and clears their gradient.

    `waited` counts the steps whose penalty is due.
    """
    rule = inline(RULES[name])

    def step(
        segment: Segment, n: int, weights: Floats, gradient: Floats, means: Floats,
        squares: Floats, rate: float, step_number: int, waited: int,
    ) -> None:  # fmt: skip
        momentum, memory, epsilon = segment.momentum, segment.memory, segment.epsilon
        first = np.float32(1.0 / (1.0 - math.pow(momentum, float(step_number))))
        second = np.float32(1.0 / (1.0 - math.pow(memory, float(step_number))))
        pace, due = np.float32(rate), np.float32(waited)
        l2, l1, elimination = due * segment.l2, due * segment.l1, due * segment.elimination
        kept, shrink = _ONE / (_ONE + pace * due * segment.decay), due * segment.shrink
        for i in range(n):
            w = weights[i]
            g = gradient[i] + l2 * w
            if eliminates:
                g += elimination * (w + w) / ((_ONE + w * w) * (_ONE + w * w))
            move, reach, m, v = rule(
                g, means[i], squares[i], momentum, memory, epsilon, first, second
            )
            w = kept * w - pace * move
            # A proximal step, so that L1 leaves exact zeros. Without the cap, a weight would vanish
            # before its first gradient came.
            pull = reach * l1
            size = abs(w) - pace * ((pull if pull < due + due else due + due) + shrink)
            weights[i] = _ZERO if size < np.float32(1e-15) else math.copysign(size, w)
            gradient[i], means[i], squares[i] = _ZERO, _flushed(m, 1e-30), _flushed(v, 1e-35)

    return routine(step)


def penalty(segments: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the penalty that `step_routine` descends, and a subgradient of it."""
    value, gradient = 0.0, np.zeros(len(weights))
    for segment in segments:
        part = slice(segment["start"], segment["stop"])
        w, l2, l1, elimination = weights[part], segment["l2"], segment["l1"], segment["elimination"]
        squares = np.square(w, dtype=np.float64)
        value += np.sum(l2 / 2 * squares + l1 * np.abs(w) + elimination * squares / (1 + squares))
        gradient[part] = l2 * w + l1 * np.sign(w) + elimination * 2 * w / (1 + squares) ** 2
    return value, gradient
