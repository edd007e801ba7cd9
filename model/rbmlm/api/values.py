"""The values that scorers take and return."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rbmlm.arrays import Doubles, Flags, Ints, Longs
from rbmlm.errors import InputError
from rbmlm.text.settings import TextSettings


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


class Scores(NamedTuple):
    """The scores of some sentences. The last two arrays are empty unless details were asked for."""

    totals: Doubles  # [sentences]: −ΣF
    word_counts: Ints  # [sentences]
    unknown_counts: Ints  # [sentences]
    ngram_scores: Doubles  # −F of every n-gram, sentence after sentence
    unknown_flags: Flags  # for every word, sentence after sentence

    @classmethod
    def join(cls, parts: Iterable["Scores"]) -> "Scores":
        """Return the scores of several batches as one."""
        counts = np.empty(0, np.int32)
        empty = cls(np.empty(0), counts, counts, np.empty(0), np.empty(0, np.bool_))
        return cls._make(map(np.concatenate, zip(empty, *parts, strict=True)))


class NgramScore(NamedTuple):
    """−F of one n-gram, and whether its last word is unknown."""

    score: float
    unknown: bool


def window_counts(lengths: Ints, order: int, bos: bool, eos: bool) -> Longs:
    """Return how many n-grams sentences of these lengths have."""
    return np.maximum(lengths.astype(np.int64) + (order - 1) * (bos + eos - 1), 0)


def as_whole_numbers(values: ArrayLike, what: str) -> Ints:
    """Return a flat int32 copy, refusing what would change on the way."""
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise InputError(f"{what} must be integers")
    if array.size and not (array.min() >= 0 and array.max() < 2**31):
        raise InputError(f"{what} are out of range: from {array.min()} to {array.max()}")
    return array.astype(np.int32).reshape(-1)
