"""Score a list's hypotheses as a weighted sum of their features.

A decoder's totals may include features for which the list has no column, such as Moses' penalty for
unknown words. That part, the *remainder*, is found by subtracting the decoder's weighted sum from
the totals, and is added unchanged to the new scores.
"""

import re
from collections.abc import Mapping

import numpy as np

from rbmlm.arrays import Doubles, Longs
from rbmlm.errors import InputError
from rbmlm_rerank.features import is_sparse
from rbmlm_rerank.kernels.search import pick_best
from rbmlm_rerank.lists.nbest import NBestList, differences
from rbmlm_rerank.weights.feature_weights import FeatureWeights

WORD_COUNT = "WordCount0"
TOTAL = "Total0"
REMAINDER = "Remainder0"
UNKNOWN_PENALTY = "UnknownWordPenalty0"  # Moses lists no column for it
_NUMBERED_COLUMN = re.compile(r"(?:[^_]+|.+_\d*)\d")  # such as `LM0` or `tm_pt_3`
_UNKNOWN_WORD_VALUE = 100  # the size of that penalty, for one word
_DENSE_SHARE = 0.5  # Joshua and cdec leave out a dense feature where it is 0
_COMMON_SHARE = 0.1
_MAX_OPTIONAL = 30
_FIT_ROWS = 20_000
_FIT_ROUNDS = 30
_ROWS_FOR_EACH_WEIGHT = 10  # with fewer hypotheses, weights may fit the totals by luck

Named = Mapping[str, list[float]]
Split = tuple[dict[str, list[float]], Doubles]  # the decoder's weights, and each total's remainder


def word_counts(nbest: NBestList) -> Doubles:
    """Return each hypothesis's length, as a column."""
    return np.array([[text.count(" ") + bool(text)] for text in nbest.texts], np.float64)


def tunable_columns(nbest: NBestList) -> dict[str, Doubles]:
    """Return the dense features and the commonest sparse ones. Rare ones cannot be tuned well."""
    shares = {name: len(rows) / len(nbest.texts) for name, (rows, _) in nbest.optional.items()}
    ranked = sorted(shares, key=lambda name: -shares[name])
    dense = [name for name in ranked if shares[name] >= _DENSE_SHARE]
    common = [name for name in ranked[len(dense) :] if shares[name] >= _COMMON_SHARE]
    return {name: nbest.column(name) for name in [*nbest.dense, *dense, *common[:_MAX_OPTIONAL]]}


def check_weights(nbest: NBestList, weights: FeatureWeights, *, complete: bool) -> None:
    """Refuse weights of the wrong size, and a weight for a feature that the list lacks.

    If `complete`, also refuse a feature that has no weight.
    """
    sizes = {name: values.shape[1] for name, values in nbest.dense.items()}
    for name, (rows, _) in nbest.optional.items():
        if name in weights.values or (len(rows) == len(nbest.texts) and not is_sparse(name)):
            sizes[name] = 1
    for name, size in sizes.items():
        given = len(weights.values.get(name, ()))
        if given != size and (given or complete):
            has = f"{given} weights for its {size} values" if given else "no weight"
            raise InputError(
                f"{nbest.name}, line {nbest.line_numbers.min()}: "
                f"the feature {name} has {has} in {weights.source}"
            )
    if lacking := _missing_features(nbest, weights):
        names = ", ".join(lacking[:5]) + f" and {len(lacking) - 5:,} more" * (len(lacking) > 5)
        raise InputError(
            f"{nbest.name}, line {nbest.line_numbers.min()}: has no {names}, weighted in "
            f"{weights.source}; add what is missing, as `rbmlm nbest add` does for a model, or to "
            "do without it, set its weight to 0"
        )


def _missing_features(nbest: NBestList, weights: FeatureWeights) -> list[str]:
    """Return the weighted features that the list should have, and does not."""
    known = {*nbest.dense, *nbest.optional, *weights.untuned, WORD_COUNT, REMAINDER}
    known |= set() if np.isnan(nbest.totals).any() else {TOTAL}
    sparse_families = {
        name.partition("_")[0] for name in nbest.optional.keys() - {*on_every_line(nbest)}
    }

    def may_be_zero(name: str) -> bool:
        """Moses omits sparse features that are 0, and `name=value` lists may omit any."""
        if name in weights.required or (nbest.dense and not is_sparse(name)):
            return False
        if weights.required or name.partition("_")[0] in sparse_families:
            return True
        return bool(nbest.dense or sparse_families) and not _NUMBERED_COLUMN.fullmatch(name)

    return [
        name
        for name, values in weights.values.items()
        if any(values)
        and name not in known
        and not name.startswith("UnknownWordPenalty")
        and not may_be_zero(name)
    ]


def on_every_line(nbest: NBestList) -> list[str]:
    """Return the features that all of a list's lines have."""
    full = (name for name, (rows, _) in nbest.optional.items() if len(rows) == len(nbest.texts))
    return [*nbest.dense, *full]


def weighted_sum(nbest: NBestList, weights: Named) -> Doubles:
    """Return Σ weight × value over the features that have both."""
    scores = np.zeros(len(nbest.texts))
    for name, values in weights.items():
        if name in nbest.dense and nbest.dense[name].shape[1] == len(values):
            scores += np.einsum("hf,f->h", nbest.dense[name], values)
        elif name in nbest.optional:
            scores[nbest.optional[name][0]] += values[0] * nbest.optional[name][1]
        elif name == WORD_COUNT:
            scores += values[0] * word_counts(nbest)[:, 0]
        elif name == TOTAL:
            scores += values[0] * np.nan_to_num(nbest.totals)
    return scores


