"""Mark functions for numba, without importing it until one must be compiled.

numba's own cache misses changes to a callee in another file, fails where no folder is writable,
and needs the compiler loaded: most of a short run's time, and a third of a server's memory.
"""

import functools
import importlib
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import numpy as np

from rbmlm import machinecode

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so they need no reference counts, which threads would fight over.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INTRINSICS = "rbmlm.kernels.intrinsics"
_loading = threading.Lock()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and must not allocate."""
    return cast(Function, _Kernel(function))


def inlined(function: Function) -> Function:
    """Compile a piece that kernels share, into each of its callers."""
    return cast(Function, _Deferred(lambda: _dispatcher(function, forceinline=True)))


def instruction(name: str) -> Any:
    """Refer to one of the intrinsics."""
    return _Deferred(lambda: getattr(importlib.import_module(_INTRINSICS), name))


def for_fixed_types(function: Function) -> Function:
    """Return a kernel that looks at its arguments' types only once, which saves microseconds.

    Later calls must pass the same types, and contiguous arrays.
    """
    entry: Any = None

    def call(*arguments: Any) -> Any:
        nonlocal entry
        entry = entry or cast(_Kernel, function).entry_for(arguments)
        return entry(*arguments)

    return cast(Function, call)


def _dispatcher(function: Callable[..., Any], **options: bool) -> Any:
    import numba

    importlib.import_module(_INTRINSICS)  # teaches numba the vector type
    return numba.njit(**_OPTIONS, **options)(function)


class _Deferred:
    """Stands for one of numba's objects, which is made when the compiler asks for its type."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.made = functools.cache(make)

    @property
    def _numba_type_(self) -> Any:
        from numba.core.registry import cpu_target

        made = self.made()
        cpu_target.typing_context.refresh()
        return cpu_target.typing_context.resolve_value_type(made)

    def __call__(self, *arguments: Any) -> Any:
        return self.made()(*arguments)


class _Kernel(_Deferred):
    """Runs stored machine code if there is any for the arguments' types."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(lambda: _dispatcher(function))
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._entries: dict[Hashable, Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        return self.entry_for(arguments)(*arguments)

    def entry_for(self, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        types = _types_of(arguments)
        if types not in self._entries:
            with _loading:
                if types not in self._entries:
                    stored = machinecode.load(self._name, types)
                    self._entries[types] = stored or self._compile(arguments, types)
        return self._entries[types]

    def _compile(self, arguments: tuple[Any, ...], types: Hashable) -> Callable[..., Any]:
        dispatcher = self.made()
        signature = tuple(map(dispatcher.typeof_pyval, arguments))
        entry: Callable[..., Any] = dispatcher.compile(signature)
        machinecode.save(self._name, types, dispatcher.overloads[signature])
        return entry


def _types_of(value: Any) -> Hashable:
    """Return all that numba's type of a value depends on."""
    if isinstance(value, np.ndarray):
        flags = value.flags
        layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
        return value.dtype, value.ndim, layout, flags.writeable
    if isinstance(value, tuple):
        return type(value), *map(_types_of, value)
    return cast(Hashable, type(value))
