"""Score in this process."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rbmlm.analysis.gaps import WordFit, explain, fill
from rbmlm.analysis.hidden_features import hidden_features
from rbmlm.analysis.next_words import predict
from rbmlm.api.batches import check_lengths, split_ids
from rbmlm.api.decoder import Decoder
from rbmlm.api.scorer import Scorer
from rbmlm.api.sources import Sources
from rbmlm.api.values import Guess, ModelInfo, Scores, as_whole_numbers
from rbmlm.arrays import Floats, Ints, Tensors
from rbmlm.errors import InputError, ModelError
from rbmlm.files import PathLike, default_cache_dir
from rbmlm.limits import UNK
from rbmlm.scoring.local_decoder import LocalDecoder
from rbmlm.scoring.short_way import DECLINED, ShortWay
from rbmlm.storage.cache_folder import cached_arrays, replaced_by_copy
from rbmlm.storage.ensemble_folder import member_paths
from rbmlm.storage.lmdb_file import MappedArrays
from rbmlm.storage.model_file import read_info, read_model_and_hash
from rbmlm.tables.building import fold
from rbmlm.tables.folded_model import Encoded, FoldedModel
from rbmlm.tables.translations import (
    Translations,
    encode_sources,
    read_translations,
    score_translations,
)
from rbmlm.text.alignments import write_links
from rbmlm.text.lines import batch_lines, check_lines, join_lines
from rbmlm.text.mismatch import MismatchWatch

_NO_FLAGS = np.empty(0, np.bool_)
_WATCHED_SOURCES = 1000  # of each batch, to notice a source in the wrong language or form


def load(path: PathLike, cache_dir: PathLike | None = None) -> "LocalScorer":
    """Open a model for scoring. The first call for a model builds its cache."""
    return LocalScorer(path, cache_dir)


def load_ensemble(folder: PathLike, cache_dir: PathLike | None = None) -> dict[str, "LocalScorer"]:
    """Open each member of what `rbmlm train --ensemble` wrote, by its name."""
    return {name: LocalScorer(path, cache_dir) for name, path in member_paths(folder).items()}


class LocalScorer(Scorer):
    """A model mapped into this process. Thread-safe; releases the GIL; pickles by path."""

    def __init__(self, path: PathLike, cache_dir: PathLike | None = None) -> None:
        super().__init__()
        self._info = read_info(path)
        self._source_watch = MismatchWatch("source's words")
        self.path = Path(os.path.abspath(path))
        self.cache_dir = Path(os.path.abspath(cache_dir or default_cache_dir()))
        self._map()

    def _map(self) -> None:
        arrays = cached_arrays(self.cache_dir, self._info.hash, self._fold, self.path)
        self.folded = FoldedModel(arrays, self._info.text.factors)
        self.short_way = ShortWay(self.folded, self._info.text)
        # Last, since other threads take a sound file to mean sound tables.
        self.cache_file = arrays.file if isinstance(arrays, MappedArrays) else None

    def renew_cache(self) -> None:
        """Move to a new cache file. Calls that are under way finish on the old one."""
        if self.cache_file:
            with replaced_by_copy(self.cache_dir, self._info.hash, self.cache_file, self.path):
                self._map()

    def _fold(self) -> Tensors:
        model, model_hash = read_model_and_hash(self.path)
        if model_hash != self._info.hash:
            raise ModelError(f"{self.path}: changed while it was being opened; try again")
        return fold(model)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self.cache_dir, self._info.hash)

    @property
    def info(self) -> ModelInfo:
        return self._info

    def vocabulary(self, factor: int = 0) -> list[str]:
        if not 0 <= factor < self.folded.factors:
            raise InputError(f"no factor {factor}: the model has {self.folded.factors}")
        return self.folded.vocabulary(factor)

    def encode_lines(self, lines: bytes, *, keep_markers: bool = False) -> Encoded:
        """Apply the model's text settings to UTF-8 lines, and look up their words."""
        normalized = self._info.text.normalize(check_lines(lines))
        return self.folded.encode(normalized, keep_markers=keep_markers)

    def score_lines(
        self, lines: bytes, *, bos: bool = True, eos: bool = True, details: bool = False
    ) -> Scores:
        return self.score_encoded(self.encode_lines(lines), bos, eos, details)

    def _score_translations(
        self, lines: bytes, sources: Sources, bos: bool, eos: bool, details: bool
    ) -> Scores:
        sample = join_lines(sources.part(slice(_WATCHED_SOURCES)).distinct()[0])
        if self._source_watch.is_due(sample, *self._count_source_words(sample)):
            self._source_watch.check(self._count_source_words, self._info.source_text)
        encoded = self.encode_lines(lines)
        return Scores.join(
            self.score_encoded(encoded.part(part, ids), bos, eos, details, sources.part(part))
            for part, ids in split_ids(encoded.lengths, self.folded.factors)
        )

    def _count_source_words(self, lines: bytes) -> tuple[int, int]:
        source = encode_sources(self.folded, self._info.source_text, lines)
        return len(source.ids), int(source.unknown_counts.sum())

    def _translations(self, encoded: Encoded, sources: Sources) -> Translations:
        return read_translations(self.folded, self._info.source_text, encoded, sources)

    def align(self, sentence: str, source: str) -> str:
        """Return the links by which a model that reads the source scores, such as "0-0 2-1"."""
        encoded = self.encode_lines(join_lines([sentence]))
        return write_links(self._translations(encoded, Sources([source])).links)

    def score(
        self,
        sentence: str,
        bos: bool = True,
        eos: bool = True,
        *,
        source: str | None = None,
        alignment: str | None = None,
    ) -> float:
        if source is None and alignment is None and not self.folded.source:
            short = self.short_way
            try:
                prepare = short.prepare_ascii if sentence.isascii() else short.prepare
                total, words, unknown = short.score(prepare(sentence), bos, eos)
                if words < self.folded.order and not (bos or eos or self._info.is_probability):
                    return super().score(sentence, bos, eos)  # which estimates it
            except DECLINED:
                pass
            else:
                if not unknown:
                    self._watch.words += words
                elif self._watch.is_due(f"{sentence}\n".encode(), words, unknown):
                    self.check_text()
                return total
        return super().score(sentence, bos, eos, source=source, alignment=alignment)

    def __contains__(self, word: str) -> bool:
        short = self.short_way
        if not self._info.text.has_whole_words:
            return super().__contains__(word)
        try:
            prepare = short.prepare_ascii if word.isascii() else short.prepare
            return short.is_known(prepare(word))
        except DECLINED:
            return super().__contains__(word)

    def _count_words(self, lines: bytes) -> tuple[int, int]:
        _, lengths, unknown_counts = self.encode_lines(lines)
        return int(lengths.sum()), int(unknown_counts.sum())

    def score_ids(
        self,
        ids: ArrayLike,
        lengths: ArrayLike,
        *,
        bos: bool = True,
        eos: bool = True,
        details: bool = False,
    ) -> Scores:
        return self.score_encoded(self.checked_sentences(ids, lengths), bos, eos, details)

    def checked_sentences(self, ids: ArrayLike, lengths: ArrayLike) -> Encoded:
        """Return sentences of ids, if the ids are in range and the lengths fit them."""
        words, sizes = self.checked_ids(ids), as_whole_numbers(lengths, "lengths")
        check_lengths(words, sizes, self.folded.factors)
        return self.folded.with_unknown_counts(words, sizes)

    def checked_ids(self, ids: ArrayLike) -> Ints:
        """Return a private copy of the ids, if each is in its factor's vocabulary."""
        words = as_whole_numbers(ids, "word ids")
        for factor, size in enumerate(self._info.vocabulary_sizes):
            if (largest := words[factor :: self.folded.factors].max(initial=0)) >= size:
                raise InputError(f"word id {largest} is out of range: the vocabulary has {size}")
        return words

    def score_encoded(
        self, encoded: Encoded, bos: bool, eos: bool, details: bool, sources: Sources | None = None
    ) -> Scores:
        """Score what `encode_lines` or `checked_sentences` returned."""
        if sources and self.folded.source:
            read = self._translations(encoded, sources)
            totals, ngram_scores = score_translations(self.folded, encoded, read, bos, eos, details)
        else:
            totals, ngram_scores = self.folded.score(
                encoded.ids, encoded.lengths, bos, eos, details
            )
        flags = encoded.ids[:: self.folded.factors] == UNK if details else _NO_FLAGS
        return Scores(totals, encoded.lengths, encoded.unknown_counts, ngram_scores, flags)

    def score_ngrams(self, ngrams: Sequence[str]) -> list[float]:
        encoded = self.encode_lines(b"".join(batch_lines(ngrams)), keep_markers=True)
        return list(self.folded.score_ngrams(self.checked_ngrams(encoded).ids).tolist())

    def checked_ngrams(self, encoded: Encoded) -> Encoded:
        """Return n-grams, if each has N words."""
        for wrong in np.flatnonzero(encoded.lengths != self.order)[:1]:
            raise InputError(
                f"n-gram {wrong + 1} has {encoded.lengths[wrong]} words, "
                f"but the model's order is {self.order}"
            )
        return encoded

    def hidden_features_of(self, lines: bytes) -> tuple[Floats, Ints]:
        ids, lengths, _ = self.encode_lines(lines)
        return hidden_features(self.folded, ids, lengths), lengths

    def decoder(self, *, lookahead: bool = True) -> Decoder:
        return LocalDecoder(self, lookahead)

    def predict(self, prefix: str, top: int = 10, *, bos: bool = True) -> list[Guess]:
        return predict(self.folded, self.encode_lines(join_lines([prefix])).ids, top, bos)

    def fill(self, sentence: str, top: int = 10) -> list[Guess]:
        """Return the best words for the `___` in a sentence, exactly, from both sides."""
        return fill(self.folded, self._info.text, sentence, top)

    def explain(self, sentence: str, top: int = 3) -> list[WordFit]:
        """Return how well each word fits between its neighbours, and what would fit better."""
        return explain(self.folded, self._info.text, sentence, top)


def _reopen(path: Path, cache_dir: Path, model_hash: str) -> LocalScorer:
    scorer = LocalScorer(path, cache_dir)
    if scorer.info.hash != model_hash:
        raise ModelError(f"{path}: is no longer the model that was pickled")
    return scorer
