"""Factors on a classifier's last units, under which `LogisticRegression()` agrees with it.

The units were learned on the training rows and flatter them, so a classifier on them overfits.
Its penalty is the same for every feature, so a unit's scale decides how far that unit is trusted.
"""

from collections.abc import Callable

import numpy as np

from .._design import DenseColumns, Design
from .._numba.threads import checkpoint
from .._solvers import Rows
from .._solvers.cholesky import Factor
from .._solvers.rank import cheapest_request
from .._solvers.rows import Request
from ..families._compiled import GRADIENT
from ..families._likelihood import Likelihood
from .output import MOST_CELLS, Predicted
from .serving import Network

# A refit gains at most half a nat for each coefficient. Below this share of the loss, let it.
_HARMLESS = 0.03
# The most classes times cubed features for which the scales are tuned.
_MOST_WORK = 2**31
_N_STEPS, _FIRST_RATE = 14, 0.4
# The price of large scales, which slow the classifier's solver, as a share of the loss.
_SIZE_PRICE = 0.003


def balanced_scales(
    network: Network, likelihood: Likelihood, predicted: Predicted, n_rows: int
) -> np.ndarray:
    """Scale each unit by its outgoing weights, and all so that eta keeps its size.

    The pull of the rows towards a larger eta is then balanced by the penalty.
    """
    rows = slice(None, None, 1 + len(predicted[0]) // 100_000)
    y, eta, weight = (None if values is None else values[rows] for values in predicted)
    assert y is not None and eta is not None
    outgoing = np.vstack([member["coefs"][-1] for member in network.members]).astype(np.float64)
    outgoing -= outgoing.mean(axis=1, keepdims=True) * likelihood.is_multinomial
    sizes = np.linalg.norm(outgoing, axis=1) / len(network.members)
    gradient = likelihood.terms(y, eta)[GRADIENT].reshape(eta.shape)
    pull = -n_rows * np.average((gradient * (eta - eta.mean(axis=0))).sum(axis=1), weights=weight)
    if not (sizes.any() and np.isfinite(pull)):
        return np.ones(len(sizes))
    # Many classes give a classifier more ways to overfit than to grow, so it is held back more.
    pull = max(pull, 0.1) * (2 if likelihood.is_multinomial else 1)
    return np.maximum(sizes, sizes.mean() / 10) * np.sqrt(len(sizes) / pull)


def disagreement(
    blocks: np.ndarray, gradient: np.ndarray, coef: np.ndarray, ridge: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return how far a ridge fit's probabilities are from those of coef, and the slopes in `ridge`.

    The fit is one Newton step from coef (classes x features), with a block of the Hessian for each
    class, and the distance is the Kullback-Leibler divergence to second order.
    """
    divergence, slopes, free = 0.0, np.zeros(len(ridge)), np.zeros(len(ridge), dtype=bool)
    for block, own_gradient, own in zip(blocks, gradient, coef, strict=True):
        factor = Factor.of_hessian(block, ridge, free, 1e-6, False)
        step = -factor.solve(own_gradient + ridge * own)
        pushed = np.einsum("ij,j", block, step)
        divergence += 0.5 * float(np.einsum("i,i", step, pushed))
        slopes -= factor.solve(pushed) * (own + step)
    return divergence, slopes


def tuned_scales(
    scales: np.ndarray, likelihood: Likelihood, coef: np.ndarray, predicted: Predicted,
    n_rows: int, features_of: Callable[[np.ndarray], np.ndarray], n_threads: int,
) -> np.ndarray:  # fmt: skip
    """Move the scales so that a ridge fit to the rows is nearest to the output layer, coef.

    `predicted` has all the training rows, whose weights count as `n_rows` in all.
    """
    (y, eta, weight), (size, k) = predicted, coef.shape
    weight = np.full(len(y), n_rows / len(y)) if weight is None else weight * n_rows / weight.sum()
    losses = weight * likelihood.loss(y, eta).ravel()
    # Rows that the network is sure of neither pull a fit nor hold it.
    total, unsure = losses.sum(), np.flatnonzero(losses > 1e-3 * losses.mean())
    is_needed = 0 < _HARMLESS * total < coef.size / 2
    if not is_needed or k * size**3 > _MOST_WORK or len(unsure) * size > MOST_CELLS:
        return scales
    design = Design(len(unsure), DenseColumns(features_of(unsure)))
    rows = Rows(design, y[unsure, 0], weight[unsure])
    request = Request("blocks", cheapest_request(rows).second)
    sums = rows.sweep(likelihood, coef, request, 1.0, n_threads)
    centred = (coef - coef.mean(axis=1, keepdims=True) * (k > 1)).T
    # The intercept has no penalty, and the skip's eta keeps its scale.
    ridge, units = np.append(0.0, np.ones(size - 1)), slice(1, 1 + len(scales))
    logs, mean, square = np.zeros((3, len(scales)))
    # Adam, on the logs of the changes.
    for step in range(1, _N_STEPS + 1):
        checkpoint()
        ridge[units] = np.exp(-2 * logs) / scales**2
        slopes = disagreement(sums.second, sums.gradient.T, centred, ridge)[1]
        slope = -2 * (ridge * slopes)[units] / total + _SIZE_PRICE * np.exp(2 * logs) / size
        mean, square = 0.7 * mean + 0.3 * slope, 0.9 * square + 0.1 * slope**2
        rate = _FIRST_RATE * (1 - step / (_N_STEPS + 2)) * (1 - 0.9**step) ** 0.5 / (1 - 0.7**step)
        logs -= rate * mean / (np.sqrt(square) + 1e-9)
    return scales * np.exp(logs) if np.isfinite(logs).all() else scales
