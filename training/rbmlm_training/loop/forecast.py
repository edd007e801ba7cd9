"""Say early in a long run how much time, memory and disk it will take."""

import threading
import time
from typing import NamedTuple

from rbmlm.storage.model_file import model_tensors
from rbmlm_training.data.corpus import Corpus
from rbmlm_training.loop.state import TrainingState
from rbmlm_training.parameters.packing import parameters

TIMED_SECONDS = 5  # of training, from which the rest is forecast
LONG_SECONDS = 30
_PYTHON_BYTES = 300e6  # with the compiler and the vocabulary


class Needs(NamedTuple):
    """A run's peaks on this machine, in bytes."""

    memory: float
    disk: float

    @classmethod
    def of(cls, state: TrainingState, corpus: Corpus) -> "Needs":
        """Add up the large arrays."""
        model = sum(tensor.nbytes for tensor in model_tensors(state.best).values())
        arrays = {id(x): x for each in (state.weights, state.average) for x in parameters(each)}
        checkpoint = model + sum(array.nbytes for array in arrays.values())
        # At the end the weights are freed, and the model is folded into a row for every word.
        words = sum(map(len, state.best.vocabularies))
        folded = 4 * words * state.best.order * state.weights.width + state.best.direct.nbytes
        windows = 0 if corpus.source_windows is None else corpus.source_windows.nbytes
        text = corpus.tokens.nbytes + windows
        # A new checkpoint is written beside the one before it.
        return cls(_PYTHON_BYTES + text + max(checkpoint, model + folded), text + 2 * checkpoint)


class Forecast:
    """Counts the tokens that are done, and gives one forecast when it knows the rate."""

    def __init__(self, tokens: int, needs: Needs) -> None:
        self._left, self._needs, self._lock = tokens, needs, threading.Lock()
        self._start: tuple[float, int] | None = None
        self._has_spoken = False

    def advance(self, tokens: int) -> str | None:
        """Note some finished work. The clock starts after the first, which may have compiled."""
        with self._lock:
            self._left -= tokens
            since, before = self._start = self._start or (time.monotonic(), self._left)
            timed = time.monotonic() - since
            if self._has_spoken or timed < TIMED_SECONDS or before == self._left:
                return None
            self._has_spoken, seconds = True, timed * self._left / (before - self._left)
        if seconds < LONG_SECONDS:
            return None
        return (
            f"training needs about {_duration(seconds)} more, {self._needs.memory / 1e9:.1f} GB "
            f"of memory and up to {self._needs.disk / 1e9:.1f} GB of disk"
        )


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 6000 else f"{seconds / 3600:.1f} hours"
