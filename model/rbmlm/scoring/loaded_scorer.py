"""What the scorers that `load` returns have in common, for the server and the adapters."""

import abc
from collections.abc import Sequence

from rbmlm.api.decoder import TokenDecoder
from rbmlm.api.documents import DocumentScores, Sums, document_lines
from rbmlm.api.scorer import Scorer
from rbmlm.api.sources import Sources, given_sources
from rbmlm.api.values import ModelInfo, Scores
from rbmlm.arrays import Ints, Longs
from rbmlm.files import PathLike
from rbmlm.scoring.engine import Engine
from rbmlm.scoring.new_characters import new_characters


class LoadedScorer(Scorer):
    """A model in this process: an rbmlm model, a KenLM one, or a mixture."""

    def __init__(self, info: ModelInfo, engines: Sequence[Engine] = ()) -> None:
        super().__init__()
        self._info = info
        self.engines = engines  # of the rbmlm models within it

    @property
    def info(self) -> ModelInfo:
        return self._info

    @abc.abstractmethod
    def decoder(self, *, lookahead: bool = True) -> TokenDecoder: ...

    def score_documents(
        self, texts: Sequence[str], sources: Sequence[str] | None = None
    ) -> DocumentScores:
        lines, sizes = document_lines(texts)
        scores = self.score_document_lines(lines, sizes, given_sources(sources, None))
        self._note(lines, scores.sums)
        return scores

    def score_document_lines(
        self, lines: bytes, sizes: Longs, sources: Sources | None
    ) -> DocumentScores:
        """Score what `document_lines` gave, with no warning about unknown words."""
        scores, units, unit_sizes = self._score_units(lines, sources)
        sums = Sums.summed(scores, sizes, scores.word_counts > 0)
        return DocumentScores(sums, *new_characters(units, sums.word_counts, unit_sizes))

    @abc.abstractmethod
    def _score_units(self, lines: bytes, sources: Sources | None) -> tuple[Scores, Ints, Ints]:
        """Return the lines' scores, a number for each of their units, and `unit_sizes` by those."""

    @abc.abstractmethod
    def copy_to(self, path: PathLike) -> None:
        """Copy the model's file, with a mixture's members, so that the copy opens by itself."""

    def check_takes_words(self) -> None:
        """Raise ModelError if the caller would have to cut words into the model's pieces."""
