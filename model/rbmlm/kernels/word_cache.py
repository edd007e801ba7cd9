"""Number the words that a cache lacks, and replace words by the ids of their units."""

import numpy as np

from rbmlm.arrays import Bytes, Ints
from rbmlm.kernels.compiler.jit import kernel
from rbmlm.kernels.simd import opaque
from rbmlm.kernels.words import WordIndex, fill_slot, find_slot, next_word
from rbmlm.limits import UNK


@kernel
def number_new_words(
    index: WordIndex, missed: Bytes, words: Ints, rows: int, size: int
) -> tuple[int, int]:
    """Put a row in the place of each negative word, whose spelling is the next line of `missed`.

    The index has so many rows, and bytes of spellings. Return the new counts, or zeros if full.
    """
    end = -1
    for at, word in enumerate(words):
        if word < 0:
            start, end = next_word(missed, end + 1, 0, False)
            slot, words[at] = find_slot(index, missed, start, end, 0, rows)
            if words[at] < 0:
                if rows == len(index.starts) or size + end - start >= len(index.spellings):
                    return 0, 0
                for offset, byte in enumerate(missed[start : end + 1]):
                    index.spellings[np.uint64(opaque(size + offset))] = byte
                fill_slot(index, slot, size, size + end - start, rows)
                words[at], rows, size = rows, rows + 1, size + end - start + 1
    return rows, size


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
