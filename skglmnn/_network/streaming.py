"""Fitting on Dask collections. Import this only once one has been met.

A bounded sample of the rows comes to the client, where it settles the encoding, supplies the
held-out rows and refits the output layer. The members train on all other rows too, one mixed
chunk at a time, and on a cluster each on a worker of its own.
"""

import functools
import math
import sys
from collections.abc import Iterator
from typing import Any

import dask
import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_random_state

from .._dask import Partitions, map_partitions, read_partitions
from .._dask.collections import shared
from .._design import DenseColumns
from .._input import Schema, Table, Training
from .._numba.threads import parallel_map
from ..families._likelihood import Likelihood
from . import output, targets
from .finishing import Result, finish
from .fitting import Earlier, Fit
from .member import Lesson
from .objective import Examples
from .serving import Network
from .training import Epoch, Pass, Trainee

#: The numbers of X in a chunk, and in the sample; a chunk is at least one partition.
CHUNK_CELLS = 2**22
_SAMPLE_ROWS = 100_000
# Where partitions differ, as sorted ones do, a chunk takes a slice of each of this many.
_MIXED_PARTITIONS = 32
#: Rows, and each one's number in the sample or -1.
Piece = tuple[Training, np.ndarray]


def _take(part: Training, rows: np.ndarray) -> Training:
    """Copy some rows, so that they do not keep their partition in memory."""
    table = part.table.take(rows)
    if isinstance(table.numbers, DenseColumns):
        table = table._replace(numbers=DenseColumns(table.numbers.to_array()))
    weight = None if part.weight is None else part.weight[rows]
    return part._replace(table=table, y=part.y[rows], weight=weight, rows=None)


def _join(parts: list[Training]) -> Training:
    def joined(arrays: Any, axis: int = 0) -> Any:
        return None if arrays[0] is None else np.concatenate(arrays, axis)

    counts, numbers, codes, offsets = zip(*(part.table for part in parts), strict=True)
    if isinstance(numbers[0], DenseColumns):
        stacked: Any = DenseColumns(np.concatenate([own.to_array() for own in numbers]))
    else:
        stacked = None if numbers[0] is None else sp.vstack(numbers, format="csr")
    table = Table(sum(counts), stacked, joined(codes, 1), joined(offsets))
    y, weight = joined([part.y for part in parts]), joined([part.weight for part in parts])
    return parts[0]._replace(table=table, y=y, weight=weight)


def _sampled_rows(part: Training, seed: Any, share: float, rare: np.ndarray) -> np.ndarray:
    n = len(part.y)
    rows = np.random.default_rng(seed).choice(n, math.ceil(share * n), replace=False)
    firsts = [np.flatnonzero(part.y == label)[:1] for label in rare]
    return np.unique(np.concatenate([rows, *firsts]))


def _sample(part: Training, choice: tuple[Any, ...]) -> Training:
    part.schema.refuse_non_finite(part.table.numbers, allow_nan=True)
    return _take(part, _sampled_rows(part, *choice))


def _slice(part: Training, choice: tuple[Any, ...], first: int, cut: tuple[Any, int, int]) -> Piece:
    """Take one of some random slices of a partition, whose sampled rows start at `first`."""
    numbers, sampled = np.full(len(part.y), -1), _sampled_rows(part, *choice)
    numbers[sampled] = first + np.arange(len(sampled))
    seed, index, count = cut
    if count == 1:
        return part, numbers
    rows = np.flatnonzero(np.random.default_rng(seed).integers(count, size=len(numbers)) == index)
    return _take(part, rows), numbers[rows]


def _chunk(pieces: list[Piece], settings: list[Any]) -> tuple[Examples, np.ndarray]:
    encoder, weight_unit = settings
    parts, numbers = zip(*pieces, strict=True)
    return Examples.of(encoder, _join(list(parts)), weight_unit, 1), np.concatenate(numbers)


def _study(own: Pass, chunk: Any, held: Any, skip: Any, splits: bool, n_threads: int) -> Pass:
    (examples, numbers), member = chunk, own.member
    objective, encoder = member.objective, member.shape.encoder
    rows = (
        np.arange(len(numbers))
        if held is None
        else np.flatnonzero(~np.append(held, False)[numbers])
    )
    if len(rows):
        lesson = Lesson.of(examples, objective.base(examples, encoder, skip), rows)
        lesson = lesson.with_heavy_rows_split(objective.information(examples) if splits else None)
        rows = member.rng.permutation(lesson.rows) if member.recipe.shuffle else lesson.rows
        own.null_loss = max(own.null_loss, objective.null_loss(examples))
        own.study(lesson._replace(rows=rows), n_threads)
    return own


