"""A likelihood model's distribution over the next word: exactly, over the whole vocabulary."""

import numpy as np

from rbmlm.api.values import Guess
from rbmlm.arrays import Doubles, Floats, Ints, aligned_zeros
from rbmlm.errors import InputError
from rbmlm.kernels.formulas import NO_HISTORY
from rbmlm.kernels.next_words import score_next_words
from rbmlm.limits import BOS, EOS, UNK
from rbmlm.tables.folded_model import FoldedModel


def next_word_scores(folded: FoldedModel, windows: Ints) -> Floats:
    """Return the score of windows [n, ids] with each word in the last place, [n, V]."""
    scores = np.empty((len(windows), folded.first_rows[1]), np.float32)
    contexts = aligned_zeros(len(windows), folded.tables.rows.shape[1])
    windows = np.array(windows, np.int32, order="C")
    score_next_words(folded.tables, windows, contexts, np.empty((len(windows), 2)), scores)
    scores[:, BOS] = -np.inf
    return scores


def log_sums(scores: Floats) -> Doubles:
    """Return log Σ exp of each row: log Z, which is 0 for a perfect distribution."""
    best = scores.max(axis=1, keepdims=True)
    sums: Doubles = np.log(np.exp(scores - best).sum(axis=1), dtype=np.float64) + best[:, 0]
    return sums


def predict(folded: FoldedModel, prefix: Ints, top: int, bos: bool) -> list[Guess]:
    """Return the likeliest words after some ids."""
    folded.check_left_to_right()
    if not folded.formula.is_probability:
        raise InputError(
            "this model gives no probability of the next word; train one with "
            "`rbmlm train --objective likelihood`, or try `rbmlm fill`"
        )
    span = folded.order * folded.factors
    padded = np.pad(
        prefix, (span, folded.factors), constant_values=(BOS if bos else NO_HISTORY, UNK)
    )
    scores = next_word_scores(folded, padded[None, -span:])
    logs = scores[0] - log_sums(scores)
    ranked = EOS + np.argsort(-logs[EOS:], kind="stable")[: max(top, 0)]
    return [Guess(folded.word(number), float(np.exp(logs[number]))) for number in ranked]
