"""The estimators' methods that need the distribution of y, not just its mean."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.metaestimators import available_if

from .._input.targets import code_target, read_target, read_weights
from .._numba.threads import parallel_map
from .._parameters import check_integer, check_number, check_option

_CHUNK_CELLS = 2**15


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


def _chunks(n_rows: int, width: int) -> list[slice]:
    step = max(1, _CHUNK_CELLS // width)
    return [slice(start, start + step) for start in range(0, n_rows, step)]


def _joined(function: Callable[[slice], Any], chunks: list[slice], n_threads: int) -> np.ndarray:
    """Stack a function's results. Chunks stay in the cache, and NumPy lets threads share them."""
    parts = parallel_map(function, chunks, n_threads)
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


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

    def map(self, function: Callable[[slice], Any], fill: float, n_threads: int) -> np.ndarray:
        """Apply a function to these rows; the others of X, of weight zero, get `fill`."""
        values = _joined(function, _chunks(*self.eta.shape), n_threads)
        if self.rows is not None:
            values, kept = np.full((self.n_rows, values.shape[1]), fill), values
            values[self.rows] = kept
        return values[:, 0] if values.shape[1] == 1 else values


class PredictiveMixin:
    """Quantiles, intervals, draws, likelihoods and residuals, at the fitted parameters."""

    def _laws(self: Any, eta: np.ndarray, weight: Any) -> Callable[[slice], Any]:
        """Return a function from some of the rows to their distribution."""
        from .laws import law_of

        _warn_of_unfounded_spread(self)
        fixed, classifies = self._likelihood, "classes_" in vars(self)
        return lambda rows: law_of(
            fixed, eta[rows], self.dispersion_, weight[rows] if np.ndim(weight) else 1.0, classifies
        )

    def _eta_and_weight(self: Any, X: Any, sample_weight: Any) -> tuple[np.ndarray, Any]:
        eta = self._predict(X)
        weight = read_weights(sample_weight, len(eta))
        if weight is not None and not weight.all():
            raise ValueError("A row with a sample_weight of zero has no distribution: drop it.")
        return eta, 1.0 if weight is None else weight[:, None]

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
        law = self._laws(*self._eta_and_weight(X, sample_weight))(slice(None))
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
        eta, weight = self._eta_and_weight(X, sample_weight)
        law_at, generator = self._laws(eta, weight), as_generator(random_state)
        chunks = _chunks(len(eta), eta.shape[1] * (n_draws or 1))
        # Each chunk has a stream of its own, so the draws are the same on any number of threads.
        seed = generator.integers(2**63, size=2).tolist() if len(chunks) > 1 else None

        def draw(rows: slice) -> np.ndarray:
            own = generator if seed is None else np.random.default_rng([*seed, rows.start])
            return law_at(rows).sample(own, n_draws or 1).transpose(1, 2, 0)

        draws = _joined(draw, chunks, self._threads)
        if "classes_" in vars(self) and draws.shape[1] == 1:
            draws = self.classes_.take(draws)
        draws = draws[:, 0] if draws.shape[1] == 1 else draws
        return draws if n_draws else draws[..., 0]

    def log_likelihood(self: Any, X: Any, y: Any, sample_weight: Any = None) -> np.ndarray:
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
        law_at = self._laws(seen.eta, seen.weight)
        return seen.map(lambda rows: law_at(rows).log_density(seen.y[rows]), 0.0, self._threads)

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
        y, eta, weight = seen[:3]
        if kind == "quantile":
            law_at, shares = self._laws(eta, weight), as_generator(random_state).random(y.shape)

        def of_rows(rows: slice) -> np.ndarray:
            if kind == "quantile":
                return residuals.quantile(law_at(rows), y[rows], shares[rows])
            values = getattr(residuals, kind)(self._likelihood, y[rows], eta[rows])
            is_weighted = kind != "response" and sample_weight is not None
            return values * np.sqrt(weight[rows]) if is_weighted else values

        return seen.map(of_rows, np.nan, self._threads)


def as_generator(random_state: Any) -> Any:
    """Take what scikit-learn takes for a `random_state`, and NumPy's generators too."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1, size=4))
