"""Count the characters of each document that are not repeats."""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Bits, Ints, Longs
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.ngram_weights import GOLDEN_RATIO

_HEADS_PER_UNIT = 16  # so that nearly all chains are empty, and their branch is predicted
_HEAD_SHIFT = np.uint64(40)


class Runs(NamedTuple):
    """The hashes of the runs of `size` units that ended in the last `window` units.

    As in zlib, runs with the same head are chained from the newest to the oldest.
    """

    size: int
    window: int
    oldest_factor: np.uint64  # what the unit that leaves a run has been multiplied by
    heads: Ints  # the position of the newest run
    earlier: Ints  # a ring: for each position, the next in its chain
    hashes: Bits  # a ring


def empty_runs(size: int, window: int, units: int) -> Runs:
    """Return tables for a batch of so many units."""
    ring = 1 << min(window, units).bit_length()
    factor = np.uint64(pow(int(GOLDEN_RATIO), size + 1, 1 << 64))
    heads = np.full(_HEADS_PER_UNIT * ring, -1, np.int32)
    return Runs(size, window, factor, heads, np.empty(ring, np.int32), np.empty(ring, np.uint64))


@inlined
def _rolled(runs: Runs, before: np.uint64, units: Ints, start: int, at: int) -> np.uint64:
    """Return the hash of the run that ends at `at`, from that of the run before it."""
    oldest = units[np.uint64(at - runs.size)] + 1 if at - runs.size >= start else 0
    grown = (before + np.uint64(units[np.uint64(at)] + 1)) * GOLDEN_RATIO
    return np.uint64(grown - np.uint64(oldest) * runs.oldest_factor)


@inlined
def _add_run(runs: Runs, run: np.uint64, start: int, at: int) -> bool:
    """Enter the run that ends at `at`, and say whether its document had it within the window."""
    head, ring = (run >> _HEAD_SHIFT) & np.uint64(len(runs.heads) - 1), len(runs.hashes) - 1
    other = runs.earlier[np.uint64(at & ring)] = runs.heads[head]
    runs.heads[head], runs.hashes[np.uint64(at & ring)] = at, run
    while other >= max(start, at - runs.window):
        if runs.hashes[np.uint64(other & ring)] == run:
            return True
        other = runs.earlier[np.uint64(other & ring)]
    return False


@kernel
def count_characters(
    units: Ints, lengths: Longs, sizes: Ints, short: Runs, long: Runs, counts: Longs
) -> None:
    """Write each document's characters, new characters and new words to the rows of `counts`.

    `sizes` has a row for each unit: its characters, as a negative number if they are never new;
    and the number of words that start in it. Those count once a new character follows.
    """
    start = 0
    for document, length in enumerate(lengths):
        short_run = long_run = np.uint64(0)
        characters = new = words = started = 0
        for at in range(start, start + length):
            short_run = _rolled(short, short_run, units, start, at)
            is_repeat = _add_run(short, short_run, start, at)
            if length > short.window:  # or any long repeat is also a short one
                long_run = _rolled(long, long_run, units, start, at)
                is_repeat |= _add_run(long, long_run, start, at)
            unit = np.uint64(units[np.uint64(at)])
            size, started = sizes[unit, 0], max(started, sizes[unit, 1])
            is_new = (size > 0) & (not is_repeat)
            characters, new = characters + abs(size), new + size * is_new
            words, started = words + started * is_new, started * (size < 0)
        counts[0, document], counts[1, document], counts[2, document] = characters, new, words
        start += length
