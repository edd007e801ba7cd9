"""A document is lines, of which each one with words is a sentence. This is its one perplexity."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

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
    def of(cls, lines: Scores, starts: Longs) -> "DocumentScores":
        """Sum the scores of the lines that `document_lines` gave."""
        has_words = lines.word_counts > 0
        counts = lines.word_counts, lines.unknown_counts, has_words
        return cls(
            np.add.reduceat(np.where(has_words, lines.totals, 0), starts),
            *(np.add.reduceat(each, starts, dtype=np.int64) for each in counts),
        )

    def log_perplexities(self) -> Doubles:
        """Return minus each total, over its count of units and sentence ends; NaN for no words."""
        terms = np.where(self.word_counts > 0, self.word_counts + self.sentence_counts, np.nan)
        return np.asarray(-self.totals / terms)


def as_perplexities(logs: Doubles) -> Doubles:
    """Return e to each power, and never infinity."""
    return np.exp(np.minimum(logs, MAX_LOG_PERPLEXITY, dtype=np.float64))


def document_lines(texts: Sequence[str]) -> tuple[bytes, Longs]:
    """Return the lines of all documents, and the index of each one's first line."""
    encoded = [text.encode(errors="replace") for text in texts]
    sizes = np.array([text.count(b"\n") + 1 for text in encoded], np.int64)
    return b"\n".join([*encoded, b""]), np.cumsum(sizes) - sizes
