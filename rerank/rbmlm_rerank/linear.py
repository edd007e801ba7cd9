"""A list's scores as a linear function of weights, plus the part of its totals with no column."""

import dataclasses
import logging
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rbmlm.arrays import Doubles
from rbmlm.errors import InputError
from rbmlm_rerank.features import is_sparse
from rbmlm_rerank.nbest import NBestList
from rbmlm_rerank.weights import FeatureWeights

_logger = logging.getLogger("rbmlm")

WORD_COUNT = "WordCount0"
TOTAL = "Total0"
REMAINDER = "Remainder0"
UNKNOWN_PENALTY = "UnknownWordPenalty0"  # Moses lists no column for it
_NUMBERED_COLUMN = re.compile(r"(?:[^_]+|.+_\d*)\d")  # such as `LM0` or `tm_pt_3`
_UNKNOWN_WORD_VALUE = 100
_DENSE_SHARE = 0.5  # Joshua and cdec leave out a dense feature where it is 0
_COMMON_SHARE = 0.1
_MAX_OPTIONAL = 30
_FIT_ROWS = 20_000
_FIT_ROUNDS = 30
_ROWS_FOR_EACH_WEIGHT = 10  # with fewer, a fit may be chance

Named = Mapping[str, list[float]]


def word_counts(nbest: NBestList) -> Doubles:
    """Return each hypothesis's length, as a column."""
    return np.array([[text.count(" ") + bool(text)] for text in nbest.texts], np.float64)


def tunable_columns(nbest: NBestList) -> dict[str, Doubles]:
    """Return the dense features and the commonest others. Line search cannot fit rare ones."""
    shares = {name: len(rows) / len(nbest.texts) for name, (rows, _) in nbest.optional.items()}
    ranked = sorted(shares, key=lambda name: -shares[name])
    dense = [name for name in ranked if shares[name] >= _DENSE_SHARE]
    common = [name for name in ranked[len(dense) :] if shares[name] >= _COMMON_SHARE]
    return {name: nbest.column(name) for name in [*nbest.dense, *dense, *common[:_MAX_OPTIONAL]]}


def with_cost_names(nbest: NBestList, weights: FeatureWeights) -> FeatureWeights:
    """Rename weights from when a Kaldi cost was named after its file: `AcCost0` for `ac_cost`."""
    costs = [name for name in nbest.dense if re.fullmatch(r"Cost\d+", name)]
    spare = [name for name in without_column(nbest, weights.values) if _may_be_a_cost(name)]
    if not costs or len(spare) < len(costs) or weights.values.keys() & costs or weights.settings:
        return weights
    by_file = {
        re.sub(r"[^A-Za-z0-9]", "", Path(path).name.title()) + "0": name
        for name, path in nbest.form.costs.items()
    }
    renamed = by_file
    if not by_file or not by_file.keys() <= {*spare}:
        if len(spare) > len(costs):
            return weights
        renamed = dict(zip(spare, costs, strict=True))
        pairs = ", ".join(f"{old} for {new}" for old, new in renamed.items())
        _logger.warning("%s: took, by their order, the weight of %s", weights.source, pairs)
    values = {renamed.get(name, name): each for name, each in weights.values.items()}
    return dataclasses.replace(weights, values=values)


def _may_be_a_cost(name: str) -> bool:
    return name.endswith("0") and name != REMAINDER and not name.startswith("RBMLM")


