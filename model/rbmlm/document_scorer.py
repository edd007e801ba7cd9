"""From texts to perplexities."""

import math
import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from rbmlm.api.documents import NO_PERPLEXITY, DocumentScores, as_perplexities, document_lines
from rbmlm.api.scorer import Scorer
from rbmlm.api.sources import NEEDS_SOURCE, Sources
from rbmlm.arrays import Doubles
from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.lines import take
from rbmlm.text.reader import BLOCK_BYTES

Models: TypeAlias = Scorer | PathLike | Sequence[Scorer]

_MAX_GENERAL_LOSS = math.log(1000)
_WORD = re.compile(r"[^\W\d_]+")
_COPIED_SHARE = 0.75  # of the words of an untranslated pair, which stand on both sides


class DocumentScorer:
    """Gives each document a perplexity, as `rbmlm filter` does. It is thread-safe, and pickles.

    Each line with words is a sentence. The sum of their log probabilities is divided by the count
    of the model's units and of the sentences' ends. Unknown words count.

    Args:
        model: A model's file or URL; or a `Scorer`, such as a `Client`.
        against: A general model. The result is then a ratio: the perplexity under `model`, over
            that under this one (Moore and Lewis), with the guards against junk that
            docs/filtering.md describes.

    Raises:
        ModelError: If a model cannot be opened.
        InputError: If the two models' scores cannot be compared.
    """

    def __init__(self, model: Models, against: Models | None = None) -> None:
        self.models = _opened(model)  # an ensemble has several, whose scores are averaged
        self.general = [] if against is None else _opened(against)
        if self.general and _kinds(self.models) != _kinds(self.general):
            raise InputError(
                "the general model's scores cannot be subtracted from the other's; train the two "
                "with the same --objective and --units"
            )
        infos = [each.info for each in self.models + self.general]
        self.hashes = [info.hash for info in infos]
        self.needs_source = any(info.source for info in infos)
        self.is_probability = all(info.is_probability for info in infos)

    def perplexities(
        self, texts: Iterable[str | None], sources: Iterable[str | None] | None = None
    ) -> Doubles:
        """Score any number of documents.

        Args:
            texts: The documents.
            sources: What each translates, for a model that reads the source. Each side is then one
                sentence. A pair with an empty source, or one that is a copy, counts as no text.

        Returns:
            Each document's perplexity; lower is better. It is NaN for one with no text.

        Raises:
            InputError: If the model gives no probabilities, or needs sources and has none.
        """
        self.check_probabilities()
        if isinstance(texts, str):
            raise TypeError("expected a list of documents")
        if sources is not None:
            return as_perplexities(self.log_perplexities(list(texts), list(sources)))
        remaining = iter(texts)
        batches = iter(lambda: take(remaining, BLOCK_BYTES, lambda text: len(_text(text)) + 1), [])
        return as_perplexities(np.concatenate([[], *map(self.log_perplexities, batches)]))

    def check_probabilities(self) -> None:
        """Raise InputError unless the scores are log probabilities."""
        if not self.is_probability:
            raise InputError(NO_PERPLEXITY)

    def log_perplexities(
        self, texts: Sequence[str | None], sources: Sequence[str | None] | None = None
    ) -> Doubles:
        """Score one batch with any kind of model: minus the score for each unit."""
        documents, given = list(map(_text, texts)), None
        if self.needs_source:
            if sources is None:
                raise InputError(NEEDS_SOURCE)
            given = Sources(list(map(_text, sources)))
            given.check_count(len(documents))
            documents = list(map(_if_translated, documents, given.texts))
        lines, sizes = document_lines(documents)

        def scores(scorer: Scorer) -> DocumentScores:
            sources = given or Sources([""] * lines.count(b"\n"))
            return DocumentScores.of(scorer.score_translations(lines, sources), sizes)

        own = list(map(scores, self.models))
        sums = own[0]._replace(totals=np.mean([each.totals for each in own], axis=0))
        if not self.general:
            return sums.log_perplexities()
        general = np.mean([scores(each).totals for each in self.general], axis=0)
        sums = sums._replace(totals=sums.totals - self._guarded(general, sums))
        if not self.models[0].info.text.has_whole_words:  # each model has units of its own
            characters = np.array([len("".join(text.split())) for text in documents], np.int64)
            sums = sums._replace(word_counts=characters * (sums.word_counts > 0))
        return sums.log_perplexities()

    def _guarded(self, general: Doubles, domain: DocumentScores) -> Doubles:
        """Return what to subtract for the general model's scores.

        A plain difference favours junk, which the general model finds unlikely too. So its
        perplexity is capped; and it counts against a text whose words the domain lacks.
        """
        terms = np.maximum(domain.word_counts + domain.sentence_counts, 1)
        capped = np.maximum(general, -_MAX_GENERAL_LOSS * terms) if self.is_probability else general
        return np.asarray(capped - 2 * (domain.unknown_counts / terms) ** 2 * general)


def _text(value: object) -> str:
    """A data frame has None, NaN or pandas' NA for a missing text."""
    if isinstance(value, str):
        return value
    if hasattr(value, "as_py"):  # an element of an Arrow array
        return _text(value.as_py())
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    if value is None or is_nan or value is getattr(sys.modules.get("pandas"), "NA", None):
        return ""
    raise InputError(f"a document must be text, not {type(value).__name__}")


def _if_translated(text: str, source: str) -> str:
    """Return the text as one line; or nothing, if its source is empty or has the same words."""
    words, source_words = (set(_WORD.findall(each.casefold())) for each in (text, source))
    is_copy = len(words & source_words) > _COPIED_SHARE * len(words | source_words)
    return "" if is_copy or not source.strip() else text.replace("\n", " ")


def _opened(model: Models) -> list[Scorer]:
    if isinstance(model, str | os.PathLike):
        from rbmlm.loading import load, load_ensemble  # a client needs no numba

        return [*load_ensemble(model).values()] if os.path.isdir(model) else [load(model)]
    return [each.pinned() for each in ([model] if isinstance(model, Scorer) else model)]


def _kinds(models: list[Scorer]) -> list[tuple[bool, str]]:
    return [(each.info.is_probability, each.info.text.units) for each in models]
