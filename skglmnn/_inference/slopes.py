"""Derivatives of the mean of y in eta, and in the log of Tobit's sigma."""

import functools
from typing import Any

import numpy as np

from .._distributions.censored import CensoredNormal
from .._numba.jit import Kernel, OutMatrix, Vector, inline, kernel
from ..families import Tobit
from ..families._likelihood import Likelihood


@functools.cache
def _link_kernel(function: Any) -> Kernel:
    inverse = inline(function)

    def link_slopes(eta: Vector, out: OutMatrix) -> None:
        for i in range(len(eta)):
            _, slope, bend = inverse(eta[i])
            out[0, i], out[1, i] = slope, bend

    return kernel(link_slopes)


def mean_slopes(
    likelihood: Likelihood, eta: np.ndarray, with_extra: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean's derivatives, and those of its slope in eta, for one eta in each row.

    Both are rows x 1 x d, where d covers eta and, on request, the log of theta or sigma.
    """
    derivatives = np.zeros((2, 1 + with_extra, len(eta)))
    if isinstance(likelihood.family, Tobit):
        law = CensoredNormal(likelihood, eta[:, 0])
        low, high, low_density, high_density = law.limits()
        derivatives[:, 0] = law.uncensored_share(), (low_density - high_density) / law.sigma
        derivatives[0, 1:] = law.sigma * (low_density - high_density)
        derivatives[1, 1:] = low * low_density - high * high_density
    else:
        own = np.empty((2, len(eta)))
        _link_kernel(likelihood.link.inverse)(eta.ravel(), own)
        derivatives[:, 0] = own
    first, second = derivatives.transpose(0, 2, 1)[:, :, None, :]
    return first, second


def softmax_slopes(probability: np.ndarray) -> np.ndarray:
    """Return each probability's derivative in each eta, as rows x k x k."""
    return probability[:, :, None] * (np.eye(probability.shape[1]) - probability[:, None, :])


def softmax_bends(probability: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Differentiate `softmax_slopes` along q directions of eta, as rows x k x q x k."""
    slopes = softmax_slopes(probability)
    gaps = directions.T - (probability @ directions.T)[:, None, :]
    moved = (directions @ slopes)[:, None]
    return slopes[:, :, None, :] * gaps[..., None] - probability[..., None, None] * moved
