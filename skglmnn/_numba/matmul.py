"""Matrix products of blocks that sit in the cache, in float32 or float64.

On such blocks BLAS spends as long packing its operands as multiplying them, and it must be held
to one thread by a setting that the whole process shares. These work in place, on pointers, with
strides in elements, and LLVM fits their vectors to the processor.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_INDEX = ir.IntType(64)
_WORD = ir.IntType(32)
_DEPTH_BLOCK = 256
_ROW_BLOCK = 96


@functools.cache
def _registers() -> tuple[int, int]:
    """Return the bytes in a vector register, and how many such registers there are."""
    features = numba.config.CPU_FEATURES
    if features is None:
        features = llvmlite.binding.get_host_cpu_features().flatten()
    if "+avx512f" in features:
        return 64, 32
    if "+avx" in features:
        return 32, 16
    return 16, 16 if "sse" in features else 32


class _Emitter:
    """Writes vector instructions for one element type."""

    def __init__(self, builder: Any, element: Any, lanes: int | None = None) -> None:
        self.builder = builder
        self.size = 4 if element == ir.FloatType() else 8
        self.lanes = lanes or _registers()[0] // self.size
        self.vector = ir.VectorType(element, self.lanes)
        self.zero = ir.Constant(self.vector, None)

    def intrinsic(self, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        suffix = ".p0" if name.startswith("masked") else ""
        name = f"llvm.{name}.v{self.lanes}f{8 * self.size}{suffix}"
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, arguments, **options)

    def shuffle(self, left: Any, right: Any, picks: Any) -> Any:
        mask = ir.Constant(ir.VectorType(_WORD, self.lanes), list(picks))
        return self.builder.shuffle_vector(left, right, mask)

    def broadcast(self, value: Any) -> Any:
        empty = ir.Constant(ir.VectorType(value.type, self.lanes), ir.Undefined)
        first = self.builder.insert_element(empty, value, _WORD(0))
        return self.shuffle(first, empty, [0] * self.lanes)

    def mask(self, count: Any) -> Any:
        lanes = ir.Constant(ir.VectorType(_WORD, self.lanes), list(range(self.lanes)))
        return self.builder.icmp_signed(
            "<", lanes, self.broadcast(self.builder.trunc(count, _WORD))
        )

    def element(self, start: Any, index: Any, stride: Any = None) -> Any:
        index = _INDEX(index) if isinstance(index, int) else index
        return self.builder.gep(start, [self.builder.mul(index, stride or _INDEX(1))])

    def load(self, start: Any, mask: Any = None) -> Any:
        start = self.builder.bitcast(start, self.vector.as_pointer())
        if mask is None:
            return self.builder.load(start, align=self.size)
        return self.intrinsic("masked.load", self.vector, start, _WORD(self.size), mask, self.zero)

    def store(self, value: Any, start: Any, mask: Any = None) -> None:
        start = self.builder.bitcast(start, self.vector.as_pointer())
        if mask is None:
            self.builder.store(value, start, align=self.size)
        else:
            self.intrinsic("masked.store", ir.VoidType(), value, start, _WORD(self.size), mask)

    def accumulator(self) -> Any:
        return cgutils.alloca_once_value(self.builder, self.zero)

    def add_product(self, total: Any, left: Any, right: Any) -> None:
        value = self.intrinsic("fmuladd", self.vector, left, right, self.builder.load(total))
        self.builder.store(value, total)

    def least(self, left: Any, right: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", left, right), left, right)

    def rows(self, first: Any, count: int, stop: Any) -> list[Any]:
        """Number `count` rows. Those past the end repeat the last, and so repeat its result."""
        last = self.builder.sub(stop, _INDEX(1))
        return [self.least(self.builder.add(first, _INDEX(row)), last) for row in range(count)]

    @contextlib.contextmanager
    def loop(self, start: Any, stop: Any, step: int) -> Iterator[Any]:
        with cgutils.for_range_slice(self.builder, start, stop, _INDEX(step)) as (index, _):
            yield index


def _outlined(name: str, signature: Any, emit: Callable[..., None]) -> tuple[Any, Any]:
    """Type an intrinsic whose body is emitted once in a module, however often it is called."""
    element = next(kind for kind in signature.args if isinstance(kind, types.CPointer)).dtype

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in arguments])
        function = cgutils.get_or_insert_function(
            builder.module, function_type, f"skglmnn_{name}_{element}"
        )
        if function.is_declaration:
            function.linkage = "internal"
            function.attributes.add("noinline")
            body = ir.IRBuilder(function.append_basic_block())
            emit(_Emitter(body, context.get_value_type(element)), *function.args)
            body.ret_void()
        builder.call(function, arguments)
        return context.get_dummy_value()

    return signature, generate


def _emit_product(tallest: int, emit: _Emitter, *arguments: Any) -> None:
    m, n, depth, a, a_row, a_column, b, b_row, c, c_row, accumulate = arguments
    builder, lanes = emit.builder, emit.lanes
    widest = 4 if _registers()[1] == 32 or tallest == 1 else 2

    def emit_strip(width: int, mask: Any) -> None:
        """Tiles of `width` vectors, and as many rows as the registers hold."""
        height = min(tallest, _registers()[1] * 3 // 4 // width)
        masks = [None] * (width - 1) + [mask]
        with emit.loop(top, bottom, height) as first:
            rows = emit.rows(first, height, bottom)
            sources = [emit.element(a, row, a_row) for row in rows]
            targets = [emit.element(emit.element(c, left), row, c_row) for row in rows]
            tile = [(i, j, emit.accumulator()) for i in range(height) for j in range(width)]
            with builder.if_then(resume):
                for i, j, total in tile:
                    builder.store(emit.load(emit.element(targets[i], j * lanes), masks[j]), total)
            with emit.loop(near, far, 1) as step:
                line = emit.element(emit.element(b, left), step, b_row)
                vectors = [emit.load(emit.element(line, j * lanes), masks[j]) for j in range(width)]
                for i in range(height):
                    scalar = emit.broadcast(builder.load(emit.element(sources[i], step, a_column)))
                    for _, j, total in tile[i * width : (i + 1) * width]:
                        emit.add_product(total, scalar, vectors[j])
            for i, j, total in tile:
                emit.store(builder.load(total), emit.element(targets[i], j * lanes), masks[j])

    with emit.loop(_INDEX(0), depth, _DEPTH_BLOCK) as near:
        far = emit.least(builder.add(near, _INDEX(_DEPTH_BLOCK)), depth)
        resume = builder.or_(accumulate, builder.icmp_signed(">", near, _INDEX(0)))
        with emit.loop(_INDEX(0), m, _ROW_BLOCK) as top:
            bottom = emit.least(builder.add(top, _INDEX(_ROW_BLOCK)), m)
            with emit.loop(_INDEX(0), n, widest * lanes) as left:
                columns = emit.least(builder.sub(n, left), _INDEX(widest * lanes))
                # Only AVX-512 masks for free, so elsewhere whole strips get code of their own.
                n_whole = int(_registers()[0] < 64)
                last = builder.sub(columns, _INDEX(1 - n_whole))
                case = builder.sdiv(last, _INDEX(lanes))
                for full in range(widest + n_whole):
                    with builder.if_then(builder.icmp_signed("==", case, _INDEX(full))):
                        if full == widest:
                            emit_strip(widest, None)
                        else:
                            rest = builder.sub(columns, _INDEX(full * lanes))
                            emit_strip(full + 1, emit.mask(rest))


@intrinsic
def matmul(
    typing_context: Any, m: Any, n: Any, depth: Any, a: Any, a_row: Any, a_column: Any,
    b: Any, b_row: Any, c: Any, c_row: Any, accumulate: Any,
) -> Any:  # fmt: skip
    """Set or add to c (m x n) the product of a (m x depth) and b (depth x n), for depth > 0.

    Rows of b and c are contiguous. a has any strides, so swapping them transposes it.
    """
    whole = types.int64
    signature = types.void(whole, whole, whole, c, whole, whole, c, whole, c, whole, types.boolean)
    return _outlined("matmul", signature, functools.partial(_emit_product, 8))


@intrinsic
def add_vecmat(typing_context: Any, m: Any, n: Any, x: Any, a: Any, a_row: Any, out: Any) -> Any:
    """Add to out (n) the product of x (m) and a (m x n)."""

    def emit_body(emit: _Emitter, m: Any, n: Any, x: Any, a: Any, a_row: Any, out: Any) -> None:
        one = _INDEX(1)
        _emit_product(1, emit, one, n, m, x, one, one, a, a_row, out, one, cgutils.true_bit)

    whole = types.int64
    return _outlined("vecmat", types.void(whole, whole, out, out, whole, out), emit_body)


@intrinsic
def add_matvec(typing_context: Any, m: Any, n: Any, a: Any, a_row: Any, x: Any, out: Any) -> Any:
    """Add to out (m) the product of a (m x n) and x (n)."""

    def emit_body(emit: _Emitter, m: Any, n: Any, a: Any, a_row: Any, x: Any, out: Any) -> None:
        builder = emit.builder
        rest = builder.srem(n, _INDEX(emit.lanes))
        end, tail = builder.sub(n, rest), emit.mask(rest)
        with emit.loop(_INDEX(0), m, 4) as first:
            rows = emit.rows(first, 4, m)
            totals = [emit.accumulator() for _ in rows]

            def add_vectors(column: Any, mask: Any) -> None:
                vector = emit.load(emit.element(x, column), mask)
                for row, total in zip(rows, totals, strict=True):
                    line = emit.element(emit.element(a, column), row, a_row)
                    emit.add_product(total, emit.load(line, mask), vector)

            with emit.loop(_INDEX(0), end, emit.lanes) as column:
                add_vectors(column, None)
            add_vectors(end, tail)
            starts = [builder.load(emit.element(out, row)) for row in rows]
            for row, total, start in zip(rows, totals, starts, strict=True):
                value = emit.intrinsic(
                    "vector.reduce.fadd", start.type, start, builder.load(total),
                    fastmath=["reassoc"],
                )  # fmt: skip
                builder.store(value, emit.element(out, row))

    whole = types.int64
    return _outlined("matvec", types.void(whole, whole, out, whole, out, out), emit_body)


@intrinsic
def add_scaled(typing_context: Any, n: Any, scale: Any, x: Any, out: Any) -> Any:
    """Add `scale` times x (n) to out. For short vectors, where a compiled loop starts slowly."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        n, scale, x, out = arguments
        emit = _Emitter(builder, scale.type)
        scales, total = emit.broadcast(scale), emit.accumulator()

        def add_vector(first: Any) -> None:
            builder.store(emit.load(emit.element(out, first)), total)
            emit.add_product(total, scales, emit.load(emit.element(x, first)))
            emit.store(builder.load(total), emit.element(out, first))

        end = builder.and_(n, _INDEX(-emit.lanes))
        with emit.loop(_INDEX(0), end, emit.lanes) as first:
            add_vector(first)
        # Masked stores are slow to read back, so the rest goes by halves.
        while emit.lanes > 1:
            emit = _Emitter(builder, scale.type, emit.lanes // 2)
            scales, total = emit.broadcast(scale), emit.accumulator()
            wanted = builder.icmp_signed("!=", builder.and_(n, _INDEX(emit.lanes)), _INDEX(0))
            with builder.if_then(wanted):
                add_vector(builder.and_(n, _INDEX(-2 * emit.lanes)))
        return context.get_dummy_value()

    return types.void(types.int64, out.dtype, out, out), generate


@intrinsic
def transpose(typing_context: Any, m: Any, n: Any, a: Any, a_row: Any, b: Any, b_row: Any) -> Any:
    """Copy a (m x n) into b (n x m)."""

    def emit_body(wide: _Emitter, m: Any, n: Any, a: Any, a_row: Any, b: Any, b_row: Any) -> None:
        builder, side = wide.builder, min(wide.lanes, 8)
        emit = _Emitter(builder, wide.vector.element, side)
        half = side // 2
        woven = [lane // 2 + lane % 2 * side for lane in range(side)]
        with emit.loop(_INDEX(0), m, side) as top:
            rows, row_mask = emit.rows(top, side, m), emit.mask(builder.sub(m, top))
            with emit.loop(_INDEX(0), n, side) as left:
                mask, corner = emit.mask(builder.sub(n, left)), emit.element(a, left)
                lines = [emit.load(emit.element(corner, row, a_row), mask) for row in rows]
                for _ in range(side.bit_length() - 1):
                    lines = [
                        emit.shuffle(lines[i], lines[i + half], [pick + skip for pick in woven])
                        for i in range(half)
                        for skip in (0, half)
                    ]
                # Last to first, so that a real row overwrites the repeats that land on it.
                for line, row in reversed(list(zip(lines, emit.rows(left, side, n), strict=True))):
                    emit.store(line, emit.element(emit.element(b, top), row, b_row), row_mask)

    whole = types.int64
    return _outlined("transpose", types.void(whole, whole, b, whole, b, whole), emit_body)
