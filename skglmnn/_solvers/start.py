"""Where a descent starts: the null model with its offset, or failing that any valid point."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .problem import Problem


def null_model(problem: Problem) -> np.ndarray:
    """Return theta with the intercept near its best, and set the limits of theta or sigma."""
    rows, likelihood = problem.rows, problem.likelihood
    theta = np.zeros(problem.size)
    moments = rows.target_sums(problem.k, problem.has_extra) * problem.weight_scale
    if problem.k > 1:
        theta[: problem.k] = np.log(moments + 1e-300) * problem.fit_intercept
        return theta
    mean = float(moments[0])
    if problem.has_extra:
        variance = max(moments[1] - mean**2, 1e-14 * mean**2)
        theta[-1], problem.extra_ceiling = likelihood.extra_range(mean, variance)
        problem.extra_floor = theta[-1] - 18
    if not problem.fit_intercept:
        return theta
    with np.errstate(all="ignore"):
        theta[0] = likelihood.link.link(mean)
    if not math.isfinite(theta[0]):
        raise ValueError(
            f"The mean of y is {mean:g}, which link={likelihood.link.name!r} cannot produce."
        )
    if rows.has_offset:
        _, _, total, log_exponentials = rows.offset_summary()
        multiplies = likelihood.link.name in ("log", "cloglog")
        log_mean = log_exponentials + math.log(problem.weight_scale)
        theta[0] -= log_mean if multiplies else total * problem.weight_scale
    return theta


def other_starts(
    problem: Problem, least_squares: Callable[[Any], np.ndarray]
) -> Iterator[np.ndarray]:
    """Yield coefficients to try where the null model leaves the link's domain."""
    rows, likelihood = problem.rows, problem.likelihood
    if problem.k > 1 or likelihood.is_quadratic:
        return
    mean = rows.target_sums(1, False)[0] * problem.weight_scale
    if rows.has_offset and problem.fit_intercept:
        for offset in rows.offset_summary()[:2]:
            coef = np.zeros((problem.n_columns, 1))
            coef[0] = likelihood.link.link(mean) - offset
            yield coef
    for share in (0.5, 1.0):
        yield least_squares(rows.linearised(likelihood, share, mean).centred(None))
