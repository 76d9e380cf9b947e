"""From a fitted GLM and its rows to a `Summary`."""

import copy
import math
import warnings
from typing import Any

import numpy as np
import scipy.linalg

from .._distributions.laws import has_law
from .._input.sources import Source
from .._input.targets import read_weights
from .._parameters import check_number, check_option
from .._solvers import Penalty, solve
from .._solvers.choice import MAX_HESSIAN
from .._task import Task
from ..families import Gaussian, Tobit, Tweedie
from ..families._likelihood import Likelihood
from ..inference import Summary
from . import sums
from .inverse import invert
from .uncertainty import Uncertainty

_SANDWICHES = ("HC0", "HC1", "cluster")
# Coefficients further from the rows' optimum than this, in squared standard errors, get a warning.
_FAR_FROM_OPTIMUM = 0.05
NOTES = {
    "aliased": "Aliased terms are combinations of others, so the rows do not determine them.",
    "separated": "Separated terms predict some rows perfectly: their best values are infinite.",
    "at bound": "Terms at a bound are held there, and the others' errors take that as given.",
    "ridge": "The ridge is a normal prior. Errors are posterior standard deviations, intervals are "
    "credible intervals, and a tail is twice the posterior probability of the other sign.",
    "ridge sandwich": "Errors are the sampling spread of the ridge's shrunken estimates. "
    "Intervals and p-values leave out its bias.",
    "lasso": "No standard errors or p-values: the lasso chose and shrank these terms on the same "
    "rows, so the usual ones would be wrong. For tests, refit without a penalty on other rows.",
    "class_weight": "class_weight is not a count of rows, so the errors are HC0's.",
    "other rows": "The coefficients are not the optimum for these rows, so the errors may be "
    "wrong. Pass the X, y and sample_weight of fit; if they are, the fit did not converge.",
    "edge": "Some means lie on the edge of the family's range, where the usual errors do not hold. "
    "Use link='auto', which cannot reach it.",
}


def _read_groups(groups: Any, sample_weight: Any, n_rows: int) -> np.ndarray:
    """Number the clusters of the rows that have weight."""
    labels = np.asarray(groups)
    if labels.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(f"groups must have a label for each of {n_rows} rows; got {labels.shape}.")
    weight = read_weights(sample_weight, n_rows)
    codes = Source((labels if weight is None else labels[weight > 0]).reshape(-1, 1)).coded(0)[0]
    if codes.min() < 0:
        raise ValueError("groups holds a missing value: every row needs a cluster.")
    if codes.min() == codes.max():
        raise ValueError("cov_type='cluster' needs at least two groups.")
    return codes


def _check_options(model: Any, cov_type: str, groups: Any, level: float, weight_type: str) -> None:
    model._check_fitted()
    check_option("cov_type", cov_type, ("model", "quasi", *_SANDWICHES))
    check_option("weight_type", weight_type, ("precision", "frequency"))
    check_number("level", level, 0, 1, ends="()")
    if (cov_type == "cluster") != (groups is not None):
        raise ValueError("groups and cov_type='cluster' must be given together.")
    if cov_type == "quasi" and isinstance(model.family_, Tobit):
        raise ValueError("cov_type='quasi' does not suit Tobit, whose sigma is its dispersion.")
    if weight_type == "frequency" and getattr(model, "class_weight", None) is not None:
        raise ValueError("weight_type='frequency' cannot be combined with class_weight.")


