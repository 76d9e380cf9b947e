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
_ROW_BLOCK = 144  # an odd number of cache lines, and whole tiles
_CACHE_LINE = 64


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


def _packed(
    emit: _Emitter, start: Any, step: Any, shape: tuple[Any, Any], room: int, n_uses: Any
) -> tuple[Any, Any]:
    """Return a block and the step between its lines, copied if they would evict each other.

    The copy lies in `room` elements of the stack.
    """
    builder, (n_lines, length) = emit.builder, shape
    copy = cgutils.alloca_once(builder, emit.vector.element, room)
    copy.align = _CACHE_LINE
    # A step with a large power of two in it reaches few of the cache's sets; an odd one, all.
    period, line = builder.and_(step, builder.neg(step)), _CACHE_LINE // emit.size
    new_step = builder.and_(builder.add(length, _INDEX(line - 1)), _INDEX(-line))
    new_step = builder.or_(new_step, _INDEX(line))
    pays = builder.and_(
        builder.icmp_signed(">=", period, _INDEX(1024 // emit.size)),
        builder.icmp_signed(">=", n_uses, _INDEX(64)),
    )
    with builder.if_then(pays), emit.loop(_INDEX(0), n_lines, 1) as index:
        source, target = emit.element(start, index, step), emit.element(copy, index, new_step)
        cgutils.raw_memcpy(builder, target, source, length, emit.size)
    return builder.select(pays, copy, start), builder.select(pays, new_step, step)


def _emit_product(tallest: int, emit: _Emitter, *arguments: Any) -> None:
    m, n, depth, a, a_row, a_column, b, b_row, c, c_row, accumulate = arguments
    builder, lanes = emit.builder, emit.lanes
    widest = 4 if _registers()[1] == 32 or tallest == 1 else 2
    # Narrow tiles use too little of each cache line to hide its eviction.
    packs = widest == 2 and emit.size == 4

    def emit_block() -> tuple[Any, Any, Any]:
        """Return the corner of a's block, and its steps down and across."""
        corner = emit.element(emit.element(a, near, a_column), top, a_row)
        if not packs:
            return corner, a_row, a_column
        by_row = builder.icmp_signed("==", a_column, _INDEX(1))

        def ordered(first: Any, second: Any) -> tuple[Any, Any]:
            return builder.select(by_row, first, second), builder.select(by_row, second, first)

        step, inner = ordered(a_row, a_column)
        n_uses = builder.select(builder.icmp_signed("==", inner, _INDEX(1)), n, _INDEX(0))
        room = _ROW_BLOCK * (_DEPTH_BLOCK + 16)
        corner, step = _packed(emit, corner, step, ordered(n_rows, steps), room, n_uses)
        return corner, *ordered(step, inner)

    def emit_strip(width: int, mask: Any) -> None:
        """Tiles of `width` vectors, and as many rows as the registers hold."""
        height = min(tallest, _registers()[1] * 3 // 4 // width)
        masks = [None] * (width - 1) + [mask]
        strip, strip_row = emit.element(emit.element(b, left), near, b_row), b_row
        if packs and mask is None:
            shape, room = (steps, _INDEX(width * lanes)), _DEPTH_BLOCK * 16
            strip, strip_row = _packed(emit, strip, b_row, shape, room, n_rows)
        with emit.loop(top, bottom, height) as first:
            rows = emit.rows(first, height, bottom)
            sources = [emit.element(block, builder.sub(row, top), down) for row in rows]
            targets = [emit.element(emit.element(c, left), row, c_row) for row in rows]
            tile = [(i, j, emit.accumulator()) for i in range(height) for j in range(width)]
            with builder.if_then(resume):
                for i, j, total in tile:
                    builder.store(emit.load(emit.element(targets[i], j * lanes), masks[j]), total)
            with emit.loop(_INDEX(0), steps, 1) as step:
                line = emit.element(strip, step, strip_row)
                vectors = [emit.load(emit.element(line, j * lanes), masks[j]) for j in range(width)]
                for i in range(height):
                    scalar = emit.broadcast(builder.load(emit.element(sources[i], step, across)))
                    for _, j, total in tile[i * width : (i + 1) * width]:
                        emit.add_product(total, scalar, vectors[j])
            for i, j, total in tile:
                emit.store(builder.load(total), emit.element(targets[i], j * lanes), masks[j])

    with emit.loop(_INDEX(0), depth, _DEPTH_BLOCK) as near:
        steps = emit.least(builder.sub(depth, near), _INDEX(_DEPTH_BLOCK))
        resume = builder.or_(accumulate, builder.icmp_signed(">", near, _INDEX(0)))
        with emit.loop(_INDEX(0), m, _ROW_BLOCK) as top:
            bottom = emit.least(builder.add(top, _INDEX(_ROW_BLOCK)), m)
            n_rows = builder.sub(bottom, top)
            block, down, across = emit_block()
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
                corner = emit.element(b, top)
                targets = [emit.element(corner, row, b_row) for row in emit.rows(left, side, n)]
                is_whole = builder.icmp_signed(">=", builder.sub(m, top), _INDEX(side))
                with builder.if_else(is_whole) as branches:
                    for branch, store_mask in zip(branches, (None, row_mask), strict=True):
                        with branch:
                            # Last to first, so that a real row overwrites the repeats on it.
                            for i in reversed(range(side)):
                                emit.store(lines[i], targets[i], store_mask)

    whole = types.int64
    return _outlined("transpose", types.void(whole, whole, b, whole, b, whole), emit_body)
