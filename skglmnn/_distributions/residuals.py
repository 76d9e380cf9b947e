"""Residuals of rows of weight one. y and eta have a column for each target, or class."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from ..families import Tobit
from ..families._likelihood import Likelihood
from .censored import CensoredNormal


def response(likelihood: Likelihood, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    if likelihood.is_multinomial:
        y = y == np.arange(eta.shape[1])
    elif isinstance(likelihood.family, Tobit):
        y = CensoredNormal(likelihood, eta).censor(y)
    return y - (eta if likelihood.is_quadratic else likelihood.mean(eta))


def pearson(likelihood: Likelihood, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    if isinstance(likelihood.family, Tobit):
        variance = CensoredNormal(likelihood, eta).variance()
    else:
        variance = variance_of(likelihood, likelihood.mean(eta))
    error = response(likelihood, y, eta)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(error == 0, 0.0, error / np.sqrt(variance))


def variance_of(likelihood: Likelihood, mean: np.ndarray) -> np.ndarray:
    """Return the family's variance function at each mean."""
    variance = likelihood.family.variance
    # A user's family need only take one number at a time.
    is_built_in = likelihood.family._terms is not None or likelihood.is_multinomial
    return variance(mean) if is_built_in else np.vectorize(variance, otypes=[float])(mean)


def deviance(likelihood: Likelihood, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
    loss = likelihood.loss(y, eta)
    if likelihood.is_multinomial:
        return np.sqrt(2 * loss.clip(0))
    if isinstance(likelihood.family, Tobit):
        law = CensoredNormal(likelihood, eta)
        tail = np.sqrt(2 * loss.clip(0))
        return np.select([y <= law.left, y >= law.right], [-tail, tail], (y - eta) / law.sigma)
    return np.copysign(np.sqrt(2 * loss.clip(0)), response(likelihood, y, eta))


def quantile(law: Any, y: np.ndarray, share: np.ndarray) -> np.ndarray:
    """Return Dunn and Smyth's residuals, from the nearer tail so that far ones stay exact.

    `share` is uniform noise, which spreads a point mass.
    """
    below, at, above = law.tails(y)
    below, above = below + share * at, above + (1 - share) * at
    size = ndtri(np.minimum(below, above).clip(np.finfo(np.float64).tiny))
    return np.where(below < above, size, -size)
