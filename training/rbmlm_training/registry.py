"""The objectives by name. A class loads on first use, so that `--help` loads no numba."""

import pkgutil
from typing import Any

DEFAULT_OBJECTIVE = "sentence"
SOURCE_OBJECTIVE = "likelihood"  # the one that can read a source
OBJECTIVES = {
    "cd": "rbmlm_training.objectives.contrastive:ContrastiveDivergence",
    "likelihood": "rbmlm_training.objectives.likelihood:Likelihood",
    "pcd": "rbmlm_training.objectives.contrastive:PersistentContrastiveDivergence",
    "sentence": "rbmlm_training.objectives.sentence:SentenceObjective",
}


def objective_class(name: str) -> Any:
    """Return a subclass of `objectives.base.Objective`."""
    return pkgutil.resolve_name(OBJECTIVES[name])


def foreign_options(name: str) -> set[str]:
    """Return the options that only other objectives read."""
    every = {option for each in OBJECTIVES for option in objective_class(each).own_options}
    return every - set(objective_class(name).own_options)
