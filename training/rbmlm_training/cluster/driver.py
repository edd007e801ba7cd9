"""The driver's side of a run on Ray: it holds the weights and a sample, but not the corpus."""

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
from rbmlm_training.cluster.steps import Steps
from rbmlm_training.cluster.team import Team
from rbmlm_training.data.corpus import Corpus, encode_corpus, token_table, with_text
from rbmlm_training.data.numbering import NumberedText, Reading, number_text
from rbmlm_training.loop.engine import Engine
from rbmlm_training.loop.workers import Schedule
from rbmlm_training.objectives.recipe import Recipe
from rbmlm_training.options import DEFAULT_MERGES

_MAX_IMBALANCE = 1.1


@contextlib.contextmanager
def ray_engine(
    address: str, workers: int | None, threads: int | None, merges: int | None
) -> Iterator[Engine]:
    """Yield an engine whose workers end with the block."""
    with connected(address) as ray, contextlib.closing(Team(ray, workers, threads)) as team:
        yield RayEngine(team, merges or DEFAULT_MERGES)


def deal_files(paths: Sequence[str], workers: int) -> list[list[str]] | None:
    """Give each worker whole files, if their sizes allow even shares."""
    shares: list[list[str]] = [[] for _ in range(workers)]
    sizes = np.zeros(workers)
    for path in sorted(paths, key=os.path.getsize, reverse=True):
        shares[sizes.argmin()].append(path)
        sizes[sizes.argmin()] += os.path.getsize(path)
    return shares if sizes.max() < _MAX_IMBALANCE * sizes.min() else None


class RayEngine(Engine):
    """Spreads the corpus over a team."""

    def __init__(self, team: Team, merges: int) -> None:
        self._team, self._merges = team, merges

    def read(
        self, paths: Sequence[PathLike], valid: PathLike | None, reading: Reading
    ) -> NumberedText:
        """Return the whole corpus's counts, and the tokens of the validation text alone."""
        for path in paths:
            if not os.path.isfile(path):
                raise InputError(
                    f"{path}: with --ray, the corpus must be files that every node can read"
                )
        team, files = self._team, [os.path.abspath(path) for path in paths]
        dealt, sizes = deal_files(files, team.size), {path: os.path.getsize(path) for path in files}
        remote = dataclasses.replace(reading, threads=team.threads, progress=False)
        shards = team.set_up(
            "read",
            [
                (dealt[number], remote, sizes)
                if dealt
                else (files, dataclasses.replace(remote, share=(number, team.size)), sizes)
                for number in range(team.size)
            ],
        )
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
        own, shared = encode_corpus(text, words, token_of, threads, 0), self._team.ray.put(words)
        shards = self._team.set_up(
            "encode",
            [
                (
                    shared,
                    np.append(token_of[:reserved], token_of[reserved + found]),
                    not len(own.tokens),
                    must_validate,
                )
                for found in self._numbers
            ],
        )
        self._sizes = [shard.size for shard in shards]
        sample = np.concatenate([shard.sample for shard in shards])
        return with_text(
            own,
            np.concatenate([sample, own.tokens, *(shard.held_out for shard in shards)]),
            len(sample),
        )

    def schedule(self, local: Schedule, recipe: Recipe) -> Schedule:
        return Steps(self._team, recipe, self._sizes, self._merges)
