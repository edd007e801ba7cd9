"""Compile kernels with numba, and keep the machine code between runs.

numba's own cache misses changes to a callee in another file, fails where no folder is
writable, and spends most of a short run importing the compiler. This one does none of these.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, compiler, serialize
from numba.core.runtime import rtsys

from rbmlm.errors import RbmlmError
from rbmlm.files import atomic_write, default_cache_dir

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels never allocate, so they need no reference counts, which threads would fight over.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and must not allocate."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = _MachineCodeCache(function)
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Compile a piece that kernels share, into each of its callers."""
    return cast(Function, numba.njit(forceinline=True, **_OPTIONS)(function))


def kernel_dirs() -> list[Path]:
    """Return where compiled kernels are looked for. They are saved in the first writable one."""
    chosen = os.environ.get("RBMLM_KERNEL_DIR")
    return [*([Path(chosen)] if chosen else []), default_cache_dir() / "kernels"]


@functools.cache
def _source_digest(package: str) -> str:
    """Hash all that a package's kernels can call or take constants from."""
    root = Path(sys.modules[package].__path__[0])
    shared = [root / name for name in ("arrays.py", "jit.py", "limits.py")]
    digest = hashlib.sha256()
    for source in [*sorted(root.glob("kernels/*.py")), *filter(Path.exists, shared)]:
        digest.update(source.read_bytes())
    return digest.hexdigest()


class _MachineCodeCache(caching.NullCache):  # type: ignore[misc]
    """One checksummed file for each function, signature, source, compiler and CPU."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def _paths(self, signature: object, codegen: Any) -> list[Path]:
        sources = _source_digest("rbmlm"), _source_digest(self._name.partition(".")[0])
        tools = numba.__version__, sys.implementation.cache_tag, numba.config.BOUNDSCHECK
        key = repr((str(signature), sources, tools, codegen.magic_tuple()))
        name = f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
        return [folder / name for folder in kernel_dirs()]

    def load_overload(self, signature: object, context: Any) -> Any:
        for path in self._paths(signature, context.codegen()):
            with contextlib.suppress(OSError):
                stored = path.read_bytes()
                if len(stored) > 4 and stored[:4] == zlib.crc32(stored[4:]).to_bytes(4):
                    rtsys.initialize(context)
                    return compiler.CompileResult._rebuild(context, *pickle.loads(stored[4:]))
        return None

    def save_overload(self, signature: object, compiled: Any) -> None:
        code = serialize.dumps(compiled._reduce())
        for path in self._paths(signature, compiled.codegen):
            with contextlib.suppress(OSError, RbmlmError):  # at worst, the next run compiles again
                path.parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(path) as file:
                    file.write(zlib.crc32(code).to_bytes(4) + code)
                return
