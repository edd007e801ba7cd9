"""Where a run reads and trains: on this machine, unless a subclass uses a cluster."""

from collections.abc import Sequence

from rbmlm.arrays import Ints
from rbmlm.files import PathLike
from rbmlm_training.data.corpus import Corpus, encode_corpus, token_table
from rbmlm_training.data.numbering import NumberedText, Reading, number_text
from rbmlm_training.loop.workers import LearnerSetup, Schedule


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
        """Rewrite the text in token numbers. With `must_validate`, hold some out even if small."""
        return encode_corpus(text, *token_table(word_ids), threads, 1, must_validate)

    def schedule(self, local: Schedule, setup: LearnerSetup) -> Schedule:
        """Return the schedule that trains each epoch. `local` is the one for this machine."""
        return local
