"""Choose how strongly to regularise a tuner, by how its weights do on sentences it has not seen."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Doubles, Longs
from rbmlm_rerank.mert import Search
from rbmlm_rerank.metrics import Judge

FOLDS = 5
# On few sentences, one of several settings gains by luck, and what is learned from them does harm
# elsewhere. So on N sentences a gain counts only above this many points × (1/N − 1/_ENOUGH).
# BLEU needs the most: the length that suits a few sentences costs dearly on others.
_LEAST_GAIN = {"bleu": 160.0, "chrf": 160.0, "wer": 20.0, "cer": 20.0}
_ENOUGH = 1000  # sentences, from which on any gain counts


class Validated(NamedTuple):
    """The chosen one of a tuner's settings."""

    setting: int  # its place among those that were tried
    gain: float  # over the decoder's choice, in points of the metric; an error rate's fall


def cross_validate(
    search: Search, fit: Callable[[Search], Sequence[Doubles]], threads: int
) -> Validated | None:
    """Rank each fold by weights that were tuned on the others, and compare with the decoder.

    Folds are runs of sentences, so that a document rarely helps to rank itself.

    Args:
        search: The whole dev set.
        fit: Given a part of it, returns the weights for each setting, the most regularised first.
        threads: How many folds to tune at a time. The result does not depend on it.

    Returns:
        The least regularised setting whose gain counts, and is within two standard errors of the
        best. None if no gain counts.
    """
    judge = search.judge
    present = judge.first_choice() >= 0
    count = int(present.sum())
    if count < 2:
        return None
    folds = np.where(present, (np.cumsum(present) - 1) * min(FOLDS, count) // count, 0)

    def choices_without(fold: int) -> Longs:
        return np.array([search.choice(weights) for weights in fit(search.select(folds != fold))])

    with ThreadPoolExecutor(threads) as pool:
        by_fold = list(pool.map(choices_without, range(folds.max() + 1)))
    held_out = np.choose(folds, by_fold)  # [settings, sentences]
    gains = np.array(list(map(judge.quality, held_out))) - judge.quality(judge.first_choice())
    least = _LEAST_GAIN[judge.metric] * max(1 / count - 1 / _ENOUGH, 0)
    for setting in np.flatnonzero(gains > least)[::-1]:
        lead, error = _lead(judge, held_out[gains.argmax()], held_out[setting])
        if lead <= 2 * error:
            return Validated(int(setting), float(gains[setting]))
    return None


def _lead(judge: Judge, choice: Longs, rival: Longs) -> tuple[float, float]:
    """Return how much better a choice scores, and the standard error if the two are as good."""
    before, rows = judge.quality(rival), judge.rows(rival)
    by_sentence = judge.qualities(rows.sum(axis=0) - rows + judge.rows(choice)) - before
    return judge.quality(choice) - before, float(np.linalg.norm(by_sentence))
