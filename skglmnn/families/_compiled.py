"""A family and a link, compiled together into loops over a block of rows."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Annotated, Any

import numba
import numpy as np

from .._numba.jit import Doubles, Routine, inline, routine
from .._numba.pointers import shift
from ._base import Family, Mean, Terms, through
from ._classes import Binomial, add_saturated_loss

# The planes of n * k numbers that a terms routine writes. The last three are in the log of an
# estimated theta or sigma. Multinomial writes n losses, and probabilities as OBSERVED.
LOSS, GRADIENT, OBSERVED, EXPECTED, EXTRA_GRADIENT, EXTRA_CURVATURE, MIXED = range(7)
N_PLANES = 7


def field_names(family: type[Family]) -> list[str]:
    """Name the numbers that compiled code gets as the attributes of `self`."""
    return [field.name for field in dataclasses.fields(family)]


def _record(family: type[Family]) -> Any:
    names = field_names(family) or ["unused"]
    return Annotated[Any, numba.from_dtype(np.dtype([(name, np.float64) for name in names]))]


def _terms_from_variance(family: type[Family]) -> Callable[..., Terms]:
    variance, unit_deviance = inline(family.variance), inline(family.unit_deviance)
    low, high = getattr(family.support, "low", -math.inf), getattr(family.support, "high", math.inf)

    def terms(fields: Any, y: float, mean: Mean) -> Terms:
        mu = mean.plain[0]
        information = 1.0 / variance(fields, mu)
        inside = information > 0.0 and low <= mu <= high
        loss = 0.5 * unit_deviance(fields, y, mu) if inside else math.inf
        loss, gradient, _, expected = through(
            mean.plain, loss, (mu - y) * information, information, information
        )
        return loss, gradient, expected, expected

    # It holds the user's code, which must stay out of the disk cache.
    terms.__module__ = "__main__"
    return terms


@inline
def _nothing(n: int, y: Any, loss: Any) -> None:
    pass


@functools.cache
def terms_routine(family: Any, link: Any, likelihood: bool) -> Routine:
    """Return the routine (n, k, y, eta, parameters, out) that writes each row's terms."""
    chosen = family._likelihood_terms if likelihood else family._terms
    terms = inline(chosen or _terms_from_variance(family))
    finish = add_saturated_loss if chosen is Binomial._terms else _nothing
    inverse, eta_min = inline(link.inverse), float(link.eta_min)
    log_inverse, log_complement = inline(link.log_inverse), inline(link.log_complement)
    Fields: Any = _record(family)

    def row_terms(n: int, k: int, y: Doubles, eta: Doubles, fields: Fields, out: Doubles) -> None:
        gradient, observed = shift(out, GRADIENT * n), shift(out, OBSERVED * n)
        expected = shift(out, EXPECTED * n)
        for i in range(n):
            point = eta[i]
            mu, slope, bend = inverse(point)
            plain = float(mu), float(slope), float(bend)
            mean = Mean(plain, log_inverse(point, plain), log_complement(point, plain))
            row = terms(fields, y[i], mean)
            out[i] = row[0] if (row[0] > -math.inf) & (point >= eta_min) else math.inf
            gradient[i], observed[i], expected[i] = row[1], row[2], row[3]
            if likelihood:
                out[EXTRA_GRADIENT * n + i] = row[-3]
                out[EXTRA_CURVATURE * n + i] = row[-2]
                out[MIXED * n + i] = row[-1]
        finish(n, y, out)

    return routine(row_terms)


@functools.cache
def mean_routine(family: Any, link: Any) -> Routine:
    """Return the routine (n, k, eta, parameters, out) that writes the mean of y."""
    inverse, expectation = inline(link.inverse), inline(family._expectation)
    Fields: Any = _record(family)

    def means(n: int, k: int, eta: Doubles, fields: Fields, out: Doubles) -> None:
        for i in range(n * k):
            out[i] = expectation(fields, inverse(eta[i])[0])

    return routine(means)


@functools.cache
def two_class_routine(link: Any, logarithm: bool) -> Routine:
    """Return the routine (n, k, eta, parameters, out) that writes both classes' probabilities."""
    inverse, complement = inline(link.inverse), inline(link.complement)
    log_inverse, log_complement = inline(link.log_inverse), inline(link.log_complement)
    never, always = (-math.inf, 0.0) if logarithm else (0.0, 1.0)

    def both(n: int, k: int, eta: Doubles, parameters: Doubles, out: Doubles) -> None:
        for i in range(n):
            mean = inverse(eta[i])
            if logarithm:
                hit, miss = log_inverse(eta[i], mean)[0], log_complement(eta[i], mean)[0]
            else:
                hit, miss = mean[0], complement(eta[i], mean)
            # At new rows the log and identity links can pass 0 or 1.
            hit, miss = (always, never) if mean[0] > 1.0 else (hit, miss)
            out[2 * i + 1], out[2 * i] = (never, always) if mean[0] < 0.0 else (hit, miss)

    return routine(both)
