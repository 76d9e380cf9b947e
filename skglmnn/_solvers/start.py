"""Where a descent starts: the null model, with its offset."""

import math

import numpy as np

from .problem import Problem


def null_model(problem: Problem) -> np.ndarray:
    """Return theta with the intercept near its best, and set the ceiling of theta or sigma."""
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
