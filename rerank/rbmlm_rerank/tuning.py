"""Tune a list's weights."""

from dataclasses import dataclass

import numpy as np

from rbmlm.arrays import Doubles
from rbmlm.errors import InputError
from rbmlm.files import usable_cores
from rbmlm_rerank import linear
from rbmlm_rerank.mert import Search, best_choice, unit
from rbmlm_rerank.metrics import Judge
from rbmlm_rerank.nbest import NBestList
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
    nbest, given = judge.nbest, init.values if init else {}
    if init:
        linear.check_weights(nbest, init, complete=False)
    columns = linear.tunable_columns(nbest)
    found = linear.explain_totals(nbest, init.decoder if init else {}, given)
    decoder, remainder = found or ({}, np.zeros(len(nbest.texts)))
    start = given or decoder
    if not found and not np.isnan(nbest.totals).any():
        # Such as a length-normalised total: as a feature, it still lets the search start there.
        columns[linear.TOTAL] = nbest.totals[:, None]
        start = start or {linear.TOTAL: [1.0]}
    if not _counts_words(nbest, columns):
        columns[linear.WORD_COUNT] = linear.word_counts(nbest)

    fixed = {name: values for name, values in given.items() if name not in columns}
    if (
        found
        and not linear.without_column(nbest, fixed)
        and (remainder.any() or "WordPenalty0" in columns)
    ):
        fixed["UnknownWordPenalty0" if "WordPenalty0" in columns else "Remainder0"] = [1.0]

    features = nbest.differences(np.hstack(list(columns.values()))).T
    spreads = features.std(axis=1)
    varying = spreads > 1e-12
    vector = np.concatenate(
        [start.get(name, [0.0] * column.shape[1]) for name, column in columns.items()]
    )
    # The tuned weights keep this length, so that they stay in scale with the fixed ones.
    length = float(np.linalg.norm((vector * spreads)[varying])) or 1.0
    offsets = (remainder + linear.weighted_sum(nbest, fixed)) / length
    search = Search(
        judge, np.ascontiguousarray(features[varying] / spreads[varying, None]), offsets
    )
    results = search.restarts(
        unit((vector * spreads)[varying]), restarts, seed, threads or usable_cores()
    )
    vector[varying] = (
        unit(np.mean([weights for _, weights in results[:average]], axis=0))
        * length
        / spreads[varying]
    )

    weights = FeatureWeights(fixed | linear.by_name(vector, columns), decoder)
    for name in nbest.optional.keys() - weights.values.keys():
        if len(nbest.optional[name][0]) == len(nbest.texts):
            weights.values[name] = [0.0]
    score = judge.score(best_choice(nbest.starts, linear.model_scores(nbest, weights)))
    return Tuning(weights, score, judge.score(judge.first_choice()), abs(results[0][0]))


def _counts_words(nbest: NBestList, columns: dict[str, Doubles]) -> bool:
    lengths = unit(nbest.differences(linear.word_counts(nbest))[:, 0])
    others = (unit(values) for column in columns.values() for values in nbest.differences(column).T)
    return "WordPenalty0" in columns or any(abs(values @ lengths) > 0.9999 for values in others)