def check_weights(nbest: NBestList, weights: FeatureWeights, *, complete: bool) -> None:
    """Refuse weights of the wrong size and, if `complete`, a feature with no weight.

    Also refuse a weight for a feature that the list lacks.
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
    if lacking := _lacking(nbest, weights):
        names = ", ".join(lacking[:5]) + f" and {len(lacking) - 5:,} more" * (len(lacking) > 5)
        raise InputError(
            f"{nbest.name}, line {nbest.line_numbers.min()}: has no {names}, weighted in "
            f"{weights.source}; add what is missing, as `rbmlm nbest add` does for a model, or to "
            "do without it, set its weight to 0"
        )


def _lacking(nbest: NBestList, weights: FeatureWeights) -> list[str]:
    """Return the weighted features that the list should have, and does not."""
    known = {*nbest.dense, *nbest.optional, *weights.untuned, WORD_COUNT, REMAINDER}
    known |= set() if np.isnan(nbest.totals).any() else {TOTAL}
    sparse_families = {
        name.partition("_")[0] for name in nbest.optional.keys() - {*on_every_line(nbest)}
    }

    def may_be_zero(name: str) -> bool:
        """Moses leaves out a sparse feature where it is 0, and `name=value` lists any feature."""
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


def explain_totals(
    nbest: NBestList, *guesses: Named
) -> tuple[dict[str, list[float]], Doubles] | None:
    """Return the decoder's weights and the remainder of each total, or None if no weights fit.

    Weights fit if they give most hypotheses' distance from their sentence's first. If no guess
    does, they are estimated from the list.
    """
    if np.isnan(nbest.totals).any():
        return None
    distances = nbest.differences(nbest.totals)
    rivals = np.ones(len(distances), bool)
    rivals[nbest.starts[nbest.owners]] = False
    if not distances.any():
        return None
    # Totals are printed with about six digits, and weights often with fewer.
    tolerance = 0.01 * np.median(np.abs(distances[rivals])) + 2e-5 * np.abs(nbest.totals)
    for guess in [*filter(None, guesses), None]:
        weights = dict(guess) if guess else _fit_totals(nbest, distances)
        remainder = distances - nbest.differences(weighted_sum(nbest, weights))
        unknown_word = _UNKNOWN_WORD_VALUE * abs(weights.get(UNKNOWN_PENALTY, [0.0])[0])
        rest = remainder - unknown_word * np.round(remainder / (unknown_word or 1.0))
        if (np.abs(rest) <= tolerance)[rivals].mean() >= 0.6:
            return weights, np.where(np.abs(remainder) <= tolerance, 0.0, remainder)
    return None


def split_totals(
    nbest: NBestList, weights: FeatureWeights
) -> tuple[dict[str, list[float]], Doubles] | None:
    """Like `explain_totals`, with all that some weights say of the decoder."""
    found = explain_totals(nbest, weights.decoder, weights.values)
    if not (weights.untuned and weights.decoder) or np.isnan(nbest.totals).any():
        return found
    # Untuned features leave a remainder in every total, so no fit can confirm the weights. But a
    # good fit of others shows that they were changed after decoding.
    if found and found[0] != weights.decoder:
        rivals = len(nbest.texts) - np.count_nonzero(np.diff(nbest.starts))
        if rivals >= _ROWS_FOR_EACH_WEIGHT * sum(map(len, found[0].values())):
            return found
    return weights.decoder, nbest.differences(nbest.totals - weighted_sum(nbest, weights.decoder))


def _fit_totals(nbest: NBestList, distances: Doubles) -> dict[str, list[float]]:
    """Fit by least absolute deviations, so that the few totals with a remainder do not count."""
    columns = tunable_columns(nbest)
    if not columns:
        return {}
    rows = slice(None, None, 1 + len(distances) // _FIT_ROWS)
    features, target = nbest.differences(np.hstack(list(columns.values())))[rows], distances[rows]
    trust = np.ones(len(target))
    for _ in range(_FIT_ROUNDS):
        weighted = features.T * trust
        solution = np.linalg.lstsq(weighted @ features, weighted @ target, rcond=1e-12)[0]
        trust = 1 / np.maximum(np.abs(target - features @ solution), 1e-5)
    return by_name(solution.astype(np.float64), columns)


def by_name(vector: Doubles, columns: Mapping[str, Doubles]) -> dict[str, list[float]]:
    """Cut a vector of weights into the features of `columns`."""
    values = iter(vector.tolist())
    return {
        name: [next(values) for _ in range(column.shape[1])] for name, column in columns.items()
    }


def model_scores(nbest: NBestList, weights: FeatureWeights) -> Doubles:
    """Return each hypothesis's score. A weight with no column stands for the totals' remainder."""
    weights = with_cost_names(nbest, weights)
    check_weights(nbest, weights, complete=True)
    scores = weighted_sum(nbest, weights.values)
    has_remainder = weights.untuned or without_column(nbest, weights.values)
    if has_remainder and (found := split_totals(nbest, weights)):
        scores += found[1]
    for empty, rivals in nbest.outranked_empties.items():
        scores[empty] = min(scores[empty], np.nextafter(scores[rivals].min(), -np.inf))
    return scores


def unit(vector: Doubles) -> Doubles:
    """Scale a vector to length 1, unless it is zero."""
    return vector / (float(np.linalg.norm(vector)) or 1.0)
