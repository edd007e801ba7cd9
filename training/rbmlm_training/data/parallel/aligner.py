"""Learn an aligner from parallel text by expectation maximisation, or from given alignments."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Doubles, Ints, Longs, aligned_zeros
from rbmlm.kernels.source.alignment import MAX_WORDS, AlignerTables, Pairs, Trellis
from rbmlm.kernels.source.lexicon import COUNT, add_pairs, empty_slots
from rbmlm.model import LINK_COUNT_SCALE, MAX_JUMP, NO_WORD, Aligner
from rbmlm.progress import progress_bar
from rbmlm.tables.aligning import aligner_tables
from rbmlm.text.alignments import UNALIGNED
from rbmlm.workers import map_in_threads
from rbmlm_training.data.parallel.matching import Chunk, ParallelText
from rbmlm_training.kernels.alignment_counts import count_links

# The first passes ignore word order, as IBM Model 1 does. Otherwise an early guess at the order
# would decide which words are aligned.
_MODEL_1_PASSES = 3
_HMM_PASSES = 3
_WHOLE_LINK = round(1 / LINK_COUNT_SCALE)
_MIN_COUNT = _WHOLE_LINK // 4  # word pairs with a lower count are pruned from the model
_MAX_ROWS = 30_000_000  # in one pass; a larger corpus is counted at a coarser resolution
_ANY_JUMP_SHARE = 0.02  # the probability that is reserved for jumps of any length


class Counts(NamedTuple):
    """What one chunk adds to an aligner."""

    pairs: Ints  # rows for the lexicon, which may repeat
    jumps: Doubles  # [2, near jumps + 1]: the last counts all the far ones


def learn_aligner(
    text: ParallelText, sizes: tuple[int, int], seed: int, threads: int, progress: bool
) -> Aligner:
    """Return an aligner for vocabularies of these sizes. The threads do not change the result."""
    chunks, passes = text.training_chunks, _MODEL_1_PASSES + _HMM_PASSES
    aligner = _summed([])
    resolution = min(1 + chunks[-1].stop * _WHOLE_LINK // _MAX_ROWS, _WHOLE_LINK)
    for number in range(passes):
        if number < _MODEL_1_PASSES:
            aligner.jumps[:] = 0
        tables = aligner_tables(aligner, *sizes)
        count = functools.partial(_expected, text, tables, int(resolution), (seed, number))
        counts, about = map_in_threads(count, chunks, threads), f"aligning {number + 1}/{passes}"
        aligner = _summed(progress_bar(len(chunks), " chunks", progress, about, iterable=counts))
    return Aligner(aligner.lexicon[aligner.lexicon[:, COUNT] >= _MIN_COUNT], aligner.jumps)


def aligner_from_links(linked: Iterable[tuple[Pairs, Ints]]) -> Aligner:
    """Return an aligner that imitates another program's alignment links."""
    return _summed(_observed(pairs, links) for pairs, links in linked)


def _expected(
    text: ParallelText,
    tables: AlignerTables,
    resolution: int,
    seed: tuple[int, int],
    chunk: Chunk,
) -> Counts:
    pairs = text.pairs(chunk)
    stream = np.random.default_rng([*seed, chunk.start]).integers(2**64, size=1, dtype=np.uint64)
    links, words = np.empty(len(pairs.target), np.int32), len(pairs.source) + len(pairs.target)
    counted = np.empty((2 * _WHOLE_LINK * words // resolution + 1, 3), np.int32)
    trellis, taken = Trellis.for_pairs(pairs), aligned_zeros(MAX_WORDS)
    size = count_links(tables, pairs, trellis, resolution, stream, links, taken, counted)
    return Counts(counted[:size], _jumps(pairs, links))


def _observed(pairs: Pairs, links: Ints) -> Counts:
    _, partners = _linked(pairs, links)
    sources = np.full(len(links), NO_WORD, np.int32)
    sources[links != UNALIGNED] = pairs.source[partners]
    alone = np.delete(pairs.source, partners)
    targets = np.append(pairs.target, np.full(len(alone), NO_WORD))
    columns = np.append(sources, alone), targets, np.full(len(targets), _WHOLE_LINK)
    return Counts(np.stack(columns, axis=1).astype(np.int32), _jumps(pairs, links))


def _linked(pairs: Pairs, links: Ints) -> tuple[Longs, Longs]:
    """For each aligned target word, return its sentence pair and its index in `pairs.source`."""
    owners = np.repeat(np.arange(len(pairs.target_spans)), pairs.lengths()[1])[links != UNALIGNED]
    return owners, pairs.source_spans[owners, 0] + links[links != UNALIGNED]


def _jumps(pairs: Pairs, links: Ints) -> Doubles:
    """Count the jumps between consecutive alignment links: in the source, then in the target."""
    owners, partners = _linked(pairs, links)
    by_source = np.argsort(partners, kind="stable")
    counts = []
    for positions in (partners, np.flatnonzero(links != UNALIGNED)[by_source]):
        steps = np.diff(positions)[np.diff(owners) == 0]
        kinds = np.where(abs(steps) <= MAX_JUMP, steps + MAX_JUMP, 2 * MAX_JUMP + 1)
        counts.append(np.bincount(kinds, minlength=2 * MAX_JUMP + 2))
    return np.array(counts, np.float64)


def _summed(parts: Iterable[Counts]) -> Aligner:
    slots, used = empty_slots(0), 0
    jumps = np.ones((2, 2 * MAX_JUMP + 2))
    for part in parts:
        if 2 * (used + len(part.pairs)) >= len(slots):
            rows, slots = slots[slots[:, COUNT] > 0], empty_slots(used + len(part.pairs))
            add_pairs(slots, rows)
        used += add_pairs(slots, part.pairs)
        jumps += part.jumps
    near = (1 - _ANY_JUMP_SHARE) * jumps[:, :-1] / jumps.sum(axis=1, keepdims=True)
    return Aligner(slots[slots[:, COUNT] > 0], near.astype(np.float32))
