"""All that is needed to make a run's learners, here or on another machine."""

from dataclasses import dataclass

from rbmlm.arrays import Ints
from rbmlm_training.data.corpus import Replay
from rbmlm_training.kernels.weights import Weights
from rbmlm_training.objectives.base import Learner, NoiseTables, Objective
from rbmlm_training.options import TrainingOptions


@dataclass(frozen=True)
class LearnerSetup:
    """What all of a run's learners share."""

    options: TrainingOptions
    tables: NoiseTables  # the objective's `noise_tables`
    chains: Ints  # the objective's state
    replay: Replay | None

    def learners(self, threads: int, weights: Weights) -> list[Learner]:
        """Return a learner for each thread."""
        objective = Objective.of(self.options)
        return [objective.learner(weights, self.tables, self.chains) for _ in range(threads)]
