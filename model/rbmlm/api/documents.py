"""A document is lines, of which each one with words is a sentence. These are its measures."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rbmlm.api.values import Scores
from rbmlm.arrays import Doubles, Longs

MAX_LOG_PERPLEXITY = 700.0  # e to a higher power would overflow
# A document of n new words costs this many bits more, divided by n². So one or two cheap words
# cannot outrank prose, and a whole sentence hardly suffers.
SHORTNESS_BITS = 600.0
NO_PERPLEXITY = (
    "this model's scores are not probabilities, so it gives no perplexity or bits; "
    "train one with --objective likelihood"
)


class Sums(NamedTuple):
    """For each document, sums over its sentences."""

    totals: Doubles
    word_counts: Longs  # in the model's units
    unknown_counts: Longs
    sentence_counts: Longs

    @classmethod
    def summed(cls, lines: Scores, sizes: ArrayLike, counted: ArrayLike = 1) -> "Sums":
        """Sum runs of so many lines each, but only the lines that are `counted`."""
        owners = np.repeat(np.arange(count := np.size(sizes)), np.asarray(sizes, np.int64))
        columns = lines.totals, lines.word_counts, lines.unknown_counts, np.ones(len(owners))
        totals, *counts = (np.bincount(owners, np.where(counted, x, 0), count) for x in columns)
        return cls(totals.astype(np.float64), *(each.astype(np.int64) for each in counts))

    def log_perplexities(self, has_ends: bool = True) -> Doubles:
        """Return minus each total, over its count of units and sentence ends; NaN for none."""
        terms = self.word_counts + has_ends * self.sentence_counts
        return np.asarray(-self.totals / np.where(terms, terms, np.nan))


class DocumentScores(NamedTuple):
    """What `Scorer.score_documents` finds, as arrays with an element for each document.

    Attributes:
        sums: The `totals` of the sentences' scores, and the `word_counts`, `unknown_counts` and
            `sentence_counts`.
        characters: The characters of all units. An unknown unit counts as one.
        new_characters: Those of the units that are known, have a letter or a digit, and are not
            repeats.
        new_words: The words that have any of those. In a script with no spaces it is an estimate.
    """

    sums: Sums
    characters: Longs
    new_characters: Longs
    new_words: Longs

    def bits(self) -> Doubles:
        """Divide each document's cost by its new characters.

        Returns:
            The bits for each new character; lower is better. It is NaN for one with no text.
        """
        costs = SHORTNESS_BITS / np.maximum(self.new_words, 1) ** 2 - self.sums.totals / math.log(2)
        return np.where(self.sums.word_counts, costs / np.maximum(self.new_characters, 1), np.nan)


def as_perplexities(logs: Doubles) -> Doubles:
    """Return e to each power, and never infinity."""
    return np.exp(np.minimum(logs, MAX_LOG_PERPLEXITY, dtype=np.float64))


def document_lines(texts: Sequence[str]) -> tuple[bytes, Longs]:
    """Return the lines of all documents, and each one's number of lines."""
    encoded = [text.encode(errors="replace") for text in texts]
    sizes = np.array([text.count(b"\n") + 1 for text in encoded], np.int64)
    return b"\n".join([*encoded, b""]), sizes
