"""The hash table of a likelihood model's n-gram weights. docs/model.md has the hash function."""

import numpy as np

from rbmlm.kernels.compiler.jit import inlined
from rbmlm.limits import BOS

# The word id under which a history has a weight of its own. `<s>` is never predicted.
ANY_WORD = BOS
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # the multiplier of Fibonacci hashing


@inlined
def extend_history(key: np.uint64, word: int) -> np.uint64:
    """Return the hash of a history that starts one word earlier. An empty history's is 0."""
    key = (key ^ np.uint64(word + 1)) * GOLDEN_RATIO
    return key ^ (key >> np.uint64(32))


@inlined
def ngram_slot(key: np.uint64, word: int, size: int) -> np.uint64:
    """Return the slot of a word's weight after a history. One history's words are adjacent."""
    return (key + np.uint64(word)) & np.uint64(size - 1)


@inlined
def ngram_tag(key: np.uint64) -> int:
    """Return the 15 bits, never all 0, that show which history a slot belongs to."""
    return int(np.int64(key >> np.uint64(49)) | 1)
