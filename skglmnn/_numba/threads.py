"""A thread pool for kernels that release the GIL.

numba's own ``parallel=True`` kills forked children, or aborts under Python threads.
"""

import functools
import itertools
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from typing import Any

import joblib
import numba


class _Task(threading.local):
    stop_signals: tuple[list[BaseException], ...] = ()


_current = _Task()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(32, os.cpu_count() or 1), thread_name_prefix="skglmnn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@functools.cache
def _available_cores() -> int:
    # joblib sets NUMBA_NUM_THREADS in its workers, which keeps a grid search within the machine.
    return min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS)


def count_threads(n_threads: int | None) -> int:
    """Resolve the `n_threads` parameter: None and -1 mean every available core."""
    return _available_cores() if n_threads is None or n_threads == -1 else n_threads


def checkpoint() -> None:
    """Leave a long task if another thread of its `parallel_map` failed or met Ctrl-C."""
    if any(_current.stop_signals):
        raise CancelledError


def parallel_map[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], n_threads: int
) -> list[Result]:
    """Apply `function` to each item, and return the results in order.

    The calling thread works too, so calls can nest. No task outlives the call.
    """
    n_helpers = min(n_threads, len(items)) - 1
    if n_helpers < 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    failures: list[BaseException] = []
    stop_signals = (*_current.stop_signals, failures)
    tickets = itertools.count()

    def work() -> None:
        outer, _current.stop_signals = _current.stop_signals, stop_signals
        try:
            while (index := next(tickets)) < len(items):
                checkpoint()
                results[index] = function(items[index])
        except BaseException as failure:
            failures.append(failure)
        finally:
            _current.stop_signals = outer

    helpers = [_pool().submit(work) for _ in range(n_helpers)]
    try:
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except BaseException as interrupt:
        failures.append(interrupt)
        wait([helper for helper in helpers if not helper.cancel()])
    if failures:
        raise failures[0]
    return results
