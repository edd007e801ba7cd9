"""Score in this process."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from rbmlm.analysis.gaps import WordFit, explain, fill
from rbmlm.analysis.hidden_features import hidden_features
from rbmlm.analysis.next_words import predict
from rbmlm.api.batches import split_ids
from rbmlm.api.rbm_scorer import RbmScorer
from rbmlm.api.sources import Sources
from rbmlm.api.values import Guess, Scores
from rbmlm.arrays import Floats, Ints
from rbmlm.errors import InputError, ModelError
from rbmlm.files import PathLike, default_cache_dir
from rbmlm.forking import on_first_use
from rbmlm.scoring.engine import Engine
from rbmlm.scoring.fast_path import DECLINED
from rbmlm.scoring.loaded_scorer import LoadedScorer
from rbmlm.scoring.local_decoder import LocalDecoder
from rbmlm.scoring.new_characters import unit_sizes
from rbmlm.storage.downloads import local_copy
from rbmlm.storage.model_file import MODEL_FILE
from rbmlm.tables.translations import read_translations
from rbmlm.text.alignments import write_links
from rbmlm.text.lines import batch_lines, join_lines
from rbmlm.text.mismatch import MismatchWatch
from rbmlm.urls import is_url, pinned_url

_WATCHED_SOURCES = 1000  # of each batch, to notice a source in the wrong language or form


class LocalScorer(LoadedScorer, RbmScorer):
    """A model that is mapped into this process, as `load` returns it.

    It is thread-safe, releases the GIL for batches, and pickles by its path or URL.

    Args:
        path: A model's file or URL.
        cache_dir: The folder for caches. By default `$RBMLM_CACHE_DIR`, or the user's cache folder.
    """

    def __init__(self, path: PathLike, cache_dir: PathLike | None = None) -> None:
        file = local_copy(path, MODEL_FILE, cache_dir)
        self._cache_dir = cache_dir and os.path.abspath(cache_dir)
        self.path = Path(os.path.abspath(file))
        # Internal: for rbmlm's own packages.
        self.engine = Engine(Path(file), Path(os.path.abspath(cache_dir or default_cache_dir())))
        self._name = pinned_url(str(path), self.engine.info.hash) if is_url(path) else self.path
        super().__init__(self.engine.info, [self.engine])
        self._folded = self.engine.folded
        self._source_watch = MismatchWatch("source's words")

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._name, self._cache_dir, self._info.hash)

    def copy_to(self, path: PathLike) -> None:
        shutil.copy(self.path, path)

    def vocabulary(self, factor: int = 0) -> list[str]:
        if not 0 <= factor < self._folded.factors:
            raise InputError(f"no factor {factor}: the model has {self._folded.factors}")
        return self._folded.vocabulary(factor)

    def score_lines(
        self, lines: bytes, *, bos: bool = True, eos: bool = True, details: bool = False
    ) -> Scores:
        return self.engine.score_encoded(self.engine.encode_lines(lines), bos, eos, details)

    def _score_with(
        self, lines: bytes, sources: Sources, bos: bool, eos: bool, details: bool
    ) -> Scores:
        if not self._info.source:
            return super()._score_with(lines, sources, bos, eos, details)
        sample = join_lines(sources.part(slice(_WATCHED_SOURCES)).distinct()[0])
        if self._source_watch.is_due(sample, *self.engine.count_source_words(sample)):
            self._source_watch.check(self.engine.count_source_words)
        encoded = self.engine.encode_lines(lines)
        return Scores.join(
            self.engine.score_encoded(
                encoded.part(part, ids), bos, eos, details, sources.part(part)
            )
            for part, ids in split_ids(encoded.lengths, self._folded.factors)
        )

    def _score_units(self, lines: bytes, sources: Sources | None) -> tuple[Scores, Ints, Ints]:
        encoded = self.engine.encode_lines(lines)
        if sources and self._info.source:
            sources.check_count(len(encoded.lengths))
            scores = self._score_with(lines, sources, True, True, False)
        else:
            scores = self.engine.score_encoded(encoded, True, True, False)
        return scores, encoded.ids[:: self._folded.factors], self._unit_sizes

    @on_first_use
    def _unit_sizes(self) -> Ints:
        return unit_sizes(self.vocabulary(), self._info.text.has_whole_words)

    def align(self, sentence: str, source: str) -> str:
        """Align a sentence to its source, as the model does when it scores.

        Args:
            sentence: The translation.
            source: The sentence that was translated.

        Returns:
            The alignment links, such as "0-0 2-1". The source position comes first.

        Raises:
            InputError: If the model reads no source.
        """
        encoded = self.engine.encode_lines(join_lines([sentence]))
        pair = read_translations(self._folded, self._info.source_text, encoded, Sources([source]))
        return write_links(pair.links)

    def score(
        self,
        sentence: str,
        bos: bool = True,
        eos: bool = True,
        *,
        source: str | None = None,
        alignment: str | None = None,
    ) -> float:
        is_plain = source is None and alignment is None and not self._folded.source
        if is_plain and isinstance(sentence, str):
            fast = self.engine.fast_path
            try:
                prepare = fast.prepare_ascii if sentence.isascii() else fast.prepare
                total, words, unknown = fast.score(prepare(sentence), bos, eos)
                if not (bos or eos) and words <= self._folded.formula.unscored_words(
                    self.order, bos
                ):
                    return super().score(sentence, bos, eos)  # it has no window, and is estimated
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
        if self._info.text.has_whole_words and isinstance(word, str):
            fast = self.engine.fast_path
            try:
                prepare = fast.prepare_ascii if word.isascii() else fast.prepare
                return fast.is_known(prepare(word))
            except DECLINED:
                pass
        return super().__contains__(word)

    def count_words(self, lines: bytes) -> tuple[int, int]:
        return self.engine.count_words(lines)

    def score_ids(
        self,
        ids: ArrayLike,
        lengths: ArrayLike,
        *,
        bos: bool = True,
        eos: bool = True,
        details: bool = False,
    ) -> Scores:
        return self.engine.score_encoded(
            self.engine.checked_sentences(ids, lengths), bos, eos, details
        )

    def score_ngrams(self, ngrams: Sequence[str]) -> list[float]:
        encoded = self.engine.encode_lines(b"".join(batch_lines(ngrams)), keep_markers=True)
        return list(self._folded.score_ngrams(self.engine.checked_ngrams(encoded).ids).tolist())

    def hidden_features_of(self, lines: bytes) -> tuple[Floats, Ints]:
        ids, lengths, _ = self.engine.encode_lines(lines)
        return hidden_features(self._folded, ids, lengths), lengths

    def decoder(self, *, lookahead: bool = True) -> LocalDecoder:
        return LocalDecoder(self.engine, lookahead)

    def predict(self, prefix: str, top: int = 10, *, bos: bool = True) -> list[Guess]:
        return predict(self._folded, self.engine.encode_lines(join_lines([prefix])).ids, top, bos)

    def fill(self, sentence: str, top: int = 10) -> list[Guess]:
        """Find the best words for a gap, from the words on both sides.

        Args:
            sentence: A text in which one word is `___`.
            top: How many words to return.

        Returns:
            The words, likeliest first.

        Raises:
            InputError: Unless there is exactly one gap, in a model of whole words with no source.
        """
        return fill(self._folded, self._info.text, sentence, top)

    def explain(self, sentence: str, top: int = 3) -> list[WordFit]:
        """Find how well each word fits between its neighbours.

        Args:
            sentence: The text.
            top: How many better words to list for each.

        Returns:
            An entry for each word.

        Raises:
            InputError: If the model needs a source.
        """
        return explain(self._folded, self._info.text, sentence, top)


def _reopen(path: PathLike, cache_dir: PathLike | None, model_hash: str) -> LocalScorer:
    scorer = LocalScorer(path, cache_dir)
    if scorer.info.hash != model_hash:
        raise ModelError(f"{path}: is no longer the model that was pickled")
    return scorer
