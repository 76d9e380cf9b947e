"""Tweedie's distribution for a power above 2: a positive stable law, exponentially tilted.

Its series cancels, so the Laplace transform, exp(rate * (t**alpha - 1)) at t - 1, is inverted along
the path of steepest descent instead. `rate` is negative, and alpha is minus `shape`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import ndtri

_NODES = 96
# The path is followed until the integrand has fallen by this many powers of e.
_FALL = 40.0
# A bell any narrower would drown in rounding, and is a normal's anyway.
_STEEPEST = 1e9


def _path(v: np.ndarray, alpha: float) -> tuple[np.ndarray, ...]:
    """Return t over the saddle point, its derivative in v, and the exponent's fall for a unit."""
    angle = np.pi * np.tanh(v)
    radius = (np.sin(alpha * angle) / (alpha * np.sin(angle))) ** (1 / (1 - alpha))
    point = radius * np.exp(1j * angle)
    growth = (alpha / np.tan(alpha * angle) - 1 / np.tan(angle)) / (1 - alpha)
    fall = (radius**alpha * np.cos(alpha * angle) - 1) / alpha + 1 - point.real
    return point, point * (growth + 1j) * np.pi / np.cosh(v) ** 2, fall


def _nodes(steepness: np.ndarray, alpha: float) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield the midpoint rule's points for each row, and their weights over pi."""
    grid = np.geomspace(2e-5, min(15, 200 * (1 - alpha)), 1000)
    falls = np.log(_path(grid, alpha)[2])
    step = np.interp(np.log(_FALL / steepness), falls, grid) / _NODES
    for node in range(_NODES):
        point, slope, fall = _path((node + 0.5) * step, alpha)
        yield point, np.exp(-steepness * fall) * slope * step / np.pi


def _exponent(x: np.ndarray, rate: np.ndarray, alpha: float, log_t: np.ndarray) -> np.ndarray:
    return x * np.expm1(log_t) + rate * np.expm1(alpha * log_t)


def _log_saddle(x: np.ndarray, rate: np.ndarray, alpha: float) -> np.ndarray:
    return (np.log(-rate * alpha / x) / (1 - alpha)).clip(-600, 600)


def log_density(x: np.ndarray, rate: np.ndarray, shape: float) -> np.ndarray:
    """Return the log density of log x."""
    log_t = _log_saddle(x, rate, -shape)
    steepness = x * np.exp(log_t)
    capped = np.minimum(steepness, _STEEPEST)
    total = sum(weight.imag for _, weight in _nodes(capped, -shape))
    return _exponent(x, rate, -shape, log_t) + np.log(total * np.sqrt(steepness * capped))


def tails(x: np.ndarray, rate: np.ndarray, shape: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the probabilities of less than x, and of more."""
    # The integrand has a pole at t = 1, and gives one tail on each side. Keep clear of it.
    clearance = np.minimum(1, 1.5 / np.sqrt(rate * shape * (1 + shape)))
    log_t = _log_saddle(x, rate, -shape)
    is_moved = np.abs(log_t) < clearance
    log_t = np.where(is_moved, clearance, log_t)
    t, steepness = np.exp(log_t), rate * shape * np.exp(-shape * log_t)
    pull = np.where(is_moved, x * t - steepness, 0)
    total = sum(
        (weight * np.exp(pull * (point - 1)) / (point - 1 / t)).imag
        for point, weight in _nodes(np.minimum(steepness, _STEEPEST), -shape)
    )
    near = np.abs(total) * np.exp(_exponent(x, rate, -shape, log_t))
    return np.where(log_t > 0, near, 1 - near), np.where(log_t > 0, 1 - near, near)


def draw(generator: Any, rate: np.ndarray, shape: float) -> np.ndarray:
    """Draw x as a sum of parts, in time that grows with the rate.

    A part is a stable draw by Kanter's formula, tilted by rejection. At least 1 in e is accepted.
    """
    alpha, missing = -shape, np.ceil(-rate)
    log_size, total, rows = np.log(-rate / missing), np.zeros(len(rate)), np.arange(len(rate))
    while len(rows):
        angle = np.pi * generator.random(len(rows)).clip(1e-17)
        wait, threshold = generator.standard_exponential((2, len(rows)))
        logs = log_size[rows] + (1 - alpha) * np.log(np.sin((1 - alpha) * angle) / wait)
        logs = (logs - np.log(np.sin(angle))) / alpha + np.log(np.sin(alpha * angle))
        part = np.exp(logs.clip(-700, 700))
        accepted = part < threshold
        total[rows] += part * accepted
        missing[rows] -= accepted
        rows = rows[missing[rows] > 0]
    return total


def guess(q: Any, rate: np.ndarray, shape: float) -> np.ndarray:
    """Guess log quantiles by the log-normal with the same moments."""
    variance = np.log1p((1 + shape) / (rate * shape))
    return np.log(rate * shape) - variance / 2 + np.sqrt(variance) * ndtri(q)