def _total_sums(part: Training, settings: list[Any], change: Any) -> list[Any]:
    state, coef, likelihood = settings
    eta = Network.from_state(state).eta_server(coef, np.float32).eta(part.schema, part.table, 1)
    return output.total_sums(likelihood, (part.y.reshape(len(eta), -1), eta, part.weight), change)


def _differ(sample: Examples, counts: list[int]) -> bool:
    """Say whether partitions differ in the mean of y or of any column, by more than chance."""
    columns = np.column_stack([sample.y, sample.inputs.dense, sample.inputs.slots])
    columns = columns - columns.mean(axis=0)
    sums = np.add.reduceat(columns, np.cumsum([0, *counts[:-1]]))
    between = np.sum(sums**2 / np.array(counts)[:, None], axis=0)
    by_chance = 0.01 * len(columns) + 3 * len(counts)
    return bool(np.any(between > by_chance * np.mean(columns**2, axis=0)))


def _client() -> Any:
    try:
        return sys.modules["distributed"].get_client()
    except KeyError, ValueError:
        return None


class _Stream:
    """Advances trainees through the partitions."""

    def __init__(
        self, fit: Fit, data: Partitions, choices: list[Any], counts: list[int], chunk_rows: int
    ) -> None:
        self.fit, self.parts, self.choices, self.client = fit, data.parts, choices, _client()
        self.firsts, self.rng = np.cumsum([0, *counts]), np.random.default_rng(fit.progress["seed"])
        self.sizes = np.array([survey.n_rows for survey in data.surveys])
        self.chunk_rows = max(chunk_rows, self.sizes.max())
        self.group_size = max(1, int(self.chunk_rows / self.sizes.mean()))
        if fit.estimator.shuffle and _differ(fit.examples, counts):
            self.group_size = max(self.group_size, _MIXED_PARTITIONS)
        means = np.add.reduceat(fit.examples.y[:, 0], self.firsts[:-1]) / counts
        self.by_target, self.only_chunk = np.argsort(means, kind="stable"), None

    def _groups(self) -> list[np.ndarray]:
        """Deal the partitions to groups at random, so that each group spans the range of y."""
        n, n_groups = len(self.parts), math.ceil(len(self.parts) / self.group_size)
        if not self.fit.estimator.shuffle:
            return np.array_split(np.arange(n), n_groups)
        deal = np.concatenate([self.rng.permutation(n_groups) for _ in range(0, n, n_groups)])[:n]
        return [self.by_target[deal == group] for group in self.rng.permutation(n_groups)]

    def _load(self, group: np.ndarray, seed: int, index: int, count: int) -> Any:
        pieces = [
            dask.delayed(_slice)(
                self.parts[i], shared(self.choices[i]), self.firsts[i], ((seed, i), index, count)
            )
            for i in group.tolist()
        ]
        chunk = dask.delayed(_chunk)(pieces, shared([self.fit.encoder, self.fit.weight_unit]))
        return chunk.compute() if self.client is None else self.client.compute(chunk)

    def _chunks(self) -> Iterator[Any]:
        if self.sizes.sum() <= self.chunk_rows:
            self.only_chunk = self.only_chunk or self._load(np.arange(len(self.parts)), 0, 0, 1)
            yield self.only_chunk
            return
        for group in self._groups():
            count = round(self.sizes[group].sum() / self.chunk_rows) or 1
            count, seed = count if self.fit.estimator.shuffle else 1, int(self.rng.integers(2**31))
            for index in range(count):
                yield self._load(group, seed, index, count)

    def _teach(self, passes: dict[int, Pass], chunk: Any) -> list[Pass]:
        fit = self.fit
        jobs = [
            (own, chunk, fit.held[m] if fit.held else None, fit.bases[m], fit.splits_rows)
            for m, own in passes.items()
        ]
        if self.client is None:
            return parallel_map(lambda job: _study(*job, fit.n_threads), jobs, fit.n_threads)
        workers = sorted(self.client.nthreads()) or [None]
        futures = [
            self.client.submit(
                _study,
                *job,
                1,
                workers=workers[m % len(workers)],
                allow_other_workers=True,
                pure=False,
            )
            for m, job in zip(passes, jobs, strict=True)
        ]
        return self.client.gather(futures)

    def _epoch(self, trainees: list[Trainee]) -> list[Epoch]:
        done: dict[int, Epoch] = {}
        while passes := {m: own.begin() for m, own in enumerate(trainees) if m not in done}:
            for chunk in self._chunks():
                passes = dict(zip(passes, self._teach(passes, chunk), strict=True))
                del chunk
            ends = {m: trainees[m].end(own, self.fit.n_threads) for m, own in passes.items()}
            done.update({m: epoch for m, epoch in ends.items() if epoch is not None})
        return [done[m] for m in range(len(trainees))]

    def __call__(self, trainees: list[Trainee], n_epochs: int) -> list[Any]:
        return list(zip(*(self._epoch(trainees) for _ in range(n_epochs)), strict=True))

    def totals(
        self, network: Network, coef: np.ndarray, likelihood: Likelihood, change: Any
    ) -> Any:
        """Return `output.total_sums` of all partitions."""
        settings = shared([network.to_state(), coef, likelihood])
        sums = dask.compute(
            *(dask.delayed(_total_sums)(part, settings, change) for part in self.parts)
        )
        return [sum(own) for own in zip(*sums, strict=True)]


