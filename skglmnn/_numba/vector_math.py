"""Elementary functions as branch-free polynomials, which vectorise where libm's calls do not.

In kernels each keeps its argument's precision. Outside them they are NumPy's and SciPy's.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special
from numba import types
from numba.extending import intrinsic, overload

from .jit import OPTIONS, inline

_LN2_HIGH = 0.693359375
_LN2_LOW = -2.1219444005469058277e-4


def like(x: Any, value: Any) -> Any:
    """Convert `value` to the type of `x`: a bare constant would turn float32 into float64."""
    return value


def exp(x: Any) -> Any:
    """Exponential. In float32, results that would be subnormal are zero."""
    return np.exp(x)


def expm1(x: Any) -> Any:
    """exp(x) - 1, exact near zero."""
    return np.expm1(x)


def log(x: Any) -> Any:
    """Natural logarithm."""
    return np.log(x)


def erfcx(x: Any) -> Any:
    """exp(x²) erfc(x), for x >= 0."""
    return scipy.special.erfcx(x)


def _compiled_as(function: Callable[..., Any]) -> Callable[..., Any]:
    return overload(function, jit_options={**OPTIONS, "forceinline": True}, strict=False)


@intrinsic
def _convert(typing_context: Any, x: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[1], value, x)

    return x(x, value), generate


@overload(like, inline="always")
def _like(x: Any, value: Any) -> Any:
    def convert(x: Any, value: Any) -> Any:
        return _convert(x, value)

    return convert


@intrinsic
def _reinterpret(typing_context: Any, x: Any, dtype: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(dtype.dtype))

    return dtype.dtype(x, dtype), generate


def polynomial(coefficients: Sequence[float]) -> Any:
    """Return a function for kernels that evaluates a polynomial, given lowest power first."""

    @intrinsic
    def evaluate(typing_context: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (point,) = arguments

            def joined(low: Any, high: Any, power: Any) -> Any:
                product = builder.fmul(high, power, flags=["contract"])
                return builder.fadd(product, low, flags=["contract"])

            # Estrin's pairs overlap, where each of Horner's steps waits for the last. The constant
            # comes last, so that it is rounded once.
            constant, *terms = (point.type(float(value)) for value in coefficients)
            power = point
            while len(terms) > 1:
                neighbours = zip(terms[::2], terms[1::2], strict=False)
                pairs = [joined(low, high, power) for low, high in neighbours]
                terms, power = pairs + terms[2 * len(pairs) :], builder.fmul(power, power)
            return joined(constant, terms[0], point)

        return x(x), generate

    return evaluate


def _expm1_over_x(kind: Any) -> Any:
    """Taylor's series, good for |x| <= log(2) / 2."""
    n_terms = 7 if kind == types.float32 else 13
    return polynomial([1 / math.factorial(power + 1) for power in range(n_terms)])


@_compiled_as(exp)
def _exp(x: Any) -> Any:
    series = _expm1_over_x(x)
    single = x == types.float32
    real, whole = (np.float32, np.int32) if single else (np.float64, np.int64)
    bits, bias, low, high = (23, 127, -87.0, 89.0) if single else (52, 1023, -746.0, 710.0)
    # Adding this rounds to a whole number, and leaves it in the low bits.
    rounder = real(1.5 * 2.0**bits)
    rounder_bits = rounder.view(whole)

    def evaluate(x: Any) -> Any:
        clipped = real(high) if x > real(high) else x
        clipped = real(0) if x < real(low) else clipped
        shifted = clipped * real(1.4426950408889634) + rounder
        doublings = shifted - rounder
        rest = clipped - doublings * real(_LN2_HIGH) - doublings * real(_LN2_LOW)
        power = whole(_reinterpret(shifted, whole) - rounder_bits)
        # Two factors, as either end of the range is beyond a single power of two.
        half = whole(power >> 1)
        first = _reinterpret(whole((half + bias) << bits), real)
        second = _reinterpret(whole((power - half + bias) << bits), real)
        result = (real(1) + rest * series(rest)) * first * second
        return real(0) if x < real(low) else result

    return evaluate


@_compiled_as(expm1)
def _expm1(x: Any) -> Any:
    series = _expm1_over_x(x)
    real = np.float32 if x == types.float32 else np.float64

    def evaluate(x: Any) -> Any:
        near, far = x * series(x), exp(x) - real(1)
        return near if abs(x) < real(0.34) else far

    return evaluate


@_compiled_as(log)
def _log(x: Any) -> Any:
    single = x == types.float32
    real, whole = (np.float32, np.int32) if single else (np.float64, np.int64)
    bits, tiny = (23 if single else 52), np.finfo(real).tiny
    root_half = real(math.sqrt(0.5)).view(whole)
    boost = real(2.0**bits)
    series = polynomial([2 / (2 * power + 1) for power in range(5 if single else 11)])

    def evaluate(x: Any) -> Any:
        pattern = _reinterpret(x * (boost if x < tiny else real(1)), whole)
        power = whole(whole(pattern - root_half) >> bits)
        mantissa = _reinterpret(whole(pattern - (power << bits)), real)
        doublings = real(np.int32(power)) - (real(bits) if x < tiny else real(0))
        ratio = (mantissa - real(1)) / (mantissa + real(1))
        result = doublings * real(0.6931471805599453) + ratio * series(ratio * ratio)
        result = result if x < real(np.inf) else x
        result = result if x != real(0) else real(-np.inf)
        return real(np.nan) if x < real(0) else result

    return evaluate


@_compiled_as(erfcx)
def _erfcx(x: Any) -> Any:
    real = np.float32 if x == types.float32 else np.float64

    def flattened(t: np.ndarray) -> np.ndarray:
        point = 3.75 * (1 + t) / (1 - t)
        return (point + 3.75) * scipy.special.erfcx(point)

    chebyshev: Any = np.polynomial.chebyshev
    degree = 11 if real is np.float32 else 22
    series = polynomial(list(chebyshev.cheb2poly(chebyshev.chebinterpolate(flattened, degree))))

    def evaluate(x: Any) -> Any:
        reciprocal = real(1) / (x + real(3.75))
        return series(real(1) - real(7.5) * reciprocal) * reciprocal

    return evaluate


@inline
def log1p(x: Any) -> Any:
    """log(1 + x), exact near zero."""
    one = like(x, 1)
    total = one + x
    correction = (x - (total - one)) / total
    return log(total) + (correction if abs(x) < one else like(x, 0))


@inline
def tanh(x: Any) -> Any:
    """Hyperbolic tangent."""
    decay = expm1(like(x, -2) * abs(x))
    size = -decay / (like(x, 2) + decay)
    return -size if x < like(x, 0) else size
