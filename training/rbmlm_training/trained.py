"""What `train` returns: a model that can also score, and save itself."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rbmlm.files import PathLike
from rbmlm.forking import on_first_use
from rbmlm.model import Model
from rbmlm.scoring.local_scorer import LocalScorer
from rbmlm.storage.model_file import write_model


class TrainedModel(Model):
    """A `rbmlm.Model` that can also score text and save itself. `train` returns one.

    The first score takes a snapshot of the weights, so later changes to them do not affect scores.
    """

    def save(self, path: PathLike) -> str:
        """Write the model file that `rbmlm.load` and the commands take.

        Args:
            path: The file to write. It is replaced atomically.

        Returns:
            The model's hash.

        Raises:
            RbmlmError: If the file cannot be written.
        """
        return write_model(self, path)

    @on_first_use
    def scorer(self) -> LocalScorer:
        """The `rbmlm.LocalScorer` that `rbmlm.load` would return for the saved model."""
        # The scorer maps its files, so it needs them no longer. Windows cannot delete them yet.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            self.save(path := Path(folder, "model.rbm"))
            return LocalScorer(path, folder)

    def score(self, sentence: str, bos: bool = True, eos: bool = True, **given: Any) -> float:
        """Score one sentence, as `rbmlm.Scorer.score` does.

        Args:
            sentence: The text, on one line.
            bos: Whether the text starts a sentence.
            eos: Whether the text ends a sentence.
            **given: `source` and `alignment`, for a model that reads a source.

        Returns:
            The score. Higher is better.

        Raises:
            InputError: If the text cannot be scored, or the model needs a source and has none.
        """
        return self.scorer.score(sentence, bos, eos, **given)

    def score_batch(
        self, sentences: Iterable[str], bos: bool = True, eos: bool = True, **given: Any
    ) -> list[float]:
        """Score any number of sentences, as `rbmlm.Scorer.score_batch` does.

        Args:
            sentences: The texts, each on one line.
            bos: Whether each text starts a sentence.
            eos: Whether each text ends a sentence.
            **given: `sources` and `alignments`, for a model that reads a source.

        Returns:
            The scores, in the same order.

        Raises:
            InputError: If a text cannot be scored, or the model needs sources and has none.
        """
        return self.scorer.score_batch(sentences, bos, eos, **given)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "scorer"}