def fit_streamed(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    validation: tuple[Any, ...],
    earlier: Earlier | None,
) -> tuple[Schema, Any, Result]:
    """Fit, and return the schema, the classes and the rest. `validation` is in memory."""
    if estimator.solver == "lbfgs":
        raise ValueError("solver='lbfgs' needs all rows at once. On Dask, use another solver.")
    known = targets.known_of(estimator, X, earlier is not None)
    with targets.naming_quantities(estimator):
        data = read_partitions(estimator, X, y, sample_weight, **known)
    if data.classes is not None:
        targets.refuse_quantity(estimator, data.classes)
    first, n_rows = data.surveys[0], sum(survey.n_rows for survey in data.surveys)
    width = first.n_columns if isinstance(first.numbers, np.ndarray) else 2 * first.numbers + 20
    chunk_rows = max(1000, int(CHUNK_CELLS / (width + 4)))
    share, rare = min(0.5, min(chunk_rows, _SAMPLE_ROWS) / n_rows), np.empty(0, np.intp)
    if (totals := data.class_totals) is not None:
        rare = np.flatnonzero(totals / totals.sum() * n_rows * share < 10)
    seed = check_random_state(estimator.random_state).randint(2**31 - 1)
    choices = [((seed, number), share, rare) for number in range(len(data.parts))]
    tasks = map(dask.delayed(_sample), data.parts, map(shared, choices), strict=True)
    samples = dask.compute(*tasks)
    sample = _join(list(samples))._replace(y_range=data.y_range)
    likelihood, classes = targets.settle(estimator, sample, earlier is not None, is_whole=False)
    if classes is None:
        likelihood.check_target(*data.y_range)
    held = targets.read_validation(estimator, sample, likelihood, *validation)
    fit = Fit(estimator, sample, likelihood, validation=held, earlier=earlier, n_rows=n_rows)
    courses = fit.courses()
    for course in courses:
        course.n_rows += n_rows - len(sample.y)
    stream = _Stream(fit, data, choices, [len(own.y) for own in samples], chunk_rows)
    return data.schema, classes, finish(fit, *fit.train(courses, stream), stream.totals)


def _eta_and_offset(network: Any, target: int, X: Any) -> np.ndarray:
    table = network._read(X)
    offset = np.zeros(table.n_rows) if table.offset is None else table.offset
    return np.column_stack([network._serve(table, "eta")[:, target] - offset, offset])


def score_streamed(network: Any, X: Any, y: Any, sample_weight: Any) -> float:
    """Score a regressor, as the GLM whose only column is the network's eta."""
    schema, coef, scores = Schema(2, None, [], offset=1), np.array([[0.0], [1.0]]), []
    glm = output.build_output_layer(schema, network._likelihood, coef, None, np.ones(1), 1)
    for target in range(network.n_outputs_):
        etas = map_partitions(functools.partial(_eta_and_offset, network, target), X, (2,), float)
        own = y if y.ndim == 1 else getattr(y, "iloc", y)[:, target]
        scores.append(glm.score(etas, own, sample_weight))
    return float(np.mean(scores))
