"""Mark functions for numba, and keep what it compiles in its own cache."""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, ClassVar, TypeVar, cast

import llvmlite.binding
import numba
import numpy as np
from numba.extending import overload, overload_method

from rbmlm.errors import RbmlmError
from rbmlm.forking import NO_FORK
from rbmlm.kernels.compiler import intrinsics
from rbmlm.kernels.compiler.disk_cache import kernel_folder, source_version

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_INLINED = {**_OPTIONS, "forceinline": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and must not allocate."""

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return compiled.variant_for(arguments)(arguments)

    def entry(arguments: tuple[Any, ...]) -> Any:
        return call(*intrinsics.borrowed(arguments))

    _stand_for(function, call)
    entry.__module__, entry.__qualname__ = function.__module__, f"{function.__name__}_entry"
    compiled = _Kernel(entry)
    vars(call)["variant_for"] = compiled.variant_for
    return cast(Function, call)


def inlined(function: Function) -> Function:
    """Compile a function that kernels share, into each of its callers."""
    from_python = numba.njit(**_OPTIONS)(function)

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        with NO_FORK:  # it may compile
            return from_python(*arguments, **keywords)

    _stand_for(function, call)
    return cast(Function, call)


def _stand_for(function: Callable[..., Any], call: Callable[..., Any]) -> None:
    """Let compiled code that uses `call` get the function itself.

    Unlike with `njit`, numba then builds no way in from Python, which takes long for large tuples.
    """
    typed = functools.wraps(function)(lambda *_, **__: function)
    overload(call, jit_options=_INLINED, strict=False)(typed)


def compiled_method(method: Function) -> Function:
    """Let kernels call this method of a named tuple, or whatever a subclass puts in its place.

    The class is known when a kernel is compiled, so the choice costs nothing when it runs.
    """
    name = method.__name__

    @functools.wraps(method, updated=())  # numba reads the parameters from this
    def choose(owner: Any, *_: Any) -> Any:
        return getattr(owner.instance_class, name, None)

    overload_method(numba.types.BaseNamedTuple, name, jit_options=_INLINED, strict=False)(choose)
    return method


def instruction(name: str) -> Any:
    """Refer to one of the intrinsics."""
    return getattr(intrinsics, name)


def for_fixed_types(function: Function) -> Function:
    """Return a kernel that looks at its arguments' types only once, which saves microseconds.

    Later calls must pass the same types, and contiguous arrays.
    """
    variant: Any = None

    def call(*arguments: Any) -> Any:
        nonlocal variant
        variant = variant or vars(function)["variant_for"](arguments)
        return variant(arguments)

    return cast(Function, call)


class _Kernel:
    """A function's compiled variants, one for each set of argument types."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._variants: dict[Hashable, Callable[..., Any]] = {}

    def variant_for(self, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        key = _types_of(arguments)
        if key not in self._variants:
            with NO_FORK:
                if key not in self._variants:
                    self._variants[key] = _compile(
                        self._function, (numba.typeof(arguments),), _OPTIONS
                    )
        return self._variants[key]


@functools.cache
def compiled_with_gil(function: Callable[..., Any], signature: tuple[Any, ...]) -> Any:
    """Compile a function for one signature, to be called with no look at its arguments' types."""
    with NO_FORK:
        return _compile(function, signature, _OPTIONS | {"nogil": False})


def _compile(
    function: Callable[..., Any], signature: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    if numba.config.DISABLE_JIT:
        raise RbmlmError(
            "NUMBA_DISABLE_JIT is set, but rbmlm's kernels use vector instructions that exist "
            "only in compiled code; unset it"
        )
    with kernel_folder(_package_of(function), _variant_name(function, signature)) as folder:
        if folder:
            try:
                return _cached_in(folder, function, options).compile(signature)
            except (OSError, EOFError, pickle.UnpicklingError):  # a full disk, or a damaged file
                with contextlib.suppress(OSError):
                    for file in folder.iterdir():
                        file.unlink()
    return numba.njit(**options)(function).compile(signature)


def _package_of(function: Callable[..., Any]) -> str:
    return function.__module__.partition(".")[0]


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


class FolderLocator:
    """Points numba's cache at one folder, which unlike with its own locators may be read-only."""

    next_folder: ClassVar[Path]

    def __init__(self, folder: Path, version: str) -> None:
        self._folder, self._version = folder, version

    @classmethod
    def from_function(cls, function: Callable[..., Any], *_: object) -> "FolderLocator":
        """numba calls this when a function is marked with `cache=True`."""
        return cls(cls.next_folder, source_version(_package_of(function)))

    def get_cache_path(self) -> str:
        """Return the folder."""
        return str(self._folder)

    def ensure_cache_path(self) -> None:
        """Do nothing: `kernel_folder` has made and checked the folder."""

    def get_source_stamp(self) -> str:
        """Return what changes with the source. File times would not survive a container's build."""
        return self._version

    def get_disambiguator(self) -> str:
        """Return a part of the files' names."""
        return "kernel"


def _cached_in(folder: Path, function: Callable[..., Any], options: dict[str, Any]) -> Any:
    """Mark a function with `cache=True`, and leave the caches of the user's own code alone."""
    before = numba.config.CACHE_LOCATOR_CLASSES
    FolderLocator.next_folder = folder
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{FolderLocator.__name__}"
    try:
        return numba.njit(cache=True, **options)(function)
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = before
