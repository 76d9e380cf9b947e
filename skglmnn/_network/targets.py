"""What the `family` parameter makes of y: classes, labels, or one or more quantities."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._input import Training, open_source, read_training
from .._input.targets import find_classes, refuse_one_class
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


def _quantity_error(network: Any, cause: str) -> ValueError:
    return ValueError(
        f"{cause}, but family={network.family!r} predicts classes. For a quantity, set "
        'family="gaussian" or another; for many classes, family="multinomial".'
    )


@contextlib.contextmanager
def naming_quantities(network: Any) -> Iterator[None]:
    """Add the remedy to scikit-learn's refusal of a continuous y as classes."""
    try:
        yield
    except ValueError as error:
        if str(error).startswith("Unknown label type: continuous"):
            raise _quantity_error(network, "Unknown label type: y is continuous") from None
        raise


def refuse_quantity(network: Any, classes: np.ndarray) -> None:
    """Refuse to guess that many different numbers are classes."""
    if (
        is_auto(network.family)
        and classes.dtype.kind in "iuf"
        and len(classes) > _MOST_NUMERIC_CLASSES
    ):
        raise _quantity_error(network, f"y holds {len(classes):,} different numbers")


def as_columns(rows: Training, n_targets: int) -> np.ndarray:
    """Return y as rows x targets, which must be as many as the network has."""
    y = rows.y.reshape(len(rows.y), -1)
    if y.shape[1] != n_targets:
        raise ValueError(f"y has {y.shape[1]} columns, but the network has {n_targets} targets.")
    return y


def known_of(network: Any, X: Any, continues: bool) -> dict[str, Any]:
    """Return the options for reading rows; those that continue a fit, as the first were read."""
    known: dict[str, Any] = {"classify": classifies(network), "multi_output": True}
    if continues:
        network._check_columns(X)
        known.update(schema=network._schema, classes=getattr(network, "classes_", None))
        if known["classify"] == (known["classes"] is None):
            raise ValueError("family has changed since the network was fitted.")
    return known


def settle(
    network: Any, training: Training, continues: bool, is_whole: bool
) -> tuple[Likelihood, Any]:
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
        likelihood, classes = resolve(network, 2), np.arange(y.shape[1])
    else:
        likelihood = resolve(network, None if classes is None else len(classes))
    if classes is None:
        likelihood.check_support(*training.y_range)
        for column in y.reshape(len(y), -1).T if is_whole else ():
            likelihood.check_target(column.min(), column.max())
    kind = type(likelihood.family), likelihood.link
    if continues and kind != (type(network.family_), network.link_):
        raise ValueError("family, link or the kind of y has changed since the network was fitted.")
    return likelihood, classes


def read(
    network: Any, X: Any, y: Any, sample_weight: Any, continues: bool, is_incremental: bool = False,
    classes: Any = None,
) -> tuple[Training, Likelihood, Any]:  # fmt: skip
    """Read training rows in memory, and `settle` them. `classes` is that of `partial_fit`."""
    known = known_of(network, X, continues)
    if known["classify"] and classes is not None:
        refuse_one_class(classes := find_classes(np.asarray(classes).ravel())[0])
        if not np.array_equal(classes, known.setdefault("classes", classes)):
            raise ValueError(f"classes={classes} is not the same as before: {known['classes']}.")
    needs_classes = known["classify"] and is_incremental and "classes" not in known
    if needs_classes and np.asarray(y).ndim == 1:
        raise ValueError("classes must be passed on the first call to partial_fit.")
    with naming_quantities(network):
        training = read_training(network, X, y, sample_weight, **known)
    if training.classes is not None and "classes" not in known:
        refuse_quantity(network, training.classes)
    return training, *settle(network, training, continues, not (is_incremental or continues))


def read_validation(
    network: Any, training: Training, likelihood: Likelihood, X: Any, y: Any, weight: Any
) -> Training | None:
    """Read validation rows, if any are given, as the training rows were read."""
    if (X is None) != (y is None):
        raise ValueError("X_val and y_val must be given together.")
    if X is None:
        return None
    source, schema = open_source(X), training.schema
    is_reordered = schema.names and source.labels not in (None, schema.names)
    if source.n_columns != schema.n_features or is_reordered:
        raise ValueError("X_val must have the columns of X, in the same order.")
    rows = read_training(
        network, X, y, weight, classify=classifies(network), multi_output=True, schema=schema,
        classes=training.classes,
    )  # fmt: skip
    as_columns(rows, training.y[0].size)
    likelihood.check_support(*rows.y_range)
    return rows
