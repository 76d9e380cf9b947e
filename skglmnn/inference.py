"""The results of `summary` and `marginal_effects`, and tests between fits.

Each prints as a table, shows as HTML in a notebook, and has `to_frame`.
"""

import functools
import math
from typing import Any

import numpy as np
import scipy.linalg
from scipy.special import chdtrc, fdtrc, stdtr

from ._inference.effects import glm_effects
from ._inference.report import Report, show
from ._inference.uncertainty import Uncertainty, critical_value, lengths, mean_interval

__all__ = ["MarginalEffects", "Summary", "TermTests", "likelihood_ratio_test"]


class _Estimates(Report):
    """Estimates with standard errors, and the tests and intervals that follow from them."""

    def __init__(
        self, names: np.ndarray, values: np.ndarray, std_err: np.ndarray, marks: np.ndarray,
        freedom: float, level: float,
    ) -> None:  # fmt: skip
        self.names, self.std_err, self.marks, self.level = names, std_err, marks, level
        self._freedom = freedom
        with np.errstate(divide="ignore", invalid="ignore"):
            self.statistic = values / std_err
        self.p_value = 2 * stdtr(min(freedom, 1e15), -np.abs(self.statistic))
        sides = np.array([-1, 1]) * critical_value(level, freedom)
        self.conf_int = values[:, None] + std_err[:, None] * sides

    def _error_columns(self, is_posterior: bool = False) -> dict[str, tuple[str, np.ndarray]]:
        return {
            "std_err": ("posterior sd" if is_posterior else "std err", self.std_err),
            "statistic": ("z" if self._freedom == math.inf else "t", self.statistic),
            "p_value": ("tail" if is_posterior else "p-value", self.p_value),
            "lower": (f"{50 * (1 - self.level):.4g}%", self.conf_int[:, 0]),
            "upper": (f"{50 * (1 + self.level):.4g}%", self.conf_int[:, 1]),
            **({"mark": ("", self.marks)} if any(self.marks) else {}),
        }


class MarginalEffects(_Estimates):
    """Average effects on the mean of y, as `marginal_effects` returns them.

    Attributes
    ----------
    names : ndarray of shape (n_effects,)
        ``"age"`` for a slope, and ``"area[B]"`` for a contrast with the first level. Several
        classes or targets come one after another, as in ``"setosa: age"``.
    effect : ndarray of shape (n_effects,)
        The average change in the mean or probability.
    std_err, statistic, p_value : ndarray of shape (n_effects,)
        By the delta method; NaN where there is none.
    conf_int : ndarray of shape (n_effects, 2)
        The intervals' ends.
    marks : ndarray of shape (n_effects,)
        As in `Summary`.
    """

    _title = "Average marginal effects"

    def __init__(
        self, names: np.ndarray, effect: np.ndarray, std_err: np.ndarray, marks: np.ndarray,
        freedom: float = math.inf, level: float = 0.95,
    ) -> None:  # fmt: skip
        super().__init__(names, effect, std_err, marks, freedom, level)
        self.effect, self._is_posterior = effect, False

    def _columns(self) -> dict[str, tuple[str, np.ndarray]]:
        return {"effect": ("effect", self.effect), **self._error_columns(self._is_posterior)}


class TermTests(Report):
    """Tests that groups of coefficients are zero.

    Attributes
    ----------
    names : ndarray of shape (n_tests,)
        What each test drops.
    statistic : ndarray of shape (n_tests,)
        Chi-square; or, where a dispersion was estimated or errors are clustered, F.
    df : ndarray of shape (n_tests,)
        The number of coefficients tested.
    p_value : ndarray of shape (n_tests,)
        NaN where there is no test.
    """

    def __init__(self, title: str, names: Any, chi_square: Any, df: Any, freedom: float) -> None:
        self._title, self._freedom = title, freedom
        self.names, self.df = np.array(names, dtype=object), np.array(df, dtype=np.int64)
        self.statistic = np.array(chi_square, dtype=np.float64)
        if freedom == math.inf:
            self.p_value = chdtrc(self.df, self.statistic)
        else:
            self.statistic /= self.df
            self.p_value = fdtrc(self.df, freedom, self.statistic)

    def _columns(self) -> dict[str, tuple[str, np.ndarray]]:
        heading = "chi-square" if self._freedom == math.inf else "F"
        return {
            "df": ("df", self.df),
            "statistic": (heading, self.statistic),
            "p_value": ("p-value", self.p_value),
        }


