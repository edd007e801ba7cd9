"""Score many words as the next one after the same history."""

import numpy as np

from rbmlm.arrays import Doubles, Floats, Ints, Numbers
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.rows import Tables, add_with_cell, apply_cell
from rbmlm.kernels.simd import load, store
from rbmlm.kernels.source.contexts import Contexts, context_number
from rbmlm.kernels.windows import first_units, score_window

_WORDS_AT_ONCE = 64  # their rows stay in the processor's cache while all the windows pass


@inlined
def _fill_context(
    tables: Tables, window: Ints, context: Numbers, source: Contexts | None, number: int
) -> tuple[float, float]:
    """Write the hidden units without the predicted word. Return the score so far, and the reach."""
    history = len(window) - len(window) // tables.order
    fixed, reach, own = 0.0, 0.0, context_number(source, number)
    if source is not None:
        fixed, reach = source.sides[own, 0], source.sides[own, 1]
    for lane in range(0, len(context), tables.lanes()):
        store(context, lane, first_units(tables, source, own, lane))
    for place in range(len(window)):
        if place == history:
            total = tables.no_units()
            for lane in range(0, len(context), tables.lanes()):
                total = tables.add_units(total, load(context, lane))
            fixed -= tables.difference(total, tables.no_units())
            continue
        cell = window[place] * tables.order + tables.first_cells[place]
        fixed += tables.sides[cell, 0]
        reach += tables.sides[cell, 1]
        apply_cell(tables, cell, context, 0)
    return fixed, reach


@kernel
def score_next_words(
    tables: Tables,
    windows: Ints,
    words: Ints,
    contexts: Numbers,
    sides: Doubles,
    scores: Floats,
    source: Contexts | None,
) -> None:
    """Score each of the windows [n, ids] with each of `words` as its last token's first factor.

    The scores are not capped. It overwrites `windows`. `contexts` [n, width of a row] and
    `sides` [n, 2] are scratch space.
    """
    order, width = tables.order, tables.rows.shape[1]
    factors = windows.shape[1] // order
    last = windows.shape[1] - factors
    for number, window in enumerate(windows):
        sides[number, 0], sides[number, 1] = _fill_context(
            tables, window, contexts[number], source, number
        )
    for first in range(0, scores.shape[1], _WORDS_AT_ONCE):
        for number, window in enumerate(windows):
            for column in range(first, min(first + _WORDS_AT_ONCE, scores.shape[1])):
                word = words[np.uint64(column)]
                window[last], cell = word, word * order + order - 1
                if sides[number, 1] + tables.sides[np.uint64(cell), 1] > tables.max_reach():
                    own = context_number(source, number)
                    scores[number, column] = score_window(tables, window, 0, source, own)
                    continue
                total = add_with_cell(tables, tables.no_units(), cell, contexts, number * width)
                scores[np.uint64(number), np.uint64(column)] = (
                    sides[number, 0]
                    + tables.sides[np.uint64(cell), 0]
                    + tables.formula.direct_sum(window, last, factors)
                    + tables.difference(total, tables.no_units())
                )
