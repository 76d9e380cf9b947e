"""`score` for the GLMs and the network."""

from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from ._design import Design
from ._solvers import Penalty, Rows, solve
from .families import Tobit
from .families._likelihood import Likelihood


def null_eta(likelihood: Likelihood, y: np.ndarray, weight: Any, offset: Any) -> np.ndarray:
    """Return eta of the best model that has only an intercept and the offset."""
    mean = np.average(y, weights=weight)
    if offset is None or mean in likelihood.family.support[:2]:
        with np.errstate(divide="ignore"):
            return np.full(len(y), np.clip(likelihood.link.link(mean), -1e300, 1e300))
    rows = Rows(Design(len(y)), np.ascontiguousarray(y), weight, offset)
    return solve(rows, likelihood, Penalty(np.zeros(1))).coef[0, 0] + offset


def regression_score(
    likelihood: Likelihood, y: np.ndarray, eta: np.ndarray, weight: Any, offset: Any
) -> float:
    """Return the share of deviance explained for one target; for Tobit, R² of the mean."""
    if isinstance(likelihood.family, Tobit):
        return float(r2_score(y, likelihood.mean(eta), sample_weight=weight))
    likelihood = Likelihood(likelihood.family, likelihood.link)
    likelihood.check_support(y.min(), y.max())
    loss = np.average(likelihood.loss(y, eta), weights=weight)
    if offset is None and y.min() == y.max():
        # As in scikit-learn, a constant y scores one if it is met, and otherwise zero.
        return float(loss <= 0)
    null = np.average(likelihood.loss(y, null_eta(likelihood, y, weight, offset)), weights=weight)
    return float(1 - loss / null) if null > 0 else float(loss <= 0)
