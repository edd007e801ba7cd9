"""One request's work. A large one runs in slices on shared threads, and stops if abandoned."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from rbmlm.api.batches import BATCH_BYTES, BATCH_IDS, split_ids, split_lines
from rbmlm.api.values import Scores
from rbmlm.errors import InputError
from rbmlm.scoring.engine import Engine
from rbmlm.scoring.local_scorer import LocalScorer
from rbmlm.tables.folded_model import FoldedModel
from rbmlm.tables.vocabulary import Encoded
from rbmlm.text.lines import count_lines
from rbmlm.text.settings import decode_lines
from rbmlm.workers import map_in_order
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server.errors import CallError, Status
from rbmlm_server.handlers.text_watch import TextWatch
from rbmlm_server.limits import reply_too_large
from rbmlm_server.models import Models

Item = TypeVar("Item")
Result = TypeVar("Result")


class Shared:
    """What all requests share: the models, and the threads that run the slices of large ones."""

    def __init__(self, models: Models, threads: int, largest_reply: int) -> None:
        self.models, self.threads, self.largest_reply = models, threads, largest_reply
        self.pool = ThreadPoolExecutor(threads, "slices")
        self.text_watch = TextWatch(self.pool)


class Work:
    """A request's model, and the counts of what it has scored, for the metrics."""

    ngrams = words = unknown_words = 0
    is_cancelled = False

    def __init__(self, shared: Shared, spec: pb.ModelSpec) -> None:
        self.shared = shared
        self.name, self.scorer = shared.models.find(spec.name, spec.hash)
        self.rbm = self.scorer if isinstance(self.scorer, LocalScorer) else None

    def require_rbm(self) -> LocalScorer:
        """Return the model, for a call that only an rbmlm model can answer."""
        if not self.rbm:
            raise InputError(
                f"{self.name} is a KenLM model or a mixture, which has no word ids or hidden "
                "units; this call needs an rbmlm model"
            )
        return self.rbm

    @property
    def engine(self) -> Engine:
        """The model's word ids and tables."""
        return self.require_rbm().engine

    @property
    def folded(self) -> FoldedModel:
        """The model's tables."""
        return self.engine.folded

    def check_reply_size(self, size: int) -> None:
        """Refuse, before the work, a request whose reply could not be sent."""
        if size > (limit := self.shared.largest_reply) - 1024:
            raise reply_too_large(limit)

    def encode(self, lines: bytes, encoder: Callable[[bytes], Encoded]) -> Encoded:
        """Apply an encoder to text."""
        if len(lines) <= BATCH_BYTES:
            encoded = encoder(lines)
        else:
            _check_utf8(lines)
            parts = self.in_threads(encoder, split_lines(lines))
            encoded = Encoded._make(map(np.concatenate, zip(*parts, strict=True)))
        words, unknown = len(encoded.ids) // self.folded.factors, int(encoded.unknown_counts.sum())
        self.shared.text_watch.note_text(self.name, self.scorer, lines, words, unknown)
        return encoded

    def score_words(self, lines: bytes, bos: bool, eos: bool, details: bool) -> list[Scores]:
        """Score text with a model that has no word ids."""
        _check_utf8(lines)
        score = functools.partial(self.scorer.score_lines, bos=bos, eos=eos, details=details)
        parts = self.in_threads(score, list(split_lines(lines)))
        words = sum(int(each.word_counts.sum()) for each in parts)
        unknown = sum(int(each.unknown_counts.sum()) for each in parts)
        self.count(words, unknown, eos * sum(len(each.totals) for each in parts))
        self.shared.text_watch.note_text(self.name, self.scorer, lines, words, unknown)
        return parts

    def count(self, words: int, unknown_words: int, extra_ngrams: int) -> None:
        """Note scored words, and how many more n-grams than words they made."""
        self.words += words
        self.unknown_words += unknown_words
        self.ngrams += max(0, words + extra_ngrams)

    def map(
        self, encoded: Encoded, call: Callable[[Encoded, slice], Result], padding: int
    ) -> list[Result]:
        """Run `call` on each slice of the sentences, with its place among them.

        Each sentence has `padding` more n-grams than words.
        """
        factors, count = self.folded.factors, len(encoded.lengths)
        self.count(len(encoded.ids) // factors, int(encoded.unknown_counts.sum()), count * padding)
        if len(encoded.ids) + count <= BATCH_IDS:
            return [call(encoded, slice(None))]
        batches = split_ids(encoded.lengths, factors)
        return self.in_threads(lambda batch: call(encoded.part(*batch), batch[0]), batches)

    def in_threads(self, call: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Run `call` on each slice of a request, on the shared threads unless there is only one."""
        if isinstance(items, list) and len(items) == 1:
            return [call(items[0])]

        def attempt(item: Item) -> Result:
            if self.is_cancelled:
                raise CallError(Status.CANCELLED, "the call was cancelled")
            return call(item)

        # Only a few slices are queued at a time, so that large requests take turns.
        return list(map_in_order(self.shared.pool, attempt, items, self.shared.threads + 1))


def _check_utf8(lines: bytes) -> None:
    """Name a bad sentence by its number in the request, with no string of all of it."""
    if lines.isascii():
        return
    before = 0
    for part in split_lines(lines):
        try:
            part.decode()
        except UnicodeDecodeError:
            decode_lines(b"\n" * before + part)
        before += count_lines(part)
