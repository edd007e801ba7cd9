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
from rbmlm.limits import BOS, EOS
from rbmlm.model import Model, SubBlock
from rbmlm_training.data.corpus import Corpus, Sentences, unit_counts
from rbmlm_training.kernels.weights import LAST_SQUARES, SQUARES, Optimizer, Weights
from rbmlm_training.options import TrainingOptions, flag
from rbmlm_training.registry import foreign_options, objective_class

_logger = logging.getLogger("rbmlm")

NoiseTables: TypeAlias = tuple[Any, ...]  # named tuples of arrays, such as `AliasTable`
NOISE_POWER = 0.75  # random words are drawn from the unigram to this power
_SGD_RATE = 0.01


class Loss(NamedTuple):
    """A sum of losses, and how many there were."""

    total: float
    terms: int


class Learner(abc.ABC):
    """Runs an objective's kernel on some sentences. Each thread has one, with its scratch space."""

    chance_loss: float  # the mean loss of a blind guess
    # It finds every unit through `Weights.units`, so a thread can be given copies of some.
    can_use_copies: ClassVar[bool] = False

    def __init__(self, options: TrainingOptions) -> None:
        rate, adagrad = float(options.rate), options.optimizer == "adagrad"
        self._optimizer = Optimizer(rate, float(options.l2), adagrad)

    def set_progress(self, epochs_done: float, share: float = 0.0) -> None:  # noqa: B027
        """Note the middle of the next text, and its share of an epoch, if the rate needs them."""

    @abc.abstractmethod
    def learn(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        """Update the weights, in a random order."""

    @abc.abstractmethod
    def measure(self, weights: Weights, text: Sentences, generator: np.random.Generator) -> Loss:
        """Return the loss, and change nothing."""


class Objective(abc.ABC):
    """What a run fits. The methods stand in the order in which a run calls them.

    Its state is one array of its own choosing, which checkpoints and clusters carry along unread.
    """

    own_options: ClassVar[tuple[str, ...]]  # the fields of `TrainingOptions` that not all read
    squares_per_use: ClassVar[float] = 0.3  # an adapted row's first Adagrad sum, for each past use

    def __init__(self, options: TrainingOptions) -> None:
        self.options = options
        self.formula: Formula = FREE_ENERGY  # by which its models score

    @staticmethod
    def of(options: TrainingOptions) -> "Objective":
        """Return the objective that the options name."""
        objective: Objective = objective_class(options.objective)(options)
        return objective

    def defaults(self, words: int, *, adapting: bool = False) -> dict[str, Any]:
        """Return its own values for options that were not given, for a corpus of this size."""
        return {}

    def default_rate(self) -> float:
        """Return the learning rate to use if none is given."""
        return _SGD_RATE if self.options.optimizer == "sgd" else self.adagrad_rate()

    @abc.abstractmethod
    def adagrad_rate(self) -> float:
        """Return the default learning rate under Adagrad."""

    def check(self) -> None:
        """Refuse what it cannot do, and warn of options that only other objectives read."""
        if self.options.backward and not self.formula.backward:
            raise InputError("--backward needs --objective likelihood")
        for name in sorted(foreign_options(self.options.objective)):
            if getattr(self.options, name) != getattr(TrainingOptions, name):
                _logger.warning(
                    "%s has no effect with --objective %s", flag(name), self.options.objective
                )

    @abc.abstractmethod
    def start_model(self, model: Model, corpus: Corpus) -> None:
        """Set the biases of an untrained model, and whatever else only this objective has."""

    def resume_sums(self, weights: Weights, model: Model) -> None:
        """Adjust the Adagrad sums with which a trained model starts to adapt."""
        # Rows that many words share would be wrecked by the large first steps that suit rare ones.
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
        """Return the distributions from which the learners draw random words."""

    @abc.abstractmethod
    def learner(self, weights: Weights, tables: NoiseTables, state: Ints) -> Learner:
        """Return one thread's learner. All of a machine's learners share the state."""

    def open_epoch(self, weights: Weights, *, adapting: bool) -> None:  # noqa: B027
        """Prepare the weights for an epoch. `adapting` says that the run began with `--init`."""

    def merge_states(self, state: Ints, by_worker: Sequence[Ints]) -> None:
        """Update the state after a step on a cluster. Each worker supplies a part of it."""
        for number, own in enumerate(by_worker):
            state[number :: len(by_worker)] = own[number :: len(by_worker)]

    @abc.abstractmethod
    def finish(self, model: Model, corpus: Corpus, counts: Sequence[Counter[str]]) -> Model:
        """Take the last step: return the model with its offsets. `counts` are by factor."""


def log_unigram(block: SubBlock, corpus: Corpus, order: int) -> Doubles:
    """Return the log of each unit's share of the training n-grams, as a column."""
    frequencies = unit_counts(block, corpus, order) + 0.5
    logs: Doubles = np.log(frequencies / frequencies.sum())
    return logs[:, None]


def random_stream(generator: np.random.Generator) -> Bits:
    """Return the seed of a kernel's random numbers."""
    # The rest of the cache line stays unused, or threads would fight over it.
    return generator.integers(2**64, size=LANES + 1, dtype=np.uint64)[LANES // 2 :]


def empty_dense_gradient(weights: Weights) -> Floats:
    """Return zeros for the gradient of `weights.dense`, with scratch rows after it."""
    row = weights.dense.shape[1]
    scratch_rows = -(-weights.embeddings.shape[1] // row)
    return aligned_zeros(len(weights.dense) + scratch_rows, row)
