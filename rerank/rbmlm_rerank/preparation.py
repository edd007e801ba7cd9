"""Turn a list's features into the plain matrix that a tuner weighs, and its result into weights."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from rbmlm.arrays import Doubles, Flags
from rbmlm_rerank import linear
from rbmlm_rerank.linear import unit
from rbmlm_rerank.nbest import NBestList
from rbmlm_rerank.weights import FeatureWeights

_FAR_BELOW = 1e3  # in standard deviations of the scores


@dataclass(frozen=True)
class TuningProblem:
    """Hypotheses score vector @ features + offsets. A tuner seeks the best vector of length 1."""

    features: Doubles  # [tuned weights, hypotheses], each with a standard deviation of 1
    offsets: Doubles  # [hypotheses]: what the weights that are not tuned add
    start: Doubles  # the vector of the given weights, or of the decoder's

    _columns: dict[str, Doubles]
    _first_weights: Doubles  # of all the columns, end to end
    _tuned: Flags  # which of those vary within a sentence
    _length: float
    _spreads: Doubles
    _fixed: FeatureWeights

    def named(self, vector: Doubles) -> FeatureWeights:
        """Return the weights that a tuner's vector stands for."""
        weights = self._first_weights.copy()
        weights[self._tuned] = vector * self._length / self._spreads
        values = self._fixed.values | linear.by_name(weights, self._columns)
        return dataclasses.replace(self._fixed, values=values)


def prepare(nbest: NBestList, init: FeatureWeights | None) -> TuningProblem:
    """Choose the features to tune, and standardise them.

    Tuning starts from `init`, or from the decoder's weights as the list's totals show them.
    """
    init = linear.with_cost_names(nbest, init or FeatureWeights({}))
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
    if (
        found
        and not linear.without_column(nbest, fixed)
        and (remainder.any() or "WordPenalty0" in columns)
    ):
        fixed[linear.UNKNOWN_PENALTY if "WordPenalty0" in columns else linear.REMAINDER] = [1.0]

    features, constant = np.hstack(list(columns.values())), linear.weighted_sum(nbest, fixed)
    constant += remainder
    # An empty hypothesis that may not win runs parallel to one that it must stay below.
    empties = list(nbest.outranked_empties)
    rivals = [each[0] for each in nbest.outranked_empties.values()]
    features[empties], constant[empties] = features[rivals], constant[rivals]
    features = nbest.differences(features).T
    spreads = features.std(axis=1)
    varying = spreads > 1e-12
    vector = np.concatenate(
        [start.get(name, [0.0] * column.shape[1]) for name, column in columns.items()]
    )
    # The tuned weights keep this length, so that they stay in scale with the fixed ones.
    length = float(np.linalg.norm((vector * spreads)[varying])) or 1.0
    offsets = constant / length
    offsets[empties] -= _FAR_BELOW
    return TuningProblem(
        np.ascontiguousarray(features[varying] / spreads[varying, None]),
        offsets,
        unit((vector * spreads)[varying]),
        columns,
        vector,
        varying,
        length,
        spreads[varying],
        FeatureWeights(fixed, decoder, init.source, init.untuned),
    )


def decoders_weights(nbest: NBestList, init: FeatureWeights | None) -> FeatureWeights:
    """Return weights that keep the decoder's choice, on this list and on others of its kind."""
    zeros = {
        name: [0.0] * column.shape[1] for name, column in linear.tunable_columns(nbest).items()
    }
    if init:
        init = linear.with_cost_names(nbest, init)
        found = linear.split_totals(nbest, init)
        if found and found[0] == init.values:
            return FeatureWeights(zeros | init.values, found[0], init.source, init.untuned)
    # Weights that were fitted to the totals of a few sentences might not hold for others.
    if (nbest.differences(nbest.totals) <= 0).all():
        return FeatureWeights(zeros | {linear.TOTAL: [1.0]})
    return FeatureWeights(zeros)  # in a tie, the first hypothesis wins


def _counts_words(nbest: NBestList, columns: dict[str, Doubles]) -> bool:
    lengths = unit(nbest.differences(linear.word_counts(nbest))[:, 0])
    others = (unit(values) for column in columns.values() for values in nbest.differences(column).T)
    return "WordPenalty0" in columns or any(abs(values @ lengths) > 0.9999 for values in others)
