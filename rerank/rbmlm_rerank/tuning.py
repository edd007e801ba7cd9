"""Tune a list's weights."""

from dataclasses import dataclass

import numpy as np

from rbmlm.cores import usable_cores
from rbmlm.errors import InputError
from rbmlm_rerank import linear
from rbmlm_rerank.linear import unit
from rbmlm_rerank.mert import Search, best_choice
from rbmlm_rerank.metrics import Judge
from rbmlm_rerank.preparation import prepare
from rbmlm_rerank.weights import FeatureWeights


@dataclass(frozen=True)
class Tuning:
    """Tuned weights, with scores on the list that they were tuned on."""

    weights: FeatureWeights  # the average of the best restarts
    score: float  # with those weights
    before: float  # of the decoder's own choice
    best_restart: float


def tune(
    judge: Judge,
    init: FeatureWeights | None = None,
    *,
    restarts: int = 20,
    average: int | None = None,
    seed: int = 1,
    threads: int | None = None,
) -> Tuning:
    """Tune on a judged list, and average the best `average` restarts: by default, half.

    The search starts from `init`, or from the decoder's weights as the list's totals show them.
    """
    average = (restarts + 1) // 2 if average is None else average
    if not 1 <= average <= restarts:
        raise InputError("--average must be from 1 to the number of --restarts")
    problem = prepare(judge.nbest, init)
    results = Search(judge, problem.features, problem.offsets).restarts(
        problem.start, restarts, seed, threads or usable_cores()
    )
    weights = problem.named(unit(np.mean([vector for _, vector in results[:average]], axis=0)))
    score = judge.score(best_choice(judge.nbest.starts, linear.model_scores(judge.nbest, weights)))
    return Tuning(weights, score, judge.score(judge.first_choice()), abs(results[0][0]))
