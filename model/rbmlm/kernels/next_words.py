"""Score many words as the next one after the same history."""

import numpy as np

from rbmlm.arrays import Doubles, Floats, Ints, Numbers
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.rows import BIAS, BOUND, Tables, apply_cell, softplus_sum_with_cell
from rbmlm.kernels.simd import load, store
from rbmlm.kernels.source.contexts import Contexts, context_number
from rbmlm.kernels.windows import first_units, score_window

_WORDS_AT_ONCE = 64  # their rows stay in the processor's cache while all the windows pass


@inlined
def _fill_context(
    tables: Tables, window: Ints, context: Numbers, source: Contexts | None, number: int
) -> tuple[float, float]:
    """Write the hidden units without the predicted word. Return the score so far, and the bound."""
    history = len(window) - len(window) // tables.order
    fixed, bound, own = 0.0, 0.0, context_number(source, number)
    if source is not None:
        fixed, bound = source.bias_and_bound[own, BIAS], source.bias_and_bound[own, BOUND]
    for lane in range(0, len(context), tables.lanes()):
        store(context, lane, first_units(tables, source, own, lane))
    for index in range(len(window)):
        if index == history:
            total = tables.empty_sum()
            for lane in range(0, len(context), tables.lanes()):
                total = tables.add_units(total, load(context, lane))
            fixed -= tables.difference(total, tables.empty_sum())
            continue
        cell = window[index] * tables.order + tables.first_cells[index]
        fixed += tables.bias_and_bound[cell, BIAS]
        bound += tables.bias_and_bound[cell, BOUND]
        apply_cell(tables, cell, context, 0)
    return fixed, bound


@kernel
def score_next_words(
    tables: Tables,
    windows: Ints,
    words: Ints,
    contexts: Numbers,
    bias_and_bound: Doubles,
    scores: Floats,
    source: Contexts | None,
) -> None:
    """Score each of the windows [n, ids] with each of `words` as its last token's first factor.

    The scores are not capped. It overwrites `windows`. `contexts` [n, width of a row] and
    `bias_and_bound` [n, 2] are scratch space.
    """
    order, width = tables.order, tables.rows.shape[1]
    factors = windows.shape[1] // order
    last = windows.shape[1] - factors
    for number, window in enumerate(windows):
        bias_and_bound[number, BIAS], bias_and_bound[number, BOUND] = _fill_context(
            tables, window, contexts[number], source, number
        )
    for first in range(0, scores.shape[1], _WORDS_AT_ONCE):
        for number, window in enumerate(windows):
            for column in range(first, min(first + _WORDS_AT_ONCE, scores.shape[1])):
                word = words[np.uint64(column)]
                window[last], cell = word, word * order + order - 1
                if (
                    bias_and_bound[number, BOUND] + tables.bias_and_bound[np.uint64(cell), BOUND]
                    > tables.max_bound()
                ):
                    own = context_number(source, number)
                    scores[number, column] = score_window(tables, window, 0, source, own)
                    continue
                scores[np.uint64(number), np.uint64(column)] = (
                    bias_and_bound[number, BIAS]
                    + tables.bias_and_bound[np.uint64(cell), BIAS]
                    + tables.formula.ngram_weights(tables, window, 0)
                    + softplus_sum_with_cell(tables, cell, contexts, number * width)
                )
