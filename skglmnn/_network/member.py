"""One network in training: its weights, its optimiser's state, and passes over rows."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .._numba.threads import checkpoint, parallel_map
from .architecture import Allocator, Architecture, aligned_zeros
from .descent import (
    AVERAGE,
    AVERAGE_EVERY,
    GRADIENTS,
    PLAN,
    WEIGHTS,
    descend,
    doubles_needed,
    step_all,
)
from .objective import Examples, Objective
from .optimisers import SEGMENT, step_routine
from .recipe import Recipe

# Multiplications in one call of the kernel, which must be short for Ctrl-C to be heard.
_CALL_WORK = 2e9
# A batch with more multiplications than this repays the cost of sharing it among threads.
_SHARED_WORK = 2e7
_NOTHING, _NO_ETAS = np.empty(0), np.empty((0, 0))


class Lesson(NamedTuple):
    """Some rows of examples, with eta of every example under a last layer of zero."""

    examples: Examples
    base: np.ndarray
    rows: np.ndarray
    total_weight: float

    @classmethod
    def of(cls, examples: Examples, base: np.ndarray, rows: np.ndarray | None = None) -> "Lesson":
        """Take some rows, or all."""
        rows, weight = np.arange(len(base)) if rows is None else rows, examples.weight
        return cls(examples, base, rows, len(rows) if weight is None else float(weight[rows].sum()))


class _Workspace:
    """Scratch space for one thread, and the description of the layers that lie in it."""

    def __init__(self, member: "Member", gradient: np.ndarray, steps: bool) -> None:
        shape, recipe, reserve = member.shape, member.recipe, Allocator()
        widest = max(shape.widths)
        rows = int(np.clip(2**18 // sum(shape.widths), 1, 96 if widest <= 128 else 256))
        rows = 128 if 96 < recipe.batch_size <= 128 and rows == 96 else rows
        reserve(rows)
        self.layers = shape.layers(np.float32, rows, reserve, True, recipe.dropout, recipe.is_lazy)
        self.plan = plan = np.zeros(1, PLAN)
        plan["block_rows"], plan["block"] = rows, reserve(rows * int(self.layers[0]["n_in"]))
        plan["errors"], plan["other_errors"] = reserve(rows * widest), reserve(rows * widest)
        plan["flipped"] = reserve(max((a * b for a, b in shape.shapes[1:]), default=0))
        plan["doubles"] = reserve(2 * doubles_needed(rows, shape.k))
        plan["terms"] = member.likelihood.terms_address
        plan["has_extra"] = member.likelihood.estimates_extra
        plan["averaging"] = recipe.averaging
        plan["step"] = member.step_address if steps else 0
        self.space, self.gradient = aligned_zeros((reserve.size,)), gradient
        self.space[:rows] = 1


class Member:
    """A network with its optimiser. `state` holds the weights, a gradient and two moments."""

    def __init__(
        self, shape: Architecture, objective: Objective, recipe: Recipe, seed: Any
    ) -> None:
        self.shape, self.objective, self.recipe = shape, objective, recipe
        self.likelihood, self.rng = objective.likelihood, np.random.default_rng(seed)
        self.state = aligned_zeros((5, shape.size))
        # The optimiser's steps, all steps, and the epochs of earlier fits
        self.steps_taken = self.age = self.epochs_before = 0
        # Each table row's next step to be counted from; negative once a batch has touched it
        self.stamps = np.ones(shape.shapes[0][0] * recipe.is_lazy, np.int64)
        self.segments = self._segments()
        self._unfaded = self.segments.copy()
        self.row_work = 3 * sum(a * b for a, b in shape.shapes[1:]) + 1000
        self.row_work += (
            2 * shape.widths[0] * (shape.encoder.n_dense + 500 * shape.encoder.is_sparse)
        )

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what holds addresses, which mean nothing in another process."""
        cached = ("_stepping", "_summing", "_shards", "_other_gradients")
        return {name: value for name, value in vars(self).items() if name not in cached}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, state=aligned_zeros(state["state"].shape))
        self.state[:] = state["state"]
        self.stamps, self.segments = self.stamps.copy(), self.segments.copy()

    def initialise(self) -> None:
        """Draw the first weights."""
        self.shape.initialise(self.weights, self.rng)
        self.state[AVERAGE] = self.weights

    def restart(self, weights: np.ndarray) -> None:
        """Take other weights, and forget the optimiser's state."""
        self.state[:], self.stamps[:], self.steps_taken = 0, 1, 0
        self.state[WEIGHTS] = self.state[AVERAGE] = weights

    @property
    def result(self) -> np.ndarray:
        """The weights that predict."""
        return self.state[self._result_row]

    @property
    def _result_row(self) -> int:
        return AVERAGE if self.recipe.averaging and self.steps_taken >= AVERAGE_EVERY else WEIGHTS

    @property
    def weights(self) -> np.ndarray:
        return self.state[WEIGHTS]

    @property
    def step_address(self) -> int:
        return step_routine(self.recipe.rule, self.recipe.elimination > 0).address

    def _segments(self) -> np.ndarray:
        shape, recipe, encoder = self.shape, self.recipe, self.shape.encoder
        width, biases = shape.shapes[0][1], shape.bias_starts[0]
        n_dense = 0 if shape.embedding else encoder.n_dense
        n_rows = encoder.n_levels if shape.embedding else shape.shapes[0][0]
        last = max(shape.starts[-1], shape.inner_start)
        stretches = {
            "numbers": (0, n_dense * width),
            "levels": (n_dense * width, n_rows * width),
            "bins": (min([*shape.coefficient_starts, shape.inner_start]), shape.inner_start),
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

    @functools.cached_property
    def _stepping(self) -> _Workspace:
        return _Workspace(self, self.state[GRADIENTS], steps=True)

    @functools.cached_property
    def _summing(self) -> _Workspace:
        return _Workspace(self, self.state[GRADIENTS], steps=False)

    @functools.cached_property
    def _shards(self) -> list[_Workspace]:
        """A batch's parts follow from its size, so the result is the same on any threads."""
        count = int(np.clip(self.recipe.batch_size // 128, 2, 8))
        gradients = [aligned_zeros((self.shape.size,)) for _ in range(count - 1)]
        return [self._summing, *(_Workspace(self, own, steps=False) for own in gradients)]

    def _visit(
        self, space: _Workspace, lesson: Lesson, first: int, stop: int, batch_size: int,
        rates: np.ndarray = _NOTHING, seed: int = 0, etas: np.ndarray = _NO_ETAS,
        row: int = WEIGHTS,
    ) -> np.ndarray:  # fmt: skip
        (inputs, y, weight, _), sums = lesson.examples, np.zeros(3)
        per_call = max(1, int(_CALL_WORK / (self.row_work + 20 * self.shape.size / batch_size)))
        per_call = per_call - per_call % batch_size or per_call
        for start in range(first, stop, per_call):
            checkpoint()
            descend(
                space.plan, space.layers, self.segments, *self.shape.bases, *inputs, y,
                _NOTHING if weight is None else weight, lesson.base, self.objective.scale,
                self.objective.unit, self.likelihood.parameters, lesson.rows, start,
                min(start + per_call, stop), batch_size, rates, self.steps_taken, seed,
                self.state[row:], space.gradient, self.stamps, space.space, etas, sums,
            )  # fmt: skip
        return sums

    def evaluate(self, lesson: Lesson) -> tuple[float, np.ndarray]:
        """Return the mean loss of some rows, and their etas."""
        n = len(lesson.rows)
        etas = np.empty((n, self.shape.k))
        sums = self._visit(self._summing, lesson, 0, n, n, etas=etas, row=self._result_row)
        return sums[0] / lesson.total_weight, etas

    def gradient(self, lesson: Lesson) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernel's sums over some rows, and the gradient of their mean loss."""
        n = len(lesson.rows)
        sums = self._visit(self._summing, lesson, 0, n, n)
        gradient, self.state[GRADIENTS] = self.state[GRADIENTS].copy(), 0
        return sums, gradient

    def learn(self, lesson: Lesson, rates: np.ndarray, n_threads: int = 1) -> np.ndarray:
        """Take a step for each batch of the rows, in their order; return the kernel's sums."""
        size, seed = self.recipe.batch_size, int(self.rng.integers(2**32))
        fading = self.recipe.fading(self.age + len(rates) / 2)
        for name in ("decay", "shrink") if self.recipe.restraint else ():
            self.segments[name] = fading * self._unfaded[name]
        is_plain = not (self.shape.embedding or self.recipe.is_lazy) and self.recipe.n_members == 1
        if is_plain and min(size, len(lesson.rows)) * self.row_work > _SHARED_WORK:
            slices, sums = self._slices(), np.zeros(3)
            for batch, rate in enumerate(rates):
                sums += self._shared_gradient(lesson, batch, seed, n_threads)
                self._shared_step(slices, rate, self.steps_taken + batch + 1, n_threads)
        else:
            sums = self._visit(self._stepping, lesson, 0, len(lesson.rows), size, rates, seed)
        self.steps_taken, self.age = self.steps_taken + len(rates), self.age + len(rates)
        return sums

    def _shared_gradient(self, lesson: Lesson, batch: int, seed: int, n_threads: int) -> Any:
        size, shards, count = self.recipe.batch_size, self._shards, len(self._shards)
        first, n = batch * size, min(size, len(lesson.rows) - batch * size)

        def differentiate(part: int) -> np.ndarray:
            bounds = first + n * part // count, first + n * (part + 1) // count
            return self._visit(shards[part], lesson, *bounds, size, seed=seed)

        return sum(parallel_map(differentiate, range(count), n_threads))

    def _shared_step(
        self, slices: list[np.ndarray], rate: float, number: int, threads: int
    ) -> None:
        arguments = self.step_address, self.state, self._other_gradients, self.recipe.averaging
        parallel_map(lambda own: step_all(own, *arguments, rate, number), slices, threads)

    @functools.cached_property
    def _other_gradients(self) -> np.ndarray:
        return np.array([shard.gradient.ctypes.data for shard in self._shards[1:]])

    def _slices(self) -> list[np.ndarray]:
        """Cut the segments into as many equal parts as there are shards."""
        edges, slices = np.linspace(0, self.shape.size // 16, len(self._shards) + 1, dtype=int), []
        for low, high in zip(16 * edges, 16 * edges[1:], strict=False):
            slices.append(own := self.segments.copy())
            own["start"], own["stop"] = own["start"].clip(low, high), own["stop"].clip(low, high)
        return slices

    def improve_extra(self, sums: np.ndarray) -> None:
        """Take a Newton step in the log of theta or sigma, from the sums of a pass."""
        if self.likelihood.estimates_extra and math.isfinite(sums.sum()) and sums[1]:
            extra = math.log(self.likelihood.parameters[self.likelihood.extra_index])
            extra -= sums[1] / max(sums[2], 2 * abs(sums[1]))
            self.likelihood = self.likelihood.with_extra(min(extra, self.objective.extra_ceiling))
