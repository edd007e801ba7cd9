"""Score every word of the vocabulary as the next one."""

import numpy as np

from rbmlm.arrays import LANES, Doubles, Floats, Ints
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.rows import MAX_REACH, Tables
from rbmlm.kernels.scoring import first_odds, sum_windows
from rbmlm.kernels.simd import load, log_of_product, multiply_in, splat, store
from rbmlm.kernels.source.contexts import Contexts

_WORDS_AT_ONCE = 64  # their rows stay in the processor's cache while all the windows pass


@inlined
def _fill_context(
    tables: Tables, window: Ints, context: Floats, source: Contexts | None, number: int
) -> tuple[float, float]:
    """Write e^x of a window without the predicted word. Return its score so far, and its reach."""
    history = len(window) - len(window) // tables.order
    fixed, reach, own = 0.0, 0.0, 0
    if source is not None:
        own = source.numbers[number]
        fixed, reach = source.sides[own, 0], source.sides[own, 1]
    for lane in range(0, len(context), LANES):
        store(context, lane, first_odds(tables, source, own, lane))
    for place in range(len(window)):
        if place == history:
            mantissas, exponents = splat(1), splat(0)
            for lane in range(0, len(context), LANES):
                mantissas, exponents = multiply_in(
                    mantissas, exponents, splat(1) + load(context, lane)
                )
            fixed -= log_of_product(mantissas, exponents)
            continue
        cell = window[place] * tables.order + tables.first_cells[place]
        fixed += tables.sides[cell, 0]
        reach += tables.sides[cell, 1]
        for lane in range(0, len(context), LANES):
            store(context, lane, load(context, lane) * tables.load_exp(cell * len(context) + lane))
    return fixed, reach


@kernel
def score_next_words(
    tables: Tables,
    windows: Ints,
    contexts: Floats,
    sides: Doubles,
    scores: Floats,
    source: Contexts | None,
) -> None:
    """Score each of the windows [n, ids] with each word as its last token's first factor.

    It overwrites `windows`. `contexts` [n, width of a row] and `sides` [n, 2] are scratch space.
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
            for word in range(first, min(first + _WORDS_AT_ONCE, scores.shape[1])):
                window[last], cell = word, word * order + order - 1
                if sides[number, 1] + tables.sides[np.uint64(cell), 1] > MAX_REACH:
                    scores[number, word] = sum_windows(
                        tables, window, 0, 1, factors, source, number
                    )
                    continue
                mantissas, exponents = splat(1), splat(0)
                for lane in range(0, width, LANES):
                    odds = load(contexts, number * width + lane) * tables.load_exp(
                        cell * width + lane
                    )
                    mantissas, exponents = multiply_in(mantissas, exponents, splat(1) + odds)
                scores[np.uint64(number), np.uint64(word)] = (
                    sides[number, 0]
                    + tables.sides[np.uint64(cell), 0]
                    + tables.formula.direct_sum(window, last, factors)
                    + log_of_product(mantissas, exponents)
                )
