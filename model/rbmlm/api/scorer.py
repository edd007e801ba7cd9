"""What every scorer offers, whether the model is in this process or behind a server."""

import abc
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from rbmlm.api.decoder import Decoder
from rbmlm.api.sources import Sources, given_sources
from rbmlm.api.values import Guess, ModelInfo, NgramScore, Scores
from rbmlm.arrays import Floats, Ints
from rbmlm.errors import InputError
from rbmlm.formulas import FORMULAS
from rbmlm.text.lines import batch_lines, check_lines, count_lines, join_lines, split_words
from rbmlm.text.mismatch import MismatchWatch


class Scorer(abc.ABC):
    """Scores sentences; higher is better. A likelihood model gives natural-log probabilities.

    Other models give −ΣF over the n-grams, which is not a probability. `bos` and `eos` say whether
    the text starts and ends a sentence. With neither, a phrase of under N words has no n-gram, and
    gets its `Decoder.estimate`.

    A model that was trained with a source needs each sentence's `source`, and aligns the two unless
    it gets an `alignment`, such as "0-0 1-2". Other models ignore both.
    """

    def __init__(self) -> None:
        self._watch = MismatchWatch()

    @property
    @abc.abstractmethod
    def info(self) -> ModelInfo:
        """The model's shape, hash, text settings and training record."""

    @abc.abstractmethod
    def vocabulary(self, factor: int = 0) -> list[str]:
        """Return the words, in the order of their ids."""

    @abc.abstractmethod
    def score_lines(
        self, lines: bytes, *, bos: bool = True, eos: bool = True, details: bool = False
    ) -> Scores:
        """Score UTF-8 text with one sentence on each line. Never warns about unknown words."""

    @abc.abstractmethod
    def score_ids(
        self,
        ids: ArrayLike,
        lengths: ArrayLike,
        *,
        bos: bool = True,
        eos: bool = True,
        details: bool = False,
    ) -> Scores:
        """Score unpadded sentences, given as their ids end to end and their lengths in words."""

    @abc.abstractmethod
    def score_ngrams(self, ngrams: Sequence[str]) -> list[float]:
        """Score n-grams of exactly N words, in which `<s>` and `</s>` are padding."""

    @abc.abstractmethod
    def decoder(self, *, lookahead: bool = True) -> Decoder:
        """Return the calls that score a sentence as it grows, phrase by phrase."""

    @abc.abstractmethod
    def hidden_features_of(self, lines: bytes) -> tuple[Floats, Ints]:
        """Return `hidden_features` for lines of text, end to end, and each line's word count."""

    def score_translations(
        self,
        lines: bytes,
        sources: Sources,
        *,
        bos: bool = True,
        eos: bool = True,
        details: bool = False,
    ) -> Scores:
        """Like `score_lines`, with what each line translates."""
        lines = check_lines(lines)
        sources.check_count(count_lines(lines))
        if self.info.source:
            scores = self._score_translations(lines, sources, bos, eos, details)
        else:
            scores = self.score_lines(lines, bos=bos, eos=eos, details=details)
        self._note(lines, scores)
        return scores

    def _score_translations(
        self, lines: bytes, sources: Sources, bos: bool, eos: bool, details: bool
    ) -> Scores:
        raise InputError(f"{type(self).__name__} cannot read source sentences")

    def predict(self, prefix: str, top: int = 10, *, bos: bool = True) -> list[Guess]:
        """Return the likeliest next words, `</s>` among them, with their exact probabilities.

        It needs a forward likelihood model. Without `bos`, anything may stand before the prefix.
        """
        raise InputError(f"{type(self).__name__} cannot predict words")

    def hidden_features(self, sentences: Iterable[str]) -> list[Floats]:
        """Return sigmoid(x) of the window centred on each word: [words, H] for each sentence.

        For even N, the extra word is on the left.
        """
        batches = map(self.hidden_features_of, batch_lines(sentences))
        return [part for rows, sizes in batches for part in np.split(rows, np.cumsum(sizes)[:-1])]

    def _score_each(
        self, blocks: Iterable[bytes], bos: bool, eos: bool, details: bool
    ) -> Iterator[tuple[bytes, Scores]]:
        for block in blocks:
            yield block, self.score_lines(block, bos=bos, eos=eos, details=details)

    def score_blocks(
        self, blocks: Iterable[bytes], *, bos: bool = True, eos: bool = True, details: bool = False
    ) -> Iterator[tuple[bytes, Scores]]:
        """Yield runs of the lines with their scores, in order and in constant memory."""
        for block, scores in self._score_each(blocks, bos, eos, details):
            self._note(block, scores)
            yield block, scores

    def _note(self, lines: bytes, scores: Scores) -> None:
        words, unknown = int(scores.word_counts.sum()), int(scores.unknown_counts.sum())
        if self._watch.is_due(lines, words, unknown):
            self.check_text()

    def check_text(self) -> None:
        """Log a warning, once, if the text so far looks prepared unlike the model's."""
        self._watch.check(self._count_words, self.info.text)

    def _count_words(self, lines: bytes) -> tuple[int, int]:
        if self.info.source:
            no_sources = Sources([""] * count_lines(check_lines(lines)))
            scores = self._score_translations(check_lines(lines), no_sources, True, True, False)
        else:
            scores = self.score_lines(lines)
        return int(scores.word_counts.sum()), int(scores.unknown_counts.sum())

    def score(
        self,
        sentence: str,
        bos: bool = True,
        eos: bool = True,
        *,
        source: str | None = None,
        alignment: str | None = None,
    ) -> float:
        """Return the score of one sentence."""
        line = join_lines([sentence])
        if source is not None or alignment is not None:
            return float(self._score_one(line, bos, eos, False, source, alignment).totals[0])
        scores = self.score_lines(line, bos=bos, eos=eos)
        self._note(line, scores)
        return float(scores.totals[0])

    def _score_one(
        self, line: bytes, bos: bool, eos: bool, details: bool, *given: str | None
    ) -> Scores:
        if sources := given_sources(*(None if each is None else [each] for each in given)):
            return self.score_translations(line, sources, bos=bos, eos=eos, details=details)
        return self.score_lines(line, bos=bos, eos=eos, details=details)

    def score_batch(
        self,
        sentences: Iterable[str],
        bos: bool = True,
        eos: bool = True,
        *,
        sources: Iterable[str] | None = None,
        alignments: Iterable[str] | None = None,
    ) -> list[float]:
        """Return the scores of any number of sentences, in order. Each has its own of `sources`."""
        if given := given_sources(sources, alignments):
            lines = b"".join(batch_lines(sentences))
            return list(self.score_translations(lines, given, bos=bos, eos=eos).totals.tolist())
        if not isinstance(sentences, Sequence):
            sentences = list(sentences)  # a client reads ahead in another thread
        totals: list[float] = []
        for _, scores in self.score_blocks(batch_lines(sentences), bos=bos, eos=eos):
            totals += scores.totals.tolist()
        return totals

    def free_energy(self, sentence: str, bos: bool = True, eos: bool = True) -> float:
        """Return +ΣF, the published feature, for which lower is better."""
        return -self.score(sentence, bos, eos)

    def full_scores(
        self,
        sentence: str,
        bos: bool = True,
        eos: bool = True,
        *,
        source: str | None = None,
        alignment: str | None = None,
    ) -> list[NgramScore]:
        """Return the score of each n-gram, from left to right.

        A likelihood model has one for each word, and last one for the sentence's end or, if it
        reads backward, for its start. A phrase that is too short for an n-gram has its one score.
        """
        scores = self._score_one(join_lines([sentence]), bos, eos, True, source, alignment)
        if len(scores.unknown_flags) and not len(scores.ngram_scores):
            return [NgramScore(float(scores.totals[0]), bool(scores.unknown_flags[-1]))]
        unscored = FORMULAS[self.info.formula].unscored_words(self.order, bos)
        flags = scores.unknown_flags.tolist()[unscored:] + [False] * (self.order - 1)
        return list(map(NgramScore, scores.ngram_scores.tolist(), flags))

    @property
    def order(self) -> int:
        """N, the number of words in a window."""
        return self.info.order

    def words_of(self, sentence: str) -> list[str]:
        """Return a sentence's words as the model reads them."""
        return split_words(self.info.text.normalize(join_lines([sentence])).decode())

    def __contains__(self, word: str) -> bool:
        count, unknown = self._count_words(join_lines([word]))
        return not unknown and (count == 1 if self.info.text.has_whole_words else count > 0)
