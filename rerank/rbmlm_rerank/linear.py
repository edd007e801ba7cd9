"""A list's scores as a linear function of weights, plus the part of its totals with no column."""

import logging
from collections.abc import Mapping

import numpy as np

from rbmlm.arrays import Doubles
from rbmlm.errors import InputError
from rbmlm_rerank.features import is_sparse
from rbmlm_rerank.nbest import NBestList
from rbmlm_rerank.weights import FeatureWeights

_logger = logging.getLogger("rbmlm")

WORD_COUNT = "WordCount0"
TOTAL = "Total0"
_COMMON_SHARE = 0.1
_MAX_OPTIONAL = 30
_FIT_ROWS = 20_000
_FIT_ROUNDS = 30

Named = Mapping[str, list[float]]


def word_counts(nbest: NBestList) -> Doubles:
    """Return each hypothesis's length, as a column."""
    return np.array([[text.count(" ") + bool(text)] for text in nbest.texts], np.float64)


def tunable_columns(nbest: NBestList) -> dict[str, Doubles]:
    """Return the dense features and the commonest others. Line search cannot fit rare ones."""
    ranked = sorted(nbest.optional, key=lambda name: -len(nbest.optional[name][0]))[:_MAX_OPTIONAL]
    common = [
        name for name in ranked if len(nbest.optional[name][0]) >= _COMMON_SHARE * len(nbest.texts)
    ]
    return {name: nbest.column(name) for name in [*nbest.dense, *common]}


def check_weights(nbest: NBestList, weights: FeatureWeights, *, complete: bool) -> None:
    """Refuse weights of the wrong size and, if `complete`, a feature with no weight."""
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
        explained = np.abs(remainder) <= tolerance
        if explained[rivals].mean() >= 0.6:
            return weights, np.where(explained, 0.0, remainder)
    return None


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
    check_weights(nbest, weights, complete=True)
    scores = weighted_sum(nbest, weights.values)
    missing = without_column(nbest, weights.values)
    for name in missing:
        if name.startswith("RBMLM") and any(weights.values[name]):
            _logger.warning("%s has no %s; did you run `rbmlm nbest add` on it?", nbest.name, name)
    if missing and (found := explain_totals(nbest, weights.decoder, weights.values)):
        scores += found[1]
    return scores


def unit(vector: Doubles) -> Doubles:
    """Scale a vector to length 1, unless it is zero."""
    return vector / (float(np.linalg.norm(vector)) or 1.0)
