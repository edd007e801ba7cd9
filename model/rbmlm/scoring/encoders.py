"""Turn users' text into ids. Each class gives the same ids as `Encoder`, and the others are faster.

They rely on text settings that treat each word by itself, whatever stands around it.
"""

import collections

import numpy as np

from rbmlm.arrays import Ints
from rbmlm.errors import InputError
from rbmlm.kernels.word_cache import expand_words, number_new_words
from rbmlm.kernels.words import empty_index
from rbmlm.limits import BOS, EOS, RESERVED_WORDS, UNK
from rbmlm.tables.folded_model import FoldedModel
from rbmlm.tables.vocabulary import MISSING, Encoded, Vocabulary
from rbmlm.text.lines import join_lines
from rbmlm.text.settings import TextSettings
from rbmlm.text.units import WORD_START

CACHED_WORDS = 1 << 18
_BYTES_PER_WORD, _IDS_PER_WORD = 16, 8  # on average. With its slots, a cache then takes 24 MB.


class Encoder:
    """Normalises all of the text, and then looks up its words."""

    def __init__(self, words: Vocabulary, text: TextSettings) -> None:
        self._words, self._text = words, text

    def encode(self, lines: bytes, keep_markers: bool) -> Encoded:
        """Return the ids of UTF-8 lines, each of which ends with a line feed."""
        try:
            if encoded := self._encode_by_word(lines, keep_markers):
                return encoded
        except InputError:  # the text is not UTF-8, and the error must name the sentence
            pass
        return self._words.encode(self._text.normalize(lines), keep_markers)

    def _encode_by_word(self, lines: bytes, keep_markers: bool) -> Encoded | None:
        """Return the ids, or None for text that must be normalised as a whole."""
        return None

    def _encode_words(self, normalized: bytes) -> Encoded | None:
        """Look up a word on each line, unless one has become a marker, whose position matters."""
        words = self._words.encode(normalized, True)
        return None if ((words.ids == BOS) | (words.ids == EOS)).any() else words


class WordEncoder(Encoder):
    """Looks the words up as they are, and normalises only those that it does not find."""

    def _encode_by_word(self, lines: bytes, keep_markers: bool) -> Encoded | None:
        encoded, missed = self._words.encode_and_list_misses(lines, keep_markers)
        if not missed:
            return encoded
        if (normalized := self._text.normalize(missed)) == missed:
            np.maximum(encoded.ids, UNK, out=encoded.ids)
            return encoded
        if not (words := self._encode_words(normalized)) or (words.lengths != 1).any():
            return None
        encoded.ids[encoded.ids == MISSING] = words.ids
        return Encoded.counting_unknown(encoded.ids, encoded.lengths)


class _WordCache:
    """The ids of the raw words that were seen. It starts as a vocabulary of the reserved words."""

    def __init__(self) -> None:
        self._index = empty_index(np.empty(_BYTES_PER_WORD * CACHED_WORDS, np.uint8), CACHED_WORDS)
        self.words = Vocabulary(self._index, np.array([0, CACHED_WORDS]))
        self._ids = np.empty(_IDS_PER_WORD * CACHED_WORDS, np.int32)
        self._starts = np.zeros(CACHED_WORDS + 1, np.int32)  # of each word's ids
        self._rows = self._bytes = 0
        ids = np.full(len(RESERVED_WORDS), MISSING, np.int32)
        self.number(join_lines(list(RESERVED_WORDS)), ids)
        self.keep(Encoded(ids, np.ones_like(ids), ids))

    def number(self, missed: bytes, rows: Ints) -> bytes:
        """Replace each MISSING row. Return the new words, or nothing if they have no room."""
        first, text = self._bytes, np.frombuffer(missed, np.uint8)
        self._rows, self._bytes = number_new_words(self._index, text, rows, self._rows, first)
        return self._index.spellings[first : self._bytes].tobytes()

    def keep(self, new: Encoded) -> bool:
        """Enter the ids of the words that `number` returned, and say whether there was room."""
        starts = self._starts[self._rows - len(new.lengths) : self._rows + 1]
        if starts[0] + len(new.ids) > len(self._ids):
            return False
        starts[1:] = starts[0] + np.cumsum(new.lengths)
        self._ids[starts[0] : starts[-1]] = new.ids
        return True

    def expand(self, rows: Encoded) -> Encoded:
        """Put each word's ids in the place of its row. `rows` is overwritten."""
        sizes = self._starts[1:].take(rows.ids) - self._starts.take(rows.ids)
        ids = np.empty(sizes.sum(), np.int32)
        expand_words(self._starts, self._ids, *rows, ids)
        return rows._replace(ids=ids)


class UnitEncoder(Encoder):
    """Cuts each distinct word into units once, and keeps its ids. A full cache is dropped."""

    def __init__(self, words: Vocabulary, text: TextSettings) -> None:
        super().__init__(words, text)
        self._idle_caches = collections.deque[_WordCache]()  # a thread takes one while it works

    def _encode_by_word(self, lines: bytes, keep_markers: bool) -> Encoded | None:
        try:
            cache = self._idle_caches.pop()
        except IndexError:
            cache = _WordCache()
        rows, missed = cache.words.encode_and_list_misses(lines, keep_markers)
        if WORD_START.encode() in missed or b"s>\n" in missed:  # units, or a stray `<s>` or `</s>`
            self._idle_caches.append(cache)
            return None
        if missed:
            new = cache.number(missed, rows.ids)
            words = new and self._encode_words(self._text.normalize(new))
            if not (words and cache.keep(words)):
                return None
        encoded = cache.expand(rows)
        self._idle_caches.append(cache)
        return encoded


def encoder_for(folded: FoldedModel, text: TextSettings) -> Encoder:
    """Return the fastest encoder that a model's text settings allow."""
    if text.tokenize or text.factors:
        return Encoder(folded.words, text)
    if not text.has_whole_words:
        return UnitEncoder(folded.words, text)
    spellings = folded.index.spellings.tobytes()
    is_normalized = text.normalize(spellings) == spellings  # as in any model that was trained
    return (WordEncoder if is_normalized else Encoder)(folded.words, text)
