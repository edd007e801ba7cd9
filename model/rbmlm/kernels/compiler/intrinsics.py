"""The LLVM behind `simd`, through numba's extension interface."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from rbmlm.arrays import LANES


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


_VECTOR = _VectorType()
_I32, _I64, _F32 = ir.IntType(32), ir.IntType(64), ir.FloatType()
_FLOATS, _INTS = ir.VectorType(_F32, LANES), ir.VectorType(_I32, LANES)
_NONE = ir.Constant(ir.IntType(8).as_pointer(), None)  # how compiled code returns None
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def _instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make an intrinsic of a function that emits LLVM. A parameter of None is an array's data."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = [
                context.make_array(actual)(context, builder, value).data if not wanted else value
                for wanted, actual, value in zip(parameters, signature.args, values, strict=True)
            ]
            return emit(builder, *operands)

        def typed(*actual: Any) -> Any:
            chosen = (wanted or given for wanted, given in zip(parameters, actual, strict=True))
            return result(*chosen), generate

        # numba reads the number of arguments from the definition.
        definitions: list[Callable[..., Any]] = [
            lambda _, a: typed(a),
            lambda _, a, b: typed(a, b),
            lambda _, a, b, c: typed(a, b, c),
        ]
        return intrinsic(definitions[len(parameters) - 1])

    return define


def _address(builder: Any, data: Any, index: Any, pointee: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def _call(builder: Any, name: str, result: Any, *operands: Any, **flags: Any) -> Any:
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, operands, **flags)


def _each(number: int) -> Any:
    return ir.Constant(_INTS, [number] * LANES)


@_instruction(_VECTOR, None, types.intp)
def load(builder: Any, data: Any, index: Any) -> Any:
    return builder.load(_address(builder, data, index, _FLOATS), align=4)


@_instruction(types.none, None, types.intp, _VECTOR)
def store(builder: Any, data: Any, index: Any, vector: Any) -> Any:
    builder.store(vector, _address(builder, data, index, _FLOATS), align=4)
    return _NONE


@_instruction(types.uint64, None, types.intp)
def load_eight(builder: Any, data: Any, index: Any) -> Any:
    return builder.load(_address(builder, data, index, _I64), align=1)


@_instruction(types.none, None, types.intp)
def prefetch(builder: Any, data: Any, index: Any) -> Any:
    address = _address(builder, data, index, ir.IntType(8))
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))
    return _NONE


@_instruction(types.intp, types.uint64)
def trailing_zeros(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, ir.IntType(1)(0))


@_instruction(_VECTOR, types.float32)
def splat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.Constant(_FLOATS, None), number, _I32(0))
    return builder.shuffle_vector(first, first, _each(0))


@_instruction(_VECTOR, _VECTOR, _VECTOR)
def minimum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", right, left), right, left)


@_instruction(_VECTOR, _VECTOR, _VECTOR)
def maximum(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", right, left), right, left)


def _reduction(name: str, neutral: float) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        function = f"llvm.vector.reduce.{name}.v{LANES}f32"
        return _call(builder, function, _F32, _F32(neutral), vector, fastmath=("reassoc",))

    return _instruction(types.float32, _VECTOR)(emit)


lane_sum, lane_product = _reduction("fadd", -0.0), _reduction("fmul", 1.0)


@_instruction(_VECTOR, _VECTOR)
def mantissa(builder: Any, vector: Any) -> Any:
    fraction = builder.and_(builder.bitcast(vector, _INTS), _each((1 << _MANTISSA_BITS) - 1))
    return builder.bitcast(builder.or_(fraction, _each(_EXPONENT_BIAS << _MANTISSA_BITS)), _FLOATS)


@_instruction(_VECTOR, _VECTOR, _VECTOR)
def add_exponents(builder: Any, counters: Any, vector: Any) -> Any:
    """The counters are int32 lanes that travel in a float vector."""
    biased = builder.lshr(builder.bitcast(vector, _INTS), _each(_MANTISSA_BITS))
    exponents = builder.sub(biased, _each(_EXPONENT_BIAS))
    return builder.bitcast(builder.add(builder.bitcast(counters, _INTS), exponents), _FLOATS)


@_instruction(types.int32, _VECTOR)
def sum_exponents(builder: Any, counters: Any) -> Any:
    name = f"llvm.vector.reduce.add.v{LANES}i32"
    return _call(builder, name, _I32, builder.bitcast(counters, _INTS))


@_instruction(_VECTOR, _VECTOR)
def exponents_as_floats(builder: Any, counters: Any) -> Any:
    return builder.sitofp(builder.bitcast(counters, _INTS), _FLOATS)


@_instruction(_VECTOR, _VECTOR)
def nearest(builder: Any, vector: Any) -> Any:
    return _call(builder, f"llvm.rint.v{LANES}f32", _FLOATS, vector)


@_instruction(_VECTOR, _VECTOR)
def power_of_two(builder: Any, whole: Any) -> Any:
    biased = builder.add(builder.fptosi(whole, _INTS), _each(_EXPONENT_BIAS))
    return builder.bitcast(builder.shl(biased, _each(_MANTISSA_BITS)), _FLOATS)


def _define_operator(opcode: str, *functions: Callable[[Any, Any], Any]) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, opcode)(left, right, flags=("contract",))

    apply = _instruction(_VECTOR, _VECTOR, _VECTOR)(emit)
    for function in functions:
        overload(function, jit_options={"forceinline": True}, strict=False)(
            lambda a, b: (lambda a, b: apply(a, b)) if a == b == _VECTOR else None
        )


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
_define_operator("fdiv", operator.truediv)


def _item(_: Any, numbers: Any, index: Any) -> Any:
    """Return numbers[index] of a tuple. numba's way is a branch, which can stop loops unrolling."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.Constant(ir.VectorType(_I64, len(numbers)), None)
        for at in range(len(numbers)):
            vector = builder.insert_element(vector, builder.extract_value(values[0], at), _I32(at))
        return builder.extract_element(vector, values[1])

    return types.uint64(numbers, types.uint64), generate


item = intrinsic(_item)


def _without_owners(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        at = context.data_model_manager[kind].get_field_position("meminfo")
        return builder.insert_value(value, ir.Constant(value.type.elements[at], None), at)
    for at, part in enumerate(kind if isinstance(kind, types.BaseTuple) else ()):
        inner = _without_owners(context, builder, part, builder.extract_value(value, at))
        value = builder.insert_value(value, inner, at)
    return value


def _borrow(_: Any, kind: Any) -> Any:
    """Return nested tuples with their arrays as `numba.carray` gives them: with no owner.

    The caller holds them for the whole call. Counting their references would otherwise take up to
    four fifths of a kernel's time.
    """
    return kind(kind), lambda context, builder, _, values: _without_owners(
        context, builder, kind, values[0]
    )


borrowed = intrinsic(_borrow)
