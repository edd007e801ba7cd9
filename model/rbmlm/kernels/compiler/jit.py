"""The decorators that compile kernels. The package's docstring says why they exist."""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any, TypeVar, cast

import llvmlite.binding
import numba
import numpy as np
from numba.extending import overload, overload_method

from rbmlm.arrays import Bytes, aligned_zeros
from rbmlm.errors import RbmlmError
from rbmlm.forking import NO_FORK, without_fork
from rbmlm.kernels.compiler import internals
from rbmlm.kernels.compiler.disk_cache import kernel_folder

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and must not allocate."""
    variants: dict[Hashable, Any] = {}  # by the types of the arguments

    def variant_for(arguments: tuple[Any, ...]) -> Any:
        if (key := _types_of(arguments)) not in variants:
            variants[key] = _compile(function, tuple(map(numba.typeof, arguments)), nogil=True)
        return variants[key]

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return variant_for(arguments)(*arguments)

    _inline_in_kernels(call, function)
    vars(call)["variant_for"] = variant_for
    return cast(Function, call)


def inlined(function: Function) -> Function:
    """Compile a function that kernels share into each of its callers. Python can call it too."""
    from_python = without_fork(numba.njit(**internals.OPTIONS)(function))  # it may compile
    call = functools.wraps(function)(from_python)
    _inline_in_kernels(call, function)
    return cast(Function, call)


def _inline_in_kernels(wrapper: Callable[..., Any], function: Callable[..., Any]) -> None:
    """Let compiled code that calls `wrapper` get `function` itself.

    Unlike with `njit`, numba then builds no entry for Python, which is slow for large tuples.
    """
    typed = functools.wraps(function)(lambda *_, **__: function)
    overload(wrapper, jit_options=internals.INLINE_OPTIONS, strict=False)(typed)


def compiled_method(method: Function) -> Function:
    """Let kernels call this method on any named tuple whose class has one of the same name.

    The class is known when a kernel is compiled, so the choice costs nothing when it runs.
    """
    name = method.__name__

    @functools.wraps(method, updated=())  # numba reads the parameters from this
    def choose(owner: Any, *_: Any) -> Any:
        return getattr(owner.instance_class, name, None)

    overload_method(
        numba.types.BaseNamedTuple, name, jit_options=internals.INLINE_OPTIONS, strict=False
    )(choose)
    return method


def for_fixed_types(function: Function) -> Function:
    """Return a kernel that looks at its arguments' types only once, which saves microseconds.

    Later calls must pass the same types, and contiguous arrays.
    """
    variant: Any = None

    def call(*arguments: Any) -> Any:
        nonlocal variant
        variant = variant or vars(function)["variant_for"](arguments)
        return variant(*arguments)

    return cast(Function, call)


def bind(function: Callable[..., Any], value: Any, *others: type) -> Callable[..., Any]:
    """Compile a function for calls that take nanoseconds, and fix its first argument.

    That is `value`, nested tuples of arrays, which the function gets from `pinned_value`. The other
    arguments have the given types: `bool`, or `str` or `bytes`, which arrive as arrays of bytes.
    The function keeps the GIL.
    """
    kinds = (
        numba.boolean if each is bool else internals.BufferType(each.__name__) for each in others
    )
    signature = internals.PinnedType(numba.typeof(value)), *kinds
    return MethodType(_compile(function, signature, nogil=False), _Pinned(value))


@kernel
def _pin(memory: Bytes, value: Any) -> None:
    internals.pin(memory, value)


class _Pinned(int):
    """The address of a value in the form that compiled code uses. It keeps the value alive."""

    def __new__(cls, value: Any) -> "_Pinned":
        memory = aligned_zeros(internals.PINNED_BYTES, dtype=np.uint8)
        _pin(memory, value)
        pinned = super().__new__(cls, memory.ctypes.data)
        vars(pinned).update(memory=memory, value=value)
        return pinned


@functools.cache
def _compile(function: Callable[..., Any], signature: tuple[Any, ...], nogil: bool) -> Any:
    if numba.config.DISABLE_JIT:
        raise RbmlmError(
            "NUMBA_DISABLE_JIT is set, but rbmlm's kernels use vector instructions that exist "
            "only in compiled code; unset it"
        )
    package, options = function.__module__.partition(".")[0], internals.OPTIONS | {"nogil": nogil}
    with NO_FORK, kernel_folder(package, _variant_name(function, signature)) as folder:
        if folder:
            try:
                return internals.entry_point(function, signature, options, folder)
            except (OSError, EOFError, pickle.UnpicklingError):  # a full disk, or a damaged file
                with contextlib.suppress(OSError):
                    for file in folder.iterdir():
                        file.unlink()
        return internals.entry_point(function, signature, options, None)


def _types_of(value: Any) -> Hashable:
    """Return all that numba's type of a value depends on, much faster than `numba.typeof`."""
    if isinstance(value, np.ndarray):
        flags = value.flags
        layout = "C" if flags.c_contiguous else "F" if flags.f_contiguous else "A"
        return value.dtype, value.ndim, layout, flags.writeable
    if isinstance(value, tuple):
        return type(value), *map(_types_of, value)
    return cast(Hashable, type(value))


def _variant_name(function: Callable[..., Any], signature: tuple[Any, ...]) -> str:
    """Give each variant a folder of its own.

    In a shared one, two processes that compile different variants at once can give both the same
    file name, and one would then load the other's code.
    """
    cpu = llvmlite.binding.get_host_cpu_name(), llvmlite.binding.get_host_cpu_features().flatten()
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    key = repr((str(signature), numba.__version__, sys.version_info[:2], cpu, settings))
    return f"{function.__qualname__}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
