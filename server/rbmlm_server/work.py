"""One request's work. A large one runs in slices on shared threads, and stops if abandoned."""

import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from rbmlm.api.batches import BATCH_BYTES, BATCH_IDS, map_ahead, split_ids, split_lines
from rbmlm.scoring.local_scorer import LocalScorer
from rbmlm.tables.folded_model import Encoded
from rbmlm.text.lines import count_lines
from rbmlm.text.settings import decode_lines
from rbmlm_server.budget import Budget, Claim
from rbmlm_server.refusals import AbandonedError
from rbmlm_server.text_watch import TextWatch

Item = TypeVar("Item")
Result = TypeVar("Result")

_SENTENCE_BYTES = 48  # its length, counts and score, in arrays and in the reply


def unlimited_claim() -> Claim:
    """Return a claim that always finds room."""
    return Claim(Budget(sys.maxsize))


class Cores:
    """The threads of large requests. Small ones are not cut into slices."""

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
    text_watch: TextWatch
    ngrams: int = 0
    words: int = 0
    unknown_words: int = 0
    members: Sequence[str] = ()  # if the request named an ensemble
    claim: Claim = field(default_factory=unlimited_claim)

    def encode(self, lines: bytes, encoder: Callable[[bytes], Encoded]) -> Encoded:
        """Apply an encoder to text."""
        if len(lines) <= BATCH_BYTES:
            encoded = encoder(lines)
        else:
            if not lines.isascii():
                _check_utf8(lines)
            parts = self.cores.map(encoder, split_lines(lines), self.is_active)
            encoded = Encoded._make(map(np.concatenate, zip(*parts, strict=True)))
        self.text_watch.note_text(self.name, self.scorer, lines, encoded)
        return encoded

    def map(
        self, encoded: Encoded, call: Callable[[Encoded, slice], Result], padding: int
    ) -> list[Result]:
        """Run `call` on each batch, with its place among the sentences.

        Each sentence has `padding` more n-grams than words.
        """
        factors, count = self.scorer.engine.folded.factors, len(encoded.lengths)
        self.words += len(encoded.ids) // factors
        self.unknown_words += sum(encoded.unknown_counts.tolist())
        self.ngrams += max(0, len(encoded.ids) // factors + count * padding)
        if len(encoded.ids) + count <= BATCH_IDS:
            return [call(encoded, slice(None))]
        self.claim.add(_SENTENCE_BYTES * count)
        batches = split_ids(encoded.lengths, factors)
        return self.cores.map(
            lambda batch: call(encoded.part(*batch), batch[0]), batches, self.is_active
        )


def _check_utf8(lines: bytes) -> None:
    """Name a bad sentence by its number in the request, with no string of all of it."""
    before = 0
    for part in split_lines(lines):
        try:
            part.decode()
        except UnicodeDecodeError:
            decode_lines(b"\n" * before + part)
        before += count_lines(part)
