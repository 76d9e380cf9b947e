"""Reading the arguments of `fit` together."""

from typing import Any, NamedTuple

import numpy as np

from .schema import Schema, Table
from .sources import open_source
from .targets import (
    as_numbers,
    class_factors,
    encode_classes,
    find_classes,
    finite_range,
    read_target,
    read_weights,
)


class Training(NamedTuple):
    """The rows that have weight; the others are gone, whatever they held."""

    schema: Schema
    table: Table
    #: float64: quantities, or class numbers. 2-D only where `multi_output` allowed it.
    y: np.ndarray
    #: The smallest and the largest of y.
    y_range: tuple[float, float]
    #: Positive, with `class_weight` applied; or None.
    weight: np.ndarray | None
    #: None for quantities, and for a 2-D y.
    classes: np.ndarray | None
    #: Which rows of X these are; None for all.
    rows: np.ndarray | None


def refuse_one_class(classes: np.ndarray) -> None:
    """Refuse a y from which no classifier can be learned."""
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; at least two are needed.")


def read_training(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    classify: bool = False,
    multi_output: bool = False,
    schema: Schema | None = None,
    classes: np.ndarray | None = None,
    warn_unseen: bool = True,
) -> Training:
    """Check and read X, y and the weights. The estimator is read for its parameters only.

    A fitted model passes its `schema` and `classes`, so that new rows are read as the old were.
    """
    source = open_source(X)
    y = read_target(y, source.n_rows, multi_output)
    weight = all_weights = read_weights(sample_weight, source.n_rows)
    rows = None if weight is None or weight.all() else np.flatnonzero(weight)
    if rows is not None:
        y, weight = y[rows], weight[rows]
    if classify and y.ndim == 1:
        if classes is None:
            classes, codes = find_classes(y)
            refuse_one_class(classes)
        else:
            codes = encode_classes(y, classes)
        if estimator.class_weight is not None:
            totals = np.bincount(codes, weight, minlength=len(classes))
            with np.errstate(divide="ignore"):
                factors = class_factors(estimator.class_weight, classes, totals)[codes]
            weight = factors if weight is None else weight * factors
        y, y_range = codes.astype(np.float64), (0.0, len(classes) - 1.0)
    else:
        y = as_numbers(y, "y")
        y_range = finite_range(y, "y")
    if schema is None:
        schema, table = Schema.learn(source, estimator, all_weights, rows)
    else:
        table = schema.read(source, rows, None if warn_unseen else schema.code_factors(source))
    return Training(schema, table, y, y_range, weight, classes, rows)
