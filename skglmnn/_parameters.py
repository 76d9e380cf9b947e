"""Checks of constructor parameters, whose errors name the parameter."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def check_number(
    name: str, value: Any, low: float = 0.0, high: float = math.inf, *, ends: str = "[]"
) -> None:
    """Require a finite number in a range; `ends` says which ends belong to it, as in "[)"."""
    valid = isinstance(value, float | int | Real) and not isinstance(value, bool)
    if valid and math.isfinite(value):
        above = float(value) >= low if ends[0] == "[" else float(value) > low
        if above and (float(value) <= high if ends[1] == "]" else float(value) < high):
            return
    closing = ")" if high == math.inf else ends[1]
    raise ValueError(
        f"{name} must be a number in {ends[0]}{low:g}, {high:g}{closing}; got {value!r}."
    )


def check_integer(name: str, value: Any, low: int = 1) -> None:
    """Require a whole number of at least `low`."""
    if isinstance(value, bool) or not isinstance(value, int | Integral) or int(value) < low:
        raise ValueError(f"{name} must be an integer of at least {low}; got {value!r}.")


def check_option(name: str, value: Any, options: Collection[str]) -> None:
    """Require one of some strings."""
    if not (isinstance(value, str) and value in options):
        raise ValueError(f"{name} must be one of {list(options)}; got {value!r}.")


def check_flag(name: str, value: Any) -> None:
    """Require True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")


def check_running(estimator: Any) -> None:
    """Check `n_threads` and `verbose`."""
    threads = estimator.n_threads
    if threads is not None and not (isinstance(threads, Integral) and threads == -1):
        check_integer("n_threads", threads)
    if not isinstance(estimator.verbose, bool):
        check_integer("verbose", estimator.verbose, 0)
