"""The predictions and the score of a fitted network."""

from typing import Any

import numpy as np
from sklearn.utils.metaestimators import available_if

from ._base import BaseModel, lazy_on_dask
from ._input import Table
from ._input.sources import is_dask
from ._network import targets
from ._network.output import output_coefficients
from ._network.serving import Finish, Network, Server, precision
from ._scoring import accuracy, regression_score
from .families._likelihood import Likelihood

_NO_PARAMETERS = np.empty(0)


class NetworkPredictor(BaseModel):
    """Base class of the network, which serves its weights and its output layer."""

    _derived = ("_likelihood", "_network", "_servers")
    output_layer_: Any
    family_: Any
    link_: Any
    classes_: np.ndarray
    n_outputs_: int
    _weights: dict[str, Any]

    def _derive(self) -> None:
        self._likelihood = Likelihood(self.family_, self.link_)
        self._network = Network.from_state(self._weights)
        self._servers: dict[Any, Any] = {}

    def _finish(self, kind: str) -> Finish:
        likelihood, k = self._likelihood, self.n_outputs_
        if kind == "eta":
            return 0, _NO_PARAMETERS, k
        if kind == "probability" and k == 1:
            return likelihood.probability_address(), likelihood.parameters, 2
        return likelihood.mean_address, likelihood.parameters, k

    def _server(self, kind: str, dtype: type) -> tuple[Server, Finish]:
        if (key := (kind, dtype)) not in self._servers:
            server = self._network.eta_server(output_coefficients(self.output_layer_), dtype)
            self._servers[key] = server, self._finish(kind)
        return self._servers[key]

    def _serve(self, table: Table, kind: str) -> np.ndarray:
        """Return each row's "eta", "mean" or "probability", with a column for each output."""
        server, finish = self._server(kind, precision(table))
        return server.serve(self._schema, table, finish, self._threads)

    def _serve_given(self, X: Any, kind: str) -> np.ndarray:
        """Do as `_serve` for the user's X. On one row, a table costs a third of the time."""
        source = self._open(X)
        if type(X) is np.ndarray and X.dtype.char in "fd" and self._schema.is_plain:
            server, finish = self._server(kind, X.dtype.type)
            if (values := server.serve_array(X, finish)) is not None:
                return values
        return self._serve(self._read(source), kind)

    @property
    def _is_multilabel(self) -> bool:
        return isinstance(self.output_layer_, list)

    def _eta_form(self) -> tuple[tuple[int, ...], Any]:
        return (self.n_outputs_,) * (self.n_outputs_ > 1), np.float64

    def _prediction_form(self) -> tuple[tuple[int, ...], Any]:
        if "classes_" not in vars(self):
            return self._eta_form()
        return (self.n_outputs_,) * self._is_multilabel, self.classes_.dtype

    def _probability_form(self) -> tuple[tuple[int, ...], Any]:
        return self.classes_.shape, np.float64

    @lazy_on_dask(_eta_form)
    def predict_link(self, X: Any) -> np.ndarray:
        """Return the linear predictor eta, with the offset and the log of the exposure.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples,), or (n_samples, n_outputs) for several
            eta for each row.
        """
        eta = self._serve_given(X, "eta")
        return eta[:, 0] if eta.shape[1] == 1 else eta

    @available_if(targets.classifies)
    def decision_function(self, X: Any) -> np.ndarray:
        """Return scores that rank the classes; of two, a positive score favours the second.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples,), or (n_samples, n_outputs) for several
            eta, less the eta at which two classes are equally likely.
        """
        return self._scores(X)

    def _scores(self, X: Any) -> np.ndarray:
        eta = self.predict_link(X)
        return eta if self.link_.name in ("logit", "probit") else eta - self.link_.link(0.5)

    @lazy_on_dask(_prediction_form)
    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class, or the mean of y.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples,), or (n_samples, n_targets) for several
            The predictions.
        """
        if "classes_" not in vars(self):
            mean = self._serve_given(X, "mean")
            return mean[:, 0] if mean.shape[1] == 1 else mean
        scores = self._scores(X)
        if self._is_multilabel:
            return (scores > 0).astype(np.int64)
        return self.classes_.take(scores > 0 if scores.ndim == 1 else scores.argmax(axis=1))

    @available_if(targets.classifies)
    @lazy_on_dask(_probability_form)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class, or of each label.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to predict.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Probabilities, in the order of `classes_`.
        """
        return self._serve_given(X, "probability")

    @available_if(targets.classifies)
    @lazy_on_dask(_probability_form)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the log of `predict_proba`, which stays exact far in the tails.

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
        logs = self._likelihood.probabilities(eta, logarithm=True)
        return logs[:, 1].reshape(eta.shape) if self._is_multilabel else logs

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, or the share of deviance explained; for Tobit, R² of the mean.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to score.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        float
            The score; for several quantities, the mean of theirs.
        """
        if is_dask(X):
            from . import _dask
            from ._network.streaming import score_streamed

            self._check_columns(X)
            return (_dask.accuracy if "classes_" in vars(self) else score_streamed)(
                self, X, y, sample_weight
            )
        if "classes_" in vars(self):
            return accuracy(y, self.predict(X), sample_weight)
        rows = self._read_labelled(X, y, sample_weight, multi_output=True)
        eta = self._serve(rows.table, "eta")
        columns = zip(targets.as_columns(rows, eta.shape[1]).T, eta.T, strict=True)
        weight, offset = rows.weight, rows.table.offset
        return float(
            np.mean([regression_score(self._likelihood, *own, weight, offset) for own in columns])
        )
