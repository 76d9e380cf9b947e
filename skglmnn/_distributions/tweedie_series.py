"""Tweedie's distribution for a power between 1 and 2: a Poisson number of gamma amounts.

Everything is a sum over that number. x is in units of the gamma's scale, and above zero.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import gammainc, gammaincc, gammaincinv, gammaln

from .interpolation import tabulated

_CHUNK_TERMS = 2**15


def _series(x: np.ndarray, rate: np.ndarray, shape: float) -> Iterator[tuple[Any, ...]]:
    """Yield rows, numbers of amounts for each, the logs of their weights, and which are needed.

    The terms that matter lie in a bell around a known peak. Where it is wide, every few terms
    times their spacing give the same sum to rounding, so the work does not grow with the rate.
    """
    log_rate = np.log(rate)
    peak = np.exp((log_rate + shape * np.log(x / shape)) / (1 + shape))
    root = np.sqrt(peak)
    spacing = np.maximum(1, np.floor(0.5 * root / np.sqrt(1 + shape)))
    first, constant = np.maximum(1, np.floor(peak - 8 * root)), np.log(spacing) - rate
    lengths = np.nan_to_num((peak + 8 * root + 6 - first) // spacing + 1, nan=1)
    step = max(1, int(_CHUNK_TERMS / lengths.max(initial=1)))
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        terms = np.arange(lengths[rows].max())
        counts = first[rows, None] + spacing[rows, None] * terms
        log_weights = counts * log_rate[rows, None] + constant[rows, None]
        log_weights -= tabulated(lambda count: gammaln(count + 1), counts)
        yield rows, counts, log_weights, terms < lengths[rows, None]


def log_density(x: np.ndarray, rate: np.ndarray, shape: float) -> np.ndarray:
    """Return the log density of log x."""
    total, growth = np.empty(len(x)), shape * np.log(x)
    for rows, counts, terms, _ in _series(x, rate, shape):
        terms += counts * growth[rows, None]
        terms -= tabulated(lambda count: gammaln(count * shape), counts)
        largest = terms.max(axis=1)
        terms -= largest[:, None]
        total[rows] = largest + np.log(np.einsum("ij->i", np.exp(terms.clip(-700), out=terms)))
    return total - x


def tails(x: np.ndarray, rate: np.ndarray, shape: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities of a positive amount below x, and of one above."""
    is_low, near = x < rate * shape, np.zeros(len(x))
    for side, tail in ((is_low, gammainc), (~is_low, gammaincc)):
        own, total = x[side], np.zeros(side.sum())
        for rows, counts, log_weights, needed in _series(own, rate[side], shape):
            shares, amounts = np.zeros(counts.shape), np.broadcast_to(own[rows, None], counts.shape)
            shares[needed] = tail(counts[needed] * shape, amounts[needed])
            total[rows] = np.einsum("ij,ij->i", np.exp(log_weights), shares)
        near[side] = total
    far = -np.expm1(-rate) - near
    return np.where(is_low, near, far), np.where(is_low, far, near)


def guess(q: Any, rate: np.ndarray, shape: float) -> np.ndarray:
    """Guess log quantiles by the gamma with the moments of the positive amounts."""
    positive = -np.expm1(-rate)
    mean = rate * shape / positive
    scale = 1 + shape - mean * np.exp(-rate)
    return np.log((scale * gammaincinv(mean / scale, 1 - (1 - q) / positive)).clip(1e-300))
