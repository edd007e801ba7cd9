"""The values that scorers take and return."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rbmlm.arrays import Doubles, Flags, Ints
from rbmlm.errors import InputError
from rbmlm.formulas import FORMULAS
from rbmlm.text.settings import TextSettings


@dataclass(frozen=True)
class SourceInfo:
    """How a model reads the sentence that was translated.

    Attributes:
        vocabulary_size: The number of source words.
        text: The text settings of the source.
        lexicon_size: The number of word pairs by which the model aligns.
        ahead: Whether the source window is placed by the word before, and not by the word itself.
    """

    vocabulary_size: int
    text: TextSettings
    lexicon_size: int
    ahead: bool


@dataclass(frozen=True)
class ModelInfo:
    """What a model is, and how it was made.

    A KenLM model or a mixture has no weights of its own, so the fields for those are None or empty.

    Attributes:
        hash: The SHA-256 that identifies the model's file.
        order: N, the number of words in a window.
        text: How the model reads text.
        formula: "free-energy" for a sentence model; "forward" or "backward" for a likelihood
            model, whose scores are log probabilities.
        training: The options and results of the training run, or a mixture's members.
        format_version: The version of the file.
        hidden: H, the number of hidden units.
        vocabulary_sizes: The number of words of each factor.
        sub_blocks: The role, factor and size of each group of weights.
        direct_order: The longest n-gram that has a hashed weight, or 0.
        source: If set, every score needs the source sentence.
        bits: The size of a weight: 32, or in a quantised model 8 or 16.
    """

    hash: str
    order: int
    text: TextSettings
    formula: str
    training: dict[str, Any]
    format_version: int | None = None
    hidden: int | None = None
    vocabulary_sizes: tuple[int, ...] = ()
    sub_blocks: list[dict[str, Any]] = field(default_factory=list)
    direct_order: int | None = None
    source: SourceInfo | None = None
    bits: int | None = None

    @property
    def source_text(self) -> TextSettings:
        """The text settings of the source."""
        return (self.source or self).text

    @property
    def is_probability(self) -> bool:
        """Whether scores are natural-log probabilities."""
        return FORMULAS[self.formula].is_probability


class Scores(NamedTuple):
    """The scores of some sentences, as arrays.

    Attributes:
        totals: Each sentence's score.
        word_counts: Each sentence's number of words.
        unknown_counts: Each sentence's number of unknown words.
        ngram_scores: With `details`, the scores of `Scorer.full_scores`, sentence after sentence.
        unknown_flags: With `details`, whether each word is unknown, sentence after sentence.
    """

    totals: Doubles
    word_counts: Ints
    unknown_counts: Ints
    ngram_scores: Doubles
    unknown_flags: Flags

    @classmethod
    def join(cls, parts: Iterable["Scores"]) -> "Scores":
        """Concatenate the scores of several batches.

        Args:
            parts: The batches' scores.

        Returns:
            Those of all their sentences.
        """
        counts = np.empty(0, np.int32)
        empty = cls(np.empty(0), counts, counts, np.empty(0), np.empty(0, np.bool_))
        return cls._make(map(np.concatenate, zip(empty, *parts, strict=True)))


class NgramScore(NamedTuple):
    """One entry of `Scorer.full_scores`.

    Attributes:
        score: The n-gram's score.
        unknown: Whether the word that it is listed for is unknown.
    """

    score: float
    unknown: bool


class Guess(NamedTuple):
    """A candidate for one position of a sentence.

    Attributes:
        word: The word.
        probability: Its probability there, normalised over the vocabulary.
    """

    word: str
    probability: float


def as_whole_numbers(values: ArrayLike, what: str) -> Ints:
    """Return a flat int32 copy, refusing what would change on the way."""
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"{what} must be integers")
    if array.size and not (array.min() >= 0 and array.max() < 2**31):
        raise InputError(f"{what} are out of range: from {array.min()} to {array.max()}")
    return array.astype(np.int32).reshape(-1)
