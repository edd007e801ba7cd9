"""Hashed n-gram weights during training: a table [2^n, 3] of a tag, a weight and an Adagrad sum.

The first n-gram of the corpus that hashes to a free entry keeps it. Frequent n-grams tend to come
early, so a small table holds mostly those. An n-gram with no entry has weight 0.

A history gets an entry only if its shorter endings had one before, which keeps out most of those
that never recur. A word gets an entry only after a history that has one, so nothing needs to be
looked up after a new history. The other lookups of a minibatch are listed first and then made in
one loop, in which the processor waits for many of them at once.
"""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Bits, Flags, Floats, Ints
from rbmlm.kernels.compiler.jit import inlined
from rbmlm.kernels.ngram_weights import ANY_WORD, ngram_slot, ngram_tag
from rbmlm.kernels.simd import opaque, prefetch

TAG, WEIGHT, SUM = range(3)
MAX_WEIGHT = 15.0  # fits the model file's 16 bits
NO_ENTRY = -1
PREFETCH_AHEAD = 24  # lookups
_SUM_SCALE = 0.1  # lets the sums start from the same value as the rows' do


class Lookups(NamedTuple):
    """One thread's scratch space."""

    keys: Bits  # [positions, hashed order − 1]: the hashes of each history's endings
    own: Ints  # [same shape]: their own entries, or NO_ENTRY
    is_new: Flags  # [same shape]: whether that entry has just been taken
    entries: Ints  # [lookups + PREFETCH_AHEAD]: where to look, and later where there were weights
    tags: Floats  # [lookups]
    picks: Ints  # [lookups]: whose weight each is


@inlined
def prefetch_history(table: Floats, key: np.uint64) -> None:
    """Prefetch a history's own entry, which is seldom in the processor's cache."""
    prefetch(table, int(np.int64(ngram_slot(key, ANY_WORD, len(table)))) * table.shape[1])


@inlined
def find_histories(table: Floats, lookups: Lookups, position: int, learn: bool) -> float:
    """Find or take the entries of a history's endings, and return the sum of their weights."""
    total, may_take = np.float32(0), learn
    for back in range(lookups.keys.shape[1]):
        where = np.uint64(position), np.uint64(back)
        at = ngram_slot(lookups.keys[where], ANY_WORD, len(table))
        tag = np.float32(ngram_tag(lookups.keys[where]))
        lookups.is_new[where] = may_take and table[at, TAG] == 0
        may_take &= table[at, TAG] == tag
        if lookups.is_new[where]:
            table[at, TAG] = tag
        lookups.own[where] = np.int64(at) if table[at, TAG] == tag else NO_ENTRY
        total += table[at, WEIGHT] * np.float32(table[at, TAG] == tag)
    return float(total)


@inlined
def list_lookups(
    table: Floats,
    lookups: Lookups,
    position: int,
    words: Ints,
    first: int,
    stop: int,
    count: int,
    are_true: bool,
) -> int:
    """Add a position's picks [first, stop) to a list of `count`, and return its new length."""
    for back in range(lookups.keys.shape[1]):
        where = np.uint64(position), np.uint64(back)
        if lookups.own[where] != NO_ENTRY and (are_true or not lookups.is_new[where]):
            key = lookups.keys[where]
            for pick in range(first, stop):
                to = np.uint64(count)
                lookups.entries[to] = ngram_slot(key, words[np.uint64(opaque(pick))], len(table))
                lookups.tags[to], lookups.picks[to] = ngram_tag(key), pick
                count += 1
    return count


@inlined
def look_up(table: Floats, lookups: Lookups, count: int, taking: int, sums: Floats) -> int:
    """Add the weights to their picks' sums. Keep only those found in the list, and count them.

    The first `taking` lookups take their entry, if it is free.
    """
    found = 0
    for number in range(count):
        prefetch(table, lookups.entries[np.uint64(number + PREFETCH_AHEAD)] * table.shape[1])
        at, tag = np.uint64(lookups.entries[np.uint64(number)]), lookups.tags[np.uint64(number)]
        if number < taking and table[at, TAG] == 0:
            table[at, TAG] = tag
        lookups.entries[np.uint64(found)] = at
        lookups.picks[np.uint64(found)] = lookups.picks[np.uint64(number)]
        found += table[at, TAG] == tag
    for number in range(found):
        at = np.uint64(lookups.entries[np.uint64(number)])
        sums[np.uint64(lookups.picks[np.uint64(number)])] += table[at, WEIGHT]
    return found


@inlined
def update_entry(table: Floats, entry: int, gradient: float, rate: float) -> None:
    """Take an Adagrad step on a weight."""
    at, slope, limit = np.uint64(entry), np.float32(gradient), np.float32(MAX_WEIGHT)
    table[at, SUM] += np.float32(_SUM_SCALE) * slope * slope
    weight = table[at, WEIGHT] - np.float32(rate) * slope / np.sqrt(table[at, SUM])
    table[at, WEIGHT] = max(-limit, min(weight, limit))
