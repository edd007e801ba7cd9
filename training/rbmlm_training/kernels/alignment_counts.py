"""The E step of aligner training: count the expected alignment links of sentence pairs."""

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
def _add_count(
    counted: Ints,
    size: int,
    source: int,
    target: int,
    probability: float,
    resolution: int,
    stream: Bits,
) -> int:
    """Append a word pair's count to `counted`, and return the new number of rows.

    The count is rounded at random to a multiple of `resolution`. Most unlikely pairs round to 0,
    and take no room.
    """
    if probability < _NEGLIGIBLE or size == len(counted):
        return size
    steps = int(probability / (resolution * LINK_COUNT_SCALE) + uniform(stream))
    counted[size, 0], counted[size, 1], counted[size, 2] = source, target, steps * resolution
    return size + (steps > 0)


@kernel
def count_links(
    tables: AlignerTables,
    pairs: Pairs,
    trellis: Trellis,
    resolution: int,
    stream: Bits,
    links: Ints,
    taken: Floats,
    counted: Ints,
) -> int:
    """Write the alignment `links`, and lexicon rows in `counted`. Return the number of rows.

    A link's count is the geometric mean of its probabilities in the two directions. What remains of
    a word's count goes to NO_WORD. `taken` is scratch space, as long as the longest source.
    """
    size = 0
    for number in range(len(pairs.target_spans)):
        if not align_pair(tables, pairs, number, trellis, links):
            continue
        source = pairs.source[pairs.source_spans[number, 0] : pairs.source_spans[number, 1]]
        target = pairs.target[pairs.target_spans[number, 0] : pairs.target_spans[number, 1]]
        taken[: len(source)] = 0
        for target_at, word in enumerate(target):
            left = 1.0
            for source_at, partner in enumerate(source):
                one, other = probabilities_of(trellis, target_at, source_at)
                probability = math.sqrt(one * other)
                size = _add_count(counted, size, partner, word, probability, resolution, stream)
                left -= probability
                taken[source_at] += probability
            size = _add_count(counted, size, NO_WORD, word, left, resolution, stream)
        for source_at, partner in enumerate(source):
            size = _add_count(
                counted, size, partner, NO_WORD, 1 - taken[source_at], resolution, stream
            )
    return size
