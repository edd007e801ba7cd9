"""Score one window of word ids. `rbmlm.reference` has the same in plain numpy."""

import math

import numpy as np

from rbmlm.arrays import ALIGNMENT, Ints
from rbmlm.kernels.compiler.jit import inlined
from rbmlm.kernels.rows import BIAS, BOUND, Tables
from rbmlm.kernels.simd import Vector, element_size, item, load, opaque, prefetch, scaled_sums
from rbmlm.kernels.source.contexts import Contexts
from rbmlm.limits import SOURCE_WINDOW


@inlined
def window_cells(
    tables: Tables, ids: Ints, at: int, first_cells: tuple[int, ...]
) -> tuple[int, ...]:
    """Return the cells of the ids from ids[at] on, given the cells that id 0 would have there."""
    order = len(tables.first_cells) // len(tables.last_cells)  # a constant, unlike `tables.order`
    cells: tuple[int, ...] = scaled_sums(ids, at, order, first_cells)
    return cells


@inlined
def first_units(tables: Tables, source: Contexts | None, context: int, lane: int) -> Vector:
    """Return the hidden units from `lane` on, before any target word is added."""
    if source is None:
        return load(tables.start, lane)
    return load(source.units, context * len(tables.start) + lane)


@inlined
def float64_softplus_sum(
    tables: Tables, ids: Ints, at: int, count: int, source: Contexts | None, context: int
) -> float:
    """Return Σ softplus(x) for a window's first `count` ids, however large the weights are."""
    total, unit = 0.0, 0
    while unit < len(tables.hidden_bias):
        x = tables.pre_activation(ids, at, count, unit)
        if source is not None:
            x += source.tables.pre_activation(source.windows[context], 0, SOURCE_WINDOW, unit)
        total += max(x, 0.0) + math.log1p(math.exp(-abs(x)))
        unit = opaque(unit + 1)
    return total


@inlined
def prefetch_window(tables: Tables, ids: Ints, at: int) -> None:
    """Prefetch what the window at ids[at] needs of its last token, and later windows too.

    A word's N rows are adjacent.
    """
    last, order = at + len(tables.history_cells), len(tables.first_cells) // len(tables.last_cells)
    cells = window_cells(tables, ids, last, tables.last_cells)
    for factor in range(len(cells)):
        first = item(cells, factor) - (order - 1)
        prefetch(tables.bias_and_bound, 2 * first)
        prefetch(tables.bias_and_bound, 2 * (first + order) - 1)
        start, lane = tables.row_start(first), 0
        while lane < tables.rows.shape[1]:
            for position in range(order):
                prefetch(tables.rows, start + position * tables.rows.shape[1] + lane)
            lane = opaque(lane + ALIGNMENT // element_size(tables.rows))
    tables.formula.prefetch_ngram_weights(tables, ids, at)


@inlined
def score_window(
    tables: Tables, ids: Ints, at: int, source: Contexts | None, context: int
) -> float:
    """Return the uncapped score of the window at ids[at], with one of the source's contexts."""
    cells = window_cells(tables, ids, at, tables.first_cells)
    biases = bounds = np.float32(0)  # numba widens these if the tables hold float64
    for position in range(len(cells)):
        biases += tables.bias_and_bound[np.uint64(item(cells, position)), BIAS]
        bounds += tables.bias_and_bound[np.uint64(item(cells, position)), BOUND]
    score = tables.formula.ngram_weights(tables, ids, at) + float(biases)
    bound = float(bounds)
    if source is not None:
        score += source.bias_and_bound[context, BIAS]
        bound += source.bias_and_bound[context, BOUND]
    if bound > tables.max_bound():
        score += tables.formula.float64_hidden_term(tables, ids, at, source, context)
    else:
        score += tables.formula.hidden_term(tables, ids, at, source, context)
    return float(score)
