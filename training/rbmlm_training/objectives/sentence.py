"""The sentence objective: prefer real text to the mistakes that a decoder makes."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from rbmlm.arrays import LANES, Ints, aligned_zeros
from rbmlm.limits import BOS, EOS
from rbmlm.model import Model
from rbmlm_training.data.corpus import Corpus, Sentences, ranges
from rbmlm_training.kernels import sentence
from rbmlm_training.kernels.batch import Batch
from rbmlm_training.kernels.draws import AliasTable, alias_table
from rbmlm_training.kernels.weights import Optimizer, Weights
from rbmlm_training.objectives.base import (
    NOISE_POWER,
    Learner,
    Loss,
    NoiseTables,
    Objective,
    empty_dense_gradient,
    log_unigram,
    random_stream,
)
from rbmlm_training.objectives.offsets import with_offsets
from rbmlm_training.options import TrainingOptions

_TINY_TOKENS = 20_000
_AMPLE_WORDS = 200_000  # from here on, epochs after the third gain little or nothing


class SentenceObjective(Objective):
    """Fits the sum over a sentence's windows, which is the score that users get."""

    own_options = ("negatives", "share_negatives", "edit_weight", "dropout")

    def defaults(self, words: int, *, adapting: bool) -> dict[str, Any]:
        return {"epochs": 3} if words >= _AMPLE_WORDS else {}

    def adagrad_rate(self) -> float:
        return 0.15

    def start_model(self, model: Model, corpus: Corpus) -> None:
        # A word passes through all N positions of all its sub-blocks, but its unigram probability
        # should count only once.
        first = model.sub_blocks[0]
        first.biases += log_unigram(first, corpus, model.order) / model.order
        # Windows start with high scores, and undoing that trains better than starting at 0.
        # A tiny corpus gives too few steps for it.
        if corpus.counts.sum() < _TINY_TOKENS:
            first.biases -= (
                model.hidden * np.logaddexp(0, float(model.hidden_bias[0])) / model.order
            )

    def noise_tables(self, structure: Model, corpus: Corpus) -> NoiseTables:
        """Return the distributions of replacements and of insertions."""
        counts = corpus.counts.astype(np.float64)
        counts[[BOS, EOS]] = 0
        # Validation text may hold tokens that training never saw, and they need a log q.
        noise = alias_table(counts**NOISE_POWER)
        noise.log_q[counts == 0] = noise.log_q[counts > 0].min()
        return noise, alias_table(counts)

    def learner(self, weights: Weights, tables: NoiseTables, state: Ints) -> Learner:
        return SentenceLearner(self.options, weights, *tables)

    def finish(self, model: Model, corpus: Corpus, counts: Sequence[Counter[str]]) -> Model:
        # A word that is known by its spelling was trained as itself, so its score shows its rarity.
        return with_offsets(model, corpus, counts, unknown_penalties=1, penalize_spelled=False)


class SentenceLearner(Learner):
    """Learns to prefer each true word to replacements, and the true text to edits of it."""

    supports_replicas = True

    def __init__(
        self, options: TrainingOptions, weights: Weights, noise: AliasTable, unigram: AliasTable
    ) -> None:
        super().__init__(options)
        edit_weight, dropout = float(options.edit_weight), float(options.dropout)
        self.baseline_loss = math.log1p(options.negatives) + edit_weight * math.log1p(
            sentence.EDITS
        )
        self.settings = sentence.SentenceSettings(
            noise, unigram, options.share_negatives, edit_weight, dropout
        )
        order, width = weights.order, weights.width
        text = sentence.BATCH_WORDS + 2 * (sentence.MAX_MOVE + order - 1)
        draws = -(-sentence.BATCH_WORDS // options.share_negatives)
        slots = text + draws * options.negatives + sentence.BATCH_WORDS * sentence.INSERTIONS
        self.batch = Batch(
            slot_of=np.full(len(weights.units), -1, np.int32),
            tokens=np.zeros(slots, np.int32),
            used=np.zeros(2 * LANES, np.int32)[LANES:],
            exp_weights=aligned_zeros(slots, order * width),
            biases=aligned_zeros(slots),
            gradients=aligned_zeros(slots, order * width),
            bias_gradients=aligned_zeros(slots),
            touched=np.zeros(slots, np.bool_),
            exp_bias=aligned_zeros(width),
            dense_gradient=empty_dense_gradient(weights),
        )
        self.work = sentence.SentenceWork(
            text=np.zeros(text, np.int32),
            noise=np.zeros((draws, options.negatives), np.int32),
            inserted=np.zeros((sentence.BATCH_WORDS, sentence.INSERTIONS), np.int32),
            candidates=np.zeros(1 + options.negatives, np.int32),
            scores=np.zeros(1 + max(options.negatives, sentence.EDITS)),
            context=aligned_zeros(order * width),
            context_gradient=aligned_zeros(order * width),
            edited=np.zeros(sentence.EDITS * (2 * order + sentence.MAX_MOVE), np.int32),
            spans=np.zeros((sentence.EDITS, 3), np.int32),
            edited_odds=aligned_zeros(sentence.EDITS, order + sentence.MAX_MOVE, width),
            true_odds=aligned_zeros(text, width),
            true_sums=np.zeros(text + 1),
            true_gradients=np.zeros(text),
        )

    def learn(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        return self._run(weights, text, generator, self._optimizer)

    def measure(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        return self._run(weights, text, generator, self._optimizer._replace(rate=0.0))

    def _run(
        self, weights: Weights, text: Sentences, generator: np.random.Generator, rule: Optimizer
    ) -> Loss:
        settings = self.settings if rule.rate else self.settings._replace(dropout=0.0)
        owners, positions = ranges(
            -(-(text.spans[:, 1] - text.spans[:, 0]) // sentence.BATCH_WORDS)
        )
        opening, closing = text.spans[owners].T
        starts = opening + positions * sentence.BATCH_WORDS
        stops = np.minimum(starts + sentence.BATCH_WORDS, closing)
        parts = np.stack([starts, stops, opening, closing], axis=1)
        parts, stream = parts[generator.permutation(len(parts))], random_stream(generator)
        total = sentence.run_minibatches(
            weights, self.batch, self.work, settings, rule, text.padded, parts, stream
        )
        return Loss(total, text.words)
