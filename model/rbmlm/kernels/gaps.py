"""Score every word of the vocabulary in one place of a sentence."""

from rbmlm.arrays import LANES, Doubles, Floats, Ints
from rbmlm.kernels.compiler.jit import kernel
from rbmlm.kernels.rows import MAX_REACH, Tables
from rbmlm.kernels.scoring import sum_windows
from rbmlm.kernels.simd import load, log_of_product, multiply_in, splat, store
from rbmlm.limits import EOS


@kernel
def score_candidates(tables: Tables, around: Ints, context: Floats, scores: Doubles) -> None:
    """Write the score of the windows in `around`, for each word as its middle token's first factor.

    `around` has 2N − 1 tokens. `context` is scratch space for N rows.
    """
    order, width = tables.order, tables.rows.shape[1]
    factors = len(tables.first_cells) // order
    gap = (order - 1) * factors
    if tables.formula.is_conditional():
        windows = 2  # the last is that of the first `</s>`
        while windows < order and around[gap + (windows - 1) * factors] != EOS:
            windows += 1
        for word in range(len(scores)):
            around[gap] = word
            scores[word] = sum_windows(tables, around, 0, windows, factors)
        return

    fixed = widest = 0.0
    for position in range(order):
        first, reach = gap - position * factors, 0.0
        for lane in range(0, width, LANES):
            store(context, position * width + lane, load(tables.exp_bias, lane))
        for place in range(order * factors):
            if first + place != gap:
                cell = around[first + place] * order + tables.first_cells[place]
                fixed += tables.sides[cell, 0]
                reach += tables.sides[cell, 1]
                for lane in range(0, width, LANES):
                    at = position * width + lane
                    store(context, at, load(context, at) * tables.load_exp(cell * width + lane))
        widest = max(widest, reach)

    for word in range(len(scores)):
        visible = reach = 0.0
        for cell in range(word * order, (word + 1) * order):
            visible += tables.sides[cell, 0]
            reach = max(reach, tables.sides[cell, 1])
        if widest + reach > MAX_REACH:
            around[gap] = word
            scores[word] = sum_windows(tables, around, 0, order, factors)
            continue
        mantissas, exponents = splat(1), splat(0)
        for at in range(0, order * width, LANES):
            odds = load(context, at) * tables.load_exp(word * order * width + at)
            mantissas, exponents = multiply_in(mantissas, exponents, splat(1) + odds)
        scores[word] = fixed + visible + log_of_product(mantissas, exponents)
