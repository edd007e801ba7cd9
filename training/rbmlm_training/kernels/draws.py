"""Random numbers: a SplitMix64 stream for each thread, and O(1) draws from alias tables."""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Bits, Doubles, Floats, Ints
from rbmlm.kernels.compiler.jit import inlined, kernel

_STEP = np.uint64(0x9E3779B97F4A7C15)
_MIX_1 = np.uint64(0xBF58476D1CE4E5B9)
_MIX_2 = np.uint64(0x94D049BB133111EB)
_LOW_HALF = np.uint64(0xFFFFFFFF)
_HALF = np.uint64(32)


class AliasTable(NamedTuple):
    """One or more discrete distributions, each over its own range of indices."""

    columns: Bits  # high 32 bits: the probability of keeping this index; low 32 bits: its alias
    log_q: Floats


@inlined
def random_bits(stream: Bits) -> np.uint64:
    """Advance the stream, and return 64 random bits."""
    bits: np.uint64 = stream[0] + _STEP
    stream[0] = bits
    bits = (bits ^ (bits >> np.uint64(30))) * _MIX_1
    bits = (bits ^ (bits >> np.uint64(27))) * _MIX_2
    return bits ^ (bits >> np.uint64(31))


@inlined
def uniform(stream: Bits) -> float:
    """Return a number in [0, 1)."""
    return float(np.int64(random_bits(stream) >> np.uint64(11))) * 2.0**-53


@inlined
def below(stream: Bits, stop: int) -> int:
    """Return a whole number in [0, stop)."""
    return int(np.int64((random_bits(stream) >> _HALF) * np.uint64(stop) >> _HALF))


@inlined
def draw(table: AliasTable, first: int, stop: int, stream: Bits) -> int:
    """Return an index from the distribution over [first, stop)."""
    bits = random_bits(stream)
    index = np.uint64(first) + ((bits >> _HALF) * np.uint64(stop - first) >> _HALF)
    column = table.columns[index]
    return int(np.int64(index if bits & _LOW_HALF < column >> _HALF else column & _LOW_HALF))


@kernel
def pair_columns(mass: Doubles, first: int, stack: Ints, columns: Bits) -> None:
    """Fill `columns` by Vose's method. `mass` has mean 1, and is used up."""
    light, heavy = 0, len(mass)  # two stacks, from either end
    for index in range(len(mass)):
        columns[index] = first + index
        if mass[index] < 1:
            stack[light] = index
            light += 1
        else:
            heavy -= 1
            stack[heavy] = index
    while light > 0 and heavy < len(mass):
        small, large = stack[light - 1], stack[heavy]
        columns[small] = np.uint64(mass[small] * 2.0**32) << _HALF | np.uint64(first + large)
        mass[large] = max(0.0, mass[large] - (1 - mass[small]))
        if mass[large] < 1:
            stack[light - 1] = large
            heavy += 1
        else:
            light -= 1


def alias_table(*distributions: Doubles) -> AliasTable:
    """Return the table for these unnormalised distributions, one after another."""
    columns = np.empty(sum(map(len, distributions)), np.uint64)
    first = 0
    for weights in distributions:
        stack = np.empty(len(weights), np.int32)
        pair_columns(weights / weights.mean(), first, stack, columns[first : first + len(weights)])
        first += len(weights)
    q = np.concatenate([weights / weights.sum() for weights in distributions])
    return AliasTable(columns, np.log(np.maximum(q, 1e-30)).astype(np.float32))
