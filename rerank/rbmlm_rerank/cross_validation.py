"""Choose how strongly to regularise a tuner, by how its weights do on sentences it has not seen."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Doubles, Longs
from rbmlm_rerank.mert import Search
from rbmlm_rerank.metrics import Judge

FOLDS = 5
# Among several settings, one gains on a few sentences by luck, and a standard error from so few
# is itself unreliable. So a gain must also exceed this many points of the metric for one sentence.
# BLEU needs the most: the length that suits a few sentences costs dearly on others.
_LUCK = {"bleu": 80.0, "chrf": 80.0, "wer": 10.0, "cer": 10.0}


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
        The least regularised setting whose gain is clear of chance, and not clearly below the
        best gain. None if no gain is clear of chance.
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
    gains, errors = np.transpose([_lead(judge, each, judge.first_choice()) for each in held_out])
    clear = np.flatnonzero(gains > errors + _LUCK[judge.metric] / count)
    for setting in clear[::-1]:
        lead, error = _lead(judge, held_out[clear[gains[clear].argmax()]], held_out[setting])
        if lead <= 2 * error:
            return Validated(int(setting), float(gains[setting]))
    return None


def _lead(judge: Judge, choice: Longs, rival: Longs) -> tuple[float, float]:
    """Return how much better a choice scores, and the standard error if the two are as good."""
    before, rows = judge.quality(rival), judge.rows(rival)
    by_sentence = judge.qualities(rows.sum(axis=0) - rows + judge.rows(choice)) - before
    return judge.quality(choice) - before, float(np.linalg.norm(by_sentence))
