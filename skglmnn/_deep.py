"""The deep GLM network estimator."""

from typing import Any, Self

import numpy as np
import scipy.linalg
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import ClassifierTags, RegressorTags

from ._base import lazy_on_dask
from ._deep_predictions import NetworkPredictor
from ._distributions import PredictiveMixin
from ._inference import NetworkEffectsMixin
from ._input import Schema
from ._input.sources import is_dask
from ._network import targets
from ._network.finishing import Result, run
from ._network.fitting import Earlier, Fit
from ._network.given import from_given_weights
from ._network.output import build_output_layer, output_coefficients
from ._network.recipe import check_parameters
from ._network.serving import Server, choose_layers, precision


class DeepGLMNetwork(
    NetworkEffectsMixin, PredictiveMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin,
    NetworkPredictor,
):  # fmt: skip
    """A neural network whose output layer is a generalised linear model.

    It is a classifier or a regressor by its `family`, and always a transformer. It takes raw
    arrays, sparse matrices and data frames, with categories and missing numbers.

    Parameters
    ----------
    hidden_layer_sizes : "auto", int or sequence of int, default="auto"
        The units in each hidden layer. With ``()`` the network is a GLM.
    activation : str or list of str, default="relu"
        For all hidden layers, or one for each: "identity", "logistic" (or "sigmoid"), "probit",
        "softmax", "exp", "relu", "leaky_relu", "softplus", "silu", "tanh" or "sign".
    family : str or Family, default="auto"
        The distribution of y. "auto", "binomial" and "multinomial" make a classifier, and the
        others a regressor; "auto" with an `exposure` is "poisson".
    link : str or Link, default="auto"
        The link from the mean of y to eta.
    offset, exposure : str, int or None, default=None
        A column of X that is added to eta: as it is, or as its log.
    categorical_features : "from_dtype", list or boolean mask, default="from_dtype"
        Columns to treat as categories, besides those of category and string type.
    class_weight : dict, "balanced" or None, default=None
        A factor on the weights of each class.
    numeric_encoding : {"auto", "bins", "standard", "none"}, default="auto"
        "bins" learns a piecewise-linear embedding of each column, "standard" scales it, and "none"
        leaves it. "auto" bins up to 512 dense columns, unless they look like pixels.
    linear_skip : "auto" or bool, default="auto"
        Add a ridge GLM from the inputs to eta, so that the layers learn what it misses. On a table,
        with early stopping, "auto" instead blends in that GLM where held-out rows favour it.
    n_networks : "auto" or int, default="auto"
        How many networks to train side by side and blend in eta.
    transform_layer : int or "all", default=-1
        The hidden layer that `transform` returns, counted from 0 or back from -1.
    solver : {"adam", "sgd", "rmsprop", "adadelta", "lbfgs"}, default="adam"
        The optimiser.
    alpha : "auto" or float, default="auto"
        The penalty ``alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) / 2 * |w|²)`` on all weights but
        the biases, added to half the mean deviance of the scaled target. The MLP's `alpha` is this
        one times its batch size. "auto" shrinks weights by the noise in their gradients, less and
        less, so that early stopping picks the strength.
    l1_ratio : float, default=0.0
        The share of L1 in the penalty.
    weight_elimination : float, default=0.0
        The factor on a further penalty, the sum of ``w² / (1 + w²)``.
    dropout : float, default=0.0
        The share of hidden units that each training row goes without.
    batch_size : "auto" or int, default="auto"
        The rows in a step. "lbfgs" takes them all.
    learning_rate : str, default="averaged"
        The schedule. "averaged" warms up, eases off, and predicts with a running average of the
        weights. "constant", "invscaling" (over ``epoch ** power_t``) and "adaptive" (a fifth
        at each plateau) are as in the MLP. "linear" and "cosine" fall to zero at `max_iter`.
    learning_rate_init : "auto" or float, default="auto"
        The rate that the schedule starts from.
    power_t : float, default=0.5
        The exponent of "invscaling".
    momentum : float, default=0.9
        The momentum of "sgd".
    nesterovs_momentum : bool, default=True
        Whether "sgd" looks ahead.
    beta_1 : float, default=0.9
        The decay of the mean gradient in "adam".
    beta_2 : float, default=0.99
        The decay of the mean squares in "adam", "rmsprop" and "adadelta".
    epsilon : float, default=1e-8
        Keeps those three from dividing by zero.
    max_iter : "auto" or int, default="auto"
        The most epochs; for "lbfgs", iterations.
    tol : float, default=1e-4
        The least gain that counts, as a share of the deviance; or in the log-likelihood.
    n_iter_no_change : "auto" or int, default="auto"
        Stop after this many epochs without a gain. "auto" waits longer the longer gains have come,
        but not while the validation loss rises steadily.
    early_stopping : "auto" or bool, default="auto"
        Stop on the loss of held-out rows, and keep the best epoch's weights; otherwise stop on
        the training loss. "auto" is True unless the network is a GLM. Fewer than 40 different
        rows are all trained on.
    validation_fraction : float, default=0.1
        The share of the rows that each network holds out; each takes other rows.
    shuffle : bool, default=True
        Whether each epoch takes the rows in a new order.
    warm_start : bool, default=False
        Whether `fit` carries on from the fitted weights.
    random_state : int, RandomState or None, default=None
        Seeds the weights, the held-out rows, their order and dropout.
    n_threads : int or None, default=None
        None uses every core. The result is the same for any number.
    verbose : int, default=0
        Whether to show a progress bar with the losses.

    Attributes
    ----------
    output_layer_ : GLMRegressor, GLMClassifier, or a list with one for each target
        Gives the network's predictions from the features of the last hidden layer, followed by
        the offset and exposure columns if there are any.
    family_ : Family
        The family, with theta or sigma as estimated. Several targets share them.
    link_ : Link
        The link.
    dispersion_ : float, or ndarray with one for each target
        The Pearson dispersion, from held-out rows or corrected for leverage. It is sigma² for
        Tobit, and 1 for a family that has none.
    classes_ : ndarray
        A classifier's classes; for multilabel y, the labels' positions.
    loss_curve_, validation_curve_ : list of float
        The networks' mean loss in each epoch, without the penalty: half the deviance, or the
        negative log-likelihood. The second is empty where no rows were held out.
    n_iter_ : int
        The epochs of the last call of `fit` or `partial_fit`.
    n_outputs_ : int
        The number of etas.
    hidden_layer_sizes_ : tuple of int
        The hidden layers as fitted.
    n_networks_ : int
        The number of networks as fitted.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if they are strings.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> X, y = make_moons(500, noise=0.1, random_state=0)
    >>> DeepGLMNetwork(random_state=0).fit(X, y).score(X, y) > 0.98
    True
    """

    loss_curve_: list[float]
    validation_curve_: list[float]
    _progress: dict[str, Any]

    def __init__(
        self,
        hidden_layer_sizes: Any = "auto",
        activation: Any = "relu",
        *,
        family: Any = "auto",
        link: Any = "auto",
        offset: str | int | None = None,
        exposure: str | int | None = None,
        categorical_features: Any = "from_dtype",
        class_weight: Any = None,
        numeric_encoding: str = "auto",
        linear_skip: bool | str = "auto",
        n_networks: int | str = "auto",
        transform_layer: int | str = -1,
        solver: str = "adam",
        alpha: float | str = "auto",
        l1_ratio: float = 0.0,
        weight_elimination: float = 0.0,
        dropout: float = 0.0,
        batch_size: int | str = "auto",
        learning_rate: str = "averaged",
        learning_rate_init: float | str = "auto",
        power_t: float = 0.5,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        beta_1: float = 0.9,
        beta_2: float = 0.99,
        epsilon: float = 1e-8,
        max_iter: int | str = "auto",
        tol: float = 1e-4,
        n_iter_no_change: int | str = "auto",
        early_stopping: bool | str = "auto",
        validation_fraction: float = 0.1,
        shuffle: bool = True,
        warm_start: bool = False,
        random_state: Any = None,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.family = family
        self.link = link
        self.offset = offset
        self.exposure = exposure
        self.categorical_features = categorical_features
        self.class_weight = class_weight
        self.numeric_encoding = numeric_encoding
        self.linear_skip = linear_skip
        self.n_networks = n_networks
        self.transform_layer = transform_layer
        self.solver = solver
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.weight_elimination = weight_elimination
        self.dropout = dropout
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.learning_rate_init = learning_rate_init
        self.power_t = power_t
        self.momentum = momentum
        self.nesterovs_momentum = nesterovs_momentum
        self.beta_1 = beta_1
        self.beta_2 = beta_2
        self.epsilon = epsilon
        self.max_iter = max_iter
        self.tol = tol
        self.n_iter_no_change = n_iter_no_change
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.shuffle = shuffle
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        tags.target_tags.required = True
        if targets.classifies(self):
            tags.estimator_type = "classifier"
            many = targets.takes_many_classes(self)
            tags.classifier_tags = ClassifierTags(multi_class=many, multi_label=True)
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
            tags.target_tags.multi_output = True
            tags.target_tags.positive_only = targets.needs_positive_y(self)
        return tags

    # Fitting

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, X_val: Any = None, y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:  # fmt: skip
        """Train the networks, then fit the output layer.

        Parameters
        ----------
        X : array, sparse matrix, data frame or Dask collection of shape (n_samples, n_features)
            The training rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Classes, quantities, or several of either; several classes at once are 0 or 1.
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights.
        X_val, y_val, sample_weight_val : default=None
            Rows to validate on, in place of a share of the training rows.

        Returns
        -------
        DeepGLMNetwork
            The fitted network.
        """
        check_parameters(self)
        continues = self.warm_start and self.__sklearn_is_fitted__()
        earlier, given = self._earlier() if continues else None, (X_val, y_val, sample_weight_val)
        if is_dask(X):
            from ._network.streaming import fit_streamed

            return self._adopt(*fit_streamed(self, X, y, sample_weight, given, earlier), continues)
        training, likelihood, classes = targets.read(self, X, y, sample_weight, continues)
        validation = targets.read_validation(self, training, likelihood, *given)
        result = run(Fit(self, training, likelihood, validation=validation, earlier=earlier))
        return self._adopt(training.schema, classes, result, continues)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one epoch on some rows, with no validation and no refit of the output layer.

        The first call settles the scaling, the levels and the layers.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets.
        classes : array-like, default=None
            Every class that will ever come. A classifier needs it in the first call.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        DeepGLMNetwork
            The fitted network.
        """
        check_parameters(self)
        continues = self.__sklearn_is_fitted__()
        training, likelihood, classes = targets.read(
            self, X, y, sample_weight, continues, is_incremental=True, classes=classes
        )
        earlier = self._earlier() if continues else None
        result = run(Fit(self, training, likelihood, earlier=earlier, is_incremental=True))
        return self._adopt(training.schema, classes, result, continues)

    @classmethod
    def from_weights(
        cls, coefs: Any, intercepts: Any, *, classes: Any = None, **parameters: Any
    ) -> Self:
        """Build a fitted network from given weights, such as a scikit-learn MLP's.

        Parameters
        ----------
        coefs : list of arrays of shape (n_inputs, n_units)
            Each layer's weights; the last gives eta.
        intercepts : list of arrays of shape (n_units,)
            Each layer's biases.
        classes : array-like, default=None
            A classifier's classes; by default 0, 1 and so on.
        **parameters
            Others of the constructor's, such as `activation` and `family`. Several outputs are
            classes under ``family="auto"``, and labels under ``family="binomial"``.

        Returns
        -------
        DeepGLMNetwork
            A network that takes X as it is, and can be trained further.
        """
        self = cls(**{"numeric_encoding": "none", **parameters})
        return self._adopt(*from_given_weights(self, coefs, intercepts, classes), False)

    def _earlier(self) -> Earlier:
        return Earlier(self._network, self._likelihood, self._progress)

    def _adopt(self, schema: Schema, classes: Any, result: Result, continues: bool) -> Self:
        network, likelihood, coef, dispersion, history, progress = result
        self._set_fitted(
            schema,
            output_layer_=build_output_layer(
                schema, likelihood, coef, classes, dispersion, self.n_threads
            ),
            family_=likelihood.family,
            link_=likelihood.link,
            dispersion_=dispersion if len(dispersion) > 1 else float(dispersion[0]),
            loss_curve_=(self.loss_curve_ if continues else []) + history.losses,
            validation_curve_=(self.validation_curve_ if continues else [])
            + history.validation_losses,
            n_iter_=len(history.losses),
            n_outputs_=network.shape.k,
            hidden_layer_sizes_=tuple(network.shape.hidden),
            n_networks_=len(network.members),
            _weights=network.to_state(),
            _progress=progress,
            **({} if classes is None else {"classes_": classes}),
        )
        return self

    @property
    def coefs_(self) -> list[np.ndarray]:
        """Each layer's weights, from the encoded inputs to eta, with the networks side by side."""
        self._check_fitted()
        hidden = zip(*(member["coefs"][:-1] for member in self._network.members), strict=True)
        stacks = [
            scipy.linalg.block_diag(*own) if layer else np.hstack(own)
            for layer, own in enumerate(hidden)
        ]
        last, scales = output_coefficients(self.output_layer_)[1:], self._network.feature_scales
        return [*stacks, last[: len(scales)] * scales[:, None] if stacks else last]

    @property
    def intercepts_(self) -> list[np.ndarray]:
        """Each layer's biases, in the order of `coefs_`."""
        self._check_fitted()
        hidden = zip(*(member["intercepts"][:-1] for member in self._network.members), strict=True)
        return [*map(np.concatenate, hidden), output_coefficients(self.output_layer_)[0]]

    # Features

    @property
    def _n_features_out(self) -> int:
        return self._network.count_features(
            choose_layers(self._network.shape, self.transform_layer)
        )

    @lazy_on_dask(lambda self: ((self._n_features_out,), np.float64))
    def transform(self, X: Any) -> Any:
        """Return the learned features: a hidden layer of every network, then the skip's eta.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n_samples, n_features)
            The rows to transform.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            float32 for float32 input, and otherwise float64. Without a hidden layer these are the
            encoded inputs, which stay sparse if they were.
        """
        table, network = self._read(X), self._network
        numbers, dtype = choose_layers(network.shape, self.transform_layer), precision(table)
        if network.shape.is_glm:
            return network.inputs(self._schema, table, dtype)
        key = dtype, *numbers
        if key not in self._servers:
            self._servers[key] = network.feature_server(numbers, dtype)
        server: Server = self._servers[key]
        return server.serve(self._schema, table, None, self._threads)
