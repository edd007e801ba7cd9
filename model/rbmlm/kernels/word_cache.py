"""Replace the words of sentences by the ids of their units."""

import numpy as np

from rbmlm.arrays import Ints
from rbmlm.kernels.compiler.jit import kernel
from rbmlm.kernels.simd import opaque
from rbmlm.limits import UNK


@kernel
def expand_words(
    starts: Ints, units: Ints, words: Ints, lengths: Ints, unknown_counts: Ints, ids: Ints
) -> None:
    """Write units[starts[w] : starts[w + 1]] to `ids`, for each word w.

    `lengths` come in words, and are left in units.
    """
    read = written = 0
    for line, length in enumerate(lengths):
        first, unknown = written, 0
        for word in words[read : read + length]:
            at = np.int64(starts[np.uint64(word)])
            while at < starts[np.uint64(word + 1)]:
                ids[np.uint64(written)] = unit = units[np.uint64(at)]
                unknown, written, at = unknown + (unit == UNK), written + 1, opaque(at + 1)
        lengths[line], unknown_counts[line], read = written - first, unknown, read + length
