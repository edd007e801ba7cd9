"""The objectives by name. A class loads on first use, so that `--help` loads no numba."""

import pkgutil
from typing import Any

DEFAULT_OBJECTIVE = "sentence"
OBJECTIVES = {
    "cd": "rbmlm_training.objectives.contrastive:ContrastiveDivergence",
    "likelihood": "rbmlm_training.objectives.likelihood:Likelihood",
    "pcd": "rbmlm_training.objectives.contrastive:PersistentContrastiveDivergence",
    "sentence": "rbmlm_training.objectives.sentence:SentenceObjective",
}


def objective_class(name: str) -> Any:
    """Return a subclass of `objectives.base.Objective`."""
    return pkgutil.resolve_name(OBJECTIVES[name])
