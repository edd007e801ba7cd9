"""Keep an adapted model's mean score equal to its base's, so that tuned decoder weights still fit.

The base model's corpus is not available, so the mean is taken over sentences sampled from the base.
"""

from typing import Any

import numpy as np

from rbmlm.arrays import Doubles, Ints
from rbmlm.limits import EOS
from rbmlm.model import Model
from rbmlm.tables.folded_model import FoldedModel

BASE_SCORE = "base_level"  # the key in `Model.training`, so that checkpoints store it

_SENTENCES, _MAX_WORDS = 200, 25
_SWEEPS = 40


def measure_mean_score(model: Model) -> dict[str, Any]:
    """Draw sentences from a model by Metropolis-Hastings, and return them with their mean score."""
    folded, generator = FoldedModel.from_model(model), np.random.default_rng(0)
    unigrams = [counts[EOS + 1 :] + 0.5 for counts in model.counts]
    length = int(np.clip(unigrams[0].sum() / max(model.counts[0][EOS], 1), 1, _MAX_WORDS))
    shape = _SWEEPS + 1, _SENTENCES, length
    draws = [generator.choice(len(each), shape, p=each / each.sum()) for each in unigrams]
    log_q = np.sum([np.log(each[ids]) for each, ids in zip(unigrams, draws, strict=True)], axis=0)
    words = np.stack(draws, axis=-1).astype(np.int32) + EOS + 1
    text, scores = words[0], _scores(folded, words[0])
    for sweep, position in np.ndindex(_SWEEPS, length):
        proposed = text.copy()
        proposed[:, position] = words[sweep + 1, :, position]
        new_scores = _scores(folded, proposed)
        gain = new_scores - scores + log_q[0, :, position] - log_q[sweep + 1, :, position]
        taken = gain > -generator.exponential(size=_SENTENCES)
        text[taken], scores[taken] = proposed[taken], new_scores[taken]
        log_q[0, taken, position] = log_q[sweep + 1, taken, position]
    return {"text": text.tolist(), "score": float(scores.mean())}


def restore_mean_score(model: Model, base_score: dict[str, Any]) -> None:
    """Shift all n-gram scores equally, so that those sentences have their old mean score again."""
    text = np.array(base_score["text"], np.int32)
    drift = _scores(FoldedModel.from_model(model), text).mean() - base_score["score"]
    windows = text.shape[1] + model.formula.extra_windows(model.order, True, True)
    model.offsets[0][:, -1] -= drift / windows


def _scores(folded: FoldedModel, text: Ints) -> Doubles:
    lengths = np.full(len(text), text.shape[1], np.int32)
    return folded.score(text.ravel(), lengths, True, True, False)[0]
