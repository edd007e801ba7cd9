"""A hash table from a source word and a target word to how often they are linked."""

import numpy as np

from rbmlm.arrays import Ints
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.ngram_weights import extend_history

SOURCE, TARGET, COUNT = range(3)  # the columns. A free slot has a count of 0
_MAX_COUNT = 2**31 - 1


def empty_slots(pairs: int) -> Ints:
    """Return a table that stays less than half full with so many pairs."""
    return np.zeros((1 << (2 * pairs).bit_length(), 3), np.int32)


@inlined
def first_slot(slots: Ints, source: int, target: int) -> np.uint64:
    """Return where the search for a pair starts."""
    key = extend_history(extend_history(np.uint64(0), source), target)
    return key & np.uint64(len(slots) - 1)


@inlined
def pair_slot(slots: Ints, source: int, target: int) -> np.uint64:
    """Return a pair's slot, or the free one that it would take."""
    at = first_slot(slots, source, target)
    while slots[at, COUNT] and (slots[at, SOURCE] != source or slots[at, TARGET] != target):
        at = (at + np.uint64(1)) & np.uint64(len(slots) - 1)
    return at


@kernel
def add_pairs(slots: Ints, pairs: Ints) -> int:
    """Add counts [n, 3] to a table with room for them all. Return how many pairs were new."""
    new = 0
    for pair in pairs:
        at = pair_slot(slots, pair[SOURCE], pair[TARGET])
        new += slots[at, COUNT] == 0
        slots[at, SOURCE], slots[at, TARGET] = pair[SOURCE], pair[TARGET]
        slots[at, COUNT] = min(np.int64(slots[at, COUNT]) + pair[COUNT], _MAX_COUNT)
    return new