def _wald(values: np.ndarray, roots: np.ndarray) -> float:
    """Return values' quadratic form in the inverse of roots @ roots.T, if there is one."""
    errors = lengths(roots)
    if not (len(values) and (errors > 0).all()):
        return math.nan
    solution, _, rank, _ = scipy.linalg.lstsq(roots / errors[:, None], values / errors, cond=1e-9)
    return float(solution @ solution) if rank == len(values) else math.nan


class Summary(_Estimates):
    """A fitted GLM's coefficients with their errors, as `summary` returns them.

    Attributes
    ----------
    names : ndarray of shape (n_terms,)
        "intercept", if there is one, then `coef_names_`. With more than two classes they repeat
        for each, as in ``"setosa: age"``, but for the first where it is the baseline.
    coef, std_err, statistic, p_value : ndarray of shape (n_terms,)
        NaN where there is none. The statistic is t where a dispersion was estimated or errors
        are clustered, and otherwise z. For a ridge, `std_err` is the posterior's deviation.
    conf_int : ndarray of shape (n_terms, 2)
        The ends of Wald's intervals.
    cov : ndarray of shape (n_terms, n_terms)
        The covariance of the coefficients.
    marks : ndarray of shape (n_terms,)
        Why a term has no error: "aliased", "separated" or "at bound"; otherwise "".
    deviance, null_deviance : float
        Weighted sums. The null model keeps the offset and theta. NaN for Tobit.
    loglik, aic, bic : float
        As in R, and so NaN for a Tweedie that is no other family.
    dispersion : float
        Pearson's chi-square over `df_resid` where it is estimated, sigma² for Tobit, or else 1.
    estimated : dict
        An estimated "theta" or "sigma", with "theta_std_err" or "sigma_std_err".
    n_obs, df_resid, n_parameters : float
        The observations, the residual degrees of freedom, and the parameters that AIC counts. A
        ridge has its effective number of them, and a lasso those that are not zero.
    cov_type : str
        The kind of covariance.
    notes : list of str
        What the table says below itself.
    """

    def __init__(
        self, model: Any, uncertainty: Uncertainty | None, marks: np.ndarray, notes: list[str],
        level: float, *, is_penalised: bool, is_posterior: bool, cov_type: str, n_obs: float,
        df_resid: float, n_parameters: float, deviance: float, null_deviance: float, loglik: float,
        dispersion: float,
    ) -> None:  # fmt: skip
        self._model, self._uncertainty, self.notes = model, uncertainty, notes
        self._is_penalised, self._is_posterior = is_penalised, is_posterior
        self.cov_type, self.dispersion = cov_type, dispersion
        self.n_obs, self.df_resid, self.n_parameters = n_obs, df_resid, n_parameters
        self.deviance, self.null_deviance, self.loglik = deviance, null_deviance, loglik
        self.aic = 2 * n_parameters - 2 * loglik
        self.bic = math.log(n_obs) * n_parameters - 2 * loglik
        family, coef, names = model.family_, model._stacked_coef(), model._coefficients.names
        self._title = f"{type(model).__name__}: {family.name} family, {model.link_.name} link"
        has_baseline = coef.shape[1] > 1 and not is_penalised and not coef[:, 0].any()
        self._shown = slice(int(not model.fit_intercept), None), slice(int(has_baseline), None)
        names, marks, self.coef = names[self._shown[0]], self._flatten(marks), self._flatten(coef)
        self._is_intercept = self._flatten(np.indices(coef.shape)[0] == 0)
        if coef.shape[1] > 1:
            classes = model.classes_[self._shown[1]]
            names = np.array([f"{label}: {name}" for label in classes for name in names], object)
        self.coef[(marks == "aliased") | (marks == "separated")] = np.nan
        std_err, freedom, self.estimated = np.full(len(names), np.nan), math.inf, {}
        if uncertainty is not None:
            std_err = np.where(marks == "", self._flatten(lengths(uncertainty.root)), np.nan)
            freedom = uncertainty.freedom
            for error in lengths(uncertainty.extra).tolist():
                name, value = family._extra, getattr(family, family._extra)
                self.estimated = {name: value, f"{name}_std_err": value * error or math.nan}
        super().__init__(names, self.coef, std_err, marks, freedom, level)

    def _flatten(self, values: np.ndarray) -> np.ndarray:
        """Turn columns x k (x more) into one row for each name."""
        own = values[self._shown].swapaxes(0, 1)
        return np.concatenate(list(own))

    @functools.cached_property
    def cov(self) -> np.ndarray:
        if self._uncertainty is None:
            return np.broadcast_to(np.nan, (len(self.names),) * 2)
        root = self._flatten(self._uncertainty.root)
        root[self.marks != ""] = np.nan
        return root @ root.T

    def _columns(self) -> dict[str, tuple[str, np.ndarray]]:
        return {"coef": ("coef", self.coef), **self._error_columns(self._is_posterior)}

    def _rows_shown(self) -> np.ndarray:
        return np.flatnonzero((self.coef != 0) | (self._uncertainty is not None))

    def _facts(self) -> dict[str, str]:
        measures = {
            "deviance": self.deviance, "null deviance": self.null_deviance,
            "log-likelihood": self.loglik, "AIC": self.aic, "BIC": self.bic,
        }  # fmt: skip
        facts = {
            "observations": f"{self.n_obs:,.10g}",
            "residual df": f"{round(self.df_resid, 1):,.10g}",
            "covariance": self.cov_type * (self._uncertainty is not None),
            **{name: show(value, 6) for name, value in measures.items()},
        }
        if self.estimated:
            (name, value), (_, error) = self.estimated.items()
            facts[name] = f"{show(value)} (std err {show(error) or 'unknown'})"
        if self.dispersion != 1 and "sigma" not in facts:
            facts["dispersion"] = show(self.dispersion)
        return {name: value for name, value in facts.items() if value}

    def _require_errors(self) -> Uncertainty:
        if self._uncertainty is None:
            raise ValueError("A lasso fit has no standard errors, which this needs.")
        return self._uncertainty

    def term_tests(self) -> TermTests:
        """Test each column of X as a whole: all levels of a factor, in all classes.

        These are Wald's tests, by the summary's covariance. A separated term gets none.

        Returns
        -------
        TermTests
            A test for each column.
        """
        uncertainty, model = self._require_errors(), self._model
        if self._is_penalised:
            raise ValueError("Tests of terms need a fit without a penalty.")
        coefficients, coef, root = model._coefficients, model._stacked_coef(), uncertainty.root
        if coef.shape[1] > 1:
            coef, root = coef[:, 1:] - coef[:, :1], root[:, 1:] - root[:, :1]
        factors = {factor.position for factor in model._schema.factors}
        positions, chi_squares, dfs = np.unique(coefficients.owners[1:]).tolist(), [], []
        for position in positions:
            marks = uncertainty.marks[own := coefficients.owners == position]
            kept = np.flatnonzero(own)[(marks == "").all(axis=1)]
            values, roots = coef[kept], root[kept]
            if position in factors and position not in coefficients.references:
                # Without an intercept a factor has all its levels; test that they are equal.
                values, roots = values[1:] - values[:1], roots[1:] - roots[:1]
            test = _wald(values.ravel(), roots.reshape(values.size, root.shape[-1]))
            chi_squares.append(math.nan if "separated" in marks else test)
            dfs.append(values.size)
        names = [model._schema.name(position) for position in positions]
        return TermTests("Wald tests of whole terms", names, chi_squares, dfs, uncertainty.freedom)

    def mean_interval(self, X: Any, level: float | None = None) -> np.ndarray:
        """Return confidence intervals for the mean of y, or for probabilities, at any rows.

        They are symmetric in eta; with more than two classes, in each class's logit.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows.
        level : float, default=None
            The confidence level; by default the summary's.

        Returns
        -------
        ndarray of shape (n_samples, 2), or (n_samples, n_classes, 2) for more than two classes
            The lower and the upper end. Of two classes, they are for the second.
        """
        level = self.level if level is None else level
        ends = mean_interval(self._model, self._require_errors(), X, level)
        return ends[:, 0] if ends.shape[1] == 1 else ends

    def marginal_effects(self, X: Any, sample_weight: Any = None) -> MarginalEffects:
        """Return each column's effect on the mean of y, averaged over any rows.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to average over; one row gives the effects at that point.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        MarginalEffects
            Slopes for numbers and contrasts for levels, with errors by the delta method.
        """
        effects = MarginalEffects(*glm_effects(self._model, X, sample_weight, self._uncertainty))
        effects.notes, effects._is_posterior = self.notes, self._is_posterior
        return effects


