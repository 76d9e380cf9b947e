"""Activations. Each gives a unit's value and its slope; inverse links bring their own code."""

import functools
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import numpy as np

from .._numba.jit import Routine, inline, pointer_to, routine
from .._numba.pointers import shift
from .._numba.vector_math import like, tanh
from ..families._classes import softmax
from ..links import Identity, Log, Logit, Probit, log_logistic

Floats = Annotated[Any, pointer_to(np.float32)]


def _relu(z: Any) -> Any:
    # max(z, 0) compiles to a masked store, which is slow before AVX-512.
    half = z * like(z, 0.5)
    return half + abs(half), like(z, 1) if z > like(z, 0) else like(z, 0)


def _leaky_relu(z: Any) -> Any:
    slope = like(z, 1) if z > like(z, 0) else like(z, 0.01)
    return z * slope, slope


def _softplus(z: Any) -> Any:
    value, slope, _ = log_logistic(-z)
    return -value, slope


def _tanh(z: Any) -> Any:
    value = tanh(z)
    return value, like(z, 1) - value * value


def _sign(z: Any) -> Any:
    """The true slope is zero, so training borrows that of tanh."""
    smooth = tanh(z)
    return like(z, 1) if z > like(z, 0) else like(z, -1), like(z, 1) - smooth * smooth


_logistic = inline(Logit.inverse)


def _silu(z: Any) -> Any:
    gate, slope, _ = _logistic(z)
    return z * gate, gate + z * slope


class Activation(NamedTuple):
    """A function of one number (None for softmax), and how to start the weights into it."""

    function: Callable[..., Any] | None
    #: The standard deviation that a unit's input starts with, if its own inputs have size one.
    gain: float
    #: How large the weights of such units tend to grow, which the automatic settings follow.
    reach: float = 1.0


ACTIVATIONS = {
    "identity": Activation(Identity.inverse, 1.0),
    "logistic": Activation(Logit.inverse, 2.0, 4.0),
    "sigmoid": Activation(Logit.inverse, 2.0, 4.0),
    "probit": Activation(Probit.inverse, 1.25, 3.0),
    "softmax": Activation(None, 2.0, 8.0),
    "exp": Activation(Log.inverse, 0.25, 0.5),
    "relu": Activation(_relu, 2**0.5),
    "leaky_relu": Activation(_leaky_relu, 2**0.5),
    "softplus": Activation(_softplus, 2**0.5, 2.0),
    "silu": Activation(_silu, 2**0.5),
    "tanh": Activation(_tanh, 1.0, 2.0),
    "sign": Activation(_sign, 1.0, 2.0),
}


@functools.cache
def forward_routine(name: str, dtype: type, training: bool) -> Routine:
    """Return the routine (n, width, values, slopes) that activates n rows in place."""
    Reals: Any = Annotated[Any, pointer_to(dtype)]

    def across_units(n: int, width: int, values: Reals, slopes: Reals) -> None:
        softmax(n, width, values, values)
        # The second copy is out of dropout's reach.
        for i in range(n * width if training else 0):
            slopes[i] = slopes[n * width + i] = values[i]

    if ACTIVATIONS[name].function is None:
        return routine(across_units)
    function = inline(ACTIVATIONS[name].function)

    def unit_by_unit(n: int, width: int, values: Reals, slopes: Reals) -> None:
        for i in range(n * width):
            jet = function(values[i])
            values[i] = jet[0]
            if training:
                slopes[i] = jet[1]

    return routine(unit_by_unit)


@routine
def softmax_backward(n: int, width: int, errors: Floats, slopes: Floats) -> None:
    """Finish a softmax layer's errors, which have been multiplied by its values."""
    for row in range(n):
        error, share = shift(errors, row * width), shift(slopes, (n + row) * width)
        total = np.float32(0)
        for j in range(width):
            total += error[j]
        for j in range(width):
            error[j] -= total * share[j]


@routine
def drop_units(n: int, rate: float, seed: int, values: Floats, slopes: Floats) -> None:
    """Zero a random share of n values and their slopes, and scale up the rest."""
    word = np.uint32
    threshold, boost = word(rate * 2.0**32), np.float32(1.0 / (1.0 - rate))
    for i in range(n):
        # A hash of the position vectorises, where a generator's state would not.
        bits = word(word(word(seed) + word(i)) * word(0x9E3779B1))
        bits = word(word(bits ^ (bits >> word(15))) * word(0x85EBCA77))
        bits = word(word(bits ^ (bits >> word(13))) * word(0xC2B2AE3D))
        factor = boost if bits >= threshold else np.float32(0)
        values[i] *= factor
        slopes[i] *= factor
