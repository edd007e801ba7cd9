"""The likelihood objective: the probability of each word given those before it, or after it."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from rbmlm.analysis.next_words import log_sums, next_word_scores, next_word_windows
from rbmlm.arrays import Doubles, Ints, Longs, aligned_zeros
from rbmlm.formulas import BACKWARD, FORWARD
from rbmlm.limits import BOS, EOS, SOURCE_WINDOW, UNK
from rbmlm.model import Model
from rbmlm.tables.folded_model import FoldedModel
from rbmlm_training.data.corpus import Corpus, Sentences
from rbmlm_training.data.vocabulary import Lexicon
from rbmlm_training.kernels.likelihood import contrast
from rbmlm_training.kernels.likelihood.candidates import GROUP, Candidates, Noise
from rbmlm_training.kernels.likelihood.histories import Histories, lay_out
from rbmlm_training.kernels.likelihood.sources import SourceText
from rbmlm_training.kernels.weights import FRESH_SQUARES, Optimizer, Weights
from rbmlm_training.objectives.base import (
    NOISE_POWER,
    Learner,
    Loss,
    NoiseTables,
    Objective,
    empty_dense_gradient,
    random_stream,
)
from rbmlm_training.objectives.level import LEVEL, restore_level
from rbmlm_training.objectives.offsets import make_unknown_typical
from rbmlm_training.options import TrainingOptions

_HIDDEN_BIAS = -2.0
_BATCH_POSITIONS = 64
_FAINT = 0.04
_DIRECT_RATE = 0.09
_CONTEXT_RATE = 0.05
_WARMING_SHARE = 0.05  # full steps at once would switch many hidden units off for good
_DECAYING_SHARE = 0.7  # the rate falls to 0 over this last part of a run
_LEAST_RATES = 100  # steps of that curve, even if the corpus is a single task
_CUT_CHANCE = 0.005  # of a word's history being made unknown
_UNSEEN_SHARE = 0.1  # of the probability of a word seen once, for one never seen
_CALIBRATION_WINDOWS = 1000
_SIZES = np.log([4e5, 2e7])  # corpora of these sizes, in words, were tuned on
ADAPTED_SIZES = np.log([2e4, 2e5])  # and new texts of these, for `--init`


class Likelihood(Objective):
    """Noise-contrastive estimation, which makes the probabilities sum to about 1 by themselves.

    Each word's log unigram is a fixed offset to its last `a`, and the weights learn the rest.
    """

    own_options = (
        "negatives",
        "dropout",
        "backward",
        "direct_order",
        "direct_bits",
        "source_window",
        "source_dropout",
    )
    squares_per_use = 0.03

    def __init__(self, options: TrainingOptions) -> None:
        super().__init__(options)
        self.formula = BACKWARD if options.backward else FORWARD

    def defaults(self, words: int, *, adapting: bool = False) -> dict[str, Any]:
        def between(small: float, large: float) -> float:
            return float(np.interp(math.log(words), _SIZES, [small, large]))

        epochs = max(3, round(between(6, 2)))
        defaults = {
            "spelling": True,
            "negatives": 64,
            "dropout": round(between(0.2, 0.03), 3),
            "l2": round(between(0.003, 0.0007), 5),
            "epochs": epochs,
            "direct_bits": min(max(round(math.log2(words)), 20), 27),
            # The falling rate does the work of an average, and makes the last epoch the best.
            "average": False,
            "patience": 0,
        }
        if adapting:
            # More work makes up for the share of the model that the old domain keeps. A small text
            # would only be learned by heart.
            effort = float(np.interp(math.log(words), ADAPTED_SIZES, [1, 1.6]))
            defaults["negatives"], defaults["epochs"] = 192, round(epochs * effort)
            defaults["learning_rate"] = round(self.default_rate() * effort, 3)
        return defaults

    def adagrad_rate(self) -> float:
        return 0.2

    def start_model(self, model: Model, corpus: Corpus) -> None:
        model.formula = self.formula
        model.hidden_bias[:] = _HIDDEN_BIAS
        if self.options.direct_order > 1:
            model.direct_order = min(self.options.direct_order, model.order)
            model.direct = np.zeros((1 << (self.options.direct_bits or 16), 2), np.int16)

    def noise_tables(self, structure: Model, corpus: Corpus) -> NoiseTables:
        """Return the distribution of noise words."""
        # Validation text may hold tokens that training never saw, and they need a log q too.
        counts = np.maximum(corpus.counts, 1.0)
        if replay := corpus.replay:
            shares = np.maximum(replay.shares, 1 / structure.counts[0].sum())
            counts = corpus.counts + replay.ratio * corpus.counts.sum() * shares
        mass = counts**NOISE_POWER
        cumulative = np.cumsum(mass)
        log_q = np.log(mass / cumulative[-1]) - log_shares(structure.counts[0])[corpus.words[:, 0]]
        return (Noise(cumulative / cumulative[-1], log_q.astype(np.float32)),)

    def learner(self, weights: Weights, tables: NoiseTables, state: Ints) -> Learner:
        return LikelihoodLearner(self.options, weights, tables[0])

    def open_epoch(self, weights: Weights, *, adapting: bool) -> None:
        # Direct weights learn a text by heart in one pass. Kept for a second, they would leave
        # the hidden units nothing to learn. Those of an adapted model have small steps instead.
        if not adapting:
            weights.direct[:] = 0, 0, FRESH_SQUARES

    def finish(self, model: Model, corpus: Corpus, counts: Sequence[Counter[str]]) -> Model:
        make_unknown_typical(model)
        if model.source:
            make_unknown_typical(model.source.window)
        offsets, seen = [np.zeros_like(part) for part in model.offsets], model.counts[0]
        model, first = dataclasses.replace(model, offsets=offsets), model.sub_blocks[0]
        if first.projections is not None:  # folding puts the one bias at every position
            offsets[0][:, :-1] = -first.biases[first.units]
        last = offsets[0][:, -1]
        last[:] = log_shares(seen)
        # Good-Turing: words seen once come back less often than that. Their shared row cannot know.
        once, twice = (int(np.count_nonzero(seen == times)) for times in (1, 2))
        discount = math.log(np.clip(2 * twice / max(once, 1), 0.2, 1))
        last[(Lexicon.of(model, 0).units == UNK) & (seen <= 1)] += discount
        excess = _mean_log_z(model, corpus)
        # An unknown word gets less than one rare word does, and never the sum of them all.
        last[[UNK, BOS]] = math.log(_UNSEEN_SHARE / seen.sum()) + discount
        level = model.training.pop(LEVEL, None)
        if excess is not None:
            last -= excess
        elif level:
            restore_level(model, level)
        return model


def _mean_log_z(model: Model, corpus: Corpus) -> float | None:
    """Return by how much the probabilities fail to sum to 1 in new histories, if it can tell."""
    # Over several factors, the sum would have to run over all their combinations.
    if len(model.vocabularies) > 1 or not len(corpus.validation_blocks):
        return None
    folded = FoldedModel.from_model(model)
    blocks = corpus.validation_blocks[:: 1 + len(corpus.validation_blocks) // _CALIBRATION_WINDOWS]
    ids = corpus.words[corpus.read(blocks)]
    sentences = [part[:-1] for part in np.split(ids, 1 + np.flatnonzero(ids == EOS))[:-1]]
    beside = (
        None if corpus.source_windows is None else corpus.parts_of(corpus.source_windows, blocks)
    )
    windows = next_word_windows(folded, sentences, beside)
    windows = np.random.default_rng(0).permutation(windows)[:_CALIBRATION_WINDOWS]
    parts = np.array_split(windows, -(-len(windows) // 16))
    return float(
        np.concatenate([log_sums(next_word_scores(folded, part)) for part in parts]).mean()
    )


def _rate_share(done: float) -> float:
    return min(1.0, 0.05 + done / _WARMING_SHARE, (1 - done) / _DECAYING_SHARE)


def log_shares(counts: Longs) -> Doubles:
    """Return each word's log unigram, `</s>` included. An unseen word counts as seen once."""
    shares: Doubles = np.log(np.maximum(counts, 1) / counts.sum())
    return shares


