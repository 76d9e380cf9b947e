"""Tweedie's distribution for a power between 1 and 2: a Poisson number of gamma amounts.

Everything is a sum over that number. x is in units of the gamma's scale, and above zero.
"""

import math
from typing import Any

import numpy as np
from scipy.special import gammainc, gammaincc, gammaincinv, gammaln

from .._numba.jit import OutVector, Vector, kernel
from .interpolation import tabulated

_CHUNK_TERMS, _TABLE_SIZE = 2**15, 2048


def _bell(x: np.ndarray, rate: np.ndarray, shape: float) -> tuple[np.ndarray, ...]:
    """Return each row's first number of amounts, the spacing of the next, and how many there are.

    The terms that matter lie in a bell around a known peak. Where it is wide, every few terms
    times their spacing give the same sum to rounding, so the work does not grow with the rate.
    """
    peak = np.exp((np.log(rate) + shape * np.log(x / shape)) / (1 + shape))
    root = np.sqrt(peak)
    spacing = np.maximum(1, np.floor(root * (0.5 / math.sqrt(1 + shape))))
    first = np.maximum(1, np.floor(peak - 8 * root))
    return first, spacing, np.fmax(np.floor((peak + 8 * root + 6 - first) / spacing) + 1, 1)


@kernel
def _sum_terms(
    first: Vector, spacing: Vector, lengths: Vector, growth: Vector, shape: float, table: OutVector,
    out: OutVector,
) -> None:  # fmt: skip
    """Write the log of each row's sum. `table` starts as NaN, and remembers the log gammas."""
    for i in range(len(out)):
        largest, total = -math.inf, 0.0
        for step in range(int(lengths[i])):
            count = first[i] + step * spacing[i]
            divisor = table[int(count)] if count < len(table) else math.nan
            if divisor != divisor:
                divisor = math.lgamma(count + 1) + math.lgamma(count * shape)
                if count < len(table):
                    table[int(count)] = divisor
            excess = count * growth[i] - divisor - largest
            if excess > 0:
                largest, total = count * growth[i] - divisor, total * math.exp(-excess) + 1
            elif excess > -40:
                total += math.exp(excess)
            else:
                break
        out[i] = largest + math.log(total * spacing[i])


def log_density(x: np.ndarray, rate: np.ndarray, shape: float) -> np.ndarray:
    """Return the log density of log x."""
    total, growth = np.empty(len(x)), np.log(rate) + shape * np.log(x)
    _sum_terms(*_bell(x, rate, shape), growth, shape, np.full(_TABLE_SIZE, np.nan), total)
    return total - rate - x


def _tail(tail: Any, x: np.ndarray, rate: np.ndarray, shape: float) -> np.ndarray:
    (first, spacing, lengths), total = _bell(x, rate, shape), np.empty(len(x))
    step = max(1, int(_CHUNK_TERMS / lengths.max(initial=1)))
    for start in range(0, len(x), step):
        own = slice(start, start + step)
        rows, steps = np.nonzero(np.arange(lengths[own].max()) < lengths[own, None])
        counts, rates = first[own][rows] + spacing[own][rows] * steps, rate[own][rows]
        logs = counts * np.log(rates) - rates - tabulated(lambda n: gammaln(n + 1), counts)
        total[own] = np.bincount(rows, np.exp(logs) * tail(counts * shape, x[own][rows]))
    return total * spacing


def tails(x: np.ndarray, rate: np.ndarray, shape: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities of a positive amount below x, and of one above."""
    is_low, near = x < rate * shape, np.zeros(len(x))
    for side, tail in ((is_low, gammainc), (~is_low, gammaincc)):
        near[side] = _tail(tail, x[side], rate[side], shape)
    far = -np.expm1(-rate) - near
    return np.where(is_low, near, far), np.where(is_low, far, near)


def guess(q: Any, rate: np.ndarray, shape: float) -> np.ndarray:
    """Guess log quantiles by the gamma with the moments of the positive amounts."""
    positive = -np.expm1(-rate)
    mean = rate * shape / positive
    scale = 1 + shape - mean * np.exp(-rate)
    return np.log((scale * gammaincinv(mean / scale, 1 - (1 - q) / positive)).clip(1e-300))
