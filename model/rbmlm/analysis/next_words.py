"""A likelihood model's distribution over the next word: exactly, over the whole vocabulary."""

from collections.abc import Sequence

import numpy as np

from rbmlm.api.values import Guess
from rbmlm.arrays import Doubles, Floats, Ints
from rbmlm.kernels.next_words import score_next_words
from rbmlm.limits import BOS, EOS, NO_HISTORY, UNK
from rbmlm.tables.folded_model import FoldedModel
from rbmlm.tables.translations import contexts_of


def next_word_windows(
    folded: FoldedModel, sentences: Sequence[Ints], source_windows: Ints | None
) -> Ints:
    """Return a row for `next_word_scores` for each word and each sentence's end.

    `source_windows` has one for each of those, in the order of the text.
    """
    windows = folded.windows_from(sentences, folded.order, ends=True)
    if source_windows is None:
        return windows
    order = folded.formula.reading_order(np.array(list(map(len, sentences)), np.int32))
    return np.hstack([windows, source_windows[order]])


def next_word_scores(folded: FoldedModel, windows: Ints, words: Ints | None = None) -> Floats:
    """Return the uncapped scores [n, words] of windows [n, ids], with each word in turn last.

    `words` are by default the whole vocabulary. For a model that reads the source, each window is
    followed by the ids of its source window.
    """
    if words is None:
        words = np.arange(folded.first_rows[1], dtype=np.int32)
    windows, source_windows = np.hsplit(windows, [folded.order * folded.factors])
    source = contexts_of(folded, source_windows) if folded.source else None
    scores = np.empty((len(windows), len(words)), np.float32)
    scratch = folded.unit_scratch(len(windows)), np.empty((len(windows), 2))
    windows = np.array(windows, np.int32, order="C")
    score_next_words(folded.tables, windows, words, *scratch, scores, source)
    scores[:, words == BOS] = -np.inf
    return scores


def log_sums(scores: Floats | Doubles) -> Doubles:
    """Return log Σ exp of each row: log Z, which is 0 for a perfect distribution."""
    best = scores.max(axis=1, keepdims=True)
    sums: Doubles = np.log(np.exp(scores - best).sum(axis=1), dtype=np.float64) + best[:, 0]
    return sums


def predict(folded: FoldedModel, prefix: Ints, top: int, bos: bool) -> list[Guess]:
    """Return the likeliest words after some ids."""
    folded.check_needs_no_source()
    folded.formula.check_predicts()
    span = folded.order * folded.factors
    padded = np.pad(
        prefix, (span, folded.factors), constant_values=(BOS if bos else NO_HISTORY, UNK)
    )
    scores = next_word_scores(folded, padded[None, -span:])
    return best_guesses(folded, scores[0] - log_sums(scores), EOS, top)


def best_guesses(folded: FoldedModel, logs: Doubles, first: int, top: int) -> list[Guess]:
    """Return the likeliest words with ids from `first` on, given each word's log probability."""
    ranked = first + np.argsort(-logs[first:], kind="stable")[: max(top, 0)]
    return [Guess(folded.word(number), float(np.exp(logs[number]))) for number in ranked]
