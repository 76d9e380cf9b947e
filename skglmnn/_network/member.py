"""One network in training: its weights, its optimiser's state, and passes over rows."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .._numba.threads import checkpoint, count_threads, parallel_map
from .architecture import Allocator, Architecture, aligned_zeros
from .bins import knot_routine
from .descent import AVERAGE, GRADIENTS, MEANS, PLAN, SQUARES, WEIGHTS, descend, doubles_needed
from .objective import Examples, Objective
from .optimisers import SEGMENT, step_routine
from .recipe import Recipe
from .teamwork import new_board

# Work counts multiplications. A call of the kernel must be short, for Ctrl-C to be heard.
_CALL_WORK = 4e9
# A shard of a batch must repay the threads' meeting, and a call their waking.
_SHARD_WORK, _SHARD_ROWS, _TEAM_WORK = 3e5, 48, 3e7
_SAVED_ROWS = {"weights": WEIGHTS, "means": MEANS, "squares": SQUARES, "average": AVERAGE}
_NOTHING, _NO_ETAS = np.empty(0), np.empty((0, 0))


class Lesson(NamedTuple):
    """Some rows of examples, with eta of every example under a last layer of zero."""

    examples: Examples
    base: np.ndarray
    rows: np.ndarray
    total_weight: float

    @classmethod
    def of(cls, examples: Examples, base: np.ndarray, rows: np.ndarray | None = None) -> Lesson:
        """Take some rows, or all."""
        rows, weight = np.arange(len(base)) if rows is None else rows, examples.weight
        return cls(examples, base, rows, len(rows) if weight is None else float(weight[rows].sum()))

    def with_heavy_rows_split(self, information: np.ndarray | None) -> Lesson:
        """Repeat each row that tells several times the average, at a share of its weight.

        The mean loss stays the same, but a batch no longer hinges on whether such a row is in it.
        """
        if information is None or not information.max() >= 2 * information.mean():
            return self
        copies = np.maximum(information / information.mean(), 1).astype(np.intp)
        weight = 1.0 if self.examples.weight is None else self.examples.weight
        examples = self.examples._replace(weight=weight / copies * copies.mean())
        return Lesson.of(examples, self.base, np.repeat(self.rows, copies[self.rows]))


def _segments(shape: Architecture, recipe: Recipe) -> np.ndarray:
    """Cut the weights into the parts that the recipe treats differently."""
    width, biases, encoder = shape.shapes[0][1], shape.bias_starts[0], shape.encoder
    n_dense = 0 if shape.embedding else encoder.n_dense
    n_rows = encoder.n_levels if shape.embedding else shape.shapes[0][0]
    last = max(shape.starts[-1], shape.inner_start)
    stretches = {
        "numbers": (0, n_dense * width),
        "levels": (n_dense * width, n_rows * width),
        "bins": (shape.bins_start, shape.inner_start),
        "inner": (shape.inner_start, last),
        "last": (last, biases),
        "biases": (biases, shape.size),
    }
    segments = np.zeros(len(stretches), SEGMENT)
    segments["momentum"], segments["memory"] = recipe.momentum, recipe.memory
    segments["epsilon"] = recipe.epsilon
    for segment, (part, bounds) in zip(segments, stretches.items(), strict=True):
        segment["start"], segment["stop"] = bounds
        segment["lazy_width"] = width * (recipe.is_lazy and part == "levels")
        for name, value in recipe.constants(part).items():
            segment[name] = value
    return segments[segments["stop"] > segments["start"]]


class Member:
    """A network with its optimiser. `descent` names the rows of its `state`."""

    def __init__(
        self, shape: Architecture, objective: Objective, recipe: Recipe, seed: Any
    ) -> None:
        self.shape, self.objective, self.recipe = shape, objective, recipe
        self.likelihood, self.rng = objective.likelihood, np.random.default_rng(seed)
        encoder = shape.encoder
        n_inputs = 8 if shape.embedding else encoder.n_dense + 500 * encoder.is_sparse
        self.row_work = 1000 + 2 * n_inputs * shape.widths[0]
        self.row_work += 3 * sum(n_in * n_out for n_in, n_out in shape.shapes[1:])
        self.n_shards = self._count_shards()
        self.state = aligned_zeros((GRADIENTS + self.n_shards, shape.size))
        # The optimiser's steps, all steps, and the epochs of earlier fits
        self.steps_taken = self.age = self.epochs_before = 0
        # For lazy updates: one more than each table row's last step, negated once it is touched
        self.stamps = np.ones(shape.shapes[0][0] * recipe.is_lazy, np.int64)
        self._unfaded = _segments(shape, recipe)
        self.segments = self._unfaded.copy()
        self.average_every = 32 if recipe.is_lazy else 4

    def _count_shards(self) -> int:
        """Threads share a lone member's batches, in parts that follow from the shapes alone."""
        recipe, shape = self.recipe, self.shape
        size = min(recipe.batch_size, recipe.n_rows)
        if recipe.n_members > 1 or recipe.is_lazy or shape.embedding or shape.encoder.is_sparse:
            return 1
        if size < 2 * _SHARD_ROWS or size * self.row_work < 2 * _SHARD_WORK:
            return 1
        return 2 if size < 1024 or shape.size > 1e7 else 4 if size < 2048 else 8

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the addresses, which mean nothing in another process."""
        return {name: value for name, value in vars(self).items() if name != "_workspace"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, state=aligned_zeros(state["state"].shape))
        self.state[:] = state["state"]
        self.stamps, self.segments = self.stamps.copy(), self.segments.copy()

    # Weights

    @property
    def weights(self) -> np.ndarray:
        return self.state[WEIGHTS]

    @property
    def result(self) -> np.ndarray:
        """The weights that predict."""
        return self.state[self._result_row]

    @property
    def _result_row(self) -> int:
        has_average = self.recipe.averaging and self.steps_taken >= self.average_every
        return AVERAGE if has_average else WEIGHTS

    def initialise(self) -> None:
        """Draw the first weights."""
        self.shape.initialise(self.weights, self.rng)

    def restart(self, weights: np.ndarray) -> None:
        """Take other weights, and forget the optimiser's state."""
        self.state[:], self.stamps[:], self.steps_taken = 0, 1, 0
        self.weights[:] = weights

    def save(self) -> dict[str, Any]:
        """Return the optimiser's state as plain data."""
        saved = {name: self.shape.unpack(self.state[row]) for name, row in _SAVED_ROWS.items()}
        return {
            **saved,
            "steps": self.steps_taken,
            "rule": [self.recipe.rule, self.recipe.averaging],
        }

    def resume(self, weights: dict[str, Any], saved: dict[str, Any] | None) -> None:
        """Carry on from a saved state of this optimiser, or else from fitted weights."""
        if saved is not None and saved["rule"] == [self.recipe.rule, self.recipe.averaging]:
            for name, row in _SAVED_ROWS.items():
                self.shape.pack(saved[name], self.state[row])
            self.steps_taken = saved["steps"]
            self.stamps += self.steps_taken
        else:
            self.shape.pack(weights, self.weights)

    # Passes

    @functools.cached_property
    def _workspace(self) -> tuple[np.ndarray, ...]:
        """The kernel's plan, the layers, where the bins start, and each shard's scratch space."""
        shape, recipe, reserve, plan = self.shape, self.recipe, Allocator(), np.zeros(1, PLAN)
        most = min(max(2**19 // sum(shape.widths), 1), 256)
        shard_rows = max(
            math.ceil(min(recipe.batch_size, recipe.n_rows) / self.n_shards), most // 2, 1
        )
        plan["block_rows"] = rows = math.ceil(shard_rows / math.ceil(shard_rows / most))
        reserve(rows)
        layers = shape.layers(np.float32, rows, reserve, True, recipe.dropout, recipe.is_lazy)
        plan["block"] = reserve(rows * int(layers[0]["n_in"]))
        plan["errors"], plan["other_errors"] = (reserve(rows * max(shape.widths)) for _ in "ab")
        plan["flipped"] = reserve(shape.bias_starts[0] - shape.inner_start)
        plan["doubles"] = reserve(2 * doubles_needed(rows, shape.k))
        plan["terms"] = self.likelihood.terms_address
        plan["has_extra"] = self.likelihood.estimates_extra
        plan["averaging"], plan["average_every"] = recipe.averaging, self.average_every
        if recipe.solver != "lbfgs":
            plan["step"] = step_routine(recipe.rule, recipe.elimination > 0).address
        if shape.encoder.n_binned:
            plan["knots"], plan["bins"] = knot_routine(shape.embedding).address, shape.bins_start
            plan["knot_table"] = shape.encoder.n_levels * shape.embedding
        spaces = aligned_zeros((self.n_shards, reserve.size))
        spaces[:, :rows] = 1
        return plan, layers, shape.bin_starts, spaces

    def _visit(
        self, lesson: Lesson, batch_size: int, n_threads: int, rates: np.ndarray = _NOTHING,
        etas: np.ndarray = _NO_ETAS,
    ) -> np.ndarray:  # fmt: skip
        (inputs, y, weight, _), n = lesson.examples, len(lesson.rows)
        plan, layers, bin_starts, spaces = self._workspace
        step_work = 0 if self.recipe.is_lazy else 50 * self.shape.size / batch_size
        per_call = max(1, int(_CALL_WORK / (self.row_work + step_work)))
        per_call = per_call - per_call % batch_size or per_call
        # Threads that wait by spinning must each have a core.
        team = (
            min(self.n_shards, n_threads, count_threads(None))
            if n * self.row_work > _TEAM_WORK
            else 1
        )
        seed = int(self.rng.integers(2**32)) if self.recipe.dropout and len(rates) else 0
        state = self.state[self._result_row if len(etas) else WEIGHTS :]
        sums = np.zeros((self.n_shards, 16))
        for first in range(0, n, per_call):
            checkpoint()
            visit = functools.partial(
                descend, plan, layers, self.segments, bin_starts, self.shape.encoder.profiles,
                *inputs, y, _NOTHING if weight is None else weight, lesson.base,
                self.objective.scale, self.objective.unit, self.likelihood.parameters, lesson.rows,
                first, min(first + per_call, n), batch_size, rates, self.steps_taken, seed, state,
                self.stamps, spaces, etas, sums, new_board(self.n_shards),
            )  # fmt: skip
            parallel_map(visit, range(team), team)
        return sums[:, :3].sum(axis=0)

    def evaluate(self, lesson: Lesson, n_threads: int = 1) -> tuple[float, np.ndarray]:
        """Return the mean loss of some rows, and their etas."""
        etas = np.empty((len(lesson.rows), self.shape.k))
        return self._visit(lesson, len(etas), n_threads, etas=etas)[0] / lesson.total_weight, etas

    def gradient(self, lesson: Lesson, n_threads: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernel's sums over some rows, and the gradient of their mean loss."""
        sums = self._visit(lesson, len(lesson.rows), n_threads)
        gradient, self.state[GRADIENTS:] = self.state[GRADIENTS:].sum(axis=0), 0
        return sums, gradient

    def learn(self, lesson: Lesson, rates: np.ndarray, n_threads: int = 1) -> np.ndarray:
        """Take a step for each batch of the rows, in their order; return the kernel's sums."""
        fading = self.recipe.fading(self.age + len(rates) / 2)
        for name in ("decay", "shrink") if self.recipe.restraint else ():
            self.segments[name] = fading * self._unfaded[name]
        sums = self._visit(lesson, self.recipe.batch_size, n_threads, rates)
        self.steps_taken, self.age = self.steps_taken + len(rates), self.age + len(rates)
        return sums

    def improve_extra(self, sums: np.ndarray) -> None:
        """Take a Newton step in the log of theta or sigma, from the sums of a pass."""
        if self.likelihood.estimates_extra and math.isfinite(sums.sum()) and sums[1]:
            extra = math.log(self.likelihood.parameters[self.likelihood.extra_index])
            extra -= sums[1] / max(sums[2], 2 * abs(sums[1]))
            self.likelihood = self.likelihood.with_extra(min(extra, self.objective.extra_ceiling))
