"""The covariance of a GLM's parameters, and what follows from it at new rows."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit, stdtrit

from .._parameters import check_number
from .slopes import mean_slopes
from .sums import blocks


def critical_value(level: float, freedom: float) -> float:
    """Return the half-width of an interval, in standard errors."""
    check_number("level", level, 0, 1, ends="()")
    return float(stdtrit(min(freedom, 1e15), (1 + level) / 2))


def lengths(roots: np.ndarray) -> np.ndarray:
    """Return standard errors, from the last axis of a covariance's root."""
    return np.sqrt(np.einsum("...r,...r->...", roots, roots))


class Uncertainty(NamedTuple):
    """A covariance as a root, whose products keep the digits that the matrix itself would lose."""

    #: Columns x k x r: the covariance of two coefficients is the dot product of their rows.
    root: np.ndarray
    #: One more row for the log of an estimated theta or sigma, or none.
    extra: np.ndarray
    #: The degrees of freedom of Student's t; infinite for the normal.
    freedom: float
    level: float
    #: Columns x k: why a coefficient has no error, or "".
    marks: np.ndarray

    def over_slots(self, model: Any) -> np.ndarray:
        """Return the root for the columns of `Schema.design`, unseen levels included."""
        flat = model._coefficients.to_slots(self.root.reshape(len(self.root), -1))
        return flat.reshape(len(flat), *self.root.shape[1:])


def mean_interval(model: Any, uncertainty: Uncertainty, X: Any, level: float) -> np.ndarray:
    """Return the intervals' ends, as rows x outputs x 2."""
    width, table = critical_value(level, uncertainty.freedom), model._read(X)
    eta, likelihood = model._predict_table(table), model._likelihood
    design, root = model._schema.design(table), uncertainty.over_slots(model)
    sides, errors = np.array([-width, width]), np.empty(eta.shape)
    for block in blocks(table.n_rows, math.prod(root.shape[1:])):
        is_whole = block.stop - block.start == table.n_rows
        part = design if is_whole else design.take(np.arange(block.start, block.stop))
        roots = part.multiply(root.reshape(len(root), -1), model._threads)
        roots = roots.reshape(part.n_rows, *root.shape[1:])
        if likelihood.is_multinomial:
            # The logit of one class is its eta less the log-sum-exp of the others'.
            others = np.where(np.eye(eta.shape[1]), -np.inf, eta[block, None, :])
            shares = np.exp(others - others.max(axis=2, keepdims=True))
            roots -= (shares / shares.sum(axis=2, keepdims=True)) @ roots
        elif likelihood.family.name == "tobit" and len(uncertainty.extra):
            # A change of sigma moves the mean as this much change of eta would.
            slopes = mean_slopes(likelihood, eta[block], True)[0]
            with np.errstate(invalid="ignore"):
                roots += np.nan_to_num(slopes[..., 1:] / slopes[..., :1]) * uncertainty.extra
        errors[block] = lengths(roots)
    if likelihood.is_multinomial:
        return expit(logit(likelihood.mean(eta))[..., None] + errors[..., None] * sides)
    link, ends = likelihood.link, eta + errors * sides[:, None, None]
    if link.name == "inverse":
        # An interval that reaches the pole has no end on that side.
        ends = np.where(ends * eta > 0, ends, np.copysign(0.0, eta))
    means = likelihood.mean(ends.clip(link.eta_min)).clip(*likelihood.family.support[:2])
    return np.stack([np.minimum(*means), np.maximum(*means)], axis=-1)
