"""Align a sentence to its source. `rbmlm.reference` has the same in plain numpy.

Two hidden Markov models share one lexicon. In one, each target word is aligned to a source word
near the previous alignment link, or to none. The other swaps source and target. The links on which
they agree are kept.
"""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import LANES, Floats, Ints, Longs, aligned_zeros
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.simd import Vector, lane_sum, load, prefetch, splat, store
from rbmlm.kernels.source.lexicon import COUNT, first_slot, pair_slot
from rbmlm.model import LINK_COUNT_SCALE, MAX_JUMP
from rbmlm.text.alignments import UNALIGNED

MAX_WORDS = 500  # the cost grows with both lengths, so longer pairs are linked along the diagonal
PRIOR_LINKS = 4.0  # a Dirichlet prior: links that each word has with all others, by frequency
LEAST_AGREEMENT = 0.3  # the mean of the two models' probabilities, for a link
INVERSE_SHARE, INVERSE_LINKS, NULL_ODDS = range(3)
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

    by_target: Floats  # [target word, source word]: a link's odds, and then its posterior
    by_source: Floats  # [source word, target word]: the same, under the other model
    linked: Floats  # [word, partner]: the forward pass
    scales: Floats  # [word]: by which that pass is kept in range
    ahead: Floats  # [2, partner]: the forward or backward vector, and a spare row

    @classmethod
    def for_pairs(cls, pairs: Pairs) -> "Trellis":
        """Return enough room for each of the pairs."""
        words = min(int(np.max(pairs.lengths(), initial=0)), MAX_WORDS)
        width = (words // LANES + 1) * LANES + 2 * _MARGIN
        by_target, by_source, linked = aligned_zeros(3, words, width)
        return cls(by_target, by_source, linked, aligned_zeros(words), aligned_zeros(2, width))


@inlined
def _jump(jumps: Floats, row: Floats, at: int, direction: int, uniform: float) -> Vector:
    """Return the probabilities of 16 positions after a jump from a row's, or before one to it."""
    total = splat(uniform)
    for distance in range(-MAX_JUMP, MAX_JUMP + 1):
        probability = splat(jumps[np.uint64(MAX_JUMP + distance)])
        total += probability * load(row, at - direction * distance)
    return total


@inlined
def _forward_backward(
    odds: Floats, words: Ints, partners: int, word_stats: Floats, jumps: Floats, trellis: Trellis
) -> None:
    """Turn the odds of each word's links into posteriors. An unaligned word makes no jump."""
    width, stop = odds.shape[1], _MARGIN + partners
    linked, last, spare = trellis.linked, trellis.ahead[0], trellis.ahead[1]
    uniform = (1 - jumps.sum()) / partners
    last[:] = 0
    last[_MARGIN - 1] = 1
    for position, word in enumerate(words):
        null_odds, total = word_stats[word, NULL_ODDS], splat(0)
        for at in range(_MARGIN, stop, LANES):
            reached = _jump(jumps, last, at, 1, uniform) * load(odds, position * width + at)
            store(linked, position * width + at, reached)
            total += reached
        trellis.scales[position] = 1 / (lane_sum(total) + null_odds)
        scale = splat(trellis.scales[position])
        for at in range(0, stop, LANES):
            reached = load(linked, position * width + at) * scale
            store(linked, position * width + at, reached)
            store(last, at, reached + load(last, at) * splat(null_odds) * scale)

    # `last` now becomes the probability of what follows a link, over that of the sentence.
    spare[:] = 0
    spare[stop] = 1
    total = splat(0)
    for at in range(_MARGIN, stop, LANES):
        total += _jump(jumps, spare, at, -1, uniform) * load(last, at)
    ending = uniform + (jumps[MAX_JUMP + partners + 1] if partners < MAX_JUMP else 0)
    whole = lane_sum(total) + last[_MARGIN - 1] * ending
    for at in range(_MARGIN, stop, LANES):
        store(last, at, _jump(jumps, spare, at, -1, uniform) / splat(whole))
    spare[stop] = 0
    for position in range(len(words) - 1, -1, -1):
        total = splat(0)
        for at in range(_MARGIN, stop, LANES):
            onward = load(odds, position * width + at) * load(last, at)
            store(spare, at, onward)
            store(odds, position * width + at, load(linked, position * width + at) * load(last, at))
            total += onward
        null_odds, scale = word_stats[words[position], NULL_ODDS], splat(trellis.scales[position])
        for at in range(_MARGIN, stop, LANES):
            moved = _jump(jumps, spare, at, -1, uniform * lane_sum(total))
            store(last, at, (moved + splat(null_odds) * load(last, at)) * scale)


@inlined
def link_probabilities(tables: AlignerTables, source: Ints, target: Ints, trellis: Trellis) -> None:
    """Fill the trellis for a pair whose sides have 1 to MAX_WORDS words. See `probabilities_of`."""
    by_target, by_source, slots = trellis.by_target, trellis.by_source, tables.slots
    for position in range(len(target)):
        store(by_target, position * by_target.shape[1] + _MARGIN + len(source), splat(0))
    for position in range(len(source)):
        store(by_source, position * by_source.shape[1] + _MARGIN + len(target), splat(0))
    for row, word in enumerate(target):
        word_stats = tables.target_words[np.uint64(word)]
        next_word = target[min(row + 1, len(target) - 1)]
        for column, partner in enumerate(source):
            prefetch(slots, int(np.int64(first_slot(slots, partner, next_word))) * slots.shape[1])
            count = slots[pair_slot(slots, partner, word), COUNT] * LINK_COUNT_SCALE
            partner_stats = tables.source_words[np.uint64(partner)]
            odds = (count * word_stats[INVERSE_SHARE] + PRIOR_LINKS) * partner_stats[INVERSE_LINKS]
            by_target[np.uint64(row), np.uint64(_MARGIN + column)] = odds
            odds = (count * partner_stats[INVERSE_SHARE] + PRIOR_LINKS) * word_stats[INVERSE_LINKS]
            by_source[np.uint64(column), np.uint64(_MARGIN + row)] = odds
    _forward_backward(by_target, target, len(source), tables.target_words, tables.jumps[0], trellis)
    _forward_backward(by_source, source, len(target), tables.source_words, tables.jumps[1], trellis)


@inlined
def probabilities_of(trellis: Trellis, position: int, source_position: int) -> tuple[float, float]:
    """Return the probability of a link under each of the two models."""
    return (
        trellis.by_target[np.uint64(position), np.uint64(_MARGIN + source_position)],
        trellis.by_source[np.uint64(source_position), np.uint64(_MARGIN + position)],
    )


@inlined
def align_pair(
    tables: AlignerTables, pairs: Pairs, number: int, trellis: Trellis, links: Ints
) -> bool:
    """Write the position of each word's source word. Say whether the trellis was filled."""
    source = pairs.source[pairs.source_spans[number, 0] : pairs.source_spans[number, 1]]
    start, stop = pairs.target_spans[number, 0], pairs.target_spans[number, 1]
    if min(len(source), stop - start) == 0 or max(len(source), stop - start) > MAX_WORDS:
        for position in range(stop - start):
            diagonal = (2 * position + 1) * len(source) // (2 * (stop - start))
            links[start + position] = diagonal if len(source) else UNALIGNED
        return False
    link_probabilities(tables, source, pairs.target[start:stop], trellis)
    for position in range(stop - start):
        best, link = 2 * LEAST_AGREEMENT, UNALIGNED
        for source_position in range(len(source)):
            one, other = probabilities_of(trellis, position, source_position)
            if one + other > best:
                best, link = one + other, source_position
        links[start + position] = link
    return True


@kernel
def align_pairs(tables: AlignerTables, pairs: Pairs, trellis: Trellis, links: Ints) -> None:
    """For each of `pairs.target`, write the position of its source word, or UNALIGNED."""
    for number in range(len(pairs.target_spans)):
        align_pair(tables, pairs, number, trellis, links)
