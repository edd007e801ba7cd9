"""Count the links that an aligner expects in some sentences, to make the next aligner from."""

import math

from rbmlm.arrays import Bits, Floats, Ints
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.source.alignment import (
    AlignerTables,
    Pairs,
    Trellis,
    align_pair,
    probabilities_of,
)
from rbmlm.model import LINK_COUNT_SCALE, NO_WORD
from rbmlm_training.kernels.draws import uniform

_NEGLIGIBLE = 1e-4


@inlined
def _note(
    counted: Ints, size: int, source: int, target: int, chance: float, grain: int, stream: Bits
) -> int:
    """Round a chance at random to whole grains, so that most faint pairs take no room at all."""
    if chance < _NEGLIGIBLE or size == len(counted):
        return size
    grains = int(chance / (grain * LINK_COUNT_SCALE) + uniform(stream))
    counted[size, 0], counted[size, 1], counted[size, 2] = source, target, grains * grain
    return size + (grains > 0)


@kernel
def count_links(
    tables: AlignerTables,
    pairs: Pairs,
    trellis: Trellis,
    grain: int,
    stream: Bits,
    links: Ints,
    taken: Floats,
    counted: Ints,
) -> int:
    """Write the `links`, and rows for a lexicon in `counted`. Return the number of those rows.

    A link counts the geometric mean of its two chances. What is left of a word counts for NO_WORD.
    `taken` is scratch space, with room for any source.
    """
    size = 0
    for number in range(len(pairs.target_spans)):
        if not align_pair(tables, pairs, number, trellis, links):
            continue
        source = pairs.source[pairs.source_spans[number, 0] : pairs.source_spans[number, 1]]
        target = pairs.target[pairs.target_spans[number, 0] : pairs.target_spans[number, 1]]
        taken[: len(source)] = 0
        for place, word in enumerate(target):
            left = 1.0
            for source_place, partner in enumerate(source):
                one, other = probabilities_of(trellis, place, source_place)
                chance = math.sqrt(one * other)
                size = _note(counted, size, partner, word, chance, grain, stream)
                left -= chance
                taken[source_place] += chance
            size = _note(counted, size, NO_WORD, word, left, grain, stream)
        for source_place, partner in enumerate(source):
            size = _note(counted, size, partner, NO_WORD, 1 - taken[source_place], grain, stream)
    return size
