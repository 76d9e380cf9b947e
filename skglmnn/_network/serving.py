"""A fitted network as plain data, and its etas, means and features at new rows."""

import dataclasses
import functools
from typing import Annotated, Any

import numpy as np

from .._design import DenseColumns
from .._input import Schema, Table
from .._numba.jit import Indices, Kernel, OutMatrix, Vector, array, kernel
from .._numba.pointers import at, call, pointer, shift
from .._numba.threads import checkpoint, parallel_map
from .architecture import Allocator, Architecture, aligned_zeros
from .encoding import Encoded, Encoder, chunks
from .forward import Layers, forward_layer

_BLOCK_ROWS = 96
_ROWS = np.arange(_BLOCK_ROWS)
_NOTHING, _NO_ROWS = np.empty(0), np.empty((0, 0))
#: A routine (n, k, eta, parameters, out), its parameters, and the width of its result.
Finish = tuple[int, np.ndarray, int]


@functools.cache
def _serve_kernel(dtype: type) -> Kernel:
    Reals: Any = Annotated[np.ndarray, array(dtype)]
    RealRows: Any = Annotated[np.ndarray, array(dtype, 2)]
    OutReals: Any = Annotated[np.ndarray, array(dtype, writable=True)]
    OutRows: Any = Annotated[np.ndarray, array(dtype, 2, writable=True)]
    Words: Any = Annotated[np.ndarray, array(np.int32)]
    WordRows: Any = Annotated[np.ndarray, array(np.int32, 2)]

    def serve(
        layers: Layers, weights: Reals, shifts: Vector, scales: Vector, order: Indices,
        dense: RealRows, slots: WordRows, fractions: RealRows, starts: Indices, indices: Words,
        entries: Reals, offset: Vector, finish: int, parameters: Vector, space: OutReals,
        features: OutRows, out: OutMatrix,
    ) -> None:  # fmt: skip
        """Write layers' values to `features`; or add them up as eta, and finish that into `out`."""
        k, rows, block_rows = len(shifts), pointer(order), len(order)
        scratch = shift(pointer(space), (-np.int64(space.ctypes.data) & 63) // space.itemsize)
        for i in range(block_rows):
            scratch[i] = 1
        own_eta = at(shift(scratch, (block_rows + 15) & -16), np.float64)
        for first in range(0, len(dense), block_rows):
            n, result = (
                min(block_rows, len(dense) - first),
                shift(pointer(out), first * out.shape[1]),
            )
            values = inputs = shift(pointer(dense), first * dense.shape[1])
            indexed = (
                shift(pointer(slots), first * slots.shape[1]),
                shift(pointer(fractions), first * fractions.shape[1]),
                shift(pointer(starts), first), pointer(indices), pointer(entries),
            )  # fmt: skip
            eta = own_eta if finish else result
            for i in range(n if len(out) else 0):
                for j in range(k):
                    own = pointer(offset)[first + i] if len(offset) else 0.0
                    eta[i * k + j] = pointer(shifts)[j] + own
            for index in range(len(layers)):
                layer = layers[index]
                source, width, column = (
                    inputs if layer.is_first else values,
                    layer.n_out,
                    layer.output,
                )
                values = forward_layer(layer, n, pointer(weights), source, rows, indexed, scratch)
                if column < 0:
                    continue
                for i in range(n * k if len(out) else 0):
                    eta[i] += values[i]
                scale, constant = shift(pointer(scales), column), shift(pointer(shifts), column)
                for i in range(0 if len(out) else n):
                    target = shift(pointer(features), (first + i) * k + column)
                    for j in range(width):
                        target[j] = values[i * width + j] * scale[j] + constant[j]
            if finish:
                call(finish, n, k, eta, pointer(parameters), result)

    return kernel(serve)


class Server:
    """Layers of several networks, ready for one precision and one kind of output."""

    def __init__(
        self, encoder: Encoder, dtype: type, parts: list[Any], shifts: Any, scales: Any
    ) -> None:
        """Each part is an architecture, its saved weights, and its layers' output columns or -1."""
        self.encoder, self.dtype, self.shifts, self.scales = encoder, dtype, shifts, scales
        self.weights = aligned_zeros((sum(shape.size for shape, *_ in parts),), dtype)
        self.block_rows = min(max(2**18 // sum(parts[0][0].widths), 1), _BLOCK_ROWS)
        self.parts, first = [], 0
        for shape, saved, columns in parts:
            shape.pack(saved, self.weights[first:])
            self.parts.append((shape, first, columns))
            first += shape.size
        self.kernel = _serve_kernel(dtype)
        self.no_features: np.ndarray = np.empty((0, 0), dtype)

    @functools.cached_property
    def one_row(self) -> tuple[tuple[np.ndarray, ...], int]:
        return self._lay_out(1)

    @functools.cached_property
    def many_rows(self) -> tuple[tuple[np.ndarray, ...], int]:
        return self._lay_out(self.block_rows)

    def _lay_out(self, block_rows: int) -> tuple[tuple[np.ndarray, ...], int]:
        stacks, size = [], 0
        for shape, first, columns in self.parts:
            reserve = Allocator()
            reserve(block_rows), reserve(2 * block_rows * shape.k)
            layers = shape.layers(self.dtype, block_rows, reserve)[: len(columns)]
            layers["weights"] += first
            layers["bias"] += first
            layers["output"], size = columns, max(size, reserve.size)
            stacks.append(layers)
        fixed = np.concatenate(stacks), self.weights, self.shifts, self.scales, _ROWS[:block_rows]
        return fixed, size + 16

    def run(self, encoded: Encoded, offset: Any, finish: Any, features: Any, out: Any) -> None:
        """Fill `features` or `out` for encoded rows."""
        fixed, size = self.one_row if len(encoded.dense) == 1 else self.many_rows
        space: np.ndarray = np.empty(size, self.dtype)
        self.kernel(*fixed, *encoded, offset, finish[0], finish[1], space, features, out)

    def serve(
        self, schema: Schema, table: Table, finish: Finish | None, n_threads: int
    ) -> np.ndarray:
        """Return the features for a `finish` of None; else eta, or what its routine makes of it."""
        n, dtype, encode = table.n_rows, self.dtype, self.encoder.encode
        offset = _NOTHING if table.offset is None else table.offset
        features: np.ndarray
        if finish is None:
            features, out = np.empty((n, len(self.shifts)), dtype), _NO_ROWS
        else:
            features, out = self.no_features, np.empty((n, finish[2]))
        result, finish = features if finish is None else out, finish or (0, _NOTHING, 0)
        if n <= self.block_rows:
            self.run(encode(schema, table, dtype, slice(0, n)), offset, finish, features, out)
            return result

        def serve_chunk(rows: slice) -> None:
            checkpoint()
            encoded = encode(schema, table, dtype, rows)
            self.run(encoded, offset[rows], finish, features[rows], out[rows])

        width = max(self.encoder.n_dense, 16, sum(self.parts[0][0].widths) // 64)
        parallel_map(serve_chunk, [*chunks(n, min(width, 1024))], n_threads)
        return result

    def serve_array(self, X: np.ndarray, finish: Finish) -> np.ndarray | None:
        """Do as `serve` for a few rows of numbers, without a table; or return None."""
        if len(X) > self.block_rows or self.encoder.is_sparse:
            return None
        if (encoded := self.encoder.encode_array(X, self.dtype)) is None:
            return None
        self.run(encoded, _NOTHING, finish, self.no_features, out := np.empty((len(X), finish[2])))
        return out

    def eta(self, schema: Schema, table: Table, n_threads: int) -> np.ndarray:
        """Return eta as rows x k."""
        return self.serve(schema, table, (0, _NOTHING, len(self.shifts)), n_threads)


def precision(table: Table) -> type:
    """Predict in float32 only for float32 input."""
    is_single = isinstance(table.numbers, DenseColumns) and table.numbers.dtype == np.float32
    return np.float32 if is_single else np.float64


def choose_layers(shape: Architecture, transform_layer: Any) -> list[int]:
    """Return which of an architecture's layers `transform` reads."""
    n_layers, n_hidden = len(shape.widths) - 1, len(shape.hidden)
    # Without a hidden layer, the features are the embedding or the inputs.
    choices = list(range(n_layers - max(n_hidden, 1), n_layers))
    if isinstance(transform_layer, str) and transform_layer == "all":
        return choices
    is_whole = isinstance(transform_layer, int | np.integer)
    if not is_whole or not -len(choices) <= transform_layer < len(choices):
        raise ValueError(
            f"transform_layer must be 'all', or the position of one of the {n_hidden} hidden "
            f"layers, from 0 or back from -1; got {transform_layer!r}."
        )
    return [choices[transform_layer]]


@dataclasses.dataclass
class Network:
    """Everything of a fitted network before its output layer."""

    shape: Architecture
    #: Each member's weights, as `Architecture.unpack` gives them.
    members: list[dict[str, list[np.ndarray]]]
    #: The skip's coefficients (inputs x k, the intercept first), or None.
    skip: np.ndarray | None
    #: The factor on each unit of the members' last hidden layers in `transform`.
    feature_scales: np.ndarray

    def to_state(self) -> dict[str, Any]:
        shape = self.shape
        return {
            "encoder": shape.encoder.to_state(), "hidden": shape.hidden, "k": shape.k,
            "activations": shape.hidden_activations, "embedding": shape.embedding,
            "members": self.members, "skip": self.skip, "feature_scales": self.feature_scales,
        }  # fmt: skip

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Network:
        layers = (state[name] for name in ("hidden", "activations", "k", "embedding"))
        shape = Architecture(Encoder(**state["encoder"]), *layers)
        return cls(shape, state["members"], state["skip"], state["feature_scales"])

    def _linear_part(self, coef: np.ndarray, column: int) -> tuple[Any, ...]:
        shape = Architecture(self.shape.encoder, [], [], self.shape.k)
        return shape, {"coefs": [coef], "intercepts": [np.zeros(shape.k)], "bins": []}, [column]

    def count_features(self, numbers: list[int]) -> int:
        if self.shape.is_glm:
            return self.shape.shapes[0][0]
        n_units = sum(self.shape.widths[number] for number in numbers) * len(self.members)
        return n_units + self.shape.k * (self.skip is not None)

    def feature_server(self, numbers: list[int], dtype: type) -> Server:
        """Serve some layers of every member, layer by layer, then the skip's eta."""
        shape, size = self.shape, self.count_features(numbers)
        columns, first = np.full((len(self.members), max(numbers) + 1), -1), 0
        shifts, scales = np.zeros(size), np.ones(size)
        for number in numbers:
            columns[:, number] = first + shape.widths[number] * np.arange(len(columns))
            if number == len(shape.widths) - 2:
                scales[first : first + len(self.feature_scales)] = self.feature_scales
            first += shape.widths[number] * len(columns)
        parts = [(shape, *own) for own in zip(self.members, columns, strict=True)]
        if self.skip is not None:
            parts.append(self._linear_part(self.skip[1:], first))
            shifts[first:] = self.skip[0]
        return Server(shape.encoder, dtype, parts, shifts, scales)

    def eta_server(self, coef: np.ndarray, dtype: type) -> Server:
        """Serve an output layer (features x k, the intercept first), folded into the members."""
        shape, intercept, parts = self.shape, coef[0].copy(), []
        if shape.is_glm:
            parts.append(self._linear_part(coef[1:], 0))
        else:
            lasts = coef[1 : 1 + len(self.feature_scales)] * self.feature_scales[:, None]
            for saved, last in zip(self.members, np.split(lasts, len(self.members)), strict=True):
                own = {**saved, "coefs": [*saved["coefs"][:-1], last]}
                own["intercepts"] = [*saved["intercepts"][:-1], np.zeros(shape.k)]
                parts.append((shape, own, [-1] * (len(shape.widths) - 1) + [0]))
        if self.skip is not None:
            folded = np.einsum("ij,jk->ik", self.skip, coef[-shape.k :])
            parts.append(self._linear_part(folded[1:], 0))
            intercept += folded[0]
        return Server(shape.encoder, dtype, parts, intercept, _NOTHING)

    def inputs(self, schema: Schema, table: Table, dtype: type) -> Any:
        """Return the features of a network without layers: its scaled numbers and its levels."""
        encoder = self.shape.encoder
        encoded = encoder.encode(schema, table, dtype)
        if not (encoder.n_factors or encoder.is_sparse):
            return encoded.dense
        matrix = encoder.design(encoded).to_csc()[:, 1:].tocsr()
        return matrix if encoder.is_sparse else matrix.toarray().astype(dtype, copy=False)
