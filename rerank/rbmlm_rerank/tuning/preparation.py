"""Turn a list's features into the plain matrix that a tuner weighs, and its result into weights."""

from collections.abc import Callable

import numpy as np

from rbmlm.arrays import Doubles
from rbmlm_rerank.lists.nbest import NBestList, differences
from rbmlm_rerank.metrics.judge import Judge
from rbmlm_rerank.tuning.problem import TuningProblem, unit
from rbmlm_rerank.weights import linear
from rbmlm_rerank.weights.feature_weights import FeatureWeights

_EMPTY_PENALTY = 1e3  # in standard deviations of the scores


def prepare(
    judge: Judge, init: FeatureWeights | None
) -> tuple[TuningProblem, Callable[[Doubles], FeatureWeights]]:
    """Choose the features to tune, and standardise them.

    Tuning starts from `init`, or else from the decoder's weights as the list's totals imply them.

    Returns:
        The problem, and a function that turns a tuner's vector into named weights.
    """
    nbest = judge.nbest
    init = init or FeatureWeights({})
    given = init.values
    linear.check_weights(nbest, init, complete=False)
    columns = linear.tunable_columns(nbest)
    found = linear.split_totals(nbest, init)
    decoder, remainder = found or ({}, np.zeros(len(nbest.texts)))
    start = given or decoder
    if not found and not np.isnan(nbest.totals).any():
        # No weights explain the totals, which may be length-normalised. As a feature of their
        # own, they still let the search start from the decoder's choice.
        columns[linear.TOTAL] = nbest.totals[:, None]
        start = start or {linear.TOTAL: [1.0]}
    if not _counts_words(nbest, columns):
        columns[linear.WORD_COUNT] = linear.word_counts(nbest)

    fixed = {name: values for name, values in given.items() if name not in columns}
    is_moses = "WordPenalty0" in columns
    # A weight with no column tells `rerank` to keep the part of the totals that none explains.
    if found and not linear.without_column(nbest, fixed) and (remainder.any() or is_moses):
        fixed[linear.UNKNOWN_PENALTY if is_moses else linear.REMAINDER] = [1.0]

    features, constant = np.hstack(list(columns.values())), linear.weighted_sum(nbest, fixed)
    constant += remainder
    # An empty hypothesis that must not win gets a better one's features, and then a penalty.
    outranked = linear.outranked_empties(nbest)
    empties, rivals = list(outranked), [each[0] for each in outranked.values()]
    features[empties], constant[empties] = features[rivals], constant[rivals]
    features = differences(nbest, features).T
    spreads = features.std(axis=1)
    varying = spreads > 1e-12
    vector = np.concatenate(
        [start.get(name, [0.0] * column.shape[1]) for name, column in columns.items()]
    )
    # The tuned weights keep this length, so that they stay in scale with the fixed ones.
    length = float(np.linalg.norm((vector * spreads)[varying])) or 1.0
    offsets = constant / length
    offsets[empties] -= _EMPTY_PENALTY

    def named(tuned: Doubles) -> FeatureWeights:
        weights = vector.copy()
        weights[varying] = tuned * length / spreads[varying]
        values = fixed | linear.by_name(weights, columns)
        return FeatureWeights(values, decoder, init.source, init.untuned)

    standardised = np.ascontiguousarray(features[varying] / spreads[varying, None])
    first = unit((vector * spreads)[varying])
    return TuningProblem(judge.statistics, standardised, offsets, first), named


def decoders_weights(nbest: NBestList, init: FeatureWeights | None) -> FeatureWeights:
    """Return weights that keep the decoder's choice, on this list and on others of its kind."""
    zeros = {
        name: [0.0] * column.shape[1] for name, column in linear.tunable_columns(nbest).items()
    }
    if init:
        found = linear.split_totals(nbest, init)
        if found and found[0] == init.values:
            return FeatureWeights(zeros | init.values, found[0], init.source, init.untuned)
    # Weights that were fitted to the totals of a few sentences might not hold for others.
    if (differences(nbest, nbest.totals) <= 0).all():
        return FeatureWeights(zeros | {linear.TOTAL: [1.0]})
    return FeatureWeights(zeros)  # in a tie, the first hypothesis wins


def _counts_words(nbest: NBestList, columns: dict[str, Doubles]) -> bool:
    """Say whether some column is already proportional to the hypotheses' lengths."""
    lengths = unit(differences(nbest, linear.word_counts(nbest))[:, 0])
    others = (unit(row) for column in columns.values() for row in differences(nbest, column).T)
    return "WordPenalty0" in columns or any(abs(values @ lengths) > 0.9999 for values in others)
