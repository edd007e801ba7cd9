"""One request's work. A large one runs in slices on shared threads, and stops if abandoned."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from rbmlm.api.batches import BATCH_BYTES, BATCH_IDS, map_ahead, split_ids, split_lines
from rbmlm.scoring.local_scorer import LocalScorer
from rbmlm.tables.folded_model import Encoded
from rbmlm.text.settings import decode_lines

Item = TypeVar("Item")
Result = TypeVar("Result")


class AbandonedError(Exception):
    """The call was cancelled, or its deadline passed."""


class Cores:
    """The threads of large requests. Small ones run at once, in their own call's thread."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self.pool = ThreadPoolExecutor(threads, "cores")

    def map(
        self, call: Callable[[Item], Result], items: Iterable[Item], is_active: Callable[[], bool]
    ) -> list[Result]:
        """Queue only a few slices at a time, so that requests take turns."""

        def attempt(item: Item) -> Result:
            if not is_active():
                raise AbandonedError
            return call(item)

        return list(map_ahead(self.pool, attempt, items, self._threads))


@dataclass(slots=True)
class Work:
    """A request's model and threads, and what it has scored, for the metrics."""

    name: str
    scorer: LocalScorer
    cores: Cores
    is_active: Callable[[], bool]
    ngrams: int = 0
    words: int = 0
    unknown_words: int = 0
    members: Sequence[str] = ()  # if the request named an ensemble

    def encode(self, lines: bytes, encoder: Callable[[bytes], Encoded]) -> Encoded:
        """Apply an encoder to text."""
        if len(lines) <= BATCH_BYTES:
            return encoder(lines)
        if not lines.isascii():
            decode_lines(lines)  # so that an error counts sentences from the request's start
        parts = self.cores.map(encoder, split_lines(lines), self.is_active)
        return Encoded._make(map(np.concatenate, zip(*parts, strict=True)))

    def map(
        self, encoded: Encoded, call: Callable[[Encoded, slice], Result], padding: int
    ) -> list[Result]:
        """Run `call` on each batch, with its place among the sentences.

        Each sentence has `padding` more n-grams than words.
        """
        factors, count = self.scorer.folded.factors, len(encoded.lengths)
        self.words += len(encoded.ids) // factors
        self.unknown_words += sum(encoded.unknown_counts.tolist())
        self.ngrams += max(0, len(encoded.ids) // factors + count * padding)
        if len(encoded.ids) + count <= BATCH_IDS:
            return [call(encoded, slice(None))]
        batches = split_ids(encoded.lengths, factors)
        return self.cores.map(
            lambda batch: call(encoded.part(*batch), batch[0]), batches, self.is_active
        )
