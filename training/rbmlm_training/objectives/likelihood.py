"""The likelihood objective: the probability of each word given those before it, or after it."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from rbmlm.analysis.next_words import log_sums, next_word_scores, next_word_windows
from rbmlm.arrays import LANES, Bits, Doubles, Ints, Longs, aligned_zeros
from rbmlm.formulas import BACKWARD, FORWARD
from rbmlm.limits import BOS, EOS, SOURCE_WINDOW, UNK
from rbmlm.model import Model, SubBlock
from rbmlm.tables.folded_model import FoldedModel
from rbmlm_training.data.corpus import Corpus, Sentences
from rbmlm_training.data.vocabulary import Vocabulary
from rbmlm_training.kernels.likelihood import nce
from rbmlm_training.kernels.likelihood.candidates import GROUP, Candidates, Noise
from rbmlm_training.kernels.likelihood.histories import Histories, lay_out
from rbmlm_training.kernels.likelihood.ngram_weights import PREFETCH_AHEAD, Lookups
from rbmlm_training.kernels.likelihood.sources import SourceText
from rbmlm_training.kernels.weights import FRESH_SQUARES, Weights
from rbmlm_training.objectives.base import (
    NOISE_POWER,
    Learner,
    Loss,
    NoiseTables,
    Objective,
    empty_dense_gradient,
    random_stream,
)
from rbmlm_training.objectives.mean_score import BASE_SCORE, restore_mean_score
from rbmlm_training.objectives.offsets import make_unknown_typical
from rbmlm_training.options import TrainingOptions

_HIDDEN_BIAS = -2.0
# These pairs are for few and for many tokens. With many, a larger minibatch saves cache misses, and
# each hashed n-gram is seen less often, so that it needs larger steps.
_BATCH_POSITIONS, _NGRAM_RATES, _MANY_TOKENS = (64, 128), (0.09, 0.13), 20_000
_WARM_UP_SHARE = 0.05  # of a run; full steps from the start would switch hidden units off for good
_DECAYING_SHARE = 0.7  # the rate falls to 0 over this last part of a run
_MIN_RATES = 100  # the rate changes at least this often in a run, even if an epoch is one task
_CUT_PROBABILITY = 0.005  # that a word's history is replaced with NO_HISTORY
_UNSEEN_SHARE = 0.1  # an unseen word's probability, relative to that of a word seen once
_CALIBRATION_WINDOWS, _CALIBRATION_WORDS = 1000, 40_000  # the words are draws, many of them alike
_SIZES = np.log([4e5, 2e7])  # defaults are interpolated between corpora of these many words
_HUGE_WORDS = 1e8  # from here on, more hidden units gain more in a given time than an epoch does
ADAPTED_SIZES = np.log([2e4, 2e5])  # the same for the new text of `--init`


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
    reads_source = replays = True

    def __init__(self, options: TrainingOptions) -> None:
        super().__init__(options)
        self.formula = BACKWARD if options.backward else FORWARD

    def inherited_options(self, model: Model) -> dict[str, Any]:
        return {
            "backward": model.formula == BACKWARD,
            "direct_order": model.direct_order,
            "direct_bits": len(model.direct).bit_length() - 1 if model.direct_order else None,
        }

    def defaults(self, words: int, *, adapting: bool) -> dict[str, Any]:
        def between(small: float, large: float) -> float:
            return float(np.interp(math.log(words), _SIZES, [small, large]))

        epochs = round(between(5, 2))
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
            # Train harder, to make up for the capacity that replay keeps for the old domain. A
            # small text would only be overfitted by that.
            effort = float(np.interp(math.log(words), ADAPTED_SIZES, [1, 1.6]))
            defaults["negatives"], defaults["epochs"] = 192, round(epochs * effort)
            defaults["learning_rate"] = round(self.rate * effort, 3)
        elif words >= _HUGE_WORDS:
            defaults |= {"epochs": 1, "hidden": 256}
        return defaults

    def adagrad_rate(self) -> float:
        return 0.2

    def start_model(self, model: Model, corpus: Corpus) -> None:
        model.formula = self.formula
        model.hidden_bias[:] = _HIDDEN_BIAS
        if self.options.direct_order > 1:
            model.direct_order = min(self.options.direct_order, model.order)
            model.direct = np.zeros((1 << (self.options.direct_bits or 16), 2), np.int16)

    def start_new_words(self, block: SubBlock, first: int, corpus: Corpus, order: int) -> None:
        """Do nothing: a word's frequency is in its offset, which `finish` sets."""

    def noise_tables(self, structure: Model, corpus: Corpus) -> NoiseTables:
        """Return the distribution of negative samples."""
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

    def start_epoch(self, weights: Weights, *, adapting: bool) -> None:
        # Hashed n-gram weights memorise a text in one pass. If kept for a second, they would leave
        # the hidden units nothing to learn. An adapted model keeps them, and takes small steps.
        if not adapting:
            weights.ngrams[:] = 0, 0, FRESH_SQUARES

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
        # Good-Turing discount: a word that was seen once recurs less often than its count suggests.
        # Such words share one row, which cannot learn that.
        once, twice = (int(np.count_nonzero(seen == times)) for times in (1, 2))
        discount = math.log(np.clip(2 * twice / max(once, 1), 0.2, 1))
        last[(Vocabulary.of(model, 0).units == UNK) & (seen <= 1)] += discount
        excess = _mean_log_z(model, corpus)
        # An unknown word gets less probability than one rare word, not the total of all of them.
        last[[UNK, BOS]] = math.log(_UNSEEN_SHARE / seen.sum()) + discount
        base_score = model.training.pop(BASE_SCORE, None)
        if excess is not None:
            last -= excess
        elif base_score:
            restore_mean_score(model, base_score)
        return model


