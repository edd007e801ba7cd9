"""The hash table of a likelihood model's n-gram weights. docs/model.md has the hash function."""

import numpy as np

from rbmlm.arrays import Shorts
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


@inlined
def stored_weight(entry: int, key: np.uint64) -> int:
    """Return the weight in a slot's 32 bits, or 0 if the slot belongs to another history."""
    return (entry >> 16) * (entry & 0xFFFF == ngram_tag(key))


def one_word_history_weights(direct: Shorts, words: int) -> Shorts:
    """Return the weight of each history of one word, by the word's id.

    In the hash table each has a cache line to itself. Here the frequent words' share a few.
    """
    if not len(direct):
        return np.zeros(words, np.int16)
    keys = np.arange(1, words + 1, dtype=np.uint64) * GOLDEN_RATIO
    keys ^= keys >> np.uint64(32)
    tags, weights = direct[(keys + np.uint64(ANY_WORD)) % np.uint64(len(direct))].T
    return np.asarray(weights * (tags == (keys >> np.uint64(49) | np.uint64(1))), np.int16)
