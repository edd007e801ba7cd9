"""Everything that a run has learned so far."""

from dataclasses import dataclass, field

from rbmlm.arrays import Ints
from rbmlm.model import Model
from rbmlm_training.data.corpus import Corpus
from rbmlm_training.kernels.weights import FRESH_SQUARES, Weights
from rbmlm_training.objectives.base import Objective
from rbmlm_training.options import TrainingOptions
from rbmlm_training.parameters.packing import copy_weights, pack, parameters

_TRAINED_SQUARES = 1.0  # the first Adagrad sum under --init; larger steps would destroy the weights
_CAUTION = 0.01
_AVERAGE_DECAY = 3
_AVERAGE_ROWS = 4096


@dataclass
class Progress:
    """How far a run has got."""

    step: int = 0  # the next one in the current epoch
    layout: str = ""  # the `Schedule.layout` for which `step` is valid
    snapshots: int = 0  # how many the average holds
    loss_total: float = 0.0
    loss_terms: int = 0
    words: int = 0  # these three are sums over the current epoch
    best_epoch: int = 0
    history: list[dict[str, float]] = field(default_factory=list)  # one record for each epoch

    def start_epoch(self) -> None:
        """Go to an epoch's start."""
        self.step, self.loss_total, self.loss_terms, self.words = 0, 0.0, 0, 0


@dataclass
class TrainingState:
    """The weights in training, their running average, and the best of that so far."""

    best: Model  # before the first epoch ends, the starting point
    weights: Weights
    average: Weights
    chains: Ints  # the objective's state
    progress: Progress = field(default_factory=Progress)

    def __post_init__(self) -> None:
        # Hashed n-gram weights are not averaged, as an entry's n-gram can change.
        if self.average is not self.weights:
            self.average = self.average._replace(ngrams=self.weights.ngrams)

    @classmethod
    def start(
        cls, model: Model, corpus: Corpus, options: TrainingOptions, *, trained: bool
    ) -> "TrainingState":
        """Begin a run from a model's weights."""
        squares = _TRAINED_SQUARES if trained else FRESH_SQUARES
        # A step moves a score by N × H times its size, and a tiny corpus has too few steps to
        # recover from a large one. So its Adagrad sums start higher.
        cautious = _CAUTION * (model.order * model.hidden) ** 2 / corpus.counts.sum()
        weights = pack(model, corpus.words, max(squares, cautious))
        if trained:
            Objective.of(options).resume_sums(weights, model)
        average = copy_weights(weights) if options.average else weights
        chains = Objective.of(options).start_state(weights, corpus)
        return cls(model, weights, average, chains)

    def take_snapshot(self) -> None:
        """Add the weights to the running average, in which snapshot t has a weight of about t³."""
        self.progress.snapshots += 1
        if self.average is self.weights:
            return
        share = (_AVERAGE_DECAY + 1) / (self.progress.snapshots + _AVERAGE_DECAY)
        for mean, current in zip(parameters(self.average), parameters(self.weights), strict=True):
            for start in range(0, len(mean), _AVERAGE_ROWS):
                rows = slice(start, start + _AVERAGE_ROWS)
                mean[rows] += share * (current[rows] - mean[rows])
