"""Array types and aligned allocation."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Flags: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]
Shorts: TypeAlias = NDArray[np.int16]
Ints: TypeAlias = NDArray[np.int32]
Longs: TypeAlias = NDArray[np.int64]
Bits: TypeAlias = NDArray[np.uint64]
Numbers: TypeAlias = NDArray[Any]  # floats, or the integers of a quantised model
Tensors: TypeAlias = dict[str, NDArray[Any]]

LANES = 16
SHORT_LANES = 32  # a vector of int16
BYTE_LANES = 64
ALIGNMENT = 64


def whole_vectors(size: int, lanes: int = LANES) -> int:
    """Round a number of elements up to whole vectors."""
    return -(-size // lanes) * lanes


def aligned_zeros(*shape: int, dtype: DTypeLike = np.float32) -> Numbers:
    """Return zeros that start on a cache line."""
    size = math.prod(shape)
    spare = np.zeros(size + ALIGNMENT, dtype)
    skip = -spare.ctypes.data % ALIGNMENT // spare.itemsize
    return spare[skip : skip + size].reshape(shape)


def nested(prefix: str, tensors: Tensors) -> Tensors:
    """Return a part's arrays under the names that they have in the whole."""
    return {prefix + name: tensor for name, tensor in tensors.items()}


def unnested(prefix: str, tensors: Tensors) -> Tensors:
    """Invert `nested`, and leave out all other arrays."""
    return {name[len(prefix) :]: each for name, each in tensors.items() if name.startswith(prefix)}


def run_starts(lengths: NDArray[np.integer[Any]]) -> Longs:
    """Return where runs of these lengths start, if they lie end to end."""
    starts: Longs = np.cumsum(lengths, dtype=np.int64) - lengths
    return starts
