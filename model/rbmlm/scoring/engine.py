"""An open model, with the checked calls that `LocalScorer`, `LocalDecoder` and the server share."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from rbmlm.api.batches import check_lengths
from rbmlm.api.sources import Sources
from rbmlm.api.values import Scores, as_whole_numbers
from rbmlm.arrays import Ints, Tensors
from rbmlm.errors import InputError, ModelError
from rbmlm.limits import UNK
from rbmlm.scoring.cutting import with_fast_cutting
from rbmlm.scoring.encoders import encoder_for
from rbmlm.scoring.fast_path import FastPath
from rbmlm.storage.cache_folder import cached_arrays
from rbmlm.storage.lmdb_file import MappedArrays
from rbmlm.storage.model_file import read_info, read_model_and_hash
from rbmlm.tables.building import fold
from rbmlm.tables.folded_model import FoldedModel
from rbmlm.tables.translations import encode_sources, read_translations, score_translations
from rbmlm.tables.vocabulary import Encoded
from rbmlm.text.lines import check_lines

_NO_FLAGS = np.empty(0, np.bool_)


class Engine:
    """Maps a model's cache. It turns users' text and ids into what `folded` can trust."""

    def __init__(self, path: Path, cache_dir: Path) -> None:
        self.info = read_info(path)
        self.path = path.absolute()
        arrays = cached_arrays(cache_dir, self.info.hash, self._fold, self.path)
        self._cache_file = arrays.file if isinstance(arrays, MappedArrays) else None
        self.folded = FoldedModel(arrays, self.info.text.factors)
        text = with_fast_cutting(self.info.text)
        self._encoder = encoder_for(self.folded, text)
        self.fast_path = FastPath(self.folded, text)

    def _fold(self) -> Tensors:
        model, model_hash = read_model_and_hash(self.path)
        if model_hash != self.info.hash:
            raise ModelError(f"{self.path}: changed while it was being opened; try again")
        return fold(model)

    def cache_has_changed(self) -> bool:
        """Say whether the mapped file was written to. If so, the model must be opened again."""
        return bool(self._cache_file and self._cache_file.has_changed())

    def encode_lines(self, lines: bytes, *, keep_markers: bool = False) -> Encoded:
        """Apply the model's text settings to UTF-8 lines, and look up their words."""
        return self._encoder.encode(check_lines(lines), keep_markers)

    def encode_phrases(self, lines: bytes) -> Encoded:
        """Like `encode_lines`, but every `<s>` and `</s>` is an unknown word."""
        ids, lengths, _ = self.encode_lines(lines, keep_markers=True)
        return self.folded.as_phrases(ids, lengths)

    def count_words(self, lines: bytes) -> tuple[int, int]:
        """Return the number of words in some lines, and of unknown words."""
        _, lengths, unknown_counts = self.encode_lines(lines)
        return int(lengths.sum()), int(unknown_counts.sum())

    def count_source_words(self, lines: bytes) -> tuple[int, int]:
        """Like `count_words`, for source sentences."""
        _, lengths, unknown_counts = encode_sources(self.folded, self.info.source_text, lines)
        return int(lengths.sum()), int(unknown_counts.sum())

    def checked_ids(self, ids: ArrayLike) -> Ints:
        """Return a private copy of the ids, if each is in its factor's vocabulary."""
        words = as_whole_numbers(ids, "word ids")
        for factor, size in enumerate(self.info.vocabulary_sizes):
            if (largest := words[factor :: self.folded.factors].max(initial=0)) >= size:
                raise InputError(f"word id {largest} is out of range: the vocabulary has {size}")
        return words

    def checked_sentences(self, ids: ArrayLike, lengths: ArrayLike) -> Encoded:
        """Return sentences of ids, if the ids are in range and the lengths fit them."""
        words, sizes = self.checked_ids(ids), as_whole_numbers(lengths, "lengths")
        check_lengths(words, sizes, self.folded.factors)
        return Encoded.counting_unknown(words, sizes, self.folded.factors)

    def checked_ngrams(self, encoded: Encoded) -> Encoded:
        """Return n-grams, if each has N words."""
        for wrong in np.flatnonzero(encoded.lengths != self.info.order)[:1]:
            raise InputError(
                f"n-gram {wrong + 1} has {encoded.lengths[wrong]} words, "
                f"but the model's order is {self.info.order}"
            )
        return encoded

    def score_encoded(
        self, encoded: Encoded, bos: bool, eos: bool, details: bool, sources: Sources | None = None
    ) -> Scores:
        """Score what `encode_lines` or `checked_sentences` returned."""
        folded, (ids, lengths, unknown_counts) = self.folded, encoded
        if sources and folded.source:
            aligned = read_translations(folded, self.info.source_text, encoded, sources)
            totals, ngram_scores = score_translations(folded, encoded, aligned, bos, eos, details)
        else:
            totals, ngram_scores = folded.score(ids, lengths, bos, eos, details)
        flags = ids[:: folded.factors] == UNK if details else _NO_FLAGS
        return Scores(totals, lengths, unknown_counts, ngram_scores, flags)
