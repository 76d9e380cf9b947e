"""Reading the arguments of `fit` together."""

from typing import Any, NamedTuple

import numpy as np

from .schema import Schema, Table
from .sources import open_source
from .targets import (
    class_factors,
    code_target,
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
    y, y_range, classes = code_target(y, classify, classes)
    if classify and y.ndim == 1 and estimator.class_weight is not None:
        codes = y.astype(np.intp)
        totals = np.bincount(codes, weight, minlength=len(classes))
        with np.errstate(divide="ignore"):
            factors = class_factors(estimator.class_weight, classes, totals)[codes]
        weight = factors if weight is None else weight * factors
    if schema is None:
        schema, table = Schema.learn(source, estimator, all_weights, rows)
    else:
        table = schema.read(source, rows, None if warn_unseen else schema.code_factors(source))
    return Training(schema, table, y, y_range, weight, classes, rows)
