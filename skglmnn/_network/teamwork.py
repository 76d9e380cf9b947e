"""Threads that share the tasks of each step inside one kernel, where Python would be too slow.

Work comes in phases of one task for each shard. A thread claims its own shard's task first, then
any that is left, so one thread alone does them all, and with the same result.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from .._numba.jit import inline
from .._numba.pointers import shift

# Counters lie on cache lines of their own: the tasks done, then each shard's next phase.
_SPACING = 16


def new_board(n_shards: int) -> np.ndarray:
    """Return the counters for one call of a kernel by a team."""
    return np.zeros((1 + n_shards) * _SPACING, np.int64)


@intrinsic
def _read(typing_context: Any, counter: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(arguments[0], "acquire", 8)

    return types.int64(counter), generate


@intrinsic
def _raise_to(typing_context: Any, counter: Any, least: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("max", *arguments, "acq_rel")

    return types.int64(counter, types.int64), generate


@intrinsic
def finish_task(typing_context: Any, board: Any) -> Any:
    """Count a task as done, and publish what it wrote."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.atomic_rmw("add", arguments[0], context.get_constant(types.int64, 1), "acq_rel")
        return context.get_dummy_value()

    return types.void(board), generate


@inline
def claim(board: Any, shard: Any, phase: Any) -> bool:
    """Take a shard's task in a phase, unless another thread has."""
    return _raise_to(shift(board, (1 + shard) * _SPACING), phase + 1) == phase


@inline
def wait_for(board: Any, n_tasks: Any) -> None:
    """Spin until that many tasks are done."""
    while _read(board) < n_tasks:
        pass
