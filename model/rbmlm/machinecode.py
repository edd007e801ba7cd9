"""Keep compiled kernels between runs, and link them again without the compiler.

A file is a CRC-32, a line of JSON with two symbols' names, and numba's object code. There is one
for each function, argument types, source, compiler and CPU.
"""

import contextlib
import ctypes
import functools
import hashlib
import importlib.machinery
import importlib.util
import json
import os
import sys
import zlib
from collections.abc import Callable, Hashable
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from rbmlm.errors import RbmlmError
from rbmlm.files import atomic_write, default_cache_dir


def load(name: str, types: Hashable) -> Callable[..., Any] | None:
    """Return a stored kernel, if there is a sound one."""
    for path in _paths(name, types):
        with contextlib.suppress(OSError):
            stored = path.read_bytes()
            if len(stored) > 4 and stored[:4] == zlib.crc32(stored[4:]).to_bytes(4):
                header, _, code = stored[4:].partition(b"\n")
                return _link(name, code, **json.loads(header))
    return None


def save(name: str, types: Hashable, compiled: Any) -> None:
    """Store a result of numba's compiler. If that fails, the next run just compiles again."""
    library, description = compiled.library, compiled.fndesc
    module = library._final_module
    outside = [
        each.name for each in (*module.functions, *module.global_variables) if each.is_declaration
    ]
    # The linker would end the process over a symbol that it cannot find.
    if library.has_dynamic_globals or not all(map(_can_link, outside)):
        return
    symbols = {
        "wrapper": description.llvm_cpython_wrapper_name,
        "environment": description.env_name,
    }
    content = json.dumps(symbols).encode() + b"\n" + library._get_compiled_object()
    for path in _paths(name, types):
        with contextlib.suppress(OSError, RbmlmError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(path) as file:
                file.write(zlib.crc32(content).to_bytes(4) + content)
            return


def _paths(name: str, types: Hashable) -> list[Path]:
    key = repr((types, _source_digest("rbmlm"), _source_digest(name.partition(".")[0]), _tools()))
    file = f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}"
    chosen = os.environ.get("RBMLM_KERNEL_DIR")
    return [*([Path(chosen, file)] if chosen else []), default_cache_dir() / "kernels" / file]


@functools.cache
def _source_digest(package: str) -> str:
    """Hash all that a package's kernels can call or take constants from."""
    root = Path(sys.modules[package].__path__[0])
    shared = [root / name for name in ("arrays.py", "jit.py", "limits.py", "machinecode.py")]
    digest = hashlib.sha256()
    for source in [*sorted(root.glob("kernels/*.py")), *filter(Path.exists, shared)]:
        digest.update(source.read_bytes())
    return digest.hexdigest()


@functools.cache
def _tools() -> tuple[object, ...]:
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    numba = (_numba_folder() / "_version.py").read_bytes()
    cpu = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return numba, llvmlite.__version__, importlib.machinery.EXTENSION_SUFFIXES[0], settings, cpu


def _numba_folder() -> Path:
    spec: Any = importlib.util.find_spec("numba")
    return Path(spec.origin).parent


@functools.cache
def _extension(name: str) -> ModuleType:
    """Import one of numba's C modules, but not the package around it."""
    full_name = f"numba.{name}"
    if full_name in sys.modules:
        return sys.modules[full_name]
    spec: Any = importlib.machinery.PathFinder.find_spec(full_name, [str(_numba_folder())])
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    sys.modules.pop(full_name, None)  # so that numba, if it comes later, imports it as its own
    return module


@functools.cache
def _helpers() -> dict[str, int]:
    modules = map(_extension, ("_helperlib", "_dynfunc"))
    return {
        f"numba_{name}": address for each in modules for name, address in each.c_helpers.items()
    }


def _can_link(symbol: str) -> bool:
    return symbol.startswith("llvm.") or symbol in _helpers() or hasattr(ctypes.pythonapi, symbol)


def _link(name: str, code: bytes, wrapper: str, environment: str) -> Callable[..., Any]:
    """Each kernel has an engine of its own, since two compilers' symbols may have the same name."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    for symbol, address in _helpers().items():
        llvm.add_symbol(symbol, address)
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    functions, module = _extension("_dynfunc"), sys.modules[__name__]
    globals_holder = functions.Environment(vars(module))
    ctypes.c_void_p.from_address(engine.get_global_value_address(environment)).value = id(
        globals_holder
    )
    entry: Callable[..., Any] = functions.make_function(
        module, name, "", engine.get_function_address(wrapper), globals_holder, (engine,)
    )
    return entry
