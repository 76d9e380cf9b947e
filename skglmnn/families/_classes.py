"""Families for classes and proportions."""

import math
from typing import Any

from .._numba.jit import Doubles, inline, routine
from .._numba.pointers import shift
from .._numba.vector_math import exp, log
from ._base import Family, Mean, Support, Terms, x_log_x


class Binomial(Family):
    """Two classes, or proportions with the numbers of trials as weights."""

    links = ("logit", "probit", "cloglog", "log", "identity")
    support = Support(0.0, 1.0)
    has_dispersion = False

    def variance(self, mu: Any) -> Any:
        return mu * (1 - mu)

    def _terms(self, y: float, mean: Mean) -> Terms:
        # The side that was not seen may be infinite, and must not make the sum NaN.
        hit = mean.log if y > 0.0 else (0.0, 0.0, 0.0)
        miss = mean.log_complement if y < 1.0 else (0.0, 0.0, 0.0)
        rest = 1.0 - y
        loss = -y * hit[0] - rest * miss[0]
        expected = -mean.log[1] * mean.log_complement[1]
        return (
            loss if (mean.plain[0] >= 0.0) & (mean.plain[0] <= 1.0) else math.inf,
            -y * hit[1] - rest * miss[1],
            -y * hit[2] - rest * miss[2],
            expected if expected >= 0.0 else 0.0,
        )


@inline
def add_saturated_loss(n: int, y: Any, loss: Any) -> None:
    """Make a binomial log loss half a deviance. Whole classes need nothing, and skip the logs."""
    fractional = False
    for i in range(n):
        fractional |= (y[i] > 0.0) & (y[i] < 1.0)
    if fractional:
        for i in range(n):
            loss[i] += x_log_x(y[i]) + x_log_x(1.0 - y[i])


class Multinomial(Family):
    """Several classes, whose probabilities are the softmax of one eta for each."""

    links = ("logit",)
    support = Support(low=0.0)
    has_dispersion = False

    def variance(self, mu: Any) -> Any:
        return mu * (1 - mu)


@inline
def _subtract_largest(n: int, k: int, eta: Any, out: Any) -> None:
    for i in range(n):
        largest = eta[i * k]
        for j in range(1, k):
            largest = eta[i * k + j] if eta[i * k + j] > largest else largest
        for j in range(k):
            out[i * k + j] = eta[i * k + j] - largest


@inline
def _normalise(k: int, values: Any) -> Any:
    total = values[0]
    for j in range(1, k):
        total += values[j]
    scale = 1.0 / total
    for j in range(k):
        values[j] *= scale
    return total


@inline
def softmax(n: int, k: int, eta: Any, out: Any) -> None:
    """Write the softmax of each of n rows of k numbers. `out` may be `eta`."""
    _subtract_largest(n, k, eta, out)
    for i in range(n * k):
        out[i] = exp(out[i])
    for i in range(n):
        _normalise(k, shift(out, i * k))


@routine
def softmax_mean(n: int, k: int, eta: Doubles, parameters: Doubles, out: Doubles) -> None:
    softmax(n, k, eta, out)


@routine
def log_softmax(n: int, k: int, eta: Doubles, parameters: Doubles, out: Doubles) -> None:
    softmax(n, k, eta, out)
    for i in range(n):
        # The largest probability is at least 1 / k, so its log has lost nothing.
        largest = highest = -math.inf
        for j in range(i * k, i * k + k):
            largest, highest = max(largest, eta[j]), max(highest, out[j])
        anchor = math.log(highest)
        for j in range(i * k, i * k + k):
            out[j] = eta[j] - largest + anchor


@routine
def most_likely(n: int, k: int, eta: Doubles, parameters: Doubles, out: Doubles) -> None:
    """Write the number of each row's class with the largest eta."""
    for i in range(n):
        best, largest = 0, eta[i * k]
        for j in range(1, k):
            best = j if eta[i * k + j] > largest else best
            largest = max(largest, eta[i * k + j])
        out[i] = best


@routine
def softmax_terms(
    n: int, k: int, y: Doubles, eta: Doubles, parameters: Doubles, out: Doubles
) -> None:
    """Write each row's loss, gradient and probabilities, which determine its curvature."""
    gradient, probability = shift(out, n * k), shift(out, 2 * n * k)
    _subtract_largest(n, k, eta, gradient)
    for i in range(n * k):
        probability[i] = exp(gradient[i])
    for i in range(n):
        out[i] = _normalise(k, shift(probability, i * k))
    for i in range(n):
        out[i] = log(out[i])
    for i in range(n):
        out[i] -= gradient[i * k + int(y[i])]
    for i in range(n * k):
        gradient[i] = probability[i]
    for i in range(n):
        # The other classes' sum keeps the digits that one less the probability would lose.
        own, others = i * k + int(y[i]), 0.0
        gradient[own] = 0.0
        for j in range(i * k, i * k + k):
            others += gradient[j]
        gradient[own] = -others
