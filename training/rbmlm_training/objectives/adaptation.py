"""Adapt a likelihood model to new text, without forgetting.

The base model's corpus is not available, so sentences sampled from the base are replayed together
with the new text. A small new text is soon overfitted, so the result keeps only as much of the
change in the weights as helps on held-out new text.
"""

import copy
import dataclasses
import logging
from collections.abc import Callable

import numpy as np

from rbmlm.arrays import Doubles, Ints, Longs
from rbmlm.limits import EOS
from rbmlm.model import CLASSES, Model
from rbmlm.storage.model_file import model_tensors
from rbmlm.tables.folded_model import FoldedModel
from rbmlm_training.data.corpus import Corpus, Replay
from rbmlm_training.objectives.likelihood import ADAPTED_SIZES, log_shares
from rbmlm_training.objectives.sampling import sample_text
from rbmlm_training.options import TrainingOptions

_logger = logging.getLogger("rbmlm")

# Replayed tokens for each new one, at each of ADAPTED_SIZES. More of them keep more of the old
# domain, and cost more on the new one.
_REPLAY_RATIOS = 1.0, 0.5
_SAMPLE_TOKENS = 2000, 500_000  # the least and the most that are drawn
_KEPT_SHARES = (1.0, 0.7, 0.5, 0.35, 0.2, 0.1)
_TESTED_TOKENS = 20_000


def missing_tokens(base: Model, tokens: Ints, counts: Longs) -> Ints:
    """Return a token for each word of the base that the new text's `tokens` lack.

    A factored model does not record which fields its words came with. So such a word takes the
    other fields of the new text's most frequent token in its class.
    """
    size = len(base.vocabularies[0])
    ranked = tokens[np.argsort(counts, kind="stable")]
    ranked = ranked[ranked[:, 0] < size]
    maps = [block.units for block in base.sub_blocks if block.role == CLASSES]
    classes = max(maps, key=np.max, default=np.zeros(size, np.int32))
    typical = np.tile(tokens[counts.argmax()], (classes.max() + 1, 1))
    typical[classes[ranked[:, 0]]] = ranked  # the last assignment, the most frequent token, wins
    words = np.setdiff1d(np.arange(EOS + 1, size), tokens[:, 0])
    return np.column_stack([words, typical[classes[words], 1:]]).astype(np.int32)


class Adaptation:
    """One run with `--init`. `start` is the base model, extended with the new words."""

    def __init__(self, start: Model, base_counts: Longs) -> None:
        self._start = copy.deepcopy(start)  # the run overwrites its own
        self._base_counts = np.pad(base_counts, (0, len(start.counts[0]) - len(base_counts)))

    def replay(self, corpus: Corpus, options: TrainingOptions) -> Replay:
        """Sample enough sentences from the base that each epoch can have new ones."""
        new = int(corpus.counts.sum())
        ratio = float(np.interp(np.log(new), ADAPTED_SIZES, _REPLAY_RATIOS))
        size = int(np.clip(ratio * new * options.epochs, *_SAMPLE_TOKENS))
        _logger.info("sampling %s words from the model, to replay with the new text", f"{size:,}")
        # These are the offsets that the base was trained with, in which `<unk>` is any rare word.
        offsets = [part.copy() for part in self._start.offsets]
        offsets[0][:, -1] = log_shares(self._base_counts)
        folded = FoldedModel.from_model(dataclasses.replace(self._start, offsets=offsets))
        shares = self._base_counts[corpus.words[:, 0]] / self._base_counts.sum()
        generator = np.random.default_rng(options.seed)
        return Replay(sample_text(folded, corpus.words, shares, size, generator), ratio, shares)

    def finish(self, trained: Model, corpus: Corpus, last_step: Callable[[Model], Model]) -> Model:
        """Return the best interpolation of the start and `trained`, with `last_step` applied."""

        def kept(share: float) -> Model:
            model = last_step(_interpolated(self._start, trained, share))
            model.training["kept_share"] = share
            return model

        if not len(chunks := corpus.validation_chunks):
            _logger.info("the text is too short to test on, so only its words' counts are learned")
            return kept(0.0)
        tokens = corpus.read(chunks[:: -(-corpus.size(chunks) // _TESTED_TOKENS)])
        best, best_gain = kept(0.0), 0.0
        before = _log_probabilities(best, corpus.words, tokens)
        for share in _KEPT_SHARES:
            model = kept(share)
            gains = _log_probabilities(model, corpus.words, tokens) - before
            # Subtract one standard error, so that noise in a short text does not count as a gain.
            gain = gains.mean() - gains.std() / len(gains) ** 0.5
            if gain > best_gain:
                best, best_gain = model, gain
            elif best_gain:
                break
        share = best.training["kept_share"]
        _logger.info("kept %.0f%% of the change, which is best on held-out text", 100 * share)
        return best


def _interpolated(start: Model, trained: Model, share: float) -> Model:
    """Return a model whose weights lie a share of the way from one model's to another's."""
    model, before = copy.deepcopy(trained), model_tensors(start)
    for name, tensor in model_tensors(model).items():
        if tensor.dtype == np.float32:
            tensor -= (1 - share) * (tensor - before[name])
    # A hashed entry keeps its n-gram, and one that was free had the weight 0.
    model.direct[:, 1] = np.rint(share * trained.direct[:, 1] + (1 - share) * start.direct[:, 1])
    return model


def _log_probabilities(model: Model, token_words: Ints, tokens: Ints) -> Doubles:
    """Return the score of each token of some sentences, their ends included."""
    lengths = np.diff(np.flatnonzero(tokens == EOS), prepend=-1).astype(np.int32) - 1
    ids = token_words[tokens[tokens != EOS]].ravel()
    return FoldedModel.from_model(model).score(ids, lengths, True, True, True)[1]
