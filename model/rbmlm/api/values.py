"""The values that scorers take and return."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rbmlm.arrays import Doubles, Flags, Ints
from rbmlm.errors import InputError
from rbmlm.formulas import FORMULAS, FREE_ENERGY
from rbmlm.text.settings import TextSettings


@dataclass(frozen=True)
class SourceInfo:
    """How a model reads the sentence that was translated."""

    vocabulary_size: int
    text: TextSettings
    lexicon_size: int  # the pairs of words by which it aligns
    ahead: (
        bool  # its window starts at the last word's source word, and is not around the word's own
    )


@dataclass(frozen=True)
class ModelInfo:
    """What a model is, and how it was made."""

    hash: str
    format_version: int
    order: int
    hidden: int
    vocabulary_sizes: tuple[int, ...]  # one for each factor
    text: TextSettings
    sub_blocks: list[dict[str, Any]]
    training: dict[str, Any]
    # Or "forward" or "backward", whose scores are log probabilities.
    formula: str = FREE_ENERGY.name
    direct_order: int = 0  # the longest run of words that has a direct weight
    source: SourceInfo | None = None  # if set, every score needs the source sentence
    bits: int = 32  # in a weight; 8 or 16 if the model is quantised

    @property
    def source_text(self) -> TextSettings:
        """The text settings of the source."""
        return (self.source or self).text

    @property
    def is_probability(self) -> bool:
        """Whether scores are natural-log probabilities."""
        return FORMULAS[self.formula].is_probability


class Scores(NamedTuple):
    """The scores of some sentences. The last two arrays are empty unless details were asked for."""

    totals: Doubles  # [sentences]: −ΣF, or the log probability
    word_counts: Ints  # [sentences]
    unknown_counts: Ints  # [sentences]
    ngram_scores: Doubles  # of every n-gram, sentence after sentence; see `Scorer.full_scores`
    unknown_flags: Flags  # for every word, sentence after sentence

    @classmethod
    def join(cls, parts: Iterable["Scores"]) -> "Scores":
        """Return the scores of several batches as one."""
        counts = np.empty(0, np.int32)
        empty = cls(np.empty(0), counts, counts, np.empty(0), np.empty(0, np.bool_))
        return cls._make(map(np.concatenate, zip(empty, *parts, strict=True)))


class NgramScore(NamedTuple):
    """The score of one n-gram, and whether the word that it is listed for is unknown."""

    score: float
    unknown: bool


class Guess(NamedTuple):
    """A word, and its probability in a given place."""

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