class LikelihoodLearner(Learner):
    """Each true word against the noise words."""

    can_use_copies = True

    def __init__(self, options: TrainingOptions, weights: Weights, noise: Noise) -> None:
        super().__init__(options)
        count, order, width = options.negatives, weights.order, weights.width
        self.chance_loss = math.log(1 + count) + count * math.log1p(1 / count)
        self._options, self.cut_chance = options, _CUT_CHANCE
        self._rates = [self._optimizer.rate]  # for equal parts of the next text
        self.settings = contrast.LikelihoodSettings(
            noise,
            count,
            0.0 if options.class_only else float(options.dropout),
            _FAINT,
            _DIRECT_RATE,
            _CONTEXT_RATE,
        )
        positions, groups = _BATCH_POSITIONS, -(-count // GROUP)
        rows, lanes = positions + 2 * (order - 2), groups * GROUP
        slots = lanes + positions
        direct_order = min(options.direct_order, order) if len(weights.direct) else 1
        self._dropped = np.zeros((positions, SOURCE_WINDOW), np.bool_)
        self.work = contrast.LikelihoodWork(
            histories=Histories(
                aligned_zeros(rows, width), aligned_zeros(rows), np.zeros(rows, np.bool_)
            ),
            on=aligned_zeros(positions, width),
            off=aligned_zeros(positions, width),
            keys=np.zeros((positions, direct_order - 1), np.uint64),
            candidates=Candidates(
                slot_of=np.full(len(weights.units), -1, np.int32),
                tokens=np.zeros(slots, np.int32),
                draws=aligned_zeros(slots),
                rows=aligned_zeros(slots, width),
                biases=aligned_zeros(slots),
                columns=aligned_zeros(groups, width, GROUP),
                gradients=aligned_zeros(slots, width),
                bias_gradients=aligned_zeros(slots),
            ),
            odds=aligned_zeros(positions, lanes),
            chances=aligned_zeros(positions, lanes),
            picks=np.zeros((positions, count + 1), np.int32),
            pick_counts=np.zeros(positions, np.int32),
            dense_gradient=empty_dense_gradient(weights),
        )

    def set_progress(self, epochs_done: float, share: float = 0.0) -> None:
        options, parts = (
            self._options,
            max(1, math.ceil(_LEAST_RATES * share / self._options.epochs)),
        )
        middles = (epochs_done + share * ((n + 0.5) / parts - 0.5) for n in range(parts))
        self._rates = [options.rate * _rate_share(done / options.epochs) for done in middles]

    def learn(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        total, terms = 0.0, 0
        shuffled = text.spans[generator.permutation(len(text.spans))]
        for rate, spans in zip(
            self._rates, np.array_split(shuffled, len(self._rates)), strict=True
        ):
            part, optimizer = text._replace(spans=spans), self._optimizer._replace(rate=rate)
            loss = self._run(weights, part, generator, self.settings, optimizer, self.cut_chance)
            total, terms = total + loss.total, terms + loss.terms
        return Loss(total, terms)

    def measure(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        settings = self.settings._replace(dropout=0.0, faint=0.0)
        text = text._replace(spans=text.spans[generator.permutation(len(text.spans))])
        return self._run(
            weights, text, generator, settings, self._optimizer._replace(rate=0.0), 0.0
        )

    def _run(
        self,
        weights: Weights,
        text: Sentences,
        generator: np.random.Generator,
        settings: contrast.LikelihoodSettings,
        optimizer: Optimizer,
        cut_chance: float,
    ) -> Loss:
        spans, stream = text.spans, random_stream(generator)
        tokens, origins = np.zeros((2, 2 * len(text.padded)), np.int32)
        backward = self._options.backward
        size = lay_out(
            text.padded, spans, weights.order, backward, cut_chance, stream, tokens, origins
        )
        windows = (
            np.empty((0, 0), np.int32)
            if text.source_windows is None
            else text.source_windows[origins[:size]]
        )
        # With no source its weights are never read, and any will do. One kernel then serves both.
        own = weights._replace(source=None)
        dropout = float(self._options.source_dropout) if optimizer.rate else 0.0
        source = SourceText(weights.source or own, windows, dropout, self._dropped)
        total = contrast.run_text(
            own, self.work, settings, optimizer, tokens[:size], source, stream
        )
        return Loss(total, text.words + len(spans))