class _Analysis:
    """The steps of a summary, which share the rows and the sums taken from them."""

    def __init__(self, model: Any, rows: Any, is_frequency: bool, is_observed: bool) -> None:
        self.model, self.coef, self.notes = model, model._stacked_coef(), list[str]()
        self.penalty: Penalty = model._fitted_penalty(rows)
        self.is_lasso = self.penalty.lasso is not None and bool(self.penalty.lasso.any())
        self.is_ridge = not self.is_lasso and bool(self.penalty.ridge.any())
        if self.coef.size > MAX_HESSIAN and not self.is_lasso:
            raise ValueError(
                f"summary takes at most {MAX_HESSIAN:,} coefficients, since it inverts a matrix "
                f"with an entry for each pair, but this model has {self.coef.size:,}."
            )
        self.rows = rows.centred(rows.design.suggest_centre()) if model.fit_intercept else rows
        self.shifts, centred = self.rows.design.shifts(), self.coef.copy()
        centred[0] += self.shifts @ centred
        asked = Likelihood.resolve(getattr(model, "family", model.family_), model.link_)
        self.likelihood = Likelihood(model.family_, model.link_, asked.estimates_extra)
        threads = model._threads if rows.in_memory else 1
        is_observed |= isinstance(model.family_, Tobit)
        self.fit = sums.Fitted(self.likelihood, centred, is_frequency, is_observed, threads)
        self.n_obs = rows.total_weight if is_frequency else rows.n_rows
        self.marks = np.full(self.coef.shape, "", dtype=object)

    def add_up_rows(self) -> None:
        totals = self.rows.add_up(sums.totals, self.fit, not self.is_lasso)
        self.twice_loss, self.pearson, self.n_on_edge, self.gradient, self.information = totals
        if not np.isfinite(self.twice_loss + self.gradient.sum() + np.sum(self.information)):
            Task(self.rows, self.likelihood, self.model._coefficients, None).refuse_non_finite()
            raise ValueError(
                "The model gives some of these rows no valid mean. Pass the rows of fit."
            )

    def held(self) -> np.ndarray:
        """Mark the coefficients that were not estimated, and note why."""
        model, penalty, coef = self.model, self.penalty, self.coef
        if penalty.lower is not None and penalty.upper is not None:
            lower, upper = penalty.lower[:, None], penalty.upper[:, None]
            self.marks[np.isclose(coef, lower, 1e-12, 0) | np.isclose(coef, upper, 1e-12, 0)] = (
                "at bound"
            )
        self.marks[model._aliased] = "aliased"
        held = self.marks != ""
        self.marks[model._separated & ~model._aliased] = "separated"
        held[0] |= not model.fit_intercept
        if self.likelihood.is_multinomial:
            # Only a ridge, or a class at its bound, fixes what a column's classes share.
            loose = (penalty.ridge == 0) & ~held.any(axis=1)
            held[loose, 0] = True
            if not self.is_lasso:
                self.marks[loose & ~penalty.unpenalised()] = "aliased"
        return held

    def _flat(self, values: np.ndarray, extra: Any) -> np.ndarray:
        flat = np.broadcast_to(values, self.coef.shape).ravel()
        return np.append(flat, [extra][: self.likelihood.estimates_extra]).astype(flat.dtype)

    def count_selected(self) -> None:
        """A lasso's degrees of freedom are its non-zero coefficients."""
        is_free = ~self.held() & ((self.coef != 0) | self.penalty.unpenalised()[:, None])
        self.n_parameters: float = int(is_free.sum())

    def invert(self) -> None:
        held = self.held()
        self.prior = self._flat(self.penalty.ridge[:, None] * self.rows.total_weight, 0.0)
        self.inverse = invert(
            self.rows, self.fit, self.information, self.prior, self._flat(held, False),
            self.model._separated,
        )  # fmt: skip
        self.marks[self.inverse.aliased] = "aliased"
        n_classes = max(1, self.coef.shape[1] - (not self.is_ridge))
        self.n_parameters = int((~held).sum()) - self.inverse.n_dropped * n_classes
        if self.is_ridge:
            self.n_parameters -= float(self.prior @ np.square(self.inverse.root).sum(axis=1))

    @property
    def df_resid(self) -> float:
        return self.n_obs * max(1, self.coef.shape[1] - 1) - self.n_parameters

    def dispersion(self, cov_type: str) -> float:
        if not (self.likelihood.family.has_dispersion or cov_type == "quasi"):
            return 1.0
        return self.pearson / self.df_resid if self.df_resid > 0 else math.nan

    def check_optimum(self, null_deviance: float) -> None:
        gradient = self._flat(self.gradient.reshape(self.coef.shape), 0.0)
        gradient += self.prior * self._flat(self.coef, 0.0)
        unit = 1.0
        if self.likelihood.family.has_dispersion:
            unit = self.dispersion("model") + 1e-12 * null_deviance
        elif not self.fit.is_frequency:
            unit = max(1.0, self.rows.total_weight / self.rows.n_rows)
        is_far = np.square(gradient @ self.inverse.root).sum() > _FAR_FROM_OPTIMUM * unit > 0
        if is_far or self.n_on_edge:
            self.notes.append("edge" if self.n_on_edge else "other rows")
            warnings.warn(NOTES[self.notes[-1]], stacklevel=4)

    def covariance_root(self, cov_type: str, groups: Any) -> tuple[np.ndarray, float]:
        """Return a root of the covariance for the centred columns, and the degrees of its t."""
        root, n = self.inverse.root, self.n_obs
        is_scaled = self.likelihood.family.has_dispersion or cov_type == "quasi"
        freedom = self.df_resid if is_scaled else math.inf
        if cov_type not in _SANDWICHES:
            return root * math.sqrt(self.dispersion(cov_type)), freedom
        left = n - self.n_parameters - (self.fit.is_observed and self.likelihood.estimates_extra)
        factor = 1.0 if cov_type == "HC0" else n / left if left > 0 else math.nan
        if cov_type == "cluster":
            freedom = int(np.count_nonzero(np.bincount(groups))) - 1
            factor *= (freedom + 1) / freedom * (n - 1) / n
            products = sums.cluster_products(self.rows, self.fit, root, groups)
        else:
            is_delicate = self.inverse.is_delicate
            products = self.rows.add_up(sums.score_products, self.fit, root, is_delicate)
        values, vectors = scipy.linalg.eigh(products, driver="evd")
        values[values < 1e-15 * len(values) * values.max(initial=0)] = 0.0
        return root @ (vectors * np.sqrt(values * factor)), freedom

    def uncentre(self, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the root for the coefficients as reported (columns x k x r), and the extra's."""
        own = root[: self.coef.size].reshape(*self.coef.shape, root.shape[1])
        own[0] -= np.tensordot(self.shifts, own, 1)
        if self.likelihood.is_multinomial:
            # Without a penalty only differences between classes are determined.
            free = self.penalty.unpenalised()
            is_centred = self.coef[free, 0].any()
            own[free] -= own[free].mean(axis=1, keepdims=True) if is_centred else own[free, :1]
        return own, root[self.coef.size :]

    def deviances(self) -> tuple[float, float]:
        """Return the deviance, and that of the intercept and offset alone at the same theta."""
        fixed, k = self.model._likelihood, self.coef.shape[1]
        if not fixed.is_deviance:
            return math.nan, math.nan
        threads, total = self.fit.n_threads, self.rows.total_weight

        def deviance_at(rows: Any, coef: np.ndarray) -> float:
            return 2 * float(rows.sweep(fixed, coef, None, 1.0, threads).scalars[0])

        deviance, narrow = self.twice_loss, self.rows.select(np.zeros(1, dtype=np.int64))
        if self.likelihood.estimates_extra:
            deviance = deviance_at(self.rows, self.fit.coef)
        if not self.model.fit_intercept:
            return deviance, deviance_at(narrow, np.zeros((1, k)))
        null = solve(narrow, fixed, Penalty(np.zeros(1)), k, tol=1e-6, n_threads=threads)
        return deviance, 2 * null.loss * total

    def log_likelihood(self, deviance: float) -> float:
        family, likelihood = self.likelihood.family, self.likelihood
        if not likelihood.is_deviance or likelihood.is_multinomial:
            return -self.twice_loss / 2
        if not has_law(family) or (isinstance(family, Tweedie) and family.power not in (0, 2, 3)):
            return math.nan
        dispersion = 1.0
        if family.has_dispersion:
            is_gaussian = isinstance(family._equivalent(), Gaussian)
            dispersion = deviance / (self.n_obs if is_gaussian else self.rows.total_weight)
        if not dispersion > 0:
            return math.inf
        return self.rows.add_up(sums.log_likelihood, self.fit, dispersion)


def summarise(
    model: Any, X: Any, y: Any, sample_weight: Any, cov_type: str, groups: Any, level: float,
    weight_type: str, information: str,
) -> Summary:  # fmt: skip
    _check_options(model, cov_type, groups, level, weight_type)
    check_option("information", information, ("expected", "observed"))
    rows = model._read_rows(X, y, sample_weight)
    if groups is not None:
        if not rows.in_memory:
            raise ValueError("cov_type='cluster' needs the rows in memory; on Dask use 'HC0'.")
        groups = _read_groups(groups, sample_weight, model._open(X).n_rows)
    analysis = _Analysis(model, rows, weight_type == "frequency", information == "observed")
    notes, family = analysis.notes, model.family_
    analysis.add_up_rows()
    deviance, null_deviance = analysis.deviances()
    uncertainty = None
    if analysis.is_lasso:
        analysis.count_selected()
        notes.append("lasso")
    else:
        if getattr(model, "class_weight", None) is not None and cov_type not in _SANDWICHES:
            cov_type = "HC0"
            notes.append("class_weight")
        analysis.invert()
        analysis.check_optimum(null_deviance)
        root, freedom = analysis.covariance_root(cov_type, groups)
        uncertainty = Uncertainty(*analysis.uncentre(root), freedom, level, analysis.marks)
        notes += ["ridge sandwich" if cov_type in _SANDWICHES else "ridge"] * analysis.is_ridge
    notes += [mark for mark in ("aliased", "separated", "at bound") if mark in analysis.marks]
    loglik = analysis.log_likelihood(deviance)
    n_fitted = analysis.n_parameters + family.has_dispersion + analysis.likelihood.estimates_extra
    return Summary(
        copy.copy(model), uncertainty, analysis.marks, [NOTES[note] for note in notes], level,
        is_penalised=analysis.is_lasso or analysis.is_ridge, is_posterior="ridge" in notes,
        cov_type=cov_type, n_obs=analysis.n_obs, df_resid=analysis.df_resid, n_parameters=n_fitted,
        deviance=float(deviance), null_deviance=float(null_deviance), loglik=float(loglik),
        dispersion=float(analysis.dispersion(cov_type) * getattr(family, "sigma", 1.0) ** 2),
    )  # fmt: skip
