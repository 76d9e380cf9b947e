"""Lazy, disk-cached compilation, with signatures taken from type annotations."""

import contextlib
import functools
import gc
import hashlib
import inspect
import sys
import typing
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any

import numba
import numpy as np
from numba import types
from numba.extending import register_jitable

# Full fastmath would make isfinite(nan) true, so the flags are named.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "nsz"}}
_REORDERED = {**OPTIONS, "fastmath": {"contract", "nsz", "reassoc"}}
_PACKAGE = __name__.partition(".")[0]
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}


def array(dtype: Any, ndim: int = 1, *, writable: bool = False) -> Any:
    """Return the numba type of a C-contiguous array; read-only ones accept writable ones."""
    return types.Array(numba.from_dtype(np.dtype(dtype)), ndim, "C", readonly=not writable)


def pointer_to(dtype: Any) -> Any:
    """Return the numba type of a pointer."""
    return types.CPointer(numba.from_dtype(np.dtype(dtype)))


Vector = Annotated[np.ndarray, array(np.float64)]
Matrix = Annotated[np.ndarray, array(np.float64, 2)]
Indices = Annotated[np.ndarray, array(np.int64)]
OutVector = Annotated[np.ndarray, array(np.float64, writable=True)]
OutMatrix = Annotated[np.ndarray, array(np.float64, 2, writable=True)]
Doubles = Annotated[Any, pointer_to(np.float64)]


@functools.cache
def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let kernels call `function`, inlined so that loops around it vectorise."""
    return register_jitable(forceinline=True, **OPTIONS)(function)


def _modules_used(name: str, found: set[str]) -> None:
    if name.partition(".")[0] != _PACKAGE or name in found:
        return
    found.add(name)
    for value in list(vars(sys.modules[name]).values()):
        if isinstance(value, FunctionType):
            _modules_used(value.__module__, found)


@functools.cache
def _file_digest(path: str) -> bytes:
    return hashlib.sha256(Path(path).read_bytes()).digest()


def _fingerprint(functions: Iterable[Callable[..., Any]], variant: str) -> str:
    """Hash every source file that a kernel may inline: numba watches only the kernel's own."""
    modules: set[str] = set()
    for function in functions:
        _modules_used(function.__module__, modules)
    paths = {str(sys.modules[name].__file__) for name in modules}
    paths.update(map(str, Path(__file__).parent.glob("*.py")))
    digest = hashlib.sha256(variant.encode())
    for path in sorted(paths):
        digest.update(_file_digest(path))
    return digest.hexdigest()[:12]


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """numba makes so many objects that collecting them takes a seventh of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Lazy:
    """A function with one signature, compiled or loaded at its first use."""

    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        self._function = function
        self._options = options
        self.__doc__ = function.__doc__

    def _argument_types(self) -> tuple[Any, ...]:
        return tuple(
            _SCALARS.get(parameter.annotation) or typing.get_args(parameter.annotation)[1]
            for parameter in inspect.signature(self._function).parameters.values()
        )

    @_collector_paused()
    def _build(self, compile_with: Callable[[Any, bool], Any]) -> Any:
        source = self._function
        captured = [cell.cell_contents for cell in source.__closure__ or ()]
        callees = [value for value in captured if isinstance(value, FunctionType)]
        names = [
            f"{value.__module__}.{value.__qualname__}" if value in callees else repr(value)
            for value in captured
        ]
        function = FunctionType(source.__code__, source.__globals__, closure=source.__closure__)
        # A cache file per variant: processes that write one index for different variants can
        # leave it pointing at each other's code.
        variant = repr((names, self._argument_types()))
        function.__qualname__ = f"{source.__name__}_{_fingerprint([source, *callees], variant)}"
        # A user's function can change without our knowing, so it is compiled in each process.
        if all(callee.__module__.partition(".")[0] == _PACKAGE for callee in callees):
            with contextlib.suppress(RuntimeError, OSError):  # no folder is writable
                return compile_with(function, True)
        return compile_with(function, False)


class Kernel(_Lazy):
    """A compiled function that Python calls. It releases the GIL."""

    @functools.cached_property
    def _compiled(self) -> Any:
        return self._build(
            lambda function, cache: numba.njit(
                [self._argument_types()], cache=cache, nogil=True, no_cfunc_wrapper=True,
                **self._options,
            )(function)
        )  # fmt: skip

    def __call__(self, *arguments: Any) -> Any:
        return self._compiled(*arguments)


class Routine(_Lazy):
    """A compiled function that kernels `call` by its address, and that returns nothing.

    One cached kernel thus serves every family and matrix format, and only those in use compile.
    """

    @functools.cached_property
    def _compiled(self) -> Any:
        signature = types.void(*self._argument_types())
        return self._build(
            lambda function, cache: numba.cfunc(signature, cache=cache, **self._options)(function)
        )

    @functools.cached_property
    def address(self) -> int:
        return self._compiled.address


def kernel(function: Callable[..., Any]) -> Kernel:
    """Declare a `Kernel`."""
    return Kernel(function, OPTIONS)


def summing_kernel(function: Callable[..., Any]) -> Kernel:
    """Declare a `Kernel` whose sums may be reordered, so that they vectorise.

    Reordering spreads to inlined code, so it must not use `vector_math`. A loop that sums must not
    also store: where its arrays lie would then decide whether it vectorises, and so its rounding.
    """
    return Kernel(function, _REORDERED)


def routine(function: Callable[..., None]) -> Routine:
    """Declare a `Routine`."""
    return Routine(function, OPTIONS)
