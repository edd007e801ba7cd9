"""The driver's side of a run on Ray. It holds the weights and a sample, not the whole corpus."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence

import numpy as np

from rbmlm.arrays import Ints
from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.limits import RESERVED_WORDS
from rbmlm_training.cluster.connection import connected
from rbmlm_training.cluster.schedule import ClusterSchedule
from rbmlm_training.cluster.worker_group import WorkerGroup
from rbmlm_training.data.corpus import Corpus, encode_corpus, token_table, with_text
from rbmlm_training.data.numbering import NumberedText, Reading, number_text
from rbmlm_training.loop.engine import Engine
from rbmlm_training.loop.workers import LearnerSetup, Schedule
from rbmlm_training.options import DEFAULT_MERGES

_MAX_IMBALANCE = 1.1


@contextlib.contextmanager
def ray_engine(
    address: str, workers: int | None, threads: int | None, merges: int | None
) -> Iterator[Engine]:
    """Yield an engine on Ray, and stop its workers afterwards."""
    with connected(address) as ray, contextlib.closing(WorkerGroup(ray, workers, threads)) as group:
        yield RayEngine(group, merges or DEFAULT_MERGES)


def assign_files(paths: Sequence[str], workers: int) -> list[list[str]] | None:
    """Give each worker whole files. Return None if their sizes do not allow even shares."""
    shares: list[list[str]] = [[] for _ in range(workers)]
    sizes = np.zeros(workers)
    for path in sorted(paths, key=os.path.getsize, reverse=True):
        shares[sizes.argmin()].append(path)
        sizes[sizes.argmin()] += os.path.getsize(path)
    return shares if sizes.max() < _MAX_IMBALANCE * sizes.min() else None


class RayEngine(Engine):
    """Gives each Ray worker a shard of the corpus to read, encode and train on."""

    def __init__(self, group: WorkerGroup, merges: int) -> None:
        self._group, self._merges = group, merges

    def read(
        self, paths: Sequence[PathLike], valid: PathLike | None, reading: Reading
    ) -> NumberedText:
        """Return the whole corpus's counts, and the tokens of the validation text alone."""
        for path in paths:
            if not os.path.isfile(path):
                raise InputError(
                    f"{path}: with --ray, the corpus must be files that every node can read"
                )
        group, files = self._group, [os.path.abspath(path) for path in paths]
        sizes = {path: os.path.getsize(path) for path in files}
        remote = dataclasses.replace(reading, threads=group.threads, progress=False)
        if assigned := assign_files(files, group.size):
            jobs = [(own_files, remote, sizes) for own_files in assigned]
        else:
            shares = (dataclasses.replace(remote, share=(n, group.size)) for n in range(group.size))
            jobs = [(files, share, sizes) for share in shares]
        shards = group.set_up("read", jobs)
        empty = NumberedText(np.empty(0, np.int32), 0, [], np.empty(0, np.int64), 0)
        own = empty if valid is None else number_text([], valid, reading)
        numbers = {spelling: number for number, spelling in enumerate(own.spellings)}
        self._numbers = [
            np.array([numbers.setdefault(spelling, len(numbers)) for spelling in shard.spellings])
            for shard in shards
        ]
        counts = np.zeros(len(numbers), np.int64)
        dropped = own.dropped
        for found, shard in zip(self._numbers, shards, strict=True):
            counts[found] += shard.counts
            dropped |= shard.dropped  # workers that share a file each count all of it
        sentences = sum(shard.sentences for shard in shards)
        return NumberedText(own.tokens, 0, list(numbers), counts, sentences, dropped=dropped)

    def encode(
        self, text: NumberedText, word_ids: Ints, threads: int, must_validate: bool
    ) -> Corpus:
        """Return a sample of the corpus, with the counts of the whole."""
        (words, token_of), reserved = token_table(word_ids), len(RESERVED_WORDS)
        own, shared = encode_corpus(text, words, token_of, threads, 0), self._group.ray.put(words)
        maps = (np.append(token_of[:reserved], token_of[reserved + n]) for n in self._numbers)
        hold_out = not len(own.tokens)  # there is no validation file
        shards = self._group.set_up("encode", [(shared, m, hold_out, must_validate) for m in maps])
        self._sizes = [shard.size for shard in shards]
        sample = np.concatenate([shard.sample for shard in shards])
        tokens = np.concatenate([sample, own.tokens, *(shard.held_out for shard in shards)])
        return with_text(own, tokens, len(sample))

    def schedule(self, local: Schedule, setup: LearnerSetup) -> Schedule:
        return ClusterSchedule(self._group, setup, self._sizes, self._merges)
