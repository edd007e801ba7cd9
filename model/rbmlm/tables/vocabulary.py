"""Look up the words of some lines in a hash table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Bytes, Ints, Longs
from rbmlm.kernels.compiler.jit import for_fixed_types
from rbmlm.kernels.fast_path import Lookup
from rbmlm.kernels.words import WordIndex, encode_lines
from rbmlm.limits import UNK
from rbmlm.text.lines import count_lines

MISSING = -1  # the id of a word that `encode_and_list_misses` did not find


class Encoded(NamedTuple):
    """Sentences as ids."""

    ids: Ints  # [words × factors]
    lengths: Ints  # [sentences], in words
    unknown_counts: Ints  # [sentences]

    @classmethod
    def counting_unknown(cls, ids: Ints, lengths: Ints, factors: int = 1) -> "Encoded":
        """Return sentences with the count of each one's `<unk>` ids."""
        unknown = np.flatnonzero(ids[::factors] == UNK)
        before_end = np.searchsorted(unknown, np.cumsum(lengths, dtype=np.int64))
        return cls(ids, lengths, np.diff(before_end, prepend=0).astype(np.int32))

    def part(self, sentences: slice, ids: slice) -> "Encoded":
        """Return a batch that `split_ids` gave."""
        return Encoded(self.ids[ids], self.lengths[sentences], self.unknown_counts[sentences])


class Vocabulary:
    """The words of all factors. It normalises nothing, and each line must end with a line feed."""

    def __init__(self, index: WordIndex, first_rows: Longs, columns: Sequence[int] = ()) -> None:
        self.lookup = Lookup(index, first_rows, np.array(columns, np.int64) if columns else None)
        self._factors = len(first_rows) - 1
        self._encode_lines = for_fixed_types(encode_lines)

    def encode(self, lines: bytes, keep_markers: bool, missing: int = UNK) -> Encoded:
        """Return the ids of the words. See `encode_lines` for the arguments."""
        return self._encode(lines, keep_markers, missing, np.empty(0, np.uint8))[0]

    def encode_and_list_misses(self, lines: bytes, keep_markers: bool) -> tuple[Encoded, bytes]:
        """Like `encode` with the id MISSING, and also return a line for each word that got it."""
        missed = np.empty(len(lines), np.uint8)
        encoded, size = self._encode(lines, keep_markers, MISSING, missed)
        return encoded, missed[:size].tobytes()

    def _encode(
        self, lines: bytes, keep_markers: bool, missing: int, missed: Bytes
    ) -> tuple[Encoded, int]:
        ids = np.empty(len(lines) // 2 * self._factors, np.int32)
        lengths, unknown_counts = np.empty((2, count_lines(lines)), np.int32)
        text = np.frombuffer(lines, np.uint8)
        written, size = self._encode_lines(
            *self.lookup, text, keep_markers, missing, ids, lengths, unknown_counts, missed
        )
        return Encoded(ids[:written], lengths, unknown_counts), size
