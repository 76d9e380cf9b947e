"""What a summary needs from the rows. Each result adds across partitions.

Parameters are the coefficients (columns x k, flat), then the log of an estimated theta or sigma.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from .._design import DenseColumns, Design
from .._distributions.laws import law_of
from .._numba.threads import checkpoint
from .._solvers import Rows
from .._solvers.problem import Problem
from .._solvers.rows import EXACT
from ..families import Gaussian
from ..families._compiled import (
    EXPECTED,
    EXTRA_CURVATURE,
    EXTRA_GRADIENT,
    GRADIENT,
    LOSS,
    MIXED,
    OBSERVED,
)
from ..families._likelihood import Likelihood

_BLOCK_CELLS = 2**19


class Fitted(NamedTuple):
    """A fit, with the coefficients for the centred columns."""

    likelihood: Likelihood
    coef: np.ndarray
    #: Whether a weight counts equal rows.
    is_frequency: bool
    #: Whether the information is the observed one, not Fisher's.
    is_observed: bool
    n_threads: int

    @property
    def size(self) -> int:
        return self.coef.size + self.likelihood.estimates_extra

    def eta(self, rows: Rows) -> np.ndarray:
        return rows.design.predict(self.coef, rows.offset, self.n_threads)[0]

    def terms(self, rows: Rows) -> np.ndarray:
        return self.likelihood.terms(rows.y, self.eta(rows))


def blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Cut rows into runs that take a few megabytes as dense columns."""
    width = max(width, 1)
    # Products of wide blocks are quick only if they are deep too.
    step = max(_BLOCK_CELLS // width, min(width, 8 * _BLOCK_CELLS // width), 1)
    for start in range(0, n_rows, step):
        checkpoint()
        yield slice(start, min(start + step, n_rows))


def _weighted(rows: Rows, values: np.ndarray) -> np.ndarray:
    return values if rows.weight is None else (values.T * rows.weight).T


def _bordered(matrix: np.ndarray, border: Any, corner: float) -> np.ndarray:
    border = np.broadcast_to(border, (1, len(matrix)))
    return np.block([[matrix, border.T], [border, np.full((1, 1), corner)]])


def _information(rows: Rows, fit: Fitted, planes: np.ndarray) -> np.ndarray:
    """Return the information. In Fisher's, theta stands apart from the coefficients."""
    likelihood, design = fit.likelihood, rows.design
    if likelihood.is_multinomial:
        problem = Problem(rows, likelihood, fit.coef.shape[1], True, fit.n_threads)
        return problem.hessian(problem.evaluate(fit.coef.ravel(), EXACT)) * rows.total_weight
    curvature = _weighted(rows, planes[OBSERVED if fit.is_observed else EXPECTED])
    gram = design.gram(curvature.clip(0), fit.n_threads)
    if curvature.min() < 0:
        gram -= design.gram((-curvature).clip(0), fit.n_threads)
    if not likelihood.estimates_extra:
        return gram
    border: Any = 0.0
    if fit.is_observed:
        border = design.transposed(_weighted(rows, planes[MIXED]), fit.n_threads)
    return _bordered(gram, border, _weighted(rows, planes[EXTRA_CURVATURE]).sum())


def _count_on_edge(likelihood: Likelihood, eta: np.ndarray) -> int:
    """Count the means at an end of the family's range, which some links reach at a finite eta."""
    ends = np.array(likelihood.family.support[:2])
    edges = likelihood.link.link(ends[np.isfinite(ends)])
    gaps = (np.abs(eta - edge) for edge in edges[np.isfinite(edges)])
    return sum(int((gap < 1e-7 * gap.mean()).sum()) for gap in gaps)


def totals(rows: Rows, fit: Fitted, wants_information: bool) -> tuple[Any, ...]:
    """Return twice the loss, Pearson's chi-square, rows on the edge, gradient and information."""
    n, k = (eta := fit.eta(rows)).shape
    planes = fit.likelihood.terms(rows.y, eta)
    with np.errstate(all="ignore"):
        if k > 1:
            squares = 1 / planes[OBSERVED].reshape(n, k)[np.arange(n), rows.y.astype(np.intp)] - 1
        else:
            squares = np.where(planes[GRADIENT] == 0, 0, planes[GRADIENT] ** 2 / planes[EXPECTED])
        slopes = _weighted(rows, planes[GRADIENT].reshape(n, k))
        return (
            2 * _weighted(rows, planes[LOSS, :n]).sum(),
            _weighted(rows, squares).sum(),
            _count_on_edge(fit.likelihood, eta),
            rows.design.transposed(slopes, fit.n_threads).ravel(),
            _information(rows, fit, planes) if wants_information else 0.0,
        )


def information_in_basis(rows: Rows, fit: Fitted, basis: np.ndarray) -> np.ndarray:
    """Return the information for the columns X @ basis, of which the first is the intercept."""
    fit_in_basis = fit._replace(coef=scipy.linalg.solve_triangular(basis, fit.coef))
    total = np.zeros((fit.size, fit.size))
    for block in blocks(rows.n_rows, len(basis)):
        part = rows.take(np.arange(block.start, block.stop))
        design = Design(part.n_rows, DenseColumns(part.design.to_array() @ basis[:, 1:]))
        total += _information(Rows(design, part.y, part.weight), fit_in_basis, fit.terms(part))
    return total


def _score_factors(rows: Rows, fit: Fitted, counts_once: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return each observation's gradient in eta (rows x k), and in theta or sigma (rows x 1 or 0).

    Rows that stand for several observations add their squares so often, unless `counts_once`.
    """
    planes, has_extra = fit.terms(rows), fit.likelihood.estimates_extra
    weight = rows.weights(1.0) if counts_once else np.sqrt(rows.weights(1.0))
    extra = planes[EXTRA_GRADIENT : EXTRA_GRADIENT + has_extra, : rows.n_rows].T
    return weight * planes[GRADIENT].reshape(rows.n_rows, -1), weight * extra


def _scores(design: Design, rows: np.ndarray, slopes: np.ndarray, extra: np.ndarray) -> np.ndarray:
    scores = design.take(rows).to_array()[:, :, None] * slopes[rows, None, :]
    scores = scores.reshape(len(rows), -1)
    return np.hstack([scores, extra[rows]]) if extra.size else scores


def score_products(rows: Rows, fit: Fitted, root: np.ndarray, is_delicate: bool) -> np.ndarray:
    """Return the sum of the outer products of the observations' scores, each times `root`."""
    slopes, extra = _score_factors(rows, fit, not fit.is_frequency)
    if slopes.shape[1] == 1 and not is_delicate:
        products = rows.design.gram(slopes[:, 0] ** 2, fit.n_threads)
        if extra.size:
            border = rows.design.transposed((slopes * extra)[:, 0], fit.n_threads)
            products = _bordered(products, border, np.square(extra).sum())
        return root.T @ products @ root
    total = np.zeros((root.shape[1],) * 2)
    for block in blocks(rows.n_rows, fit.size):
        scores = _scores(rows.design, np.arange(block.start, block.stop), slopes, extra) @ root
        total += scores.T @ scores
    return total


def cluster_products(rows: Rows, fit: Fitted, root: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Do as `score_products` for the clusters' total scores. All rows must be at hand."""
    slopes, extra = _score_factors(rows, fit, True)
    order = np.argsort(groups, kind="stable")
    is_first = np.append(np.diff(groups[order], prepend=-1) != 0, True)
    total, unfinished = np.zeros((root.shape[1],) * 2), 0.0
    for block in blocks(rows.n_rows, fit.size):
        scores = _scores(rows.design, order[block], slopes, extra)
        scores = np.add.reduceat(scores, np.union1d(0, np.flatnonzero(is_first[block])))
        scores[0] += unfinished
        unfinished, scores = (0.0, scores) if is_first[block.stop] else (scores[-1], scores[:-1])
        scores = scores @ root
        total += scores.T @ scores
    return total


def log_likelihood(rows: Rows, fit: Fitted, dispersion: float) -> float:
    """Return R's log-likelihood, in which only gaussian and binomial weights are not counts."""
    family, weight = fit.likelihood.family._equivalent(), rows.weights(1.0)
    averages = not fit.is_frequency and (isinstance(family, Gaussian) or family.name == "binomial")
    units = weight if averages and rows.weight is not None else 1.0
    values = law_of(fit.likelihood, fit.eta(rows), dispersion, units).log_density(rows.y[:, None])
    return float(values.sum() if averages else (weight * values).sum())
