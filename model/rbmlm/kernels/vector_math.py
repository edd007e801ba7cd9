"""exp, log, softplus and products that cannot overflow, on the vectors of `simd`."""

import numpy as np

from rbmlm.kernels import simd
from rbmlm.kernels.compiler.jit import inlined
from rbmlm.kernels.simd import (
    Vector,
    distance_below,
    lane_product,
    maximum,
    minimum,
    multiply_high,
    splat,
    splat_short,
)

_LN2 = float(np.log(2))


@inlined
def multiply_in(mantissas: Vector, exponents: Vector, factor: Vector) -> tuple[Vector, Vector]:
    """Extend a running product that cannot overflow, by a factor within e^±87.

    Start from `splat(1), splat(0)`, and take the log at least every 2^20 factors.
    """
    product = mantissas * factor
    return simd.mantissa(product), simd.add_exponents(exponents, product)


@inlined
def log_of_product(mantissas: Vector, exponents: Vector) -> float:
    """Return the log of a running product, over all its lanes."""
    return float(np.log(lane_product(mantissas)) + _LN2 * simd.sum_counters(exponents))


@inlined
def log_of_ratio(above: tuple[Vector, Vector], below: tuple[Vector, Vector]) -> float:
    """Return the log of one running product over another."""
    twos = simd.sum_counters(above[1]) - simd.sum_counters(below[1])
    return float(np.log(lane_product(above[0]) / lane_product(below[0])) + _LN2 * twos)


@inlined
def add_softplus(counters: Vector, x: Vector) -> Vector:
    """Add log(1 + e^x), to within 0.0005, for int16 x in 512ths. Start from `splat(0)`.

    That is max(x, 0) + log(1 + e^−|x|). The second term is fitted by least squares, as a polynomial
    in how far |x| is below 8.26. The counters are in 2^−15, and have room for 1,024 values of x.
    """
    below = distance_below(4228, x) * splat_short(15)
    square = multiply_high(below, below)
    fourth = multiply_high(square, square)
    curve = splat_short(31551) - multiply_high(fourth, splat_short(9318))
    curve = splat_short(4571) + multiply_high(fourth, curve)
    curve = multiply_high(square, splat_short(791) + multiply_high(square, curve))
    counters = simd.add_products(counters, simd.positive_part(x), splat_short(64))
    return simd.add_products(counters, curve, splat_short(1))


@inlined
def softplus_difference(above: Vector, below: Vector) -> float:
    """Return the sum that one set of `add_softplus` counters holds, less that of another."""
    return float(np.int32(simd.sum_counters(above) - simd.sum_counters(below)) * 2.0**-15)


@inlined
def add_byte_softplus(sums: tuple[Vector, Vector], x: Vector) -> tuple[Vector, Vector]:
    """Add log(1 + e^x), to within 0.009, for int8 x in twelfths. Start from two `splat_short(0)`.

    That is max(x, 0) + log(1 + e^−|x|). The second term is piecewise linear in |x|, and its knots
    are fitted by least squares. It is in 360ths, and at most 250, so it is computed in bytes.
    """
    curve = distance_below(6, x) + distance_below(13, x)
    curve = curve + curve + distance_below(22, x) + distance_below(29, x)
    curve = curve + curve + distance_below(40, x) + simd.halved(distance_below(64, x))
    return sums[0] + simd.pair_sums(simd.positive_part(x)), sums[1] + simd.pair_sums(curve)


@inlined
def byte_softplus_difference(above: tuple[Vector, Vector], below: tuple[Vector, Vector]) -> float:
    """Return the value of one of `add_byte_softplus`'s sums, less that of another."""
    counters = simd.add_products(splat(0), above[0] - below[0], splat_short(30))
    counters = simd.add_products(counters, above[1] - below[1], splat_short(1))
    return float(simd.sum_counters(counters) * (1 / 360))


@inlined
def exp(x: Vector, bound: float) -> Vector:
    """Return e^x to about six digits, with x clipped to ±bound, which is at most 87."""
    x = maximum(minimum(x, splat(bound)), splat(-bound))
    twos = simd.nearest(x * splat(1 / _LN2))
    rest = x - twos * splat(_LN2)
    series = splat(1 / 24) + rest * (splat(1 / 120) + rest * splat(1 / 720))
    series = splat(1) + rest * (
        splat(1) + rest * (splat(0.5) + rest * (splat(1 / 6) + rest * series))
    )
    return series * simd.power_of_two(twos)


@inlined
def lane_products(mantissas: Vector, exponents: Vector, log_scale: Vector, bound: float) -> Vector:
    """Return each lane's running product times e^log_scale, clipped to about e^±bound."""
    return mantissas * exp(simd.counters_as_floats(exponents) * splat(_LN2) + log_scale, bound)


@inlined
def log(x: Vector) -> Vector:
    """Return the natural logarithm of positive lanes, to about six decimal places."""
    fraction = simd.mantissa(x)
    z = (fraction - splat(1)) / (fraction + splat(1))  # log m = 2 artanh((m − 1) / (m + 1))
    square = z * z
    series = splat(2 / 7) + square * (splat(2 / 9) + square * splat(2 / 11))
    series = splat(2) + square * (splat(2 / 3) + square * (splat(2 / 5) + square * series))
    return z * series + splat(_LN2) * simd.counters_as_floats(simd.add_exponents(splat(0), x))
