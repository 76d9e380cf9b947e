"""What all GLM estimators share: from parameters to a solver, and from a solution to predictions."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning

from ._base import BaseModel
from ._coefficients import CoefficientMap
from ._input import Schema, Table, read_training
from ._parameters import check_flag, check_integer, check_number, check_option, check_running
from ._scoring import regression_score
from ._solvers import Rows, Solution
from .exceptions import SeparationWarning
from .families import Binomial, Multinomial
from .families._likelihood import Likelihood


class Task(NamedTuple):
    """Training data as solvers take it, and what a fitted model remembers of it."""

    rows: Any
    likelihood: Likelihood
    coefficients: CoefficientMap
    classes: np.ndarray | None
    #: Which rows of X have weight; None for all.
    kept: np.ndarray | None = None

    @property
    def k(self) -> int:
        return len(self.classes) if self.classes is not None and len(self.classes) > 2 else 1


def warn_of_trouble(solution: Solution, names: Any, max_iter: int) -> None:
    """Say so if a fit is not the optimum. `names` returns the coefficients' names."""
    if solution.status == "separated":
        columns = names()[1:][solution.separated[1:]].tolist() or ["the intercept"]
        more = f" and {len(columns) - 10} more" * (len(columns) > 10)
        warnings.warn(
            f"Some rows are predicted perfectly by {', '.join(columns[:10])}{more}, so the best "
            "coefficients are infinite. Those returned are large enough to predict well, but their "
            "size means nothing. Set alpha above zero, or merge rare levels.",
            SeparationWarning,
            stacklevel=4,
        )
    elif solution.status != "converged":
        cause = (
            f"in max_iter={max_iter} iterations. Raise max_iter or alpha"
            if solution.status == "max_iter"
            else "because no step improved it. Try another link, or a larger alpha"
        )
        warnings.warn(f"The fit did not converge {cause}.", ConvergenceWarning, stacklevel=4)


