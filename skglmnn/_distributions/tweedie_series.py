"""Tweedie's distribution for a power between 1 and 2: a Poisson number of gamma amounts.

Everything is a sum over that number. x is in units of the gamma's scale, and above zero.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import gammainc, gammaincc, gammaincinv, gammaln


def _series(x: np.ndarray, rate: np.ndarray, shape: float) -> Iterator[tuple[Any, ...]]:
    """Yield rows, a number of amounts for each, and the log of that number's weight.

    The terms that matter lie in a bell around a known peak. Where it is wide, every few terms
    times their spacing give the same sum to rounding, so the work does not grow with the rate.
    """
    log_rate = np.log(rate)
    peak = np.exp((log_rate + shape * np.log(x / shape)) / (1 + shape))
    spacing = np.maximum(1, np.floor(0.5 * np.sqrt(peak / (1 + shape))))
    count = np.maximum(1, np.floor(peak - 8 * np.sqrt(peak)))
    last, constant = peak + 8 * np.sqrt(peak) + 6, np.log(spacing) - rate
    rows = np.arange(len(x))
    while len(rows):
        yield rows, count, count * log_rate[rows] - gammaln(count + 1) + constant[rows]
        count = count + spacing[rows]
        going = count <= last[rows]
        rows, count = rows[going], count[going]


def log_density(x: np.ndarray, rate: np.ndarray, shape: float) -> np.ndarray:
    """Return the log density of log x."""
    total, log_x = np.full(len(x), -np.inf), np.log(x)
    for rows, count, log_weight in _series(x, rate, shape):
        term = log_weight + count * shape * log_x[rows] - gammaln(count * shape)
        total[rows] = np.logaddexp(total[rows], term)
    return total - x


def tails(x: np.ndarray, rate: np.ndarray, shape: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities of a positive amount below x, and of one above."""
    is_low, near = x < rate * shape, np.zeros(len(x))
    for side, tail in ((is_low, gammainc), (~is_low, gammaincc)):
        own, total = x[side], np.zeros(side.sum())
        for rows, count, log_weight in _series(own, rate[side], shape):
            total[rows] += np.exp(log_weight) * tail(count * shape, own[rows])
        near[side] = total
    far = -np.expm1(-rate) - near
    return np.where(is_low, near, far), np.where(is_low, far, near)


def guess(q: Any, rate: np.ndarray, shape: float) -> np.ndarray:
    """Guess log quantiles by the gamma with the moments of the positive amounts."""
    positive = -np.expm1(-rate)
    mean = rate * shape / positive
    scale = 1 + shape - mean * np.exp(-rate)
    return np.log((scale * gammaincinv(mean / scale, 1 - (1 - q) / positive)).clip(1e-300))