def without_column(nbest: NBestList, weights: Named) -> list[str]:
    """Return the weights, sparse ones aside, that the list has no column for."""
    known = {*nbest.dense, *nbest.optional, WORD_COUNT, TOTAL}
    return [name for name in weights if name not in known and not is_sparse(name)]


def _explain_totals(nbest: NBestList, *guesses: Named) -> Split | None:
    """Return the decoder's weights and the remainder of each total, or None if no weights fit.

    Weights fit if, for most hypotheses, they reproduce the difference between its total and that
    of its sentence's first. If none of the `guesses` fits, weights are estimated from the list.
    """
    distances = differences(nbest, nbest.totals)
    rivals = np.ones(len(distances), bool)
    rivals[nbest.starts[nbest.owners]] = False
    if not distances.any():
        return None
    # Totals are printed with about six digits, and weights often with fewer.
    tolerance = 0.01 * np.median(np.abs(distances[rivals])) + 2e-5 * np.abs(nbest.totals)
    for guess in [*filter(None, guesses), None]:
        weights = dict(guess) if guess else _fit_totals(nbest, distances)
        remainder = distances - differences(nbest, weighted_sum(nbest, weights))
        unknown_word = _UNKNOWN_WORD_VALUE * abs(weights.get(UNKNOWN_PENALTY, [0.0])[0])
        rest = remainder - unknown_word * np.round(remainder / (unknown_word or 1.0))
        if (np.abs(rest) <= tolerance)[rivals].mean() >= 0.6:
            return weights, np.where(np.abs(remainder) <= tolerance, 0.0, remainder)
    return None


def split_totals(nbest: NBestList, weights: FeatureWeights) -> Split | None:
    """Like `_explain_totals`, using what a weights file records about the decoder."""
    if np.isnan(nbest.totals).any():
        return None
    found = _explain_totals(nbest, weights.decoder, weights.values)
    if not (weights.untuned and weights.decoder):
        return found
    # Untuned features leave a remainder in every total, so the totals cannot confirm the decoder's
    # weights. But if other weights fit well, the file's were changed after decoding.
    if found and found[0] != weights.decoder:
        rivals = len(nbest.texts) - np.count_nonzero(np.diff(nbest.starts))
        if rivals >= _ROWS_FOR_EACH_WEIGHT * sum(map(len, found[0].values())):
            return found
    return weights.decoder, differences(nbest, nbest.totals - weighted_sum(nbest, weights.decoder))


def _fit_totals(nbest: NBestList, distances: Doubles) -> dict[str, list[float]]:
    """Fit by least absolute deviations, so that the few totals with a remainder do not count."""
    columns = tunable_columns(nbest)
    if not columns:
        return {}
    rows = slice(None, None, 1 + len(distances) // _FIT_ROWS)
    features, target = differences(nbest, np.hstack(list(columns.values())))[rows], distances[rows]
    row_weights = np.ones(len(target))
    for _ in range(_FIT_ROUNDS):
        weighted = features.T * row_weights
        solution = np.linalg.lstsq(weighted @ features, weighted @ target, rcond=1e-12)[0]
        row_weights = 1 / np.maximum(np.abs(target - features @ solution), 1e-5)
    return by_name(solution.astype(np.float64), columns)


def by_name(vector: Doubles, columns: Mapping[str, Doubles]) -> dict[str, list[float]]:
    """Cut a vector of weights into the features of `columns`."""
    values = iter(vector.tolist())
    return {
        name: [next(values) for _ in range(column.shape[1])] for name, column in columns.items()
    }


def model_scores(nbest: NBestList, weights: FeatureWeights) -> Doubles:
    """Return each hypothesis's score, with the remainder if some weight has no column."""
    check_weights(nbest, weights, complete=True)
    scores = weighted_sum(nbest, weights.values)
    has_remainder = weights.untuned or without_column(nbest, weights.values)
    if has_remainder and (found := split_totals(nbest, weights)):
        scores += found[1]
    for empty, rivals in outranked_empties(nbest).items():
        scores[empty] = min(scores[empty], np.nextafter(scores[rivals].min(), -np.inf))
    return scores


def outranked_empties(nbest: NBestList) -> dict[int, list[int]]:
    """Map each empty hypothesis to those with words that the decoder ranked above it, if any.

    A language model charges little for no words, so an empty hypothesis would often win.
    """
    found, owners = {}, nbest.owners
    for empty in (number for number, text in enumerate(nbest.texts) if not text):
        rivals = [
            rival
            for rival in range(*nbest.starts[owners[empty] : owners[empty] + 2])
            if nbest.texts[rival] and (rival < empty or nbest.totals[rival] > nbest.totals[empty])
        ]
        if rivals:
            found[empty] = rivals
    return found


def best_choice(starts: Longs, scores: Doubles) -> Longs:
    """Return each sentence's best hypothesis; -1 where it has none."""
    choice = np.empty(len(starts) - 1, np.int64)
    pick_best(starts, scores, choice)
    return choice
