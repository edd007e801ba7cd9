"""Train rbmlm models, induce word classes, and evaluate."""

from typing import TYPE_CHECKING

from rbmlm.lazy import lazy_exports

if TYPE_CHECKING:
    from rbmlm_training.evaluation import Evaluation, evaluate
    from rbmlm_training.options import TrainingOptions
    from rbmlm_training.run import induce_classes, train

__all__ = ["Evaluation", "TrainingOptions", "evaluate", "induce_classes", "train"]
__getattr__ = lazy_exports(
    __name__,
    {
        "evaluation": ["Evaluation", "evaluate"],
        "options": ["TrainingOptions"],
        "run": ["induce_classes", "train"],
    },
)
