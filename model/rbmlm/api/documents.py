"""A document is lines, of which each one with words is a sentence. This is its one perplexity."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rbmlm.api.values import Scores
from rbmlm.arrays import Doubles, Longs

MAX_LOG_PERPLEXITY = 700.0  # e to a higher power would overflow
NO_PERPLEXITY = (
    "this model's scores are not probabilities, so it gives no perplexity; "
    "train one with --objective likelihood"
)


class DocumentScores(NamedTuple):
    """For each document, sums over its sentences."""

    totals: Doubles
    word_counts: Longs  # in the model's units
    unknown_counts: Longs
    sentence_counts: Longs

    @classmethod
    def summed(cls, lines: Scores, sizes: ArrayLike, counted: ArrayLike = 1) -> "DocumentScores":
        """Sum runs of so many lines each, but only the lines that are `counted`."""
        owners = np.repeat(np.arange(count := np.size(sizes)), np.asarray(sizes, np.int64))
        columns = lines.totals, lines.word_counts, lines.unknown_counts, np.ones(len(owners))
        totals, *counts = (np.bincount(owners, np.where(counted, x, 0), count) for x in columns)
        return cls(totals.astype(np.float64), *(each.astype(np.int64) for each in counts))

    @classmethod
    def of(cls, lines: Scores, sizes: Longs) -> "DocumentScores":
        """Sum the scores of the lines that `document_lines` gave."""
        return cls.summed(lines, sizes, lines.word_counts > 0)

    def log_perplexities(self, has_ends: bool = True) -> Doubles:
        """Return minus each total, over its count of units and sentence ends; NaN for none."""
        terms = self.word_counts + has_ends * self.sentence_counts
        return np.asarray(-self.totals / np.where(terms, terms, np.nan))


def as_perplexities(logs: Doubles) -> Doubles:
    """Return e to each power, and never infinity."""
    return np.exp(np.minimum(logs, MAX_LOG_PERPLEXITY, dtype=np.float64))


def document_lines(texts: Sequence[str]) -> tuple[bytes, Longs]:
    """Return the lines of all documents, and each one's number of lines."""
    encoded = [text.encode(errors="replace") for text in texts]
    sizes = np.array([text.count(b"\n") + 1 for text in encoded], np.int64)
    return b"\n".join([*encoded, b""]), sizes
