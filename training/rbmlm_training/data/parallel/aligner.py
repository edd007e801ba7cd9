"""Learn an aligner from parallel text by expectation maximisation, or from given links."""

import functools
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from rbmlm.api.batches import map_ahead
from rbmlm.arrays import Doubles, Ints, Longs, aligned_zeros
from rbmlm.kernels.source.alignment import MAX_WORDS, AlignerTables, Pairs, Trellis
from rbmlm.kernels.source.lexicon import COUNT, add_pairs, empty_slots
from rbmlm.model import LINK_COUNT_SCALE, MAX_JUMP, NO_WORD, Aligner
from rbmlm.tables.aligning import aligner_tables
from rbmlm.text.alignments import UNALIGNED
from rbmlm_training.data.parallel.matching import Chunk, ParallelText
from rbmlm_training.kernels.links import count_links

# Word order counts only after these, or a first guess at it would decide which words are linked.
_ORDERLESS_PASSES = 3
_ORDERED_PASSES = 3
_WHOLE_LINK = round(1 / LINK_COUNT_SCALE)
_LEAST_COUNT = _WHOLE_LINK // 4  # fainter pairs are pruned from the model
_MOST_ROWS = 30_000_000  # that one pass counts: a larger corpus is counted in coarser grains
_LEAST_ANYWHERE = 0.02  # the chance of a jump of any length


class Counts(NamedTuple):
    """What one chunk adds to an aligner."""

    pairs: Ints  # rows for the lexicon, which may repeat
    jumps: Doubles  # [2, near jumps + 1]: the last counts all the far ones


def learn_aligner(
    text: ParallelText, sizes: tuple[int, int], seed: int, threads: int, progress: bool
) -> Aligner:
    """Return an aligner for vocabularies of these sizes. The threads do not change the result."""
    chunks, passes = text.training_chunks, _ORDERLESS_PASSES + _ORDERED_PASSES
    aligner = _summed([])
    grain = min(1 + chunks[-1].stop * _WHOLE_LINK // _MOST_ROWS, _WHOLE_LINK)
    with ThreadPoolExecutor(threads) as pool:
        for number in range(passes):
            if number < _ORDERLESS_PASSES:
                aligner.jumps[:] = 0
            tables = aligner_tables(aligner, *sizes)
            count = functools.partial(_expected, text, tables, int(grain), (seed, number))
            counts = map_ahead(pool, count, chunks, 2 * threads)
            about = f"aligning, pass {number + 1}/{passes}"
            aligner = _summed(tqdm(counts, about, len(chunks), leave=False, disable=not progress))
    return Aligner(aligner.lexicon[aligner.lexicon[:, COUNT] >= _LEAST_COUNT], aligner.jumps)


def aligner_from_links(linked: Iterable[tuple[Pairs, Ints]]) -> Aligner:
    """Return an aligner that imitates another program's links."""
    return _summed(_observed(pairs, links) for pairs, links in linked)


def _expected(
    text: ParallelText,
    tables: AlignerTables,
    grain: int,
    seed: tuple[int, int],
    chunk: Chunk,
) -> Counts:
    pairs = text.pairs(chunk)
    stream = np.random.default_rng([*seed, chunk.start]).integers(2**64, size=1, dtype=np.uint64)
    links, words = np.empty(len(pairs.target), np.int32), len(pairs.source) + len(pairs.target)
    counted = np.empty((2 * _WHOLE_LINK * words // grain + 1, 3), np.int32)
    trellis, taken = Trellis.for_pairs(pairs), aligned_zeros(MAX_WORDS)
    size = count_links(tables, pairs, trellis, grain, stream, links, taken, counted)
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
    """Return the pair of each word that has a link, and its partner's index in `pairs.source`."""
    owners = np.repeat(np.arange(len(pairs.target_spans)), pairs.lengths()[1])[links != UNALIGNED]
    return owners, pairs.source_spans[owners, 0] + links[links != UNALIGNED]


def _jumps(pairs: Pairs, links: Ints) -> Doubles:
    """Count the steps from link to link: through the source, and then through the target."""
    owners, partners = _linked(pairs, links)
    by_source = np.argsort(partners, kind="stable")
    counts = []
    for places in (partners, np.flatnonzero(links != UNALIGNED)[by_source]):
        steps = np.diff(places)[np.diff(owners) == 0]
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
    near = (1 - _LEAST_ANYWHERE) * jumps[:, :-1] / jumps.sum(axis=1, keepdims=True)
    return Aligner(slots[slots[:, COUNT] > 0], near.astype(np.float32))
