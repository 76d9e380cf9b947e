"""The methods of a GLM for quantities, and of one for classes."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin, RegressorMixin

from ._base import lazy_on_dask
from ._glm_base import BaseGLM
from ._input.sources import is_dask
from ._input.targets import as_numbers, read_target
from ._scoring import accuracy, explained, regression_score
from ._task import Task, rows_of
from .families import Binomial, Multinomial
from .families._classes import most_likely
from .families._likelihood import Likelihood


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

    @lazy_on_dask(BaseGLM._eta_form)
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
        self._check_fitted()
        likelihood = self._likelihood
        finish = (
            None if likelihood.is_quadratic else (likelihood.mean_address, likelihood.parameters, 1)
        )
        return self._predict(X, finish)[:, 0]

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
        if sp.issparse(X) and sample_weight is None and self._open(X) and self._schema.is_plain:
            y = as_numbers(read_target(y, X.shape[0]), "y")
            return regression_score(
                self._likelihood, y, self.predict_link(X), None, None, self._threads
            )
        data, coefficients = self._read_new(X, y, sample_weight), self._coefficients
        rows, coef = rows_of(data, None), coefficients.to_slots(self._stacked_coef())
        score = explained(self._likelihood, rows, coef, data.y_range, self._threads)
        if not np.isfinite(score):
            Task(rows, self._likelihood, coefficients, None).refuse_non_finite()
        return score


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

    @lazy_on_dask(BaseGLM._eta_form)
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

    @lazy_on_dask(lambda self: ((), self.classes_.dtype))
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
        self._check_fitted()
        if len(self.classes_) == 2:
            return self.classes_.take(self.decision_function(X) > 0)
        numbers = self._predict(X, (most_likely.address, self._likelihood.parameters, 1))
        return self.classes_.take(numbers[:, 0].astype(np.intp))

    @lazy_on_dask(lambda self: (self.classes_.shape, np.float64))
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
        return self._probabilities(X, logarithm=False)

    def _probabilities(self, X: Any, logarithm: bool) -> np.ndarray:
        self._check_fitted()
        address = self._likelihood.probability_address(logarithm)
        return self._predict(X, (address, self._likelihood.parameters, len(self.classes_)))

    @lazy_on_dask(lambda self: (self.classes_.shape, np.float64))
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
        return self._probabilities(X, logarithm=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to score.
        y : array-like of shape (n_samples,)
            Their classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        float
            The weighted share of rows predicted rightly.
        """
        if not is_dask(X):
            return accuracy(y, self.predict(X), sample_weight)
        from . import _dask

        return _dask.accuracy(self, X, y, sample_weight)
