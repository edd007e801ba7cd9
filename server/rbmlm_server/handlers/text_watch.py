"""Log when callers' text is prepared unlike the model's. The log gives a cause, never the text."""

import threading
import time
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Executor

from rbmlm.api.scorer import Scorer
from rbmlm.scoring.local_scorer import LocalScorer
from rbmlm.text.lines import join_lines
from rbmlm.text.mismatch import MismatchWatch

_PERIOD_SECONDS, _PERIOD_WORDS = 600.0, 1000  # a period lasts until it has had both
# Sources are encoded a second time for the watch, so it takes only a sample of them.
_SOURCES_PER_CALL, _SOURCE_CHARACTERS, _SOURCE_WORDS_PER_PERIOD = 100, 1000, 5000


class TextWatch:
    """Warns at most once for each model and period, and starts afresh in the next period.

    So a caller that comes after days of good text is noticed too. Checks run in `pool`, one at a
    time, and no call waits for them.
    """

    def __init__(self, pool: Executor) -> None:
        self._pool, self._checking = pool, threading.Lock()
        # For each model and kind of text, its watch and when that one's period may end.
        self._watches = weakref.WeakKeyDictionary[Scorer, dict[str, tuple[MismatchWatch, float]]]()

    def note_text(self, name: str, scorer: Scorer, lines: bytes, words: int, unknown: int) -> None:
        """Note lines that were sent to the model `name`, with their counts of words."""
        watch = self._watch_of(scorer, f"words sent to {name}")
        if watch.is_due(lines, words, unknown):
            self._check(watch, scorer.count_words)

    def note_sources(self, name: str, scorer: LocalScorer, sources: Sequence[str]) -> None:
        """Note source sentences that were sent to the model `name`."""
        watch = self._watch_of(scorer, f"source words sent to {name}")
        if watch.words < _SOURCE_WORDS_PER_PERIOD:
            lines = join_lines([each[:_SOURCE_CHARACTERS] for each in sources[:_SOURCES_PER_CALL]])
            if watch.is_due(lines, *scorer.engine.count_source_words(lines)):
                self._check(watch, scorer.engine.count_source_words)

    def _watch_of(self, scorer: Scorer, what: str) -> MismatchWatch:
        watches, now = self._watches.setdefault(scorer, {}), time.monotonic()
        watch, end = watches.get(what, (None, now))
        if watch is None or (now >= end and watch.words >= _PERIOD_WORDS):
            watches[what] = (watch := MismatchWatch(what)), now + _PERIOD_SECONDS
        return watch

    def _check(self, watch: MismatchWatch, count: Callable[[bytes], tuple[int, int]]) -> None:
        if self._checking.acquire(blocking=False):
            check = self._pool.submit(watch.check, count)
            check.add_done_callback(lambda _: self._checking.release())
