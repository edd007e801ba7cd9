"""Turn users' text into ids. Each class gives the same ids as `Encoder`, and the others are faster.

They rely on text settings that treat each word by itself, whatever stands around it.
"""

import collections

import numpy as np

from rbmlm.errors import InputError
from rbmlm.kernels.word_cache import expand_words
from rbmlm.kernels.words import empty_index, index_words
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
        ids = np.arange(len(RESERVED_WORDS), dtype=np.int32)
        self.add(join_lines(list(RESERVED_WORDS)), Encoded(ids, np.ones_like(ids), ids))

    def add(self, words: bytes, encoded: Encoded) -> bool:
        """Enter new words, one on each line, and say whether there was room."""
        first, stop = self._rows, self._rows + len(encoded.lengths)
        spellings = self._index.spellings[self._bytes :][: len(words)]
        ids = self._ids[self._starts[first] :][: len(encoded.ids)]
        if stop > CACHED_WORDS or len(spellings) < len(words) or len(ids) < len(encoded.ids):
            return False
        spellings[:], ids[:] = np.frombuffer(words, np.uint8), encoded.ids
        self._starts[first + 1 : stop + 1] = self._starts[first] + np.cumsum(encoded.lengths)
        index_words(self._index, self._bytes, first, stop)
        self._rows, self._bytes = stop, self._bytes + len(words)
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
        if missed:
            new = b"\n".join(dict.fromkeys(missed.split(b"\n")))
            is_raw = WORD_START.encode() not in new  # a line may already be in units
            if not (words := is_raw and self._encode_words(self._text.normalize(new))):
                self._idle_caches.append(cache)
                return None
            if not cache.add(new, words):
                return None
            rows.ids[rows.ids == MISSING] = cache.words.encode(missed, True).ids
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
