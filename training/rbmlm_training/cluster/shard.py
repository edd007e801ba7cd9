"""One worker: its share of the corpus, and its copy of the weights. Ray runs it as an actor."""

import copy
import dataclasses
import os
import socket
from typing import Any, NamedTuple

import numpy as np

import rbmlm
from rbmlm.arrays import Ints
from rbmlm.errors import InputError
from rbmlm_training.cluster.merging import (
    Changes,
    apply_changes,
    merge,
    size_in_bytes,
    take_changes,
)
from rbmlm_training.data.class_induction import SAMPLE_TOKENS
from rbmlm_training.data.corpus import encode_corpus
from rbmlm_training.data.numbering import NumberedText, Reading, number_text
from rbmlm_training.kernels.weights import Weights
from rbmlm_training.loop.workers import LearnerSetup, Outcome, Task, ThreadWorkers
from rbmlm_training.parameters.packing import copy_weights, overwrite


class Encoding(NamedTuple):
    """What the driver keeps of an encoded shard."""

    size: int  # tokens to train on
    sample: Ints
    held_out: Ints


class StepReport(NamedTuple):
    """The result of one worker's part of a step."""

    outcome: Outcome
    chains: Ints  # the objective's state
    bytes_sent: int


class Shard:
    """Call `read`, `encode` and `load` first, in that order."""

    def __init__(self, number: int, count: int) -> None:
        self._number, self._count = number, count

    def identify(self) -> tuple[str, str]:
        """Return where this worker runs, and its version of rbmlm."""
        return f"{socket.gethostname()}, process {os.getpid()}", rbmlm.__version__

    def read(self, paths: list[str], reading: Reading, sizes: dict[str, int]) -> NumberedText:
        """Read the shard, and return it less its tokens. `sizes` are the driver's, by path."""
        for path in filter(os.path.isfile, paths):
            if (size := os.path.getsize(path)) != sizes[path]:
                raise InputError(
                    f"{path}: has {size:,} bytes on {socket.gethostname()}, and had "
                    f"{sizes[path]:,} on the driver; give every node the same corpus"
                )
        self._text, self._threads = number_text(paths, None, reading), reading.threads
        return dataclasses.replace(self._text, tokens=np.empty(0, np.int32))

    def encode(self, words: Ints, token_of: Ints, hold_out: bool, always: bool) -> Encoding:
        """Rewrite the shard in the token numbers of the whole corpus."""
        share = hold_out / self._count
        corpus = encode_corpus(self._text, words, token_of, self._threads, share, always)
        self._corpus = corpus
        del self._text
        return Encoding(
            corpus.size(corpus.training_chunks),
            corpus.read(corpus.sample(SAMPLE_TOKENS // self._count)),
            corpus.read(corpus.validation_chunks),
        )

    def load(self, setup: LearnerSetup, weights: Weights) -> None:
        """Prepare to train, starting from these weights."""
        # Ray's arrays are read-only, for which numba would compile every kernel again.
        weights = copy.deepcopy(weights)
        self._base, self._weights = weights, copy_weights(weights)
        self._chains = np.array(setup.chains)
        tables = tuple(table._make(map(np.array, table)) for table in setup.tables)
        self._corpus.replay = setup.replay
        setup = setup._replace(tables=tables, chains=self._chains)
        self._workers = ThreadWorkers(setup, self._threads, self._weights, self._corpus)

    def train(
        self,
        seed: tuple[int, int],
        step: int,
        span: tuple[float, float],
        chains: Ints,
        *merged: Changes,
    ) -> list[Any]:
        """Apply the last merge, and train on a part of the shuffled shard.

        `span` gives that part's start and end, as fractions of the shard. Return a report, followed
        by the changes in the weights, split into one part for each worker to merge.
        """
        apply_changes(self._base, merged)
        overwrite(self._weights, self._base)
        self._chains[...] = chains
        own = (*seed, self._number)
        shuffled = np.random.default_rng(own).permutation(self._corpus.training_chunks)
        chunks = shuffled[round(span[0] * len(shuffled)) : round(span[1] * len(shuffled))]
        parts = self._corpus.tasks(chunks) if len(chunks) else []
        done = seed[1] - 1 + np.linspace(*span, 2 * len(parts) + 1)[1::2]
        share = (span[1] - span[0]) / max(len(parts), 1)
        tasks = [
            Task(part, (*own, step, 1 + n), float(done[n]), share) for n, part in enumerate(parts)
        ]
        outcome = Outcome.join(self._workers.run(self._weights, tasks, learn=True))
        changes = take_changes(self._weights, self._base, self._count)
        return [StepReport(outcome, self._chains, size_in_bytes(changes)), *changes]

    def merge(self, before: Changes | None, *changes: Changes) -> Changes:
        """Merge every worker's changes to this worker's part of the rows."""
        return merge(changes, before)
