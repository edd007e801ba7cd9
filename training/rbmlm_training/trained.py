"""What `train` returns: a model that can also score, and save itself."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rbmlm.files import PathLike
from rbmlm.forking import on_first_use
from rbmlm.model import Model
from rbmlm.scoring.local_scorer import LocalScorer, load
from rbmlm.storage.model_file import write_model


class TrainedModel(Model):
    """It scores with the weights that it has at the first score."""

    def save(self, path: PathLike) -> str:
        """Write the file that `rbmlm.load` and the commands take, and return its hash."""
        return write_model(self, path)

    @on_first_use
    def scorer(self) -> LocalScorer:
        """What `rbmlm.load` would give for the saved model, with all of a scorer's methods."""
        with tempfile.TemporaryDirectory() as folder:  # a mapped file outlives its name
            self.save(path := Path(folder, "model.rbm"))
            return load(path, folder)

    def score(self, sentence: str, bos: bool = True, eos: bool = True, **given: Any) -> float:
        """`Scorer.score`."""
        return self.scorer.score(sentence, bos, eos, **given)

    def score_batch(
        self, sentences: Iterable[str], bos: bool = True, eos: bool = True, **given: Any
    ) -> list[float]:
        """`Scorer.score_batch`."""
        return self.scorer.score_batch(sentences, bos, eos, **given)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "scorer"}
