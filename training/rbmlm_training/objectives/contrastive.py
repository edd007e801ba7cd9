"""Contrastive divergence on single n-grams, plain and persistent."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from rbmlm.arrays import LANES, Ints, aligned_zeros, whole_vectors
from rbmlm.model import Model
from rbmlm_training.data.corpus import Corpus, Sentences, unit_counts, window_starts
from rbmlm_training.kernels import contrastive
from rbmlm_training.kernels.draws import AliasTable, alias_table
from rbmlm_training.kernels.samplers import Sampler
from rbmlm_training.kernels.weights import Weights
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

_PROBE_EVERY = 16
_CHAINS = 100


class ContrastiveDivergence(Objective):
    """CD-k: each n-gram is contrasted with the sample that k Gibbs steps from it give."""

    own_options = ("sampler", "proposals", "mh_steps", "cd_steps")

    def adagrad_rate(self) -> float:
        return 0.3 if self.options.embedding_size else 1.0

    def start_model(self, model: Model, corpus: Corpus) -> None:
        for block in model.sub_blocks:
            block.biases += log_unigram(block, corpus, model.order)

    def noise_tables(self, structure: Model, corpus: Corpus) -> NoiseTables:
        """Return the samplers' proposals, over the units of each sub-block."""
        counts = [unit_counts(block, corpus, structure.order) for block in structure.sub_blocks]
        return (alias_table(*((each + 0.5) ** NOISE_POWER for each in counts)),)

    def learner(self, weights: Weights, tables: NoiseTables, state: Ints) -> Learner:
        return ContrastiveLearner(self.options, weights, tables[0], state)

    def finish(self, model: Model, corpus: Corpus, counts: Sequence[Counter[str]]) -> Model:
        # Each window is modelled on its own, so an unknown word is penalised in every one.
        return with_offsets(model, corpus, counts, unknown_penalties=model.order)


class PersistentContrastiveDivergence(ContrastiveDivergence):
    """PCD: the Gibbs steps continue Markov chains that persist through the run."""

    def start_state(self, weights: Weights, corpus: Corpus) -> Ints:
        """Return the chains, [chains, N, sub-blocks], which start at random n-grams."""
        text = corpus.sentences(corpus.sample(100 * _CHAINS), weights.order)
        generator = np.random.default_rng(self.options.seed)
        starts = generator.choice(window_starts(text, weights.order), _CHAINS)
        chains: Ints = weights.units[text.padded[starts[:, None] + np.arange(weights.order)]]
        return chains


def make_sampler(options: TrainingOptions, weights: Weights, proposal: AliasTable) -> Sampler:
    """Return a sampler with scratch space for one thread."""
    tries = 1 if options.sampler == "mh" else options.proposals
    weighed = int(np.diff(weights.first_units).max()) if options.sampler == "gibbs" else tries + 1
    return Sampler(
        is_gibbs=options.sampler == "gibbs",
        is_weighted=options.sampler != "mtmh-published",
        tries=tries,
        steps=options.mh_steps,
        gibbs_steps=options.cd_steps,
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
        self.baseline_loss = visible[1] * math.log(1 + contrastive.PROBES)
        self._chains = chains
        self._sampler = make_sampler(options, weights, proposal)
        self._work = contrastive.ContrastiveWork(
            data=np.zeros(visible, np.int32),
            fantasy=np.zeros(visible, np.int32),
            x=aligned_zeros(weights.width),
            hidden=aligned_zeros(weights.width),
            gradients=aligned_zeros(3, weights.width),
            dense_gradient=empty_dense_gradient(weights),
        )

    def learn(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        starts = generator.permutation(window_starts(text, weights.order))
        loss = self._probe(weights, text, starts[::_PROBE_EVERY].copy(), generator)
        work, sampler, stream = self._work, self._sampler, random_stream(generator)
        contrastive.learn_windows(
            weights, work, sampler, self._optimizer, self._chains, text.padded, starts, stream
        )
        return loss

    def measure(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        return self._probe(weights, text, window_starts(text, weights.order), generator)

    def _probe(
        self, weights: Weights, text: Sentences, starts: Ints, generator: np.random.Generator
    ) -> Loss:
        proposal, stream = self._sampler.proposal, random_stream(generator)
        total = contrastive.probe_windows(
            weights, self._work, proposal, text.padded, starts, stream
        )
        return Loss(total, len(starts))