def likelihood_ratio_test(one: Summary, other: Summary) -> TermTests:
    """Test whether the larger of two nested fits improves on the smaller.

    The fits must share their rows, weights, family and link. That one is nested in the other is
    yours to ensure. With an estimated dispersion the drop in deviance is divided by the larger
    fit's, and the test is R's ``anova(test="F")``. It trusts the variance, whatever `cov_type` is.

    Parameters
    ----------
    one, other : Summary
        The summaries of two unpenalised fits, in either order.

    Returns
    -------
    TermTests
        The one test.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from skglmnn import GLMRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> small, large = (GLMRegressor().fit(Z, y).summary(Z, y) for Z in (X[:, :4], X))
    >>> likelihood_ratio_test(small, large).df
    array([6])
    """
    if not (isinstance(one, Summary) and isinstance(other, Summary)):
        raise TypeError("likelihood_ratio_test compares summaries: pass model.summary(X, y).")
    small, large = sorted((one, other), key=lambda summary: summary.n_parameters)
    if small._is_penalised or large._is_penalised:
        raise ValueError("A likelihood-ratio test needs fits without a penalty.")
    models = small._model, large._model
    if any(getattr(model, "class_weight", None) is not None for model in models):
        raise ValueError("class_weight distorts the likelihood: use Summary.term_tests instead.")
    families = [vars(model.family_) | {"": type(model.family_)} for model in models]
    for family in families if small.estimated or large.estimated else ():
        family.pop(large._model.family_._extra, None)
    if families[0] != families[1] or models[0].link_ != models[1].link_:
        raise ValueError("Nested fits must have the same family and link.")
    if small.n_obs != large.n_obs or small.n_parameters == large.n_parameters:
        raise ValueError("Nested fits have the same rows, and different numbers of parameters.")
    if math.isnan(large.deviance) or small.estimated or large.estimated:
        gain = 2 * (large.loglik - small.loglik)
    else:
        gain = small.deviance - large.deviance
    is_scaled = large._model.family_.has_dispersion or large.cov_type == "quasi"
    gain /= large.dispersion if is_scaled else 1.0
    if gain < -1e-4:
        raise ValueError(
            "The larger model fits worse, so the fits are not nested on the same rows."
        )
    known = {name.rpartition(": ")[2] for name in small.names}
    added = dict.fromkeys(name.rpartition(": ")[2] for name in large.names)
    added_names = [name for name in added if name not in known]
    label = ", ".join(added_names[:3]) + ", ..." * (len(added_names) > 3) or "larger model"
    df, freedom = large.n_parameters - small.n_parameters, large.df_resid if is_scaled else math.inf
    return TermTests("Likelihood-ratio test", [label], [max(gain, 0.0)], [df], freedom)
