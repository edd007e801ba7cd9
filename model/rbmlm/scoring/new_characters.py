"""Which of a document's characters are new. A repeat costs bits, and earns nothing."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from rbmlm.arrays import Ints, Longs
from rbmlm.kernels.repeats import count_characters, empty_runs
from rbmlm.limits import UNK
from rbmlm.text.units import WORD_START
from rbmlm.text.unspaced import UNSPACED

# A unit is a repeat if it ends a run of so many units that also ended within so many before it.
# The short window lets a book repeat its names. The long run finds a passage that was pasted twice.
SHORT_RUN, SHORT_WINDOW = 4, 128
LONG_RUN, LONG_WINDOW = 32, 16_000
_UNSPACED = re.compile(f"[{UNSPACED}]")


def unit_sizes(units: Sequence[str], are_words: bool) -> Ints:
    """Return the `sizes` that `count_characters` needs for a vocabulary.

    A word's start is a character. An unknown unit, or one with no letter or digit, is never new.
    """
    sizes = np.ones((len(units), 2), np.int32)
    sizes[:, 0] = np.fromiter(map(len, units), np.int32, len(units)) + are_words
    sizes[[at for at, x in enumerate(units) if not (x.isalnum() or _has_letter(x))], 0] *= -1
    if not are_words:  # in a script with no spaces, a word has about two characters
        sizes[:, 1] = [(len(_UNSPACED.findall(x)) + 1) // 2 or x[:1] == WORD_START for x in units]
    sizes[UNK] = -1, 0
    return sizes


def _has_letter(unit: str) -> bool:
    return any(unicodedata.category(each)[0] in "LMN" for each in unit)  # M: vowel signs


def new_characters(units: Ints, lengths: Longs, sizes: Ints) -> Longs:
    """Return the characters, new characters and new words of documents of `lengths` units."""
    counts = np.empty((3, len(lengths)), np.int64)
    short = empty_runs(SHORT_RUN, SHORT_WINDOW, len(units))
    long = empty_runs(LONG_RUN, LONG_WINDOW, int(lengths.max(initial=0)))
    count_characters(np.ascontiguousarray(units), lengths, sizes, short, long, counts)
    return counts
