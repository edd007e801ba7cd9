"""Explicit 64-byte vectors for kernels, and the other instructions that numba lacks.

A vector has 16 float32 lanes, or 32 int16 or 64 int8 lanes, in which `+` wraps around. LLVM maps it
to one AVX-512 register, two AVX2 ones or four NEON ones. Loads and stores take a flat index into a
C-contiguous array, and check no bounds.

Each function here emits LLVM. Kernels call it without its first argument, `builder`.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.extending import models, overload, register_model

from rbmlm.arrays import BYTE_LANES, LANES, SHORT_LANES
from rbmlm.kernels.compiler.internals import I32, I64, INLINE_OPTIONS, NONE, call, emits

Vector: TypeAlias = Any  # exists only in compiled code


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: Any) -> None:
        super().__init__(name=str(lanes))
        self.lanes = lanes


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.lanes)


_F32 = ir.FloatType()
_FLOATS, _INTS = ir.VectorType(_F32, LANES), ir.VectorType(I32, LANES)
_SHORTS, _WIDENED = ir.VectorType(ir.IntType(16), SHORT_LANES), ir.VectorType(I32, SHORT_LANES)
_BYTES = ir.VectorType(ir.IntType(8), BYTE_LANES)
_FLOAT, _SHORT, _BYTE = map(_VectorType, (_FLOATS, _SHORTS, _BYTES))
_OF_ELEMENT = {types.float32: _FLOAT, types.int16: _SHORT, types.int8: _BYTE}
_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127


def _address(builder: Any, data: Any, index: Any, pointee: Any) -> Any:
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def _repeated(builder: Any, number: Any, lanes: int) -> Any:
    empty, zeros = (ir.VectorType(each, lanes)(None) for each in (number.type, I32))
    first = builder.insert_element(empty, number, I32(0))
    return builder.shuffle_vector(first, first, zeros)


def _define_operator(vector: Any, opcode: str, *functions: Any) -> None:
    flags = ("contract",) if vector is _FLOAT else ()  # lets LLVM fuse a multiply and an add
    apply = emits(vector, vector, vector)(
        lambda builder, left, right: getattr(builder, opcode)(left, right, flags=flags)
    )
    for function in functions:
        overload(function, jit_options=INLINE_OPTIONS, strict=False)(
            lambda a, b: (lambda a, b: apply(a, b)) if a == b == vector else None
        )


_define_operator(_FLOAT, "fadd", operator.add, operator.iadd)
_define_operator(_FLOAT, "fsub", operator.sub, operator.isub)
_define_operator(_FLOAT, "fmul", operator.mul, operator.imul)
_define_operator(_FLOAT, "fdiv", operator.truediv)
_define_operator(_SHORT, "add", operator.add)
_define_operator(_SHORT, "sub", operator.sub)
_define_operator(_SHORT, "mul", operator.mul)
_define_operator(_BYTE, "add", operator.add)


@emits(lambda array, _: _OF_ELEMENT[array.dtype], None, types.intp)
def load(builder: Any, data: Any, index: Any) -> Vector:
    """Load a vector of the array's type."""
    (lanes,) = (each for each in (_FLOATS, _SHORTS, _BYTES) if each.element == data.type.pointee)
    return builder.load(_address(builder, data, index, lanes), align=1)


@emits(_SHORT, None, types.intp)
def load_as_shorts(builder: Any, data: Any, index: Any) -> Vector:
    """Load 32 int8 or int16 numbers as an int16 vector."""
    lanes = ir.VectorType(data.type.pointee, SHORT_LANES)
    return builder.sext(builder.load(_address(builder, data, index, lanes), align=1), _SHORTS)


@emits(types.none, None, types.intp, None)
def store(builder: Any, data: Any, index: Any, vector: Vector) -> Any:
    """Store a vector."""
    builder.store(vector, _address(builder, data, index, vector.type), align=1)
    return NONE


@emits(types.uint64, None, types.intp)
def load_eight(builder: Any, data: Any, index: Any) -> Any:
    """Load eight bytes as one number."""
    return builder.load(_address(builder, data, index, I64), align=1)


@emits(types.none, None, types.intp)
def prefetch(builder: Any, data: Any, index: Any) -> Any:
    """Start to bring an element into the processor's cache."""
    byte = _address(builder, data, index, ir.IntType(8))
    call(builder, "llvm.prefetch.p0", ir.VoidType(), byte, I32(0), I32(3), I32(1))
    return NONE


