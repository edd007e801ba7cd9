"""Score every word of the vocabulary in one position of a sentence."""

from rbmlm.arrays import Doubles, Ints, Numbers
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.rows import BIAS, BOUND, Tables, apply_cell, softplus_sum_with_cell
from rbmlm.kernels.scoring import sum_windows
from rbmlm.kernels.simd import load, store
from rbmlm.limits import EOS


@kernel
def score_candidates(tables: Tables, around: Ints, scratch: Numbers, scores: Doubles) -> None:
    """Write the score of the windows in `around`, for each word as its middle token's first factor.

    `around` has 2N − 1 tokens. `scratch` has room for N sets of hidden units.
    """
    tables.formula.fill_gap(tables, around, scratch, scores)


@inlined
def score_each_candidate(tables: Tables, around: Ints, scores: Doubles) -> None:
    """Score the windows anew for each word, up to the one that ends in the first `</s>`."""
    factors, gap, windows = len(tables.last_cells), len(tables.history_cells), 2
    while windows < tables.order and around[gap + (windows - 1) * factors] != EOS:
        windows += 1
    for word in range(len(scores)):
        around[gap] = word
        scores[word] = sum_windows(tables, around, windows, None)


@inlined
def score_candidates_sharing_context(
    tables: Tables, around: Ints, scratch: Numbers, scores: Doubles
) -> None:
    """Add up the other words' rows once for each of the N windows, and then try each word."""
    order, width = tables.order, tables.rows.shape[1]
    factors, gap = len(tables.last_cells), len(tables.history_cells)
    context_bias = context_bound = 0.0
    for position in range(order):
        first, bound = gap - position * factors, 0.0
        for lane in range(0, width, tables.lanes()):
            store(scratch, position * width + lane, load(tables.start, lane))
        for index in range(order * factors):
            if first + index != gap:
                cell = around[first + index] * order + tables.first_cells[index]
                context_bias += tables.bias_and_bound[cell, BIAS]
                bound += tables.bias_and_bound[cell, BOUND]
                apply_cell(tables, cell, scratch, position * width)
        context_bound = max(context_bound, bound)

    for word in range(len(scores)):
        bias = bound = 0.0
        for cell in range(word * order, (word + 1) * order):
            bias += tables.bias_and_bound[cell, BIAS]
            bound = max(bound, tables.bias_and_bound[cell, BOUND])
        if context_bound + bound > tables.max_bound():
            around[gap] = word
            scores[word] = sum_windows(tables, around, order, None)
            continue
        scores[word] = context_bias + bias
        for position in range(order):
            cell = word * order + position
            scores[word] += softplus_sum_with_cell(tables, cell, scratch, position * width)
