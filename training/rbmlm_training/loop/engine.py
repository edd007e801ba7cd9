"""Where a run's text is read and trained on: here, unless a subclass spreads it over a cluster."""

from collections.abc import Sequence

from rbmlm.arrays import Ints
from rbmlm.files import PathLike
from rbmlm_training.data.corpus import Corpus, build_corpus
from rbmlm_training.data.numbering import NumberedText, Reading, number_text
from rbmlm_training.loop.workers import Schedule
from rbmlm_training.objectives.recipe import Recipe


class Engine:
    """A run calls each method once, in this order."""

    def read(
        self, paths: Sequence[PathLike], valid: PathLike | None, reading: Reading
    ) -> NumberedText:
        """Count and number the tokens."""
        return number_text(paths, valid, reading)

    def encode(
        self, text: NumberedText, word_ids: Ints, threads: int, must_validate: bool
    ) -> Corpus:
        """Turn the numbers into the vocabulary's. `must_validate` holds out even a small text's."""
        return build_corpus(text, word_ids, threads, always=must_validate)

    def schedule(self, local: Schedule, recipe: Recipe) -> Schedule:
        """Return what trains each epoch, given what would on this machine."""
        return local