def _mean_log_z(model: Model, corpus: Corpus) -> float | None:
    """Return the mean log of the probabilities' sum in held-out histories; None if unknown."""
    # Over several factors, the sum would have to run over all their combinations.
    if len(model.vocabularies) > 1 or not len(corpus.validation_chunks):
        return None
    folded = FoldedModel.from_model(model)
    chunks = corpus.validation_chunks[:: 1 + len(corpus.validation_chunks) // _CALIBRATION_WINDOWS]
    ids = corpus.words[corpus.read(chunks)]
    sentences = [part[:-1] for part in np.split(ids, 1 + np.flatnonzero(ids == EOS))[:-1]]
    source = corpus.source_windows
    source = None if source is None else corpus.parts_of(source, chunks)
    windows = next_word_windows(folded, sentences, source)
    generator = np.random.default_rng(0)
    windows = generator.permutation(windows)[:_CALIBRATION_WINDOWS]
    # Each part sums over its own sample of the vocabulary, which has all the common words.
    mass = np.maximum(model.counts[0], 1) ** NOISE_POWER
    chances = np.minimum(mass * (_CALIBRATION_WORDS / mass.sum()), 1)
    total = 0.0
    for part in np.array_split(windows, -(-len(windows) // 16)):
        words = np.flatnonzero(generator.random(len(chances)) < chances).astype(np.int32)
        total += log_sums(next_word_scores(folded, part, words) - np.log(chances[words])).sum()
    return total / len(windows)


def _rate_share(done: float) -> float:
    return min(1.0, 0.05 + done / _WARM_UP_SHARE, (1 - done) / _DECAYING_SHARE)


def log_shares(counts: Longs) -> Doubles:
    """Return each word's log unigram, `</s>` included. An unseen word counts as seen once."""
    shares: Doubles = np.log(np.maximum(counts, 1) / counts.sum())
    return shares


class LikelihoodLearner(Learner):
    """Learns to tell each true word from the negative samples."""

    supports_replicas = True

    def __init__(self, options: TrainingOptions, weights: Weights, noise: Noise) -> None:
        super().__init__(options)
        count, order, width = options.negatives, weights.order, weights.width
        self.baseline_loss = math.log(1 + count) + count * math.log1p(1 / count)
        self._options, self.cut_probability = options, _CUT_PROBABILITY
        self._rates = [self._optimizer.rate]  # for equal parts of the next text
        dropout = 0.0 if options.class_only else float(options.dropout)
        has_many = len(weights.units) > _MANY_TOKENS
        self.settings = nce.LikelihoodSettings(noise, count, dropout, _NGRAM_RATES[has_many])
        positions, groups = _BATCH_POSITIONS[has_many], -(-count // GROUP)
        rows, lanes = positions + 2 * (order - 2), groups * GROUP
        slots = lanes + positions
        direct_order = min(options.direct_order, order) if len(weights.ngrams) else 1
        picks = positions * (count + 1) + LANES
        lookups = picks * (direct_order - 1) + PREFETCH_AHEAD
        self._dropped = np.zeros((positions, SOURCE_WINDOW), np.bool_)
        self.work = nce.LikelihoodWork(
            histories=Histories(
                aligned_zeros(rows, width), aligned_zeros(rows), np.zeros(rows, np.bool_)
            ),
            on=aligned_zeros(positions, width),
            off=aligned_zeros(positions, width),
            lookups=Lookups(
                keys=np.zeros((positions, direct_order - 1), np.uint64),
                own=np.zeros((positions, direct_order - 1), np.int32),
                is_new=np.zeros((positions, direct_order - 1), np.bool_),
                entries=np.zeros(lookups, np.int32),
                tags=aligned_zeros(lookups),
                picks=np.zeros(lookups, np.int32),
            ),
            picks=nce.Picks(
                np.zeros(positions + 1, np.int32),
                *np.zeros((2, picks), np.int32),
                *aligned_zeros(3, picks),
            ),
            candidates=Candidates(
                slot_of=np.full(len(weights.units), -1, np.int32),
                tokens=np.zeros(slots, np.int32),
                words=np.zeros(slots, np.int32),
                wanted=np.zeros(count),
                drawn=np.zeros(count, np.int32),
                draws=aligned_zeros(slots),
                rows=aligned_zeros(slots, width),
                biases=aligned_zeros(slots),
                columns=aligned_zeros(groups, width, GROUP),
                gradients=aligned_zeros(slots, width),
                bias_gradients=aligned_zeros(slots),
            ),
            odds=aligned_zeros(positions, lanes),
            pick_probs=aligned_zeros(positions, lanes),
            dense_gradient=empty_dense_gradient(weights),
        )

    def set_progress(self, epochs_done: float, share: float) -> None:
        epochs = self._options.epochs
        parts = max(1, math.ceil(_MIN_RATES * share / epochs))
        middles = (epochs_done + share * ((n + 0.5) / parts - 0.5) for n in range(parts))
        self._rates = [self._optimizer.rate * _rate_share(done / epochs) for done in middles]

    def learn(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        total, shuffled = 0.0, text.spans[generator.permutation(len(text.spans))]
        parts = np.array_split(shuffled, len(self._rates))
        for rate, spans in zip(self._rates, parts, strict=True):
            total += self._run(weights, text._replace(spans=spans), random_stream(generator), rate)
        return Loss(total, text.words + len(text.spans))

    def measure(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        text = text._replace(spans=text.spans[generator.permutation(len(text.spans))])
        total = self._run(weights, text, random_stream(generator), 0.0)
        return Loss(total, text.words + len(text.spans))

    def _run(self, weights: Weights, text: Sentences, stream: Bits, rate: float) -> float:
        """Return the summed loss. At rate 0 nothing is learned, dropped out or subsampled."""
        settings = self.settings if rate else self.settings._replace(dropout=0.0, threshold=0.0)
        cut, dropout = (self.cut_probability, self._options.source_dropout) if rate else (0.0, 0.0)
        tokens, origins = np.zeros((2, 2 * len(text.padded)), np.int32)
        order, backward = weights.order, self._options.backward
        size = lay_out(text.padded, text.spans, order, backward, cut, stream, tokens, origins)
        windows = np.empty((0, 0), np.int32)
        if text.source_windows is not None:
            windows = text.source_windows[origins[:size]]
        # With no source, the target's weights stand in for the source's and are never read. The
        # argument types are then the same either way, so the kernel is compiled only once.
        target, optimizer = weights._replace(source=None), self._optimizer._replace(rate=rate)
        source = SourceText(weights.source or target, windows, float(dropout), self._dropped)
        return nce.run_text(target, self.work, settings, optimizer, tokens[:size], source, stream)
