"""Link the words of a sentence to those of its source. `rbmlm.reference` has it in plain numpy.

Two hidden Markov models share one lexicon. In one, each target word picks a source word near the
pick before it, or none; in the other, the sides change places. Links on which they agree count.
"""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import LANES, Floats, Ints, Longs, aligned_zeros
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.simd import Vector, lane_sum, load, prefetch, splat, store
from rbmlm.kernels.source.lexicon import COUNT, first_slot, pair_slot
from rbmlm.model import LINK_STEP, MAX_JUMP
from rbmlm.text.alignments import UNALIGNED

MAX_WORDS = 500  # the cost grows with both lengths, so longer pairs are linked along the diagonal
PRIOR_LINKS = 4.0  # that each word has with any other, by their frequency
LEAST_AGREEMENT = 0.3  # the mean of the two models' chances, for a link
RARITY, SCARCITY, ALONE = range(3)
_MARGIN = LANES  # zeros on both sides of a row, so that a jump needs no check of its bounds


class AlignerTables(NamedTuple):
    """An `Aligner`, as the kernels read it."""

    slots: Ints  # see `lexicon`
    # For each word, [V, 3]: one over its share of the text; one over its links and PRIOR_LINKS;
    # and the odds that it is not aligned.
    source_words: Floats
    target_words: Floats
    jumps: Floats


class Pairs(NamedTuple):
    """Sentences and their sources, as ids of one factor."""

    source: Ints
    source_spans: Longs  # [pairs, 2]: each one's start and stop. Hypotheses share their source's
    target: Ints
    target_spans: Longs  # these lie end to end

    def lengths(self) -> tuple[Longs, Longs]:
        """Return the number of words in each pair's source, and in its target."""
        return np.diff(self.source_spans)[:, 0], np.diff(self.target_spans)[:, 0]


