"""Everything that relies on parts of numba that its manual does not cover.

Those are the option `_nrt`; `numba.core`'s `cgutils` and `JITCodeLibrary`; the target context's
`make_array`, `data_model_manager`, `get_value_type`, `get_data_type` and `get_abi_sizeof`; the
fields of an array's data model; the result of `Dispatcher.compile`; a cache locator's methods;
and a cache's `_load_overload`.

CI tests numba 0.62, the oldest that pyproject.toml allows, and 0.68, that of requirements.lock.
"""

import functools
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, compiler
from numba.extending import NativeValue, box, intrinsic, models, register_model, unbox

I32, I64, BYTE_POINTER = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()
NONE = BYTE_POINTER(None)  # how compiled code returns None
PINNED_BYTES = 4096  # room for a pinned value's array descriptors, not for their elements
_LOADED: list[Any] = []  # keeps the code of entry points alive


class _LinkOnlyLibrary(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Keeps a function as LLVM IR, for its callers to inline.

    numba would optimise it and make machine code at each level of calls, and never run that code.
    """

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class _LinkOnlyCompiler(compiler.Compiler):  # type: ignore[misc]
    def __init__(self, typing: Any, target: Any, _: Any, *others: Any) -> None:
        super().__init__(typing, target, _LinkOnlyLibrary(target.codegen(), "inlined"), *others)


# Without numba's runtime (`_nrt`), kernels cannot allocate, and do not count references to arrays.
# Counting would take up to four fifths of their time.
OPTIONS = {"_nrt": False, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
INLINE_OPTIONS = {**OPTIONS, "forceinline": True, "pipeline_class": _LinkOnlyCompiler}


def emits(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make a numba intrinsic of a function that takes an IR builder and LLVM operands.

    An array reaches the function as a pointer to its data. `parameters` are numba types, or None
    for any type. `result` is a numba type, or a function from the arguments' types to one.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = map(functools.partial(_operand, context, builder), signature.args, values)
            return emit(builder, *operands)

        @functools.wraps(emit)  # numba reads the number of arguments from this
        def typed(_: Any, *given: Any) -> Any:
            chosen = (wanted or each for wanted, each in zip(parameters, given, strict=True))
            returned = result if isinstance(result, types.Type) else result(*given)
            return returned(*chosen), generate

        return intrinsic(typed)

    return define


def _operand(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, value).data
    return value


def call(builder: Any, name: str, result: Any, *operands: Any, **flags: Any) -> Any:
    """Emit a call of one of LLVM's intrinsic functions, or of Python's C functions."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, operands, **flags)


def _array_at(context: Any, builder: Any, kind: Any, data: Any, length: Any) -> Any:
    """Return a flat array over memory that something else owns."""
    fields, size = context.data_model_manager[kind], I64(kind.dtype.bitwidth // 8)
    shape, strides = (cgutils.pack_array(builder, [each]) for each in (length, size))
    array = ir.Constant(fields.get_value_type(), None)
    parts = {"nitems": length, "itemsize": size, "data": data, "shape": shape, "strides": strides}
    for name, part in parts.items():
        array = builder.insert_value(array, part, fields.get_field_position(name))
    return array


def _on_stack(_: Any, number_class: Any, size: Any) -> Any:
    """Return an uninitialised array of a constant size, which lasts until the function returns."""
    if not isinstance(size, types.IntegerLiteral):
        return None
    kind = types.Array(number_class.instance_type, 1, "C")

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        data = cgutils.alloca_once(builder, context.get_data_type(kind.dtype), size.literal_value)
        return _array_at(context, builder, kind, data, I64(size.literal_value))

    return kind(number_class, size), generate


class PinnedType(types.Opaque):  # type: ignore[misc]
    """The address at which `pin` has stored a value of some type. Python passes it as an int."""

    def __init__(self, kind: Any) -> None:
        super().__init__(name=f"pinned {kind}")
        self.kind = kind

    @property
    def key(self) -> Any:
        """What numba tells types apart by."""
        return self.kind


def _pin(_: Any, memory: Any, kind: Any) -> Any:
    """Store a value, in the form that compiled code uses, in an array of PINNED_BYTES."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        data, value = _operand(context, builder, memory, values[0]), values[1]
        if context.get_abi_sizeof(value.type) > PINNED_BYTES:
            raise TypeError(f"{kind} is too large to be pinned")
        builder.store(value, builder.bitcast(data, value.type.as_pointer()))
        return NONE

    return types.none(memory, kind), generate


def _pinned_value(_: Any, pinned: Any) -> Any:
    """Load the value that `pin` stored."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = context.get_value_type(pinned.kind).as_pointer()
        return builder.load(builder.bitcast(values[0], pointer))

    return pinned.kind(pinned), generate


on_stack = intrinsic(prefer_literal=True)(_on_stack)
pin, pinned_value = intrinsic(_pin), intrinsic(_pinned_value)


class BufferType(types.Array):  # type: ignore[misc]
    """The UTF-8 of a `str`, or the content of a `bytes`, as an array with nothing copied."""

    def __init__(self, python_type: str) -> None:
        super().__init__(types.uint8, 1, "C", readonly=True, name=f"buffer of {python_type}")
        self.python_type = python_type

    @property
    def key(self) -> Any:
        """What numba tells types apart by."""
        return self.python_type


def _unbox_buffer(kind: Any, python_object: Any, c: Any) -> Any:
    size = cgutils.alloca_once(c.builder, I64)
    if kind.python_type == "str":
        data = call(c.builder, "PyUnicode_AsUTF8AndSize", BYTE_POINTER, python_object, size)
    else:
        found = cgutils.alloca_once_value(c.builder, NONE)
        call(c.builder, "PyBytes_AsStringAndSize", I32, python_object, found, size)
        data = c.builder.load(found)
    array = _array_at(c.context, c.builder, kind, data, c.builder.load(size))
    return NativeValue(array, is_error=cgutils.is_null(c.builder, data))


class _NewObjectType(types.Opaque):  # type: ignore[misc]
    """A Python object that a kernel has made, and must return."""


@emits(_NewObjectType("new object"), None, types.intp)
def new_bytes(builder: Any, data: Any, size: Any) -> Any:
    """Return the first bytes of an array as a Python `bytes`. The kernel must hold the GIL."""
    start = builder.bitcast(data, BYTE_POINTER)
    return call(builder, "PyBytes_FromStringAndSize", BYTE_POINTER, start, size)


register_model(PinnedType)(models.OpaqueModel)
register_model(_NewObjectType)(models.OpaqueModel)
register_model(BufferType)(models.ArrayModel)
unbox(PinnedType)(lambda _, number, c: NativeValue(c.pyapi.long_as_voidptr(number)))
unbox(BufferType)(_unbox_buffer)
box(_NewObjectType)(lambda _, value, __: value)


class FolderLocator:
    """Points numba's cache at one folder. Unlike with numba's own locators, it may be read-only."""

    folder: ClassVar[Path]  # of the function that is being compiled

    @classmethod
    def from_function(cls, *_: object) -> "FolderLocator":
        """numba calls this when a function is marked with `cache=True`."""
        return cls()

    def get_cache_path(self) -> str:
        """Return the folder."""
        return str(self.folder)

    def ensure_cache_path(self) -> None:
        """Do nothing: `kernel_folder` has made and checked the folder."""

    def get_source_stamp(self) -> str:
        """Return a constant, since the folder's name already depends on the source."""
        return ""

    def get_disambiguator(self) -> str:
        """Return a part of the files' names."""
        return "kernel"


def entry_point(
    function: Callable[..., Any], signature: Any, options: dict[str, Any], folder: Path | None
) -> Any:
    """Compile a function, or load it from a cache folder. Call it in one thread at a time.

    The result does not check the types of its arguments.
    """
    users_locators = numba.config.CACHE_LOCATOR_CLASSES
    try:
        if folder:
            FolderLocator.folder = folder
            numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.{FolderLocator.__name__}"
        dispatcher = numba.njit(cache=bool(folder), **options)(function)
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = users_locators
    # `compile` would first import all of numba's compiler, and scipy if it is there. That takes a
    # third of a short command's time, and code from the cache needs none of it.
    if folder and (cached := dispatcher._cache._load_overload(signature, dispatcher.targetctx)):
        _LOADED.append(cached)
        return cached.entry_point
    return dispatcher.compile(signature)