class BaseGLM(BaseModel):
    """Base class of the GLM estimators."""

    _derived = ("_likelihood", "_coefficients")
    link: Any
    fit_intercept: bool
    offset: Any
    exposure: Any
    solver: str
    tol: float
    max_iter: int
    coef_: np.ndarray
    intercept_: Any
    family_: Any
    link_: Any
    _references: list[int]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    # Fitting

    def _resolve_likelihood(self, classes: Any) -> Likelihood:
        raise NotImplementedError

    def _check_shared_parameters(self) -> None:
        check_flag("fit_intercept", self.fit_intercept)
        check_option("solver", self.solver, ("auto", "newton", "hessian_free"))
        check_number("tol", self.tol)
        check_integer("max_iter", self.max_iter)
        check_running(self)

    def _map_coefficients(self, schema: Schema, penalised: bool) -> CoefficientMap:
        """Without a penalty a factor's first level is the reference, as in R."""
        free = [] if penalised else [factor.position for factor in schema.factors]
        return CoefficientMap(schema, free if self.fit_intercept else free[1:])

    def _read_task(self, X: Any, y: Any, sample_weight: Any, penalised: bool) -> Task:
        self._check_shared_parameters()
        training = read_training(
            self, X, y, sample_weight, classify=isinstance(self, ClassifierMixin)
        )
        likelihood = self._resolve_likelihood(training.classes)
        if self.exposure is not None:
            likelihood.check_exposure()
        likelihood.check_target(*training.y_range)
        coefficients = self._map_coefficients(training.schema, penalised)
        design = training.schema.design(training.table, coefficients.slots)
        rows = Rows(design, training.y, training.weight, training.table.offset)
        return Task(rows, likelihood, coefficients, training.classes, training.rows)

    def _solver_options(self) -> dict[str, Any]:
        options = {"fit_intercept": bool(self.fit_intercept), "method": self.solver}
        return {**options, "tol": self.tol, "max_iter": self.max_iter, "n_threads": self._threads}

    def _set_coefficients(
        self,
        coefficients: CoefficientMap,
        likelihood: Likelihood,
        coef: np.ndarray,
        classes: np.ndarray | None = None,
        **attributes: Any,
    ) -> None:
        """Become fitted with coef (columns x k, the intercept first)."""
        if classes is None:
            attributes.update(coef_=coef[1:, 0].copy(), intercept_=float(coef[0, 0]))
        else:
            attributes.update(coef_=coef[1:].T.copy(), intercept_=coef[0].copy(), classes_=classes)
        unmarked = np.zeros(len(coef), dtype=bool)
        defaults = {"n_iter_": 0, "dispersion_": 1.0, "_aliased": unmarked, "_separated": unmarked}
        self._set_fitted(
            coefficients.schema, **{**defaults, **attributes}, family_=likelihood.family,
            link_=likelihood.link, _references=coefficients.references,
        )  # fmt: skip

    def _set_solution(self, task: Task, solution: Solution, **attributes: Any) -> None:
        family, rows = solution.likelihood.family, task.rows
        dispersion = getattr(family, "sigma", 1.0) ** 2
        if family.has_dispersion:
            used = (
                np.count_nonzero(solution.coef) if solution.coef[1:].any() else self.fit_intercept
            )
            freedom = rows.n_rows - used
            dispersion = solution.pearson * rows.total_weight / freedom if freedom > 0 else np.nan
        warn_of_trouble(solution, lambda: task.coefficients.names, self.max_iter)
        self._set_coefficients(
            task.coefficients, solution.likelihood, solution.coef, task.classes,
            n_iter_=solution.n_iter, dispersion_=float(dispersion), _aliased=solution.aliased,
            _separated=solution.separated, **attributes,
        )  # fmt: skip

    def _derive(self) -> None:
        self._likelihood = Likelihood(self.family_, self.link_)
        self._coefficients = CoefficientMap(self._schema, self._references)

    @property
    def coef_names_(self) -> np.ndarray:
        """The name of each coefficient: ``"age"`` for a number, ``"area[B]"`` for a level."""
        self._check_fitted()
        return self._coefficients.names[1:]

    def _read_rows(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Read rows as `fit` read its own, over the columns of `_stacked_coef`."""
        training = self._read_labelled(X, y, sample_weight)
        self._likelihood.check_support(*training.y_range)
        design = self._schema.design(training.table, self._coefficients.slots)
        return Rows(design, training.y, training.weight, training.table.offset)

    # Predicting

    def _stacked_coef(self) -> np.ndarray:
        """Return the coefficients as columns x k, the intercept first."""
        coef = self.coef_.T if self.coef_.ndim == 2 else self.coef_[:, None]
        stacked = np.empty((self._coefficients.size, coef.shape[1]))
        stacked[0], stacked[1:] = self.intercept_, coef
        return stacked

    def _predict_table(self, table: Table, finish: Any = None) -> np.ndarray:
        """Return eta (rows x k), or what the routine in `finish` makes of it."""
        coef = self._coefficients.to_slots(self._stacked_coef())
        values, finite = self._schema.design(table).predict(
            coef, table.offset, self._threads, finish
        )
        if not finite:
            self._schema.refuse_non_finite(table.numbers)
        return values

    def predict_link(self, X: Any) -> np.ndarray:
        """Return the linear predictor eta, with the offset and the log of the exposure.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples,), or (n_samples, n_classes) for more than two classes
            eta for each row.
        """
        eta = self._predict_table(self._read(X))
        return eta[:, 0] if eta.shape[1] == 1 else eta


class RegressionMixin(RegressorMixin, BaseGLM):
    """The methods of a GLM for quantities."""

    family: Any

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        try:
            family = self._resolve_likelihood(None).family
        except ValueError:
            return tags  # `fit` reports it
        tags.target_tags.positive_only = family.support.low >= 0 or family.name == "tobit"
        return tags

    def _resolve_likelihood(self, classes: Any) -> Likelihood:
        likelihood = Likelihood.resolve(self.family, self.link)
        if likelihood.is_multinomial:
            raise ValueError("family='multinomial' predicts classes: use GLMClassifier.")
        return likelihood

    def predict(self, X: Any) -> np.ndarray:
        """Return the mean of y; for Tobit, of the censored y.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples,)
            The mean for each row.
        """
        table, likelihood = self._read(X), self._likelihood
        return self._predict_table(table, (likelihood.mean_address, likelihood.parameters, 1))[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the share of deviance explained; for Tobit, R² of the mean.

        The null model has an intercept and the offset, fitted to these rows.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to score.
        y : array-like of shape (n_samples,)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        float
            One for a perfect fit, zero for the null model's, and less for worse.
        """
        rows = self._read_labelled(X, y, sample_weight)
        eta = self._predict_table(rows.table)[:, 0]
        return regression_score(self._likelihood, rows.y, eta, rows.weight, rows.table.offset)


class ClassificationMixin(ClassifierMixin, BaseGLM):
    """The methods of a GLM for classes."""

    classes_: np.ndarray

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = getattr(self.link, "name", self.link) in (
            "auto",
            "logit",
        )
        return tags

    def _resolve_likelihood(self, classes: Any) -> Likelihood:
        binomial = Likelihood.resolve(Binomial(), self.link)
        if len(classes) == 2:
            return binomial
        if binomial.link.name != "logit":
            raise ValueError(
                f"Only binary classification is supported with link={binomial.link.name!r}, "
                f"but y has {len(classes)} classes. Use link='logit'."
            )
        if self.offset is not None or self.exposure is not None:
            raise ValueError(f"offset and exposure need two classes, but y has {len(classes)}.")
        return Likelihood(Multinomial(), binomial.link)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return scores that rank the classes; of two, a positive score favours the second.

        They are eta, less the eta at which two classes are equally likely (0 for logit and probit).

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples,), or (n_samples, n_classes) for more than two classes
            The scores.
        """
        eta = self.predict_link(X)
        return eta if self.link_.name in ("logit", "probit") else eta - self.link_.link(0.5)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples,)
            One of `classes_` for each row.
        """
        scores = self.decision_function(X)
        return self.classes_.take(scores > 0 if scores.ndim == 1 else scores.argmax(axis=1))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return each class's probability.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities, in the order of `classes_`.
        """
        table, likelihood, width = self._read(X), self._likelihood, len(self.classes_)
        address = likelihood.mean_address if width > 2 else likelihood.two_class_address()
        return self._predict_table(table, (address, likelihood.parameters, width))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the log of each class's probability, which stays exact far in the tails.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Log probabilities, in the order of `classes_`.
        """
        eta = self.predict_link(X)
        return self._likelihood.probabilities(eta, logarithm=True)