class Trellis(NamedTuple):
    """One thread's scratch space. Rows have margins."""

    by_target: Floats  # [target word, source word]: a link's odds, and then its chance
    by_source: Floats  # [source word, target word]: the same, under the other model
    linked: Floats  # [word, partner]: the forward pass
    scales: Floats  # [word]: by which that pass is kept in range
    ahead: Floats  # [2, partner]: where the last pick is, and the chance of what follows it

    @classmethod
    def for_pairs(cls, pairs: Pairs) -> "Trellis":
        """Return enough room for each of the pairs."""
        words = min(int(np.max(pairs.lengths(), initial=0)), MAX_WORDS)
        width = (words // LANES + 1) * LANES + 2 * _MARGIN
        by_target, by_source, linked = aligned_zeros(3, words, width)
        return cls(by_target, by_source, linked, aligned_zeros(words), aligned_zeros(2, width))


@inlined
def _jump(jumps: Floats, row: Floats, at: int, direction: int, anywhere: float) -> Vector:
    """Return the chances of 16 places after a jump from a row's places, or before one to them."""
    total = splat(anywhere)
    for distance in range(-MAX_JUMP, MAX_JUMP + 1):
        chance = splat(jumps[np.uint64(MAX_JUMP + distance)])
        total += chance * load(row, at - direction * distance)
    return total


@inlined
def _forward_backward(
    odds: Floats, words: Ints, partners: int, about: Floats, jumps: Floats, trellis: Trellis
) -> None:
    """Turn the odds of each word's links into their chances. A word with no link does not move."""
    width, stop = odds.shape[1], _MARGIN + partners
    linked, last, spare = trellis.linked, trellis.ahead[0], trellis.ahead[1]
    anywhere = (1 - jumps.sum()) / partners
    last[:] = 0
    last[_MARGIN - 1] = 1
    for place, word in enumerate(words):
        alone, total = about[word, ALONE], splat(0)
        for at in range(_MARGIN, stop, LANES):
            reached = _jump(jumps, last, at, 1, anywhere) * load(odds, place * width + at)
            store(linked, place * width + at, reached)
            total += reached
        trellis.scales[place] = 1 / (lane_sum(total) + alone)
        scale = splat(trellis.scales[place])
        for at in range(0, stop, LANES):
            reached = load(linked, place * width + at) * scale
            store(linked, place * width + at, reached)
            store(last, at, reached + load(last, at) * splat(alone) * scale)

    # `last` now becomes the chance of what follows a pick, over that of the sentence.
    spare[:] = 0
    spare[stop] = 1
    total = splat(0)
    for at in range(_MARGIN, stop, LANES):
        total += _jump(jumps, spare, at, -1, anywhere) * load(last, at)
    ending = anywhere + (jumps[MAX_JUMP + partners + 1] if partners < MAX_JUMP else 0)
    whole = lane_sum(total) + last[_MARGIN - 1] * ending
    for at in range(_MARGIN, stop, LANES):
        store(last, at, _jump(jumps, spare, at, -1, anywhere) / splat(whole))
    spare[stop] = 0
    for place in range(len(words) - 1, -1, -1):
        total = splat(0)
        for at in range(_MARGIN, stop, LANES):
            onward = load(odds, place * width + at) * load(last, at)
            store(spare, at, onward)
            store(odds, place * width + at, load(linked, place * width + at) * load(last, at))
            total += onward
        alone, scale = about[words[place], ALONE], splat(trellis.scales[place])
        for at in range(_MARGIN, stop, LANES):
            moved = _jump(jumps, spare, at, -1, anywhere * lane_sum(total))
            store(last, at, (moved + splat(alone) * load(last, at)) * scale)


@inlined
def link_chances(tables: AlignerTables, source: Ints, target: Ints, trellis: Trellis) -> None:
    """Fill the trellis for a pair whose sides have 1 to MAX_WORDS words. See `chances_of`."""
    by_target, by_source, slots = trellis.by_target, trellis.by_source, tables.slots
    for place in range(len(target)):
        store(by_target, place * by_target.shape[1] + _MARGIN + len(source), splat(0))
    for place in range(len(source)):
        store(by_source, place * by_source.shape[1] + _MARGIN + len(target), splat(0))
    for row, word in enumerate(target):
        about = tables.target_words[np.uint64(word)]
        coming = target[min(row + 1, len(target) - 1)]
        for column, partner in enumerate(source):
            prefetch(slots, int(np.int64(first_slot(slots, partner, coming))) * slots.shape[1])
            count = slots[pair_slot(slots, partner, word), COUNT] * LINK_STEP
            theirs = tables.source_words[np.uint64(partner)]
            odds = (count * about[RARITY] + PRIOR_LINKS) * theirs[SCARCITY]
            by_target[np.uint64(row), np.uint64(_MARGIN + column)] = odds
            odds = (count * theirs[RARITY] + PRIOR_LINKS) * about[SCARCITY]
            by_source[np.uint64(column), np.uint64(_MARGIN + row)] = odds
    _forward_backward(by_target, target, len(source), tables.target_words, tables.jumps[0], trellis)
    _forward_backward(by_source, source, len(target), tables.source_words, tables.jumps[1], trellis)


@inlined
def chances_of(trellis: Trellis, place: int, source_place: int) -> tuple[float, float]:
    """Return the chance of a link under each of the two models."""
    return (
        trellis.by_target[np.uint64(place), np.uint64(_MARGIN + source_place)],
        trellis.by_source[np.uint64(source_place), np.uint64(_MARGIN + place)],
    )


@inlined
def align_pair(
    tables: AlignerTables, pairs: Pairs, number: int, trellis: Trellis, links: Ints
) -> bool:
    """Write the place of each word's source word. Say whether the trellis has their chances."""
    source = pairs.source[pairs.source_spans[number, 0] : pairs.source_spans[number, 1]]
    start, stop = pairs.target_spans[number, 0], pairs.target_spans[number, 1]
    if min(len(source), stop - start) == 0 or max(len(source), stop - start) > MAX_WORDS:
        for place in range(stop - start):
            diagonal = (2 * place + 1) * len(source) // (2 * (stop - start))
            links[start + place] = diagonal if len(source) else UNALIGNED
        return False
    link_chances(tables, source, pairs.target[start:stop], trellis)
    for place in range(stop - start):
        best, link = 2 * LEAST_AGREEMENT, UNALIGNED
        for source_place in range(len(source)):
            one, other = chances_of(trellis, place, source_place)
            if one + other > best:
                best, link = one + other, source_place
        links[start + place] = link
    return True


@kernel
def align_pairs(tables: AlignerTables, pairs: Pairs, trellis: Trellis, links: Ints) -> None:
    """For each of `pairs.target`, write the place of its source word, or UNALIGNED."""
    for number in range(len(pairs.target_spans)):
        align_pair(tables, pairs, number, trellis, links)
