"""What an objective must provide. Nothing outside this folder asks which one is in use."""

import abc
import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from rbmlm.arrays import LANES, Bits, Doubles, Floats, Ints, aligned_zeros
from rbmlm.errors import InputError
from rbmlm.formulas import FREE_ENERGY, Formula
from rbmlm.limits import BOS, EOS, UNK
from rbmlm.model import Model, SubBlock
from rbmlm_training.data.corpus import Corpus, Sentences, unit_counts
from rbmlm_training.kernels.weights import LAST_SQUARES, SQUARES, Optimizer, Weights
from rbmlm_training.options import TrainingOptions, flag
from rbmlm_training.registry import foreign_options, objective_class

_logger = logging.getLogger("rbmlm")

NoiseTables: TypeAlias = tuple[Any, ...]  # named tuples of arrays, such as `AliasTable`
NOISE_POWER = 0.75  # negative samples are drawn from the unigram distribution to this power
_SGD_RATE = 0.01


class Loss(NamedTuple):
    """A sum of losses, and how many there were."""

    total: float
    terms: int


class Learner(abc.ABC):
    """Runs an objective's kernel on some sentences. Each thread has one, with its scratch space."""

    baseline_loss: float  # the mean loss of a random guess
    # True if it looks up every unit in `Weights.units`, which can then point at replicas.
    supports_replicas: ClassVar[bool] = False

    def __init__(self, options: TrainingOptions) -> None:
        rate, adagrad = float(Objective.of(options).rate), options.optimizer == "adagrad"
        self._optimizer = Optimizer(rate, float(options.l2), adagrad)

    def set_progress(self, epochs_done: float, share: float) -> None:  # noqa: B027
        """Note the epochs done halfway through the next text, and that text's share of an epoch."""

    @abc.abstractmethod
    def learn(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        """Update the weights, in a random order."""

    @abc.abstractmethod
    def measure(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        """Return the loss, and change nothing."""


class Objective(abc.ABC):
    """What a run fits. The methods are listed in the order in which a run calls them.

    The defaults suit a model of free energies. An objective may keep one array of state besides the
    weights, as PCD keeps its Markov chains. Checkpoints and clusters carry it as `chains`.
    """

    own_options: ClassVar[tuple[str, ...]]  # the `TrainingOptions` that only some objectives read
    squares_per_use: ClassVar[float] = 0.3  # an adapted row's first Adagrad sum, for each past use
    reads_source: ClassVar[bool] = False  # whether it can train with `--source`
    replays: ClassVar[bool] = False  # whether `--init` also trains on text sampled from the base

    def __init__(self, options: TrainingOptions) -> None:
        self.options = options
        self.formula: Formula = FREE_ENERGY  # by which its models score

    @staticmethod
    def of(options: TrainingOptions) -> "Objective":
        """Return the objective that the options name."""
        objective: Objective = objective_class(options.objective)(options)
        return objective

    def inherited_options(self, model: Model) -> dict[str, Any]:
        """Return the values of this objective's options that a model to be adapted fixes."""
        return {"backward": False}

    def defaults(self, words: int, *, adapting: bool) -> dict[str, Any]:
        """Return its own values for options that were not given, for a corpus of this size."""
        return {}

    @property
    def rate(self) -> float:
        """The learning rate: the given one, or else the default for the optimiser."""
        default = _SGD_RATE if self.options.optimizer == "sgd" else self.adagrad_rate()
        return self.options.learning_rate or default

    @abc.abstractmethod
    def adagrad_rate(self) -> float:
        """Return the default learning rate under Adagrad."""

    def check(self) -> None:
        """Refuse what it cannot do, and warn of options that only other objectives read."""
        if self.options.backward and "backward" not in self.own_options:
            raise InputError("--backward needs --objective likelihood")
        for name in sorted(foreign_options(self.options.objective)):
            if getattr(self.options, name) != getattr(TrainingOptions, name):
                _logger.warning(
                    "%s has no effect with --objective %s", flag(name), self.options.objective
                )

    @abc.abstractmethod
    def start_model(self, model: Model, corpus: Corpus) -> None:
        """Set the biases of an untrained model, and whatever else only this objective has."""

    def start_new_words(self, block: SubBlock, first: int, corpus: Corpus, order: int) -> None:
        """Adjust the rows from `first` on, which `--init` has added as copies of `<unk>`'s row."""
        counts = unit_counts(block, corpus, order)
        shares = counts[first:, None] / (counts[first:].sum() + counts[UNK])
        block.biases[first:] += np.log(shares) / order

    def resume_sums(self, weights: Weights, model: Model) -> None:
        """Raise the Adagrad sums of a model to be adapted, by how often each row was used."""
        # Rows that many words share would be destroyed by the large first steps that suit rare
        # ones.
        counts = [each.copy() for each in model.counts]
        for each in counts:
            each[BOS] = each[EOS]
        uses = np.concatenate(
            [np.bincount(b.units, counts[b.factor], len(b.weights)) for b in model.sub_blocks]
        )
        sums = self.squares_per_use * uses[len(weights.embeddings) :]
        for lane in (SQUARES, LAST_SQUARES):
            weights.table[:, lane - LANES] += sums
        weights.dense[:, SQUARES - LANES] += self.squares_per_use * counts[0].sum()

    def start_state(self, weights: Weights, corpus: Corpus) -> Ints:
        """Return what the learners keep from step to step, besides the weights."""
        return np.empty((0, weights.order, weights.units.shape[1]), np.int32)

    @abc.abstractmethod
    def noise_tables(self, structure: Model, corpus: Corpus) -> NoiseTables:
        """Return the distributions from which the learners draw negative samples."""

    @abc.abstractmethod
    def learner(self, weights: Weights, tables: NoiseTables, state: Ints) -> Learner:
        """Return one thread's learner. All of a machine's learners share the state."""

    def start_epoch(self, weights: Weights, *, adapting: bool) -> None:  # noqa: B027
        """Prepare the weights for an epoch. `adapting` says that the run began with `--init`."""

    def merge_states(self, state: Ints, by_worker: Sequence[Ints]) -> None:
        """Update the state after a step on a cluster. Each worker supplies a part of it."""
        for number, own in enumerate(by_worker):
            state[number :: len(by_worker)] = own[number :: len(by_worker)]

    @abc.abstractmethod
    def finish(self, model: Model, corpus: Corpus, counts: Sequence[Counter[str]]) -> Model:
        """Return the trained model with its offsets set. `counts` has each factor's word counts."""


def log_unigram(block: SubBlock, corpus: Corpus, order: int) -> Doubles:
    """Return the log of each unit's share of the training n-grams, as a column."""
    frequencies = unit_counts(block, corpus, order) + 0.5
    logs: Doubles = np.log(frequencies / frequencies.sum())
    return logs[:, None]


def random_stream(generator: np.random.Generator) -> Bits:
    """Return the seed of a kernel's random numbers."""
    # The rest of the cache line stays unused, to avoid false sharing between threads.
    return generator.integers(2**64, size=LANES + 1, dtype=np.uint64)[LANES // 2 :]


def empty_dense_gradient(weights: Weights) -> Floats:
    """Return zeros for the gradient of `weights.dense`, with scratch rows after it."""
    row = weights.dense.shape[1]
    scratch_rows = -(-weights.embeddings.shape[1] // row)
    return aligned_zeros(len(weights.dense) + scratch_rows, row)
