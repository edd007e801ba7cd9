"""What every scorer offers, whether the model is in this process or behind a server."""

import abc
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from rbmlm.api.decoder import Decoder
from rbmlm.api.documents import DocumentScores, Sums
from rbmlm.api.sources import Sources, given_sources
from rbmlm.api.values import ModelInfo, NgramScore, Scores
from rbmlm.cores import usable_cores
from rbmlm.formulas import FORMULAS
from rbmlm.text.lines import batch_lines, check_lines, count_lines, join_lines, split_words
from rbmlm.text.mismatch import MismatchWatch


class Scorer(abc.ABC):
    """Scores sentences with a model in this process or behind a server. Higher scores are better.

    A likelihood model gives natural-log probabilities. Other models give −ΣF over the n-grams,
    which is not a probability. With neither `bos` nor `eos`, a phrase of under N words then has no
    n-gram, and gets its `Decoder.estimate`.

    A model that was trained with a source needs each sentence's source. Other models ignore it.

    `word in scorer` says whether the model knows a word. Every method that takes text raises
    InputError for text that is not valid Unicode, and LimitError for a line over 16 MiB.
    """

    def __init__(self) -> None:
        self._watch = MismatchWatch()

    @property
    @abc.abstractmethod
    def info(self) -> ModelInfo:
        """The model's shape, hash, text settings and training record."""

    @abc.abstractmethod
    def vocabulary(self, factor: int = 0) -> list[str]:
        """List the model's words.

        Args:
            factor: Which vocabulary, in a model of factored text.

        Returns:
            The words in the order of their ids. `<unk>`, `<s>` and `</s>` come first.

        Raises:
            InputError: If the model has no such factor.
        """

    @abc.abstractmethod
    def score_lines(
        self, lines: bytes, *, bos: bool = True, eos: bool = True, details: bool = False
    ) -> Scores:
        """Score text that is already bytes. It never warns about unknown words.

        Args:
            lines: UTF-8 text with one sentence on each line.
            bos: Whether the text starts a sentence.
            eos: Whether the text ends a sentence.
            details: Also return each n-gram's score and each word's unknown flag.

        Returns:
            Arrays with an element for each line.
        """

    @abc.abstractmethod
    def score_documents(
        self, texts: Sequence[str], sources: Sequence[str] | None = None
    ) -> DocumentScores:
        """Score one batch of documents. `DocumentScorer` takes any number, and more models.

        Args:
            texts: The documents. Each line that has words is a sentence.
            sources: What each translates, for a model that reads the source. A document must
                then be one line.

        Returns:
            Each document's sums, and its counts of characters.
        """

    @abc.abstractmethod
    def decoder(self, *, lookahead: bool = True) -> Decoder:
        """Get the calls that score a sentence as it grows, phrase by phrase.

        Args:
            lookahead: Also estimate the n-grams that reach past a phrase; see `Decoder`.

        Returns:
            A decoder, which keeps no state of its own.

        Raises:
            InputError: If the model reads backward, or needs a source.
        """

    def score_translations(
        self,
        lines: bytes,
        sources: Sources,
        *,
        bos: bool = True,
        eos: bool = True,
        details: bool = False,
    ) -> Scores:
        """Like `score_lines`, with the sentence that each line translates.

        Args:
            lines: UTF-8 text with one sentence on each line.
            sources: A source for each line.
            bos: Whether the text starts a sentence.
            eos: Whether the text ends a sentence.
            details: Also return each n-gram's score and each word's unknown flag.

        Returns:
            Arrays with an element for each line.

        Raises:
            InputError: If the sources are not one for each line, or an alignment is wrong.
        """
        lines = check_lines(lines)
        sources.check_count(count_lines(lines))
        scores = self._score_with(lines, sources, bos, eos, details)
        self._note(lines, scores)
        return scores

    def _score_with(
        self, lines: bytes, sources: Sources, bos: bool, eos: bool, details: bool
    ) -> Scores:
        """Score checked lines. Scorers of models that can read a source override this."""
        return self.score_lines(lines, bos=bos, eos=eos, details=details)

    def _score_each(
        self, blocks: Iterable[bytes], bos: bool, eos: bool, details: bool
    ) -> Iterator[tuple[bytes, Scores]]:
        for block in blocks:
            yield block, self.score_lines(block, bos=bos, eos=eos, details=details)

    def score_blocks(
        self, blocks: Iterable[bytes], *, bos: bool = True, eos: bool = True, details: bool = False
    ) -> Iterator[tuple[bytes, Scores]]:
        """Score a stream of text, in constant memory.

        Args:
            blocks: Runs of whole UTF-8 lines.
            bos: Whether the text starts a sentence.
            eos: Whether the text ends a sentence.
            details: Also return each n-gram's score and each word's unknown flag.

        Yields:
            Runs of the lines with their scores, in order. A block may come back in several runs.
        """
        for block, scores in self._score_each(blocks, bos, eos, details):
            self._note(block, scores)
            yield block, scores

    def _note(self, lines: bytes, scores: Scores | Sums) -> None:
        words, unknown = int(scores.word_counts.sum()), int(scores.unknown_counts.sum())
        if self._watch.is_due(lines, words, unknown):
            self.check_text()

    def check_text(self) -> None:
        """Log a warning, once, if the text so far looks prepared differently from the model's."""
        self._watch.check(self.count_words)

    def count_words(self, lines: bytes) -> tuple[int, int]:
        """Count words as the model reads them.

        Args:
            lines: UTF-8 text with one sentence on each line.

        Returns:
            The number of words, and of unknown words.
        """
        lines = check_lines(lines)
        scores = self._score_with(lines, Sources([""] * count_lines(lines)), True, True, False)
        return int(scores.word_counts.sum()), int(scores.unknown_counts.sum())

    def pinned(self) -> Self:
        """Keep to the present model, whichever its file or its server has later.

        Returns:
            A scorer of that model. Any but a `Client` is pinned already, and returns itself.
        """
        return self

    def processes(self, wanted: int | None = None) -> int:
        """Choose how many processes should score a large input, each with a copy of this scorer.

        Args:
            wanted: The number that the user asked for.

        Returns:
            That number, or one for each core. It is 1 for a `Client`, whose server has cores of
            its own; and by default for an ARPA file, which each process would read into memory.
        """
        return wanted or usable_cores()

    def score(
        self,
        sentence: str,
        bos: bool = True,
        eos: bool = True,
        *,
        source: str | None = None,
        alignment: str | None = None,
    ) -> float:
        """Score one sentence.

        Args:
            sentence: The text. A line feed in it counts as a space.
            bos: Whether the text starts a sentence.
            eos: Whether the text ends a sentence.
            source: The sentence that was translated, for a model that reads the source.
            alignment: Its alignment links, such as "0-0 1-2". By default the model aligns the two.

        Returns:
            The score.

        Raises:
            InputError: If the model needs a source and has none, or the alignment is wrong.
        """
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
        """Score any number of sentences. This is the fastest way from strings.

        Args:
            sentences: The texts. Those that are alike score faster if they stand together.
            bos: Whether the text starts a sentence.
            eos: Whether the text ends a sentence.
            sources: The source of each sentence, for a model that reads the source.
            alignments: The alignment links of each sentence. By default the model aligns.

        Returns:
            The scores, in order.

        Raises:
            InputError: If the model needs sources and has none, or an alignment is wrong.
        """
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
        """Score one sentence with the sign of the published feature.

        Args:
            sentence: The text.
            bos: Whether the text starts a sentence.
            eos: Whether the text ends a sentence.

        Returns:
            +ΣF, which is `-score(sentence)`. Lower is better.
        """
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
        """Score each n-gram of a sentence.

        Args:
            sentence: The text.
            bos: Whether the text starts a sentence.
            eos: Whether the text ends a sentence.
            source: The sentence that was translated, for a model that reads the source.
            alignment: Its alignment links, such as "0-0 1-2". By default the model aligns the two.

        Returns:
            The n-grams' scores, from left to right. A likelihood model has one for each word, and a
            last one for the sentence's end or, if it reads backward, its start. A phrase that is
            too short for an n-gram has one score.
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
        """Apply the model's text settings to a sentence.

        Args:
            sentence: The text.

        Returns:
            Its words, as the model reads them.
        """
        return split_words(self.info.text.normalize(join_lines([sentence])).decode())

    def __contains__(self, word: str) -> bool:
        count, unknown = self.count_words(join_lines([word]))
        return not unknown and (count == 1 if self.info.text.has_whole_words else count > 0)
