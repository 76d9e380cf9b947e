"""Raw pointers for kernels: no reference counts, and no wrap-around to hinder vectorising."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def pointer(typing_context: Any, values: Any) -> Any:
    """Point at an array's first element. The caller keeps the array alive."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_array(values)(context, builder, arguments[0]).data

    return types.CPointer(values.dtype)(values), generate


@intrinsic
def at(typing_context: Any, address: Any, dtype: Any) -> Any:
    """View an integer address, or another pointer, as a pointer to a NumPy scalar type."""
    result = types.CPointer(dtype.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        convert = builder.bitcast if isinstance(address, types.CPointer) else builder.inttoptr
        return convert(arguments[0], context.get_value_type(result))

    return result(address, dtype), generate


@intrinsic
def shift(typing_context: Any, start: Any, count: Any) -> Any:
    """Advance a pointer by `count` elements."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], [arguments[1]])

    return start(start, types.int64), generate


@intrinsic
def call(typing_context: Any, address: Any, *arguments: Any) -> Any:
    """Call the `Routine` at an address. Nothing checks the arguments against its signature."""
    packed = types.StarArgTuple.from_types([types.unliteral(kind) for kind in arguments])

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        unpacked = cgutils.unpack_tuple(builder, values[1])
        function_type = ir.FunctionType(ir.VoidType(), [value.type for value in unpacked])
        builder.call(builder.inttoptr(values[0], function_type.as_pointer()), unpacked)
        return context.get_dummy_value()

    return types.void(types.int64, packed), generate


@intrinsic
def prefetch(typing_context: Any, address: Any) -> Any:
    """Start loading an integer address into the cache. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = cgutils.int32_t
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        target = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        builder.call(function, [target, word(0), word(2), word(1)])
        return context.get_dummy_value()

    return types.void(types.int64), generate
