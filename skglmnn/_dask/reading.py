"""One pass that learns the levels, classes and totals of all partitions."""

import collections
from types import SimpleNamespace
from typing import Any, NamedTuple

import dask
import numpy as np

from .._design import Design
from .._input import Schema, Training, open_source, read_training
from .._input.levels import count_levels
from .._input.schema import Roles
from .._input.targets import (
    as_numbers,
    class_factors,
    encode_classes,
    find_classes,
    finite_range,
    read_target,
    read_weights,
    refuse_one_class,
)
from .._solvers import Rows
from .collections import partitions, shared


class Survey(NamedTuple):
    """What one partition's rows of positive weight hold. No row is in it."""

    n_rows: int
    total_weight: float
    labels: list[Any] | None
    n_columns: int
    roles: Roles
    level_weights: dict[int, dict[Any, float]]
    #: The classes with their weights; or y's range with its weighted sum and sum of squares.
    target: tuple[Any, Any]
    #: `Rows.offset_summary`, or None.
    offsets: np.ndarray | None
    #: `Design.quantiles` of dense columns, or a sparse row's mean number of entries.
    numbers: Any


class Partitions(NamedTuple):
    """Training data that stays on the workers."""

    #: A delayed `Training` for each partition that has rows of positive weight.
    parts: list[Any]
    surveys: list[Survey]
    schema: Schema
    classes: np.ndarray | None
    #: For classes: each one's total weight, with `class_weight` applied.
    class_totals: np.ndarray | None
    y_range: tuple[float, float]


def _survey(
    part: list[Any], parameters: Any, classify: bool, multi_output: bool, known: Schema | None
) -> Survey | None:
    X, y, weight = part
    if X.shape[0] == 0:
        return None
    source = open_source(X)
    y = read_target(y, source.n_rows, multi_output)
    weight = all_weights = read_weights(weight, source.n_rows, allow_all_zero=True)
    kept = None if weight is None or weight.all() else np.flatnonzero(weight)
    if kept is not None:
        y, weight = y[kept], weight[kept]
    if len(y) == 0:
        return None
    if known is None:
        roles = Schema.roles(source, parameters)
    else:
        roles = Roles({f.position: "marked" for f in known.factors}, known.offset, known.exposure)
    counts = {j: count_levels(source.coded(j), all_weights) for j in roles.factors}
    # An identifier's levels are as many as the rows, and must be refused before they travel.
    suspects = {
        j: kind for j, kind in roles.factors.items() if len(counts[j]) > max(1e4, 0.95 * len(y))
    }
    names = Schema.from_counts(source, roles._replace(factors=suspects), counts, len(y)).names
    others = [*roles.factors, roles.offset, roles.exposure]
    table = Schema(source.n_columns, names, [], roles.offset, roles.exposure).read_numbers(
        source,
        kept,
        np.setdiff1d(np.arange(source.n_columns), [j for j in others if j is not None]),
    )
    design = Design(table.n_rows, table.numbers)
    target: tuple[Any, Any]
    if classify and y.ndim == 1:
        classes, codes = find_classes(y)
        rows, target = (
            Rows(design, codes, weight, table.offset),
            (classes, np.bincount(codes, weight)),
        )
    else:
        y = as_numbers(y, "y")
        rows = Rows(design, y, weight, table.offset)
        target = finite_range(y, "y"), rows.target_sums(1, True) if y.ndim == 1 else None
    return Survey(
        len(y), rows.total_weight, source.labels, source.n_columns, roles, counts, target,
        rows.offset_summary() if rows.has_offset else None,
        design.n_indexed if design.dense is None else design.quantiles(),
    )  # fmt: skip


def _merge_schema(surveys: list[Survey]) -> Schema:
    first = surveys[0]
    kinds, counts = dict(first.roles.factors), {}
    for survey in surveys:
        if differing := set(survey.roles.factors) ^ set(kinds):
            name = (first.labels or range(first.n_columns))[min(differing)]
            raise ValueError(
                f"Column {name!r} holds numbers in some partitions, and text in others."
            )
    for position in kinds:
        parts = [survey.level_weights[position] for survey in surveys]
        fullest = max(parts, key=len)
        counts[position] = totals = collections.Counter(dict.fromkeys(fullest, 0.0))
        for part in parts:
            totals.update(part)
        # Partitions that each know only their own categories agree on no order.
        if kinds[position] == "category" and len(totals) > len(fullest):
            kinds[position] = "marked"
    n_rows = sum(survey.n_rows for survey in surveys)
    return Schema.from_counts(first, first.roles._replace(factors=kinds), counts, n_rows)  # type: ignore[arg-type]


def _read_part(part: list[Any], options: dict[str, Any]) -> Training:
    return read_training(X=part[0], y=part[1], sample_weight=part[2], **options)


def read_partitions(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    *,
    classify: bool = False,
    multi_output: bool = False,
    schema: Schema | None = None,
    classes: np.ndarray | None = None,
) -> Partitions:
    """Do for Dask collections what `read_training` does, with the same arguments and errors."""
    names = "offset", "exposure", "categorical_features", "class_weight"
    parameters = SimpleNamespace(**{name: getattr(estimator, name, None) for name in names})
    parts, survey = partitions(X, y, sample_weight), dask.delayed(_survey)
    settings = shared(parameters), classify, multi_output, shared(schema)
    found = dask.compute(*(survey(part, *settings) for part in parts))
    surveys = [survey for survey in found if survey is not None]
    if not surveys:
        raise ValueError("X has no rows, or sample_weight has no non-zero weight.")
    totals, targets = None, [survey.target for survey in surveys]
    if isinstance(targets[0][0], np.ndarray):
        present, codes = find_classes(np.concatenate([target[0] for target in targets]))
        totals = np.bincount(codes, np.concatenate([target[1] for target in targets]))
        if classes is None:
            refuse_one_class(classes := present)
        totals = np.bincount(encode_classes(present, classes), totals, len(classes))
        if parameters.class_weight is not None:
            with np.errstate(divide="ignore"):
                factors = np.nan_to_num(class_factors(parameters.class_weight, classes, totals))
            parameters.class_weight = dict(zip(classes.tolist(), factors, strict=True))
            totals = totals * factors
        y_range = 0.0, len(classes) - 1.0
    else:
        y_range = min(target[0][0] for target in targets), max(target[0][1] for target in targets)
    is_new, schema = schema is None, schema or _merge_schema(surveys)
    options = shared(
        {
            "estimator": parameters, "classify": classify, "multi_output": multi_output,
            "schema": schema, "classes": classes, "warn_unseen": not is_new,
        }
    )  # fmt: skip
    read = dask.delayed(_read_part)
    kept = [read(part, options) for part, survey in zip(parts, found, strict=True) if survey]
    return Partitions(kept, surveys, schema, classes, totals, y_range)
