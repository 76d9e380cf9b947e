"""A network's shape, and where each of its parts lies in one flat array of weights."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .activations import ACTIVATIONS, drop_units, forward_routine, softmax_backward
from .bins import knot_rows
from .encoding import Encoder
from .forward import LAYER, look_up_routine, product_routine

#: The most weights that all members together may have; training takes about 40 bytes for each.
MAX_WEIGHTS = 300_000_000
_LINE = 16
# The standard deviations that embeddings start with: of a level, and of a number's trend
_LEVEL_SIZE, _TREND_SIZE = 0.1, 0.3
_BOLD_SIZE = 0.4


def aligned_zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Return zeros that start on a cache line."""
    size = math.prod(shape)
    buffer = np.zeros(size + _LINE, dtype)
    start = (-buffer.ctypes.data & 63) // buffer.itemsize
    return buffer[start : start + size].reshape(shape)


class Allocator:
    """Hands out stretches of a flat array, each starting on a cache line."""

    def __init__(self) -> None:
        self.size = 0

    def __call__(self, count: int) -> int:
        start, self.size = self.size, self.size + (int(count) + _LINE - 1 & -_LINE)
        return start


class Architecture:
    """The layers from an encoder's inputs to k outputs.

    With an `embedding` width, a first linear layer gives each column that many units of its own.
    Otherwise the first layer has a row of weights for each number and each level, in the order
    of `Encoder.design`.
    """

    def __init__(
        self, encoder: Encoder, hidden: Sequence[int], activations: Sequence[str], k: int,
        embedding: int = 0,
    ) -> None:  # fmt: skip
        self.encoder, self.embedding, self.k = encoder, embedding, k
        self.hidden, self.hidden_activations = [*map(int, hidden)], list(activations)
        n_columns = encoder.n_factors + encoder.n_binned
        self.widths = [n_columns * embedding] * (embedding > 0) + [*self.hidden, k]
        self.activations = [*[None] * (embedding > 0), *activations, None]
        reserve, first = Allocator(), self.widths[0]
        if embedding:
            # Knots' rows follow from the weights of `bins`, and are not trained themselves.
            self.shapes = [(int(encoder.slot_starts[-1]), embedding)]
        else:
            self.shapes = [(encoder.n_numbers + encoder.n_levels, first)]
        self.starts = [reserve(self.shapes[0][0] * self.shapes[0][1])]
        self.bins_start = reserve(encoder.profiles.shape[1] * embedding)
        self.inner_start = reserve.size
        self.shapes += zip(self.widths, self.widths[1:], strict=False)
        self.starts += [reserve(n_in * n_out) for n_in, n_out in self.shapes[1:]]
        self.bias_starts = [reserve(width) for width in self.widths]
        self.size = reserve.size

    @property
    def is_glm(self) -> bool:
        """Whether the inputs lead straight to the outputs."""
        return len(self.widths) == 1

    @property
    def has_free_scale(self) -> bool:
        """Whether the last hidden units could be scaled by scaling their weights."""
        return bool(self.hidden) and self.hidden_activations[-1] in (
            "relu",
            "leaky_relu",
            "identity",
        )

    def check_size(self, n_members: int) -> None:
        """Refuse, before any of it is allocated, a network that no ordinary machine could train."""
        if self.size * n_members > MAX_WEIGHTS:
            raise ValueError(
                f"These hidden_layer_sizes and n_networks give {self.size * n_members:,} weights "
                f"on this X, and the limit is {MAX_WEIGHTS:,}. Use fewer units or networks."
            )

    def matrix(self, weights: np.ndarray, layer: int) -> np.ndarray:
        """View a layer's weights, as inputs x units."""
        (n_in, n_out), start = self.shapes[layer], self.starts[layer]
        return weights[start : start + n_in * n_out].reshape(n_in, n_out)

    def bias(self, weights: np.ndarray, layer: int) -> np.ndarray:
        """View a layer's biases."""
        return weights[self.bias_starts[layer] :][: self.widths[layer]]

    def bins(self, weights: np.ndarray) -> np.ndarray:
        """View the binned columns' weights, with a row for each of their slots."""
        n_slots = self.encoder.profiles.shape[1]
        return weights[self.bins_start :][: n_slots * self.embedding].reshape(
            n_slots, self.embedding
        )

    def _parts(self, weights: np.ndarray) -> dict[str, list[np.ndarray]]:
        layers = range(len(self.widths))
        return {
            "coefs": [self.matrix(weights, layer) for layer in layers],
            "intercepts": [self.bias(weights, layer) for layer in layers],
            "bins": [self.bins(weights)] if self.embedding else [],
        }

    def unpack(self, weights: np.ndarray) -> dict[str, list[np.ndarray]]:
        """Copy flat weights into a form that does not depend on their layout."""
        return {name: [*map(np.copy, parts)] for name, parts in self._parts(weights).items()}

    def pack(self, saved: dict[str, list[np.ndarray]], weights: np.ndarray) -> None:
        """Undo `unpack`."""
        for name, parts in self._parts(weights).items():
            for part, values in zip(parts, saved[name], strict=True):
                part[:] = values

    @property
    def bin_starts(self) -> np.ndarray:
        """Where each binned column starts in `bins`, and where the last ends."""
        return self.encoder.slot_starts[self.encoder.n_factors :] - self.encoder.n_levels

    def fill_knots(self, weights: np.ndarray) -> None:
        """Compute the knots' table rows from their columns' weights."""
        table, bins = self.matrix(weights, 0)[self.encoder.n_levels :], self.bins(weights)
        for own in itertools.starmap(slice, itertools.pairwise(self.bin_starts)):
            table[own] = knot_rows(self.encoder.profiles[:, own], bins[own])

    def levels(self, weights: np.ndarray) -> np.ndarray:
        """View the first layer's rows for the factors' levels."""
        first = 0 if self.embedding else self.encoder.n_numbers
        return self.matrix(weights, 0)[first : first + self.encoder.n_levels]

    def initialise(self, weights: np.ndarray, rng: np.random.Generator) -> None:
        """Draw weights that suit each activation. The last layer is zero: the null model."""
        encoder = self.encoder
        for layer, name in enumerate(self.activations):
            matrix = self.matrix(weights, layer)
            if name is None:
                continue
            n_in = len(matrix)
            if layer == 0:
                n_in = max(1, encoder.n_dense + encoder.n_factors + 16 * encoder.is_sparse)
            gain = ACTIVATIONS[name].gain
            rng.standard_normal(dtype=np.float32, out=matrix)
            matrix *= gain / n_in**0.5
            # Kinks that all pass through the centre are slow to part where inputs are few.
            self.bias(weights, layer)[:] = rng.normal(0, gain / (1 + n_in) ** 0.5, matrix.shape[1])
        if self.embedding:
            levels = self.levels(weights)
            levels[:] = rng.normal(0, _LEVEL_SIZE, levels.shape)
            trends = rng.normal(0, _TREND_SIZE, (encoder.n_binned, self.embedding))
            self.bins(weights)[self.bin_starts[:-1]] = trends
            self.fill_knots(weights)

    def embolden(self, weights: np.ndarray, rng: np.random.Generator) -> None:
        """Draw larger embeddings and a last layer, so that factors' interactions have a slope."""
        for part in self.levels(weights), self.matrix(weights, -1):
            part[:] = rng.normal(0, _BOLD_SIZE, part.shape)

    def layers(
        self, dtype: type, block_rows: int, reserve: Allocator, training: bool = False,
        dropout: float = 0.0, lazy: bool = False,
    ) -> np.ndarray:  # fmt: skip
        """Describe the layers to kernels, and reserve scratch space for their values."""
        encoder, layers = self.encoder, np.zeros(len(self.widths), LAYER)
        layers["n_out"], layers["weights"] = self.widths, self.starts
        layers["n_in"] = [0 if self.embedding else encoder.n_dense, *self.widths[:-1]]
        layers["bias"], layers["output"] = self.bias_starts, -1
        layers["product"] = product_routine(dtype).address
        for layer, name, width in zip(layers, self.activations, self.widths, strict=True):
            layer["values"] = reserve(block_rows * width)
            if name is None:
                continue
            layer["activate"] = forward_routine(name, dtype, training).address
            if training:
                layer["slopes"] = reserve(block_rows * width * (1 + (name == "softmax")))
                layer["finish_errors"] = softmax_backward.address if name == "softmax" else 0
                layer["drop"], layer["dropout"] = drop_units.address if dropout else 0, dropout
        first = layers[0]
        first["n_factors"], first["n_binned"] = encoder.n_factors, encoder.n_binned
        first["is_sparse"], first["is_first"] = encoder.is_sparse, True
        first["first_level"] = 0 if self.embedding else encoder.n_numbers
        if self.embedding or encoder.n_factors or encoder.is_sparse:
            first["look_up"] = look_up_routine(dtype, self.embedding, lazy).address
        return layers
