"""The objectives, behind one interface. Each thread has a learner, with its own scratch space."""

import abc
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import LANES, Bits, Floats, Ints, aligned_zeros, whole_vectors
from rbmlm.limits import BOS, EOS
from rbmlm.model import Model
from rbmlm_training.corpus import Corpus, Sentences
from rbmlm_training.kernels import contrastive, sentence
from rbmlm_training.kernels.batch import Batch
from rbmlm_training.kernels.draws import AliasTable, alias_table
from rbmlm_training.kernels.samplers import SAMPLERS, Sampler
from rbmlm_training.kernels.weights import Optimizer, Weights
from rbmlm_training.options import TrainingOptions
from rbmlm_training.structure import unit_counts

_NOISE_POWER = 0.75
_NEGLIGIBLE = 1e-3
_PROBE_EVERY = 16


class Loss(NamedTuple):
    """A sum of losses, and how many there were."""

    total: float
    terms: int


class Learner(abc.ABC):
    """Runs an objective on some sentences."""

    chance_loss: float  # the mean loss of a blind guess

    def __init__(self, options: TrainingOptions) -> None:
        rate, adagrad = float(options.rate), options.optimizer == "adagrad"
        self._optimizer = Optimizer(rate, float(options.l2), adagrad)

    @abc.abstractmethod
    def learn(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        """Update the weights, in a random order."""

    @abc.abstractmethod
    def measure(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        """Return the loss, and change nothing."""


@dataclass(frozen=True)
class Recipe:
    """What all of a run's learners share."""

    options: TrainingOptions
    tables: tuple[AliasTable, ...]  # of random words: noise and unigram, or else proposals
    chains: Ints

    @classmethod
    def of(
        cls, options: TrainingOptions, structure: Model, corpus: Corpus, chains: Ints
    ) -> "Recipe":
        """Build the tables from a corpus's counts."""
        if options.objective == "sentence":
            counts = corpus.counts.astype(np.float64)
            counts[[BOS, EOS]] = 0
            # Validation text may hold tokens that training never saw, and they need a log q.
            noise = alias_table(counts**_NOISE_POWER)
            noise.log_q[counts == 0] = noise.log_q[counts > 0].min()
            return cls(options, (noise, alias_table(counts)), chains)
        frequencies = [
            unit_counts(block, corpus, structure.order) for block in structure.sub_blocks
        ]
        proposal = alias_table(*((counts + 0.5) ** _NOISE_POWER for counts in frequencies))
        return cls(options, (proposal,), chains)


def make_learners(count: int, recipe: Recipe, weights: Weights) -> list[Learner]:
    """Return a learner for each thread."""
    options, tables = recipe.options, recipe.tables
    if options.objective == "sentence":
        return [SentenceLearner(options, weights, *tables) for _ in range(count)]
    return [ContrastiveLearner(options, weights, tables[0], recipe.chains) for _ in range(count)]


def _stream(generator: np.random.Generator) -> Bits:
    # The rest of the cache line stays unused, or threads would fight over it.
    return generator.integers(2**64, size=LANES + 1, dtype=np.uint64)[LANES // 2 :]


def _dense_gradient(weights: Weights) -> Floats:
    row = weights.dense.shape[1]
    scratch_rows = -(-weights.embeddings.shape[1] // row)
    return aligned_zeros(len(weights.dense) + scratch_rows, row)


def _ranges(counts: Ints) -> tuple[Ints, Ints]:
    """For counts [2, 3], return owners [0, 0, 1, 1, 1] and places [0, 1, 0, 1, 2]."""
    owners = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    places = np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]
    return owners, places.astype(np.int32)


class SentenceLearner(Learner):
    """Replacements and edits."""

    def __init__(
        self, options: TrainingOptions, weights: Weights, noise: AliasTable, unigram: AliasTable
    ) -> None:
        super().__init__(options)
        self.chance_loss = math.log(1 + options.negatives) + options.edit_weight * math.log(
            1 + sentence.EDITS
        )
        self.settings = sentence.SentenceSettings(
            noise,
            unigram,
            options.share_negatives,
            float(options.edit_weight),
            float(options.dropout),
            _NEGLIGIBLE,
        )
        order, width = weights.order, weights.width
        text = sentence.PIECE + 2 * (sentence.REACH + order - 1)
        draws = -(-sentence.PIECE // options.share_negatives)
        slots = text + draws * options.negatives + sentence.PIECE * sentence.INSERTIONS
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
            dense_gradient=_dense_gradient(weights),
        )
        self.work = sentence.SentenceWork(
            text=np.zeros(text, np.int32),
            noise=np.zeros((draws, options.negatives), np.int32),
            inserted=np.zeros((sentence.PIECE, sentence.INSERTIONS), np.int32),
            candidates=np.zeros(1 + options.negatives, np.int32),
            scores=np.zeros(1 + max(options.negatives, sentence.EDITS)),
            context=aligned_zeros(order * width),
            context_gradient=aligned_zeros(order * width),
            edited=np.zeros(sentence.EDITS * (2 * order + sentence.REACH), np.int32),
            spans=np.zeros((sentence.EDITS, 3), np.int32),
            edited_odds=aligned_zeros(sentence.EDITS, order + sentence.REACH, width),
            true_odds=aligned_zeros(text, width),
            true_sums=np.zeros(text + 1),
            true_gradients=np.zeros(text),
        )

    def learn(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        return self._run(weights, text, generator, self.settings, self._optimizer)

    def measure(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        settings = self.settings._replace(dropout=0.0)
        return self._run(weights, text, generator, settings, self._optimizer._replace(rate=0.0))

    def _run(
        self,
        weights: Weights,
        text: Sentences,
        generator: np.random.Generator,
        settings: sentence.SentenceSettings,
        optimizer: Optimizer,
    ) -> Loss:
        owners, places = _ranges(-(-(text.spans[:, 1] - text.spans[:, 0]) // sentence.PIECE))
        opening, closing = text.spans[owners].T
        starts = opening + places * sentence.PIECE
        pieces = np.stack(
            [starts, np.minimum(starts + sentence.PIECE, closing), opening, closing], axis=1
        )
        pieces = pieces[generator.permutation(len(pieces))]
        total = sentence.run_pieces(
            weights,
            self.batch,
            self.work,
            settings,
            optimizer,
            text.padded,
            pieces,
            _stream(generator),
        )
        return Loss(total, text.words)


def make_sampler(options: TrainingOptions, weights: Weights, proposal: AliasTable) -> Sampler:
    """Return a sampler with scratch space for one thread."""
    tries = 1 if options.sampler == "mh" else options.proposals
    weighed = int(np.diff(weights.first_units).max()) if options.sampler == "gibbs" else tries + 1
    return Sampler(
        rule=SAMPLERS[options.sampler],
        tries=tries,
        steps=options.mh_steps,
        proposal=proposal,
        query=aligned_zeros(weights.embeddings.shape[1] - LANES),
        proposed=np.zeros(tries + 1, np.int32),
        masses=aligned_zeros(whole_vectors(weighed)),
    )


class ContrastiveLearner(Learner):
    """CD-k, or PCD if there are chains."""

    def __init__(
        self, options: TrainingOptions, weights: Weights, proposal: AliasTable, chains: Ints
    ) -> None:
        super().__init__(options)
        visible = weights.order, weights.units.shape[1]
        self.chance_loss = visible[1] * math.log(1 + contrastive.PROBES)
        self._steps, self._chains = options.cd_steps, chains
        self._sampler = make_sampler(options, weights, proposal)
        self._work = contrastive.ContrastiveWork(
            data=np.zeros(visible, np.int32),
            fantasy=np.zeros(visible, np.int32),
            x=aligned_zeros(weights.width),
            hidden=aligned_zeros(weights.width),
            gradients=aligned_zeros(3, weights.width),
            dense_gradient=_dense_gradient(weights),
        )

    def learn(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        starts = generator.permutation(window_starts(text, weights.order))
        loss = self._probe(weights, text, starts[::_PROBE_EVERY].copy(), generator)
        contrastive.learn_windows(
            weights,
            self._work,
            self._sampler,
            self._optimizer,
            self._steps,
            self._chains,
            text.padded,
            starts,
            _stream(generator),
        )
        return loss

    def measure(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        return self._probe(weights, text, window_starts(text, weights.order), generator)

    def _probe(
        self, weights: Weights, text: Sentences, starts: Ints, generator: np.random.Generator
    ) -> Loss:
        total = contrastive.probe_windows(
            weights, self._work, self._sampler.proposal, text.padded, starts, _stream(generator)
        )
        return Loss(total, len(starts))


def window_starts(text: Sentences, order: int) -> Ints:
    """Return where each n-gram starts in the padded tokens."""
    owners, places = _ranges(text.spans[:, 1] - text.spans[:, 0] + order - 1)
    starts: Ints = text.spans[owners, 0] - (order - 1) + places
    return starts
