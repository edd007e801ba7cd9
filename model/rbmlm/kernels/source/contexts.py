"""What a window of source words adds to the hidden units. It takes the place of b."""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import LANES, Doubles, Floats, Ints
from rbmlm.kernels.compiler.jit import kernel
from rbmlm.kernels.rows import Tables
from rbmlm.kernels.simd import load, store


class Contexts(NamedTuple):
    """The distinct source windows of a batch, each worked out once for all that use it."""

    tables: Tables  # the source's
    windows: Ints  # [contexts, SOURCE_WINDOW]
    odds: Floats  # [contexts, width of a row]: exp(b + Σ W)
    sides: Doubles  # [contexts, 2]: Σ a, and the reach
    numbers: Ints  # the context of each target window, in the order in which they are read


@kernel
def fill_contexts(contexts: Contexts, exp_bias: Floats) -> None:
    """Write `odds` and `sides`. Odds that overflow have a reach that keeps them from being used."""
    tables, width = contexts.tables, len(exp_bias)
    for number, window in enumerate(contexts.windows):
        contexts.sides[number] = 0
        for lane in range(0, width, LANES):
            store(contexts.odds, number * width + lane, load(exp_bias, lane))
        for place, word in enumerate(window):
            cell = np.int64(word) * tables.order + place
            contexts.sides[number, 0] += tables.sides[cell, 0]
            contexts.sides[number, 1] += tables.sides[cell, 1]
            for lane in range(0, width, LANES):
                odds = load(contexts.odds, number * width + lane)
                odds *= tables.load_exp(int(cell) * width + lane)
                store(contexts.odds, number * width + lane, odds)
