"""The estimators' methods for inference. Each imports its work only when called."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .._input import Table

if TYPE_CHECKING:
    from ..inference import MarginalEffects, Summary


class InferenceMixin:
    """The methods of a GLM."""

    def summary(
        self, X: Any, y: Any, sample_weight: Any = None, cov_type: str = "model",
        groups: Any = None, level: float = 0.95, *, weight_type: str = "precision",
        information: str = "expected",
    ) -> "Summary":  # fmt: skip
        """Return standard errors, tests and measures of fit, by R's conventions.

        A model keeps none of its training data, so pass the rows and weights of `fit`; others get
        a warning. Errors are computed for at most 5,000 coefficients.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The training rows, which may be a Dask collection.
        y : array-like of shape (n_samples,)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.
        cov_type : {"model", "quasi", "HC0", "HC1", "cluster"}, default="model"
            "model" trusts the family, and "quasi" its variance up to Pearson's dispersion. "HC0"
            is the sandwich, which trusts only the mean, and "HC1" multiplies it by n / (n - p).
            "cluster" also lets the rows of a group depend on each other. `class_weight` makes
            the first two wrong, so with it they become "HC0".
        groups : array-like of shape (n_samples,), default=None
            Each row's cluster, for ``cov_type="cluster"``.
        level : float, default=0.95
            The confidence level of the intervals.
        weight_type : {"precision", "frequency"}, default="precision"
            With "precision" a row is one observation, as in R, and its weight divides its variance
            or counts its trials. With "frequency" a weight counts equal rows.
        information : {"expected", "observed"}, default="expected"
            The matrix to invert: Fisher's as in R, or the Hessian as in statsmodels' sandwiches
            and discrete models. They are equal under a canonical link. Tobit takes the observed.

        Returns
        -------
        skglmnn.inference.Summary
            It prints as a table, and leads on to tests of whole factors, intervals for the mean
            and marginal effects.
        """
        from .summarise import summarise

        return summarise(
            self, X, y, sample_weight, cov_type, groups, level, weight_type, information
        )

    def marginal_effects(
        self, X: Any, y: Any = None, sample_weight: Any = None, **options: Any
    ) -> "MarginalEffects":
        """Return the average effect of each column on the mean of y, or on the probabilities.

        A number's effect is a slope, and a level's is its contrast with the first level.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to average over; with y, the training rows.
        y : array-like of shape (n_samples,), default=None
            Their targets. Without them there are no standard errors.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.
        **options
            Others of `summary`'s parameters, such as `cov_type` and `level`.

        Returns
        -------
        skglmnn.inference.MarginalEffects
            The effects, with errors by the delta method.
        """
        from ..inference import MarginalEffects
        from .effects import glm_effects

        if y is not None:
            return self.summary(X, y, sample_weight, **options).marginal_effects(X, sample_weight)
        if options:
            raise ValueError(f"{', '.join(options)} concerns standard errors, which need y.")
        return MarginalEffects(*glm_effects(self, X, sample_weight, None))


class NetworkEffectsMixin:
    """The methods of a network."""

    def _predict(self: Any, X: Any) -> np.ndarray:
        return self._serve_given(X, "eta")

    def _predict_table(self: Any, table: Table) -> np.ndarray:
        return self._serve(table, "eta")

    def marginal_effects(
        self, X: Any, y: Any = None, sample_weight: Any = None
    ) -> "MarginalEffects":
        """Return the average effect of each column on the mean of y, or on the probabilities.

        A number's effect is a slope, and a level's is its contrast with the first level. X is
        predicted twice for each number and once for each level, of which there may be 5,000.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to average over. A column's slope leaves out the rows that lack it.
        y : ignored
            Present so that the GLMs and the network are called alike.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights.

        Returns
        -------
        skglmnn.inference.MarginalEffects
            The effects, without standard errors.
        """
        from ..inference import MarginalEffects
        from .effects import network_effects

        return MarginalEffects(*network_effects(self, X, sample_weight))
