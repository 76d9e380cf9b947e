"""The estimators' methods that need the distribution of y, not just its mean."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from .._input.targets import code_target, read_target, read_weights
from .._parameters import check_integer, check_number, check_option


def _predicts_quantities(model: Any) -> bool:
    return not is_classifier(model)


def _warn_of_unfounded_spread(model: Any) -> None:
    """Warn if a network meant to hold rows out but had too few, and so fits its own too well."""
    if not getattr(model, "hidden_layer_sizes_", ()) or model.validation_curve_:
        return
    meant_to = model.early_stopping and model.solver != "lbfgs"
    if meant_to and (model.family_.has_dispersion or model.family_._extra):
        warnings.warn(
            "This network held no rows out, as it had too few or was not trained by fit, so its "
            "estimate of the spread of y may be far off. With few rows, use a GLM.",
            stacklevel=4,
        )


class Observed(NamedTuple):
    """The rows that have weight. y and eta have a column for each target, or class."""

    y: np.ndarray
    eta: np.ndarray
    #: A column, or 1. `class_weight` has no part in it.
    weight: Any
    #: Which of the `n_rows` of X these are; None for all.
    rows: np.ndarray | None
    n_rows: int

    @classmethod
    def read(cls, model: Any, X: Any, y: Any, sample_weight: Any) -> Observed:
        source, classes = model._open(X), getattr(model, "classes_", None)
        weight = read_weights(sample_weight, n_rows := source.n_rows)
        rows = None if weight is None or weight.all() else np.flatnonzero(weight)
        y = read_target(y, n_rows, multi_output=True)
        if rows is not None:
            y, weight = y[rows], weight[rows]
        y, y_range, _ = code_target(y, classes is not None, classes)
        model._likelihood.check_support(*y_range)
        if rows is None:
            eta = model._predict(source)
        else:
            eta = model._predict_table(model._schema.read(source, rows))
        y = y.reshape(len(y), -1)
        n_targets = 1 if model._likelihood.is_multinomial else eta.shape[1]
        if y.shape[1] != n_targets:
            raise ValueError(f"y has {y.shape[1]} columns, but the model predicts {n_targets}.")
        return cls(y, eta, 1.0 if weight is None else weight[:, None], rows, n_rows)

    def spread(self, values: np.ndarray, fill: float) -> np.ndarray:
        """Return a result for every row of X, with `fill` for those of weight zero."""
        if self.rows is not None:
            values, kept = np.full((self.n_rows, values.shape[1]), fill), values
            values[self.rows] = kept
        return values[:, 0] if values.shape[1] == 1 else values


class PredictiveMixin:
    """Quantiles, intervals, draws, likelihoods and residuals, at the fitted parameters."""

    def _law(self: Any, eta: np.ndarray, weight: Any) -> Any:
        from .laws import law_of

        _warn_of_unfounded_spread(self)
        return law_of(self._likelihood, eta, self.dispersion_, weight, "classes_" in vars(self))

    def _law_at(self: Any, X: Any, sample_weight: Any) -> Any:
        eta = self._predict(X)
        weight = read_weights(sample_weight, len(eta))
        if weight is not None and not weight.all():
            raise ValueError("A row with a sample_weight of zero has no distribution: drop it.")
        return self._law(eta, 1.0 if weight is None else weight[:, None])

    @available_if(_predicts_quantities)
    def predict_quantile(self, X: Any, q: Any = 0.5, sample_weight: Any = None) -> np.ndarray:
        """Return quantiles of y. The uncertainty of the fitted parameters is not included.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.
        q : float or array-like of shape (n_quantiles,), default=0.5
            Probabilities above 0 and below 1.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights, on the scale of those in `fit`: y is the average of so many units,
            or binomial trials. Tobit ignores them.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_quantiles)
            The quantiles. Several targets add an axis after the first.
        """
        levels = np.asarray(q, dtype=np.float64)
        if levels.ndim > 1 or levels.size == 0 or not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"q must be one or more numbers above 0 and below 1; got {q!r}.")
        law = self._law_at(X, sample_weight)
        quantiles = np.stack([law.quantile(level) for level in levels.ravel()], axis=-1)
        quantiles = quantiles[:, 0] if quantiles.shape[1] == 1 else quantiles
        return quantiles if levels.ndim else quantiles[..., 0]

    @available_if(_predicts_quantities)
    def predict_interval(self, X: Any, level: float = 0.9, sample_weight: Any = None) -> np.ndarray:
        """Return the central interval that holds a new y with at least the probability `level`.

        The uncertainty of the fitted parameters is not included.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.
        level : float, default=0.9
            The probability.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights, as in `predict_quantile`.

        Returns
        -------
        ndarray of shape (n_samples, 2), or (n_samples, n_targets, 2) for several
            The lower and the upper end.
        """
        check_number("level", level, 0, 1, ends="()")
        return self.predict_quantile(X, [(1 - level) / 2, (1 + level) / 2], sample_weight)

    def sample(
        self: Any, X: Any, n_draws: int | None = None, sample_weight: Any = None,
        random_state: Any = None,
    ) -> np.ndarray:  # fmt: skip
        """Draw new values of y.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to draw for.
        n_draws : int or None, default=None
            How many draws for each row. None gives one, without an axis for them.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights, as in `predict_quantile`. A classifier ignores them.
        random_state : int, Generator, RandomState or None, default=None
            Seeds the draws.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_draws)
            Quantities, or labels from `classes_`. Several targets add an axis after the first.
        """
        if n_draws is not None:
            check_integer("n_draws", n_draws)
        law = self._law_at(X, sample_weight)
        draws = law.sample(as_generator(random_state), n_draws or 1).transpose(1, 2, 0)
        if "classes_" in vars(self) and draws.shape[1] == 1:
            draws = self.classes_.take(draws)
        draws = draws[:, 0] if draws.shape[1] == 1 else draws
        return draws if n_draws else draws[..., 0]

    def log_likelihood(self, X: Any, y: Any, sample_weight: Any = None) -> np.ndarray:
        """Return each row's log density or log probability, with all constants.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights, as in `predict_quantile`. For classes and Tobit they count equal
            rows, and so multiply the result. A row of weight zero gets zero.

        Returns
        -------
        ndarray of shape (n_samples,), or (n_samples, n_targets) for several
            The values, whose sum is the log-likelihood at `dispersion_`.
        """
        seen = Observed.read(self, X, y, sample_weight)
        return seen.spread(self._law(seen.eta, seen.weight).log_density(seen.y), 0.0)

    def residuals(
        self: Any, X: Any, y: Any, sample_weight: Any = None, kind: str = "deviance",
        random_state: Any = None,
    ) -> np.ndarray:  # fmt: skip
        """Return each row's residual.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights. A row of weight zero gets NaN.
        kind : {"deviance", "pearson", "response", "quantile"}, default="deviance"
            "response" is y less its mean. The squares of "pearson" and "deviance" add up to
            Pearson's chi-square and the deviance. "quantile" residuals are standard normal if the
            model is right, and are randomised where y is discrete.
        random_state : int, Generator, RandomState or None, default=None
            Seeds the quantile residuals.

        Returns
        -------
        ndarray of shape (n_samples,), or (n_samples, n_targets) for several
            The residuals. With more than two classes, "response" and "pearson" have a column for
            each class, and "deviance" has no sign.
        """
        from . import residuals

        check_option("kind", kind, ("deviance", "pearson", "response", "quantile"))
        seen = Observed.read(self, X, y, sample_weight)
        if kind == "quantile":
            law = self._law(seen.eta, seen.weight)
            values = residuals.quantile(law, seen.y, as_generator(random_state))
        else:
            values = getattr(residuals, kind)(self._likelihood, seen.y, seen.eta)
            values = (
                values if kind == "response" or sample_weight is None else values * seen.weight**0.5
            )
        return seen.spread(values, np.nan)


def as_generator(random_state: Any) -> Any:
    """Take what scikit-learn takes for a `random_state`, and NumPy's generators too."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1, size=4))