@emits(types.intp, None)
def element_size(_: Any, data: Any) -> Any:
    """Return the bytes in an array's element, as a constant."""
    return I64(getattr(data.type.pointee, "width", 32) // 8)


@emits(types.intp, types.intp)
def opaque(builder: Any, number: Any) -> Any:
    """Return the argument, but hide that from the optimiser.

    A loop that counts through it stays as it is written. LLVM would unroll and vectorise the loop
    for thousands of iterations, which costs more than the few that it has.
    """
    nothing = ir.InlineAsm(ir.FunctionType(I64, [I64]), "", "=r,0")
    return builder.call(nothing, [number], attrs=("readnone", "nounwind"))


@emits(types.intp, types.uint64)
def trailing_zeros(builder: Any, bits: Any) -> Any:
    """Count the zero bits below the lowest one bit, or return 64."""
    return builder.cttz(bits, ir.IntType(1)(0))


@emits(types.intp, None, types.intp)
def item(builder: Any, numbers: Any, index: Any) -> Any:
    """Return numbers[index] of a tuple. numba's way is a branch, which stops loops unrolling."""
    vector = ir.VectorType(I64, len(numbers.type))(None)
    for at in range(len(numbers.type)):
        vector = builder.insert_element(vector, builder.extract_value(numbers, at), I32(at))
    return builder.extract_element(vector, index)


@emits(lambda *kinds: kinds[3], None, types.intp, types.intp, None)
def scaled_sums(builder: Any, data: Any, first: Any, scale: Any, numbers: Any) -> Any:
    """Return the tuple of data[first + i] × scale + numbers[i], which can stay in registers."""
    for at in range(len(numbers.type)):
        element = builder.load(builder.gep(data, [builder.add(first, I64(at))]))
        scaled = builder.mul(builder.sext(element, I64), scale)
        total = builder.add(scaled, builder.extract_value(numbers, at))
        numbers = builder.insert_value(numbers, total, at)
    return numbers


@emits(_FLOAT, types.float32)
def splat(builder: Any, number: Any) -> Vector:
    """Return a float vector with one number in every lane."""
    return _repeated(builder, number, LANES)


@emits(_FLOAT, _FLOAT, _FLOAT)
def minimum(builder: Any, left: Vector, right: Vector) -> Vector:
    """Return the smaller of each pair of lanes."""
    return builder.select(builder.fcmp_ordered("<", right, left), right, left)


@emits(_FLOAT, _FLOAT, _FLOAT)
def maximum(builder: Any, left: Vector, right: Vector) -> Vector:
    """Return the larger of each pair of lanes."""
    return builder.select(builder.fcmp_ordered(">", right, left), right, left)


def _reduction(name: str, neutral: float) -> Callable[[Vector], float]:
    def emit(builder: Any, vector: Vector) -> Any:
        function = f"llvm.vector.reduce.{name}.v{LANES}f32"
        return call(builder, function, _F32, _F32(neutral), vector, fastmath=("reassoc",))

    return emits(types.float32, _FLOAT)(emit)


lane_sum, lane_product = _reduction("fadd", -0.0), _reduction("fmul", 1.0)


@emits(_FLOAT, _FLOAT)
def nearest(builder: Any, vector: Vector) -> Vector:
    """Round each lane to a whole number."""
    return call(builder, f"llvm.rint.v{LANES}f32", _FLOATS, vector)


@emits(_FLOAT, _FLOAT)
def power_of_two(builder: Any, whole: Vector) -> Vector:
    """Return 2 to the power of whole numbers from −126 to 127."""
    biased = builder.add(builder.fptosi(whole, _INTS), _INTS(_EXPONENT_BIAS))
    return builder.bitcast(builder.shl(biased, _INTS(_MANTISSA_BITS)), _FLOATS)


@emits(_FLOAT, _FLOAT)
def mantissa(builder: Any, vector: Vector) -> Vector:
    """Scale each positive lane by a power of two, into [1, 2)."""
    fraction = builder.and_(builder.bitcast(vector, _INTS), _INTS((1 << _MANTISSA_BITS) - 1))
    return builder.bitcast(builder.or_(fraction, _INTS(_EXPONENT_BIAS << _MANTISSA_BITS)), _FLOATS)


# "Counters" are 16 int32 lanes that are typed as a float vector. `splat(0)` gives zeros.


@emits(_FLOAT, _FLOAT, _FLOAT)
def add_exponents(builder: Any, counters: Vector, vector: Vector) -> Vector:
    """Add the exponents that `mantissa` takes off to counters."""
    biased = builder.lshr(builder.bitcast(vector, _INTS), _INTS(_MANTISSA_BITS))
    exponents = builder.sub(biased, _INTS(_EXPONENT_BIAS))
    return builder.bitcast(builder.add(builder.bitcast(counters, _INTS), exponents), _FLOATS)


@emits(types.int32, _FLOAT)
def sum_counters(builder: Any, counters: Vector) -> Any:
    """Return the sum of all the counters."""
    name = f"llvm.vector.reduce.add.v{LANES}i32"
    return call(builder, name, I32, builder.bitcast(counters, _INTS))


@emits(_FLOAT, _FLOAT)
def counters_as_floats(builder: Any, counters: Vector) -> Vector:
    """Convert counters to a float vector."""
    return builder.sitofp(builder.bitcast(counters, _INTS), _FLOATS)


@emits(_SHORT, types.int16)
def splat_short(builder: Any, number: Any) -> Vector:
    """Return an int16 vector with one number in every lane."""
    return _repeated(builder, number, SHORT_LANES)


def _integer_call(builder: Any, name: str, *operands: Any) -> Vector:
    lanes = operands[0].type
    return call(builder, f"llvm.{name}.v{lanes.count}{lanes.element}", lanes, *operands)


@emits(lambda vector: vector, None)
def positive_part(builder: Any, vector: Vector) -> Vector:
    """Return max(vector, 0) of signed integers."""
    return _integer_call(builder, "smax", vector, vector.type(None))


@emits(lambda _, vector: vector, types.intp, None)
def distance_below(builder: Any, limit: Any, vector: Vector) -> Vector:
    """Return max(limit − |vector|, 0) of signed integers."""
    limits = _repeated(builder, builder.trunc(limit, vector.type.element), vector.type.count)
    sizes = _integer_call(builder, "abs", vector, ir.IntType(1)(0))
    return _integer_call(builder, "usub.sat", limits, sizes)


def _fenced(builder: Any, vector: Vector) -> Vector:
    """Hide from the optimiser where int16 lanes came from, at no cost.

    LLVM uses the processor's own instruction for a widened product only if it has not merged the
    product with the instructions around it.
    """
    floats = builder.bitcast(vector, _FLOATS)
    fenced = call(builder, f"llvm.arithmetic.fence.v{LANES}f32", _FLOATS, floats)
    return builder.bitcast(fenced, _SHORTS)


@emits(_SHORT, _SHORT, _SHORT)
def multiply_high(builder: Any, left: Vector, right: Vector) -> Vector:
    """Return the unsigned product, divided by 2^16."""
    product = builder.mul(builder.zext(left, _WIDENED), builder.zext(right, _WIDENED))
    return _fenced(builder, builder.trunc(builder.lshr(product, _WIDENED(16)), _SHORTS))


@emits(_FLOAT, _FLOAT, _SHORT, _SHORT)
def add_products(builder: Any, counters: Vector, left: Vector, right: Vector) -> Vector:
    """Add two neighbouring signed products to each counter."""
    left, right = _fenced(builder, left), _fenced(builder, right)
    products = builder.mul(builder.sext(left, _WIDENED), builder.sext(right, _WIDENED))
    even, odd = (
        builder.shuffle_vector(products, products, _INTS(list(range(first, SHORT_LANES, 2))))
        for first in (0, 1)
    )
    total = builder.add(builder.bitcast(counters, _INTS), builder.add(even, odd))
    return builder.bitcast(total, _FLOATS)


@emits(_BYTE, _BYTE, _BYTE)
def add_saturating(builder: Any, left: Vector, right: Vector) -> Vector:
    """Add int8 lanes, and clip each sum to the range from −128 to 127."""
    return _integer_call(builder, "sadd.sat", left, right)


@emits(_BYTE, _BYTE)
def halved(builder: Any, vector: Vector) -> Vector:
    """Halve unsigned bytes, rounding down."""
    return builder.lshr(vector, _BYTES(1))


@emits(_SHORT, _BYTE)
def pair_sums(builder: Any, vector: Vector) -> Vector:
    """Add each two neighbouring unsigned bytes."""
    pairs = builder.bitcast(vector, _SHORTS)
    return builder.add(builder.and_(pairs, _SHORTS(0xFF)), builder.lshr(pairs, _SHORTS(8)))


@emits(types.uint64, None, types.intp, types.uint8)
def equal_bytes(builder: Any, data: Any, index: Any, byte: Any) -> Any:
    """Return a bit for each of 64 bytes, the lowest first, which is set if it equals `byte`."""
    text = builder.load(_address(builder, data, index, _BYTES), align=1)
    return builder.bitcast(
        builder.icmp_unsigned("==", text, _repeated(builder, byte, BYTE_LANES)), I64
    )
