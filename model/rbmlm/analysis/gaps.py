"""Which words fit a position in a sentence: exactly, over the whole vocabulary, from both sides.

The vocabulary can be summed over, so these are true probabilities under every kind of model.
"""

import re
from typing import NamedTuple

import numpy as np

from rbmlm.analysis.next_words import best_guesses, log_sums
from rbmlm.api.values import Guess
from rbmlm.arrays import Doubles, Ints
from rbmlm.errors import InputError
from rbmlm.kernels.gaps import score_candidates
from rbmlm.limits import BOS, EOS, UNK
from rbmlm.tables.folded_model import FoldedModel
from rbmlm.text.lines import check_lines, join_lines, split_words
from rbmlm.text.settings import TextSettings

_GAP = re.compile(r"_{3,}")
_GAP_WORD = "rbmlmgap"  # stands for the gap, since no text setting splits it


class WordFit(NamedTuple):
    """How a word of a sentence compares with every other word in its position.

    Attributes:
        word: The word, as the model reads it.
        unknown: Whether the model lacks it.
        probability: Its probability, given the words on both sides.
        rank: 1 if no word fits better.
        better: The best of the words that fit better.
    """

    word: str
    unknown: bool
    probability: float
    rank: int
    better: list[Guess]


def fill(folded: FoldedModel, text: TextSettings, sentence: str, top: int) -> list[Guess]:
    """Return the likeliest words for the one gap, which is three or more underscores."""
    if not text.has_whole_words:
        raise InputError(
            f"only a model of words can fill a gap, and this one has --units {text.units}"
        )
    marked, gaps = _GAP.subn(_GAP_WORD, sentence)
    words, padded = _read(folded, text, marked)
    column = text.factors[0] if text.factors else 0
    positions = [
        at
        for at, word in enumerate(map(str.lower, words))
        if _GAP_WORD in (word, *word.split("|")[column:][:1])
    ]
    if gaps != 1 or len(positions) != 1:
        raise InputError('mark one whole word as the gap, as in "a man ___ a horse"')
    position = folded.formula.in_reading_order(np.arange(len(words), dtype=np.int32))[positions[0]]
    return best_guesses(folded, _log_probabilities(folded, padded, position), EOS + 1, top)


def explain(folded: FoldedModel, text: TextSettings, sentence: str, top: int) -> list[WordFit]:
    """Judge each word of a sentence in turn."""
    words, padded = _read(folded, text, sentence)
    fits = []
    for position, word in zip(
        folded.formula.in_reading_order(np.arange(len(words), dtype=np.int32)), words, strict=True
    ):
        own = padded[(position + folded.order - 1) * folded.factors]
        logs = _log_probabilities(folded, padded, position)
        ahead = int(np.count_nonzero(logs[EOS + 1 :] > logs[own]))
        better = best_guesses(folded, logs, EOS + 1, min(top, ahead))
        fits.append(WordFit(word, bool(own == UNK), float(np.exp(logs[own])), 1 + ahead, better))
    return fits


def _read(folded: FoldedModel, text: TextSettings, sentence: str) -> tuple[list[str], Ints]:
    folded.check_needs_no_source()
    line = text.normalize(check_lines(join_lines([sentence])))
    return split_words(line.decode()), folded.padded(folded.encode(line).ids)


def _log_probabilities(folded: FoldedModel, padded: Ints, position: int) -> Doubles:
    around, context = folded.gap_scratch()
    around[:] = padded[position * folded.factors :][: len(around)]
    scores = np.empty(folded.first_rows[1])
    score_candidates(folded.tables, around, context, scores)
    scores[[BOS, EOS]] = -np.inf
    return scores - log_sums(scores[None])
