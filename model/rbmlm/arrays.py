"""Array types and aligned allocation."""

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Flags: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float32]
Doubles: TypeAlias = NDArray[np.float64]
Shorts: TypeAlias = NDArray[np.int16]
Ints: TypeAlias = NDArray[np.int32]
Longs: TypeAlias = NDArray[np.int64]
Bits: TypeAlias = NDArray[np.uint64]
Tensors: TypeAlias = dict[str, NDArray[Any]]

LANES = 16
ALIGNMENT = 64


def whole_vectors(size: int) -> int:
    """Round a number of floats up to whole vectors."""
    return -(-size // LANES) * LANES


def aligned_zeros(*shape: int) -> Floats:
    """Return float32 zeros that start on a cache line."""
    size = math.prod(shape)
    spare = np.zeros(size + LANES, np.float32)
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
