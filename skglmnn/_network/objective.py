"""The loss that a network descends: a family's, in units that do not depend on those of y."""

from typing import Any, NamedTuple

import numpy as np

from .._design import Design
from .._input import Training
from .._solvers import Penalty, Rows, solve
from ..families import Binomial, Multinomial
from ..families._compiled import EXPECTED
from ..families._likelihood import Likelihood
from .encoding import Encoded, Encoder, chunks

_UNITLESS_LINKS = ("log", "logit", "probit", "cloglog")


class Examples(NamedTuple):
    """Rows to learn from."""

    inputs: Encoded
    #: Rows x targets. Class numbers are one target.
    y: np.ndarray
    #: With a mean of about one; or None.
    weight: np.ndarray | None
    offset: np.ndarray | None

    @classmethod
    def of(cls, encoder: Encoder, rows: Training, weight_unit: float, n_threads: int) -> Examples:
        """Encode training rows."""
        inputs = encoder.encode(rows.schema, rows.table, np.float32, threads=n_threads)
        weight = None if rows.weight is None else rows.weight / weight_unit
        y = np.ascontiguousarray(rows.y.reshape(len(rows.y), -1))
        return cls(inputs, y, weight, rows.table.offset)

    def rows(self, design: Design, target: int) -> Rows:
        """Pose one target as a GLM's."""
        return Rows(design, np.ascontiguousarray(self.y[:, target]), self.weight, self.offset)


def solvable(rows: Rows, likelihood: Likelihood) -> Rows:
    """Move a y that is all at one end of its range, as a rare label may be, a little inside."""
    low, high, _ = likelihood.family.support
    if likelihood.is_multinomial or not (rows.y.max() <= low or rows.y.min() >= high):
        return rows
    y = rows.y + 0.2 / rows.n_rows * (min(low + 1, (low + high) / 2) - rows.y)
    return Rows(rows.design, y, rows.weight, rows.offset)


class Objective(NamedTuple):
    """eta is `null` plus `scale` times the last layer, and `unit` multiplies each output's loss."""

    #: With theta or sigma as in the null model, which several targets share.
    likelihood: Likelihood
    null: np.ndarray
    scale: np.ndarray
    unit: np.ndarray
    #: The greatest log of theta or sigma.
    extra_ceiling: float = np.inf

    @classmethod
    def learn(cls, likelihood: Likelihood, examples: Examples, k: int) -> Objective:
        """Find the null model, and the units in which it has a curvature of one."""
        y, weight, n_targets = examples.y, examples.weight, examples.y.shape[1]
        if likelihood.is_multinomial:
            # A class that the first rows of `partial_fit` lack is merely rare.
            counts = np.maximum(np.bincount(y[:, 0].astype(np.intp), weight, minlength=k), 0.1)
            return cls(likelihood, np.log(counts / counts.sum()), np.ones(k), np.ones(k))
        mean = np.average(y, axis=0, weights=weight)
        variance = np.average((y - mean) ** 2, axis=0, weights=weight)
        nulls, ceiling = np.empty(k), np.inf
        if likelihood.estimates_extra:
            extra, ceiling = likelihood.extra_range(mean.mean(), variance.mean() or 1.0)
            likelihood = likelihood.with_extra(extra)
        for j in range(n_targets):
            rows = solvable(examples.rows(Design(len(y)), j), likelihood)
            if examples.offset is None and not likelihood.estimates_extra:
                nulls[j] = _link_of_mean(likelihood, np.average(rows.y, weights=weight))
            else:
                null = solve(rows, likelihood, Penalty(np.zeros(1)), tol=1e-4)
                nulls[j], likelihood = null.coef[0, 0], null.likelihood
        eta = nulls + (0 if examples.offset is None else examples.offset[:, None])
        scale = np.ones(k)
        if likelihood.link.name not in _UNITLESS_LINKS:
            slopes = [likelihood.link.inverse(float(x))[1] for x in np.atleast_2d(eta).mean(axis=0)]
            scale = np.sqrt(np.where(variance > 0, variance, 1)) / np.abs(slopes)
            if likelihood.family.support.low > -np.inf or likelihood.link.name != "identity":
                # The edge of the link's domain is then a few units away.
                scale = np.minimum(scale, np.where(nulls != 0, np.abs(nulls) / 2, np.inf))
        if isinstance(likelihood.family, Binomial | Multinomial):
            return cls(likelihood, nulls, scale, np.ones(k))
        step = 1 + len(y) // 20_000
        eta = np.broadcast_to(eta, y.shape)[::step]
        curvature = likelihood.terms(y[::step], eta)[EXPECTED].reshape(eta.shape)
        curvature = np.average(
            curvature, axis=0, weights=None if weight is None else weight[::step]
        )
        return cls(likelihood, nulls, scale, 1 / (curvature * scale**2), ceiling)

    def base(self, examples: Examples, encoder: Any = None, skip: Any = None) -> np.ndarray:
        """Return eta under a last layer of zero: the null model's, or a skip's if one is given."""
        if skip is None:
            eta = np.tile(self.null, (len(examples.y), 1))
        else:
            eta = encoder.design(examples.inputs).multiply(skip)
        return eta if examples.offset is None else eta + examples.offset[:, None]

    def losses(self, y: np.ndarray, eta: np.ndarray) -> np.ndarray:
        """Return each row's loss."""
        total = np.empty(len(y))
        for rows in chunks(len(y), 8 * len(self.null)):
            losses = self.likelihood.loss(y[rows], eta[rows])
            total[rows] = np.einsum("ij,j", losses, self.unit[: y.shape[1]])
        return total

    def information(self, examples: Examples) -> np.ndarray | None:
        """Return how much each row tells about eta under the null model; None if all the same."""
        if examples.offset is None or self.likelihood.link.name not in ("log", "cloglog"):
            return examples.weight
        information = np.empty(len(examples.y))
        for rows in chunks(len(information), 8):
            eta = self.null[0] + examples.offset[rows]
            information[rows] = self.likelihood.terms(examples.y[rows, 0], eta)[EXPECTED]
        return information if examples.weight is None else information * examples.weight

    def null_loss(self, examples: Examples) -> float:
        """Return the null model's mean loss."""
        losses = self.losses(examples.y, self.base(examples))
        return float(np.average(losses, weights=examples.weight))


def _link_of_mean(likelihood: Likelihood, mean: float) -> float:
    with np.errstate(all="ignore"):
        eta = likelihood.link.link(mean)
    if not np.isfinite(eta):
        raise ValueError(
            f"The mean of y is {mean:g}, which link={likelihood.link.name!r} cannot produce."
        )
    return eta
