"""One pass of the exchange algorithm, which raises the likelihood of a class bigram model.

Up to a constant, that is Σ f(N(c, d)) − Σ f(N(c, ·)) − Σ f(N(·, d)), with f(n) = n log n.
"""

import math
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Doubles, Ints, Longs
from rbmlm.kernels.compiler.jit import inlined, kernel

FOLLOWING, PRECEDING = 0, 1


class Bigrams(NamedTuple):
    """Sparse counts. List 2w holds the words that follow w, and list 2w + 1 those before it."""

    starts: Longs  # [2V + 1]
    neighbours: Ints
    counts: Longs


class ClassCounts(NamedTuple):
    """The class model, and scratch space."""

    classes: Ints  # [V]
    members: Longs  # [C]
    pairs: Longs  # [2, C, C]: N(d, c) at [FOLLOWING, c, d], and N(c, d) at [PRECEDING, c, d]
    totals: Longs  # [2, C]: N(d, ·) and N(·, d)
    around: Longs  # [2, C]: one word's bigrams, by its neighbour's class
    gains: Doubles  # [C]
    small: Doubles  # f(n) for small n


@inlined
def _f(small: Doubles, count: int) -> float:
    return float(small[np.uint64(count)]) if count < len(small) else count * math.log(count)


@inlined
def _enter(state: ClassCounts, home: int, repeats: int, sums: tuple[int, int], sign: int) -> None:
    """Add the word whose bigrams are in `around` to a class; with `sign` -1, remove it."""
    for direction in range(2):
        for other, count in enumerate(state.around[direction]):
            if count:
                state.pairs[direction, other, home] += sign * count
                state.pairs[1 - direction, home, other] += sign * count
        state.pairs[direction, home, home] += sign * repeats
        state.totals[direction, home] += sign * sums[direction]
    state.members[home] += sign


@kernel
def exchange_pass(bigrams: Bigrams, state: ClassCounts, words: Ints, first_class: int) -> int:
    """Move each of the words to its best class from `first_class` on; return how many moved."""
    moved, count_of_classes, small = 0, len(state.members), state.small
    for word in words:
        home = state.classes[word]
        if state.members[home] == 1 and home >= first_class:
            continue
        state.around[:] = 0
        repeats = 0
        for direction in range(2):
            row = 2 * word + direction
            for at in range(bigrams.starts[row], bigrams.starts[row + 1]):
                neighbour, count = bigrams.neighbours[at], bigrams.counts[at]
                if neighbour == word:
                    repeats = count
                else:
                    state.around[direction, state.classes[neighbour]] += count
        sums = state.around[FOLLOWING].sum() + repeats, state.around[PRECEDING].sum() + repeats
        _enter(state, home, repeats, sums, -1)

        for target in range(count_of_classes):
            # The diagonal cell grows from both sides at once, which the sums below miss.
            inner = state.pairs[0, target, target]
            after, before = state.around[FOLLOWING, target], state.around[PRECEDING, target]
            gain = _f(small, inner + after + before + repeats) + _f(small, inner)
            gain -= _f(small, inner + after) + _f(small, inner + before)
            for direction in range(2):
                total = state.totals[direction, target]
                gain -= _f(small, total + sums[direction]) - _f(small, total)
            state.gains[target] = gain
        for direction in range(2):
            for other, count in enumerate(state.around[direction]):
                if count:
                    for target, cell in enumerate(state.pairs[direction, other]):
                        state.gains[np.uint64(target)] += _f(small, cell + count) - _f(small, cell)

        best = max(home, first_class)
        for target in range(first_class, count_of_classes):
            if state.gains[target] > state.gains[best] + 1e-7:
                best = target
        _enter(state, best, repeats, sums, 1)
        state.classes[word] = best
        moved += best != home
    return moved
