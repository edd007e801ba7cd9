"""Give a weight file of version 1 today's names for Kaldi's costs.

Such a file names a cost after the cost's file, as `AcCost0`. Only the list can tell that name from
a model's, so this is done once, where the weights first meet their list.
"""

import dataclasses
import logging
import re
from pathlib import Path

from rbmlm_rerank.lists.nbest import NBestList
from rbmlm_rerank.weights.feature_weights import FeatureWeights
from rbmlm_rerank.weights.linear import REMAINDER, without_column

_logger = logging.getLogger("rbmlm")


def migrated(weights: FeatureWeights, nbest: NBestList) -> FeatureWeights:
    """Return the weights under the names that the list has."""
    costs = [name for name in nbest.dense if re.fullmatch(r"Cost\d+", name)]
    spare = [name for name in without_column(nbest, weights.values) if _may_be_a_cost(name)]
    if not costs or len(spare) < len(costs) or weights.values.keys() & costs or weights.settings:
        return weights
    by_file = {
        re.sub(r"[^A-Za-z0-9]", "", Path(path).name.title()) + "0": name
        for name, path in nbest.form.kaldi_costs.items()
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
