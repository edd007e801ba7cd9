"""What a window of source words adds to the hidden units. The sum takes the place of b."""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Doubles, Ints, Numbers
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.rows import BIAS, BOUND, Tables, apply_cell
from rbmlm.kernels.simd import load, store


class Contexts(NamedTuple):
    """The distinct source windows of a batch, each computed once."""

    tables: Tables  # the source's
    windows: Ints  # [contexts, SOURCE_WINDOW]
    units: Numbers  # [contexts, width of a row]: b + Σ W, in the tables' form
    bias_and_bound: Doubles  # [contexts, 2]: Σ a, and the bound
    numbers: Ints  # the context of each target window, in the order in which they are read


@inlined
def context_number(source: Contexts | None, window: int) -> int:
    """Return which context a target window has, or 0 with no source."""
    if source is None:
        return 0
    return int(source.numbers[window])


@kernel
def fill_contexts(contexts: Contexts, start: Numbers) -> None:
    """Write `units` and `bias_and_bound`. The bound keeps overflowed units from being used."""
    tables, width = contexts.tables, len(start)
    for number, window in enumerate(contexts.windows):
        contexts.bias_and_bound[number] = 0
        for lane in range(0, width, tables.lanes()):
            store(contexts.units, number * width + lane, load(start, lane))
        for index, word in enumerate(window):
            cell = int(np.int64(word) * tables.order + index)
            contexts.bias_and_bound[number, BIAS] += tables.bias_and_bound[cell, BIAS]
            contexts.bias_and_bound[number, BOUND] += tables.bias_and_bound[cell, BOUND]
            apply_cell(tables, cell, contexts.units, number * width)
