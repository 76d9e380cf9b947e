"""What the `family` parameter makes of y: classes, labels, or one or more quantities."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from .._input import Training, open_source, read_training
from .._input.targets import find_classes
from ..families import Binomial, Multinomial
from ..families._likelihood import FAMILIES, Likelihood
from .recipe import is_auto

# Under family="auto", numbers with more distinct values than this are taken for a quantity.
_MOST_NUMERIC_CLASSES = 100


def classifies(network: Any) -> bool:
    """Say whether the network is a classifier, which follows from its parameters alone."""
    family = network.family
    if isinstance(family, str):
        return family in ("binomial", "multinomial") or (
            family == "auto" and network.exposure is None
        )
    return isinstance(family, Binomial | Multinomial)


def _family(network: Any) -> Any:
    if not isinstance(network.family, str):
        return network.family
    return FAMILIES.get("poisson" if network.family == "auto" else network.family, network.family)


def takes_many_classes(network: Any) -> bool:
    """Say whether a classifier can have more than two classes."""
    link = getattr(network.link, "name", network.link)
    return not isinstance(_family(network), Binomial) and link in ("auto", "logit")


def needs_positive_y(network: Any) -> bool:
    """Say whether a regressor's family has no use for negative numbers."""
    family = _family(network)
    return hasattr(family, "support") and (family.support.low >= 0 or family.name == "tobit")


def resolve(network: Any, n_classes: int | None) -> Likelihood:
    """Return the likelihood; `n_classes` is None for quantities, and 2 for several labels."""
    family = _family(network) if n_classes is None else Binomial()
    likelihood = Likelihood.resolve(family, network.link)
    if n_classes is not None and n_classes > 2:
        if not takes_many_classes(network):
            raise ValueError(
                f"Only binary classification is supported with family={network.family!r} and "
                f"link={network.link!r}, but y has {n_classes} classes. Leave both at 'auto'."
            )
        if network.offset is not None or network.exposure is not None:
            raise ValueError(f"offset and exposure need two classes, but y has {n_classes}.")
        likelihood = Likelihood(Multinomial(), likelihood.link)
    if network.exposure is not None:
        likelihood.check_exposure()
    return likelihood


def refuse_quantity(network: Any, y: np.ndarray) -> None:
    """Refuse to take numbers for classes, if they look like a quantity."""
    if y.dtype.kind == "O" and not isinstance(y.flat[0] if y.size else "", str):
        y = np.array(y.tolist())
    if y.dtype.kind not in "iuf" or y.size == 0 or not np.isfinite(y).all():
        return
    if y.dtype.kind == "f" and (y != np.floor(y)).any():
        cause = "Unknown label type: y is continuous"
    elif is_auto(network.family) and len(find_classes(y.ravel())[0]) > _MOST_NUMERIC_CLASSES:
        cause = f"y holds over {_MOST_NUMERIC_CLASSES} different numbers"
    else:
        return
    raise ValueError(
        f"{cause}, but family={network.family!r} predicts classes. For a quantity, set "
        'family="gaussian" or another; for many classes, family="multinomial".'
    )


def as_columns(rows: Training, n_targets: int) -> np.ndarray:
    """Return y as rows x targets, which must be as many as the network has."""
    y = rows.y.reshape(len(rows.y), -1)
    if y.shape[1] != n_targets:
        raise ValueError(f"y has {y.shape[1]} columns, but the network has {n_targets} targets.")
    return y


def _known_classes(network: Any, y: Any, continues: bool, is_incremental: bool, given: Any) -> Any:
    given = None if given is None else find_classes(np.asarray(given).ravel())[0]
    if continues and given is not None and not np.array_equal(given, network.classes_):
        raise ValueError(
            f"classes={given} is not the same as in the first call: {network.classes_}."
        )
    if is_incremental and not continues and given is None and np.asarray(y).ndim == 1:
        raise ValueError("classes must be passed on the first call to partial_fit.")
    if given is not None and len(given) < 2:
        raise ValueError("classes holds only one class; at least two are needed.")
    return network.classes_ if continues else given


def settle(network: Any, training: Training, is_whole: bool) -> tuple[Likelihood, Any]:
    """Check y against the family, and return the likelihood and `classes_`.

    Only the whole of the training rows must be enough for a finite fit.
    """
    y, classes = training.y, training.classes
    if network.class_weight is not None and (y.ndim == 2 or not classifies(network)):
        raise ValueError("class_weight needs a y of one class for each row; use sample_weight.")
    if classifies(network) and y.ndim == 2:
        if not ((y == 0) | (y == 1)).all():
            raise ValueError(
                "A 2-D y of classes must be multilabel, with only 0 and 1. "
                'For several quantities, set family="gaussian" or another.'
            )
        return resolve(network, 2), np.arange(y.shape[1])
    likelihood = resolve(network, None if classes is None else len(classes))
    if classes is None:
        likelihood.check_support(*training.y_range)
        for column in y.reshape(len(y), -1).T if is_whole else ():
            likelihood.check_target(column.min(), column.max())
    return likelihood, classes


def read(
    network: Any, X: Any, y: Any, sample_weight: Any, continues: bool, is_incremental: bool = False,
    classes: Any = None,
) -> tuple[Training, Likelihood, Any]:  # fmt: skip
    """Read training rows; those that continue a fit, as the first were read."""
    known: dict[str, Any] = {"classify": classifies(network), "multi_output": True}
    if continues:
        network._open(X)
        known["schema"] = network._schema
        if known["classify"] != ("classes_" in vars(network)):
            raise ValueError("family has changed since the network was fitted.")
    if known["classify"] and y is not None:
        values = np.empty(0) if sp.issparse(y) else np.asarray(y)
        if sample_weight is not None and np.asarray(sample_weight).shape == values.shape[:1]:
            values = values[np.asarray(sample_weight) != 0]
        refuse_quantity(network, values)
        known["classes"] = _known_classes(network, y, continues, is_incremental, classes)
    training = read_training(network, X, y, sample_weight, **known)
    if training.y.ndim == 2:
        training = training._replace(classes=None)
    likelihood, classes = settle(network, training, not (is_incremental or continues))
    if continues and (type(likelihood.family), likelihood.link) != (
        type(network.family_),
        network.link_,
    ):
        raise ValueError("family, link or the kind of y has changed since the network was fitted.")
    return training, likelihood, classes


def read_validation(network: Any, training: Training, X: Any, y: Any, weight: Any) -> Training:
    """Read validation rows as the training rows were read."""
    source, schema = open_source(X), training.schema
    if source.n_columns != schema.n_features or (
        schema.names and source.labels not in (None, schema.names)
    ):
        raise ValueError("X_val must have the columns of X, in the same order.")
    rows = read_training(
        network, X, y, weight, classify=classifies(network), multi_output=True, schema=schema,
        classes=training.classes,
    )  # fmt: skip
    as_columns(rows, training.y[0].size)
    return rows
