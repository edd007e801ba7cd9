"""Released functions that rbmlm itself no longer calls. `rbmlm.compat.aliases` leads to them."""

from collections import Counter
from collections.abc import Sequence

from rbmlm.model import Model
from rbmlm_training.data.corpus import Corpus
from rbmlm_training.objectives.base import Objective
from rbmlm_training.options import TrainingOptions


def adjusted(model: Model, corpus: Corpus, counts: Sequence[Counter[str]], objective: str) -> Model:
    """Return the model after the last step of the objective with this name."""
    return Objective.of(TrainingOptions(objective=objective)).finish(model, corpus, counts)
