"""Explicit 16-lane vectors for numba, as portable LLVM types.

LLVM maps a vector to one AVX-512 register, two AVX2 ones or four NEON ones. Loads and stores
take a flat index into a C-contiguous array, and check no bounds.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from rbmlm.arrays import Bytes, Floats
from rbmlm.kernels.compiler.jit import inlined, instruction


class Vector(Protocol):
    """Sixteen float32 lanes. Exists only inside compiled code."""

    def __add__(self, other: Vector) -> Vector: ...
    def __sub__(self, other: Vector) -> Vector: ...
    def __mul__(self, other: Vector) -> Vector: ...
    def __truediv__(self, other: Vector) -> Vector: ...


load: Callable[[Floats, int], Vector] = instruction("load")
store: Callable[[Floats, int, Vector], None] = instruction("store")
load_eight: Callable[[Bytes, int], np.uint64] = instruction("load_eight")
prefetch: Callable[[Any, int], None] = instruction("prefetch")
item: Callable[[tuple[int, ...], int], np.uint64] = instruction("item")
trailing_zeros: Callable[[np.uint64], int] = instruction("trailing_zeros")
splat: Callable[[float], Vector] = instruction("splat")
minimum: Callable[[Vector, Vector], Vector] = instruction("minimum")
maximum: Callable[[Vector, Vector], Vector] = instruction("maximum")
lane_sum: Callable[[Vector], float] = instruction("lane_sum")
lane_product: Callable[[Vector], float] = instruction("lane_product")
_mantissa: Callable[[Vector], Vector] = instruction("mantissa")
_add_exponents: Callable[[Vector, Vector], Vector] = instruction("add_exponents")
_sum_exponents: Callable[[Vector], int] = instruction("sum_exponents")
_exponents_as_floats: Callable[[Vector], Vector] = instruction("exponents_as_floats")
_nearest: Callable[[Vector], Vector] = instruction("nearest")
_power_of_two: Callable[[Vector], Vector] = instruction("power_of_two")

_LN2 = float(np.log(2))


@inlined
def multiply_in(mantissas: Vector, exponents: Vector, factor: Vector) -> tuple[Vector, Vector]:
    """Extend a running product that cannot overflow, by a factor within e^±87.

    Start from `splat(1), splat(0)`, and take the log at least every 2^20 factors.
    """
    product = mantissas * factor
    return _mantissa(product), _add_exponents(exponents, product)


@inlined
def log_of_product(mantissas: Vector, exponents: Vector) -> float:
    """Return the log of a running product, over all its lanes."""
    return float(np.log(lane_product(mantissas)) + _LN2 * _sum_exponents(exponents))


@inlined
def exp(x: Vector, bound: float) -> Vector:
    """Return e^x to about six digits, with x clipped to ±bound, which is at most 87."""
    x = maximum(minimum(x, splat(bound)), splat(-bound))
    twos = _nearest(x * splat(1 / _LN2))
    rest = x - twos * splat(_LN2)
    series = splat(1 / 24) + rest * (splat(1 / 120) + rest * splat(1 / 720))
    series = splat(1) + rest * (
        splat(1) + rest * (splat(0.5) + rest * (splat(1 / 6) + rest * series))
    )
    result: Vector = series * _power_of_two(twos)
    return result


@inlined
def lane_products(mantissas: Vector, exponents: Vector, log_scale: Vector, bound: float) -> Vector:
    """Return each lane's running product times e^log_scale, clipped to about e^±bound."""
    result: Vector = mantissas * exp(
        _exponents_as_floats(exponents) * splat(_LN2) + log_scale, bound
    )
    return result
