"""A fitted network from weights that were found elsewhere."""

from typing import Any

import numpy as np

from .._input import Schema
from ..families import Binomial
from . import targets
from .architecture import Architecture
from .encoding import Encoder
from .finishing import Result
from .fitting import start_progress
from .objective import Objective
from .output import blend
from .recipe import check_parameters, is_auto, layer_activations
from .serving import Network
from .training import History


def _read_layers(coefs: Any, intercepts: Any) -> tuple[list[np.ndarray], list[np.ndarray]]:
    if len(coefs) != len(intercepts) or len(coefs) == 0:
        raise ValueError("coefs and intercepts must each have one entry for every layer.")
    coefs = [np.array(matrix, dtype=np.float64) for matrix in coefs]
    coefs = [matrix[:, None] if matrix.ndim == 1 else matrix for matrix in coefs]
    intercepts = [np.array(bias, dtype=np.float64, ndmin=1) for bias in intercepts]
    for layer, (matrix, bias) in enumerate(zip(coefs, intercepts, strict=True)):
        n_in = len(intercepts[layer - 1]) if layer else len(np.atleast_1d(matrix))
        if bias.ndim != 1 or matrix.shape != (n_in, len(bias)) or matrix.size == 0:
            raise ValueError(
                f"coefs[{layer}] has shape {matrix.shape} and intercepts[{layer}] {bias.shape}, "
                f"but a layer with {n_in} inputs needs ({n_in}, n_units) and (n_units,)."
            )
        if not (np.isfinite(matrix).all() and np.isfinite(bias).all()):
            raise ValueError(f"coefs[{layer}] or intercepts[{layer}] holds NaN or infinity.")
    return coefs, intercepts


def from_given_weights(
    estimator: Any, coefs: Any, intercepts: Any, classes: Any
) -> tuple[Schema, Any, Result]:
    """Return the schema, the classes and the rest of a fit. The estimator gets their sizes."""
    coefs, intercepts = _read_layers(coefs, intercepts)
    sizes = tuple(map(len, intercepts[:-1]))
    if is_auto(estimator.hidden_layer_sizes):
        estimator.hidden_layer_sizes = sizes
    check_parameters(estimator)
    fixed: dict[str, list[Any]] = {
        "offset": [None], "exposure": [None], "numeric_encoding": ["none"],
        "n_networks": ["auto", 1], "linear_skip": ["auto", False],
    }  # fmt: skip
    for name, allowed in fixed.items():
        if getattr(estimator, name) not in allowed:
            raise ValueError(f"from_weights takes only {name}={allowed[-1]!r}.")
    if tuple(np.atleast_1d(estimator.hidden_layer_sizes)) != sizes:
        raise ValueError(f"hidden_layer_sizes does not match the weights, which have {sizes}.")
    k, n_classes = len(intercepts[-1]), None
    if targets.classifies(estimator):
        is_labels = estimator.family == "binomial" or isinstance(estimator.family, Binomial)
        classes = np.arange(max(k, 2)) if classes is None else np.asarray(classes)
        if classes.shape != (max(k, 2),):
            raise ValueError(f"classes must list {max(k, 2)} classes for these weights.")
        n_classes = 2 if is_labels else len(classes)
        if k == 2 and not is_labels:
            # The softmax of two is the logistic function of their difference.
            coefs[-1], intercepts[-1], k = np.diff(coefs[-1]), np.diff(intercepts[-1]), 1
    elif classes is not None:
        raise ValueError(f"family={estimator.family!r} predicts quantities, and takes no classes.")
    likelihood = targets.resolve(estimator, n_classes)
    if likelihood.estimates_extra:
        raise ValueError(f"from_weights needs the family's {likelihood.family._extra} to be given.")
    activations = layer_activations(estimator.activation, len(sizes))
    shape = Architecture(Encoder.identity(len(coefs[0])), sizes, activations, k)
    member = {"coefs": coefs, "intercepts": intercepts, "bins": []}
    network = Network(shape, [member], None, np.ones(sizes[-1] if sizes else 0))
    objective = Objective(likelihood, np.zeros(k), np.ones(k), np.ones(k))
    dispersion = np.full(
        1 if likelihood.is_multinomial else k, getattr(likelihood.family, "sigma", 1.0) ** 2
    )
    result = Result(
        network, likelihood, blend(network, objective), dispersion, History([], [], []),
        start_progress(objective, estimator.random_state),
    )  # fmt: skip
    return Schema(len(coefs[0]), None, []), classes, result
