"""All that is needed to make a run's learners, here or on another machine."""

from dataclasses import dataclass

from rbmlm.arrays import Ints
from rbmlm.model import Model
from rbmlm_training.data.corpus import Corpus, Replay
from rbmlm_training.kernels.weights import Weights
from rbmlm_training.objectives.base import Learner, NoiseTables, Objective
from rbmlm_training.options import TrainingOptions


@dataclass(frozen=True)
class Recipe:
    """What all of a run's learners share."""

    options: TrainingOptions
    tables: NoiseTables  # the objective's `noise_tables`
    chains: Ints  # the objective's state
    replay: Replay | None = None

    @classmethod
    def of(
        cls, options: TrainingOptions, structure: Model, corpus: Corpus, chains: Ints
    ) -> "Recipe":
        """Build the tables from a corpus's counts."""
        tables = Objective.of(options).noise_tables(structure, corpus)
        return cls(options, tables, chains, corpus.replay)


def make_learners(count: int, recipe: Recipe, weights: Weights) -> list[Learner]:
    """Return a learner for each thread."""
    objective = Objective.of(recipe.options)
    return [objective.learner(weights, recipe.tables, recipe.chains) for _ in range(count)]
