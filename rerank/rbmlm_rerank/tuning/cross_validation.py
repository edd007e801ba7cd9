"""Choose how strongly to regularise a tuner, by how its weights do on sentences it has not seen."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from rbmlm.arrays import Doubles, Longs
from rbmlm_rerank.metrics.statistics import Statistics
from rbmlm_rerank.tuning.problem import TuningProblem

FOLDS = 5
# On few sentences, one of several strengths will gain by luck, and its weights do harm on other
# text. So on N sentences a gain counts only above this many points × (1/N − 1/_ENOUGH_SENTENCES).
# BLEU needs the widest margin, because an output length that suits a few sentences is costly on
# others.
_MIN_GAIN = {"bleu": 160.0, "chrf": 160.0, "wer": 20.0, "cer": 20.0}
_ENOUGH_SENTENCES = 1000


def cross_validate(
    problem: TuningProblem, fit: Callable[[TuningProblem], Sequence[Doubles]], threads: int
) -> tuple[int, float] | None:
    """Rank each fold by weights that were tuned on the others, and compare with the decoder.

    Folds are consecutive sentences, so that a document rarely helps to rank itself.

    Args:
        problem: The whole dev set.
        fit: Given a part of it, returns the weights for each strength, the most regularised first.
        threads: How many folds to tune at a time. The result does not depend on it.

    Returns:
        The index of the weakest strength whose gain counts and is within two standard errors of
        the best, and its gain over the decoder in points of the metric. None if no gain counts.
    """
    statistics = problem.statistics
    present = statistics.first_choice() >= 0
    count = int(present.sum())
    if count < 2:
        return None
    folds = np.where(present, (np.cumsum(present) - 1) * min(FOLDS, count) // count, 0)

    def choices_without(fold: int) -> Longs:
        return np.array([problem.choice(weights) for weights in fit(problem.select(folds != fold))])

    with ThreadPoolExecutor(threads) as pool:
        by_fold = list(pool.map(choices_without, range(folds.max() + 1)))
    held_out = np.choose(folds, by_fold)  # [strengths, sentences]
    baseline = statistics.quality(statistics.first_choice())
    gains = np.array(list(map(statistics.quality, held_out))) - baseline
    minimum = _MIN_GAIN[statistics.metric] * max(1 / count - 1 / _ENOUGH_SENTENCES, 0)
    for strength in np.flatnonzero(gains > minimum)[::-1]:
        lead, error = _lead(statistics, held_out[gains.argmax()], held_out[strength])
        if lead <= 2 * error:
            return int(strength), float(gains[strength])
    return None


def _lead(statistics: Statistics, choice: Longs, rival: Longs) -> tuple[float, float]:
    """Return how much better a choice scores than its rival, and that lead's standard error."""
    before, rows = statistics.quality(rival), statistics.rows(rival)
    by_sentence = statistics.qualities(rows.sum(axis=0) - rows + statistics.rows(choice)) - before
    return statistics.quality(choice) - before, float(np.linalg.norm(by_sentence))
