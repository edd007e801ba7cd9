"""Score in this process."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rbmlm.arrays import Doubles, Ints
from rbmlm.cache import cached_arrays
from rbmlm.container import Tensors
from rbmlm.decoder import Decoder
from rbmlm.errors import InputError, ModelError
from rbmlm.files import PathLike, default_cache_dir
from rbmlm.folded import Encoded, FoldedModel
from rbmlm.folding import fold
from rbmlm.interface import ModelInfo, Scorer, Scores, as_whole_numbers
from rbmlm.limits import UNK
from rbmlm.localdecoder import LocalDecoder
from rbmlm.modelfile import read_info, read_model_and_hash
from rbmlm.text.lines import batch_lines, check_lines

_NO_FLAGS = np.empty(0, np.bool_)


def load(path: PathLike, cache_dir: PathLike | None = None) -> "LocalScorer":
    """Open a model for scoring. The first call for a model builds its cache."""
    return LocalScorer(path, cache_dir)


class LocalScorer(Scorer):
    """A model mapped into this process. Thread-safe; releases the GIL; pickles by path."""

    def __init__(self, path: PathLike, cache_dir: PathLike | None = None) -> None:
        super().__init__()
        self._info = read_info(path)
        self.path = Path(os.path.abspath(path))
        self.cache_dir = Path(os.path.abspath(cache_dir or default_cache_dir()))
        arrays = cached_arrays(self.cache_dir, self._info.hash, self._fold)
        self.folded = FoldedModel(arrays, self._info.text.factors)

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
        return self._score(self.encode_lines(lines), bos, eos, details)

    def score_ids(
        self,
        ids: ArrayLike,
        lengths: ArrayLike,
        *,
        bos: bool = True,
        eos: bool = True,
        details: bool = False,
    ) -> Scores:
        return self._score(self.checked_sentences(ids, lengths), bos, eos, details)

    def checked_sentences(self, ids: ArrayLike, lengths: ArrayLike) -> Encoded:
        """Return sentences of ids, if the ids are in range and the lengths fit them."""
        words, sizes = self.checked_ids(ids), as_whole_numbers(lengths, "lengths")
        if (needed := int(sizes.sum(dtype=np.int64)) * self.folded.factors) != len(words):
            raise InputError(f"the lengths call for {needed} ids, but there are {len(words)}")
        return self.folded.with_unknown_counts(words, sizes)

    def checked_ids(self, ids: ArrayLike) -> Ints:
        """Return a private copy of the ids, if each is in its factor's vocabulary."""
        words = as_whole_numbers(ids, "word ids")
        for factor, size in enumerate(self._info.vocabulary_sizes):
            if (largest := words[factor :: self.folded.factors].max(initial=0)) >= size:
                raise InputError(f"word id {largest} is out of range: the vocabulary has {size}")
        return words

    def _score(self, encoded: Encoded, bos: bool, eos: bool, details: bool) -> Scores:
        totals, ngram_scores = self.folded.score(encoded.ids, encoded.lengths, bos, eos, details)
        flags = encoded.ids[:: self.folded.factors] == UNK if details else _NO_FLAGS
        return Scores(totals, encoded.lengths, encoded.unknown_counts, ngram_scores, flags)

    def score_ngrams(self, ngrams: Sequence[str]) -> list[float]:
        encoded = self.encode_lines(b"".join(batch_lines(ngrams)), keep_markers=True)
        for wrong in np.flatnonzero(encoded.lengths != self.order)[:1]:
            raise InputError(
                f"n-gram {wrong + 1} has {encoded.lengths[wrong]} words, "
                f"but the model's order is {self.order}"
            )
        scores: list[float] = self.score_ngram_ids(encoded.ids).tolist()
        return scores

    def decoder(self, *, lookahead: bool = True) -> Decoder:
        return LocalDecoder(self, lookahead)

    def score_ngram_ids(self, ids: ArrayLike) -> Doubles:
        """Return −F of n-grams, given as their ids end to end."""
        words = self.checked_ids(ids)
        span = self.order * self.folded.factors
        if len(words) % span:
            raise InputError(f"{len(words)} ids are not a whole number of n-grams of {span} ids")
        lengths = np.full(len(words) // span, self.order, np.int32)
        return self.folded.score(words, lengths, False, False, False)[0]


def _reopen(path: Path, cache_dir: Path, model_hash: str) -> LocalScorer:
    scorer = LocalScorer(path, cache_dir)
    if scorer.info.hash != model_hash:
        raise ModelError(f"{path}: is no longer the model that was pickled")
    return scorer
