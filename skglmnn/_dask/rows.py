"""Rows in partitions. Each method runs that of `Rows` on every partition, and adds the results."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import dask
import numpy as np
import scipy.sparse as sp
import scipy.special

from .._design import DenseColumns, Design
from .._input import Table
from .._solvers import Rows
from .._solvers.rows import Sums, stack_factors
from .._task import rows_of
from .collections import shared
from .reading import Partitions

_FAN_IN = 8


def _add(results: list[Any]) -> Any:
    first = results[0]
    if not isinstance(first, tuple):
        with np.errstate(invalid="ignore", over="ignore"):
            return functools.reduce(operator.add, results)
    totals = [_add(list(column)) for column in zip(*results, strict=True)]
    return type(first)(*totals) if hasattr(first, "_fields") else tuple(totals)


def _merge_offsets(summaries: list[np.ndarray]) -> np.ndarray:
    low, high, total, exponentials = np.array(summaries).T
    return np.array([low.min(), high.max(), total.sum(), scipy.special.logsumexp(exponentials)])


def _run(rows: Any, steps: list[tuple[Callable[..., Any], tuple[Any, ...]]]) -> Any:
    for function, arguments in steps:
        rows = function(rows, *arguments)
    return rows


def _compact_sample(rows: Rows, one_in: int) -> Rows:
    """Copy the sample, so that it does not keep its whole partition in memory."""
    sample = rows.sample(one_in)
    return sample.on(sample.design.take(np.arange(sample.n_rows), copy=True))


def _size(rows: Rows) -> tuple[int, float]:
    return rows.n_rows, rows.total_weight


class PartitionedRows:
    """The interface of `Rows`, on delayed partitions. Only coefficients and sums travel.

    `design` has the columns of the whole, but its rows are only quantiles of the partitions.
    """

    in_memory = False

    def __init__(
        self, parts: list[Any], steps: list[Any], design: Design, known: dict[str, Any]
    ) -> None:
        self.parts, self.steps, self.design, self.known = parts, steps, design, known

    @classmethod
    def of(cls, partitions: Partitions, slots: np.ndarray | None) -> PartitionedRows:
        """Build them, with all that the survey has already added up."""
        surveys, schema, totals = partitions.surveys, partitions.schema, partitions.class_totals
        numbers: Any = None
        if isinstance(surveys[0].numbers, np.ndarray):
            numbers = DenseColumns(np.vstack([survey.numbers for survey in surveys]))
        elif len(schema.numeric):
            typical = np.arange(len(schema.numeric)) < surveys[0].numbers
            numbers = sp.csr_array(typical[None, :], dtype=np.float64)
        n_rows = 1 if numbers is None else numbers.shape[0]
        codes = np.zeros((len(schema.factors), n_rows), np.int32) if schema.factors else None
        weight = sum(survey.total_weight for survey in surveys)
        known: dict[str, Any] = {"has_offset": surveys[0].offsets is not None}
        if totals is None:
            known["target"] = _add([survey.target[1] for survey in surveys])
        else:
            known["target"] = totals if len(totals) > 2 else totals[[1, 1]]
        total = weight if totals is None else float(totals.sum())
        known["size"] = sum(survey.n_rows for survey in surveys), total
        # The survey's offsets are weighted without class_weight.
        if known["has_offset"] and np.isclose(total, weight):
            known["offsets"] = _merge_offsets([survey.offsets for survey in surveys])  # type: ignore[misc]
        design = schema.design(Table(n_rows, numbers, codes, None), slots)
        return cls(partitions.parts, [(rows_of, (slots,))], design, known)

    def _tasks(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        run, steps = dask.delayed(_run), shared([*self.steps, (function, arguments)])
        return [run(part, steps) for part in self.parts]

    def _reduce(self, combine: Callable[[list[Any]], Any], *call: Any) -> Any:
        """Combine results in a fixed tree, so that the answer does not depend on the schedule."""
        results, merge = self._tasks(*call), dask.delayed(combine)
        while len(results) > 1:
            results = [merge(results[i : i + _FAN_IN]) for i in range(0, len(results), _FAN_IN)]
        return results[0].compute()

    def _then(self, design: Design, forget: str, method: Any, *arguments: Any) -> PartitionedRows:
        known = {name: value for name, value in self.known.items() if name != forget}
        return PartitionedRows(self.parts, [*self.steps, (method, arguments)], design, known)

    def _remember(self, name: str, combine: Any, *call: Any) -> Any:
        if name not in self.known:
            self.known[name] = self._reduce(combine, *call)
        return self.known[name]

    # New rows

    def centred(self, centre: np.ndarray | None) -> PartitionedRows:
        return self._then(self.design.centred(centre), "", Rows.centred, centre)

    def select(self, columns: np.ndarray) -> PartitionedRows:
        return self._then(self.design.select(columns), "", Rows.select, columns)

    def linearised(self, *arguments: Any) -> PartitionedRows:
        return self._then(self.design, "target", Rows.linearised, *arguments)

    def sample(self, one_in: int) -> PartitionedRows:
        """Keep a sample in the workers' memory, so that its sweeps read nothing."""
        parts = list(dask.persist(*self._tasks(_compact_sample, one_in)))
        return PartitionedRows(parts, [], self.design, {"has_offset": self.has_offset})

    # Sums

    @property
    def has_offset(self) -> bool:
        return self.known["has_offset"]

    @property
    def n_rows(self) -> int:
        return self._remember("size", _add, _size)[0]

    @property
    def total_weight(self) -> float:
        return self._remember("size", _add, _size)[1]

    def add_up(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._reduce(_add, function, *arguments)

    def target_sums(self, k: int, with_squares: bool) -> np.ndarray:
        return self._remember("target", _add, Rows.target_sums, k, True)

    def offset_summary(self) -> np.ndarray:
        return self._remember("offsets", _merge_offsets, Rows.offset_summary)

    def sweep(self, *arguments: Any, only_loss: bool = False) -> Sums:
        *leading, n_threads = arguments
        return self.add_up(Rows.sweep, *leading, max(1, n_threads // len(self.parts)), only_loss)

    mean_loss = Rows.mean_loss

    def curvature_along(self, *arguments: Any) -> float:
        return self.add_up(Rows.curvature_along, *arguments)

    def triangular_factor(self, *arguments: Any) -> np.ndarray:
        return self._reduce(stack_factors, Rows.triangular_factor, *arguments)
