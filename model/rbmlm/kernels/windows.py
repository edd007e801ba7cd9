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
def joined_rows(tables: Tables, cells: tuple[int, ...], lane: int) -> Vector:
    """Return the rows of some cells as one, for the hidden units from `lane` on."""
    rows = load(tables.rows, cells[0] * tables.rows.shape[1] + lane)
    for position in range(1, len(cells)):
        at = int(np.int64(item(cells, position))) * tables.rows.shape[1] + lane
        rows = tables.join(rows, load(tables.rows, at))
    return rows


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
    """Prefetch all that the window at ids[at] needs."""
    cells, width = window_cells(tables, ids, at, tables.first_cells), tables.rows.shape[1]
    for position in range(len(cells)):
        prefetch(tables.bias_and_bound, 2 * int(np.int64(item(cells, position))))
    lane = 0
    while lane < width:
        for position in range(len(cells)):
            prefetch(tables.rows, int(np.int64(item(cells, position))) * width + lane)
        lane = opaque(lane + ALIGNMENT // element_size(tables.rows))
    last = at + len(tables.history_cells)
    tables.formula.prefetch_ngram_weights(ids, last, len(tables.last_cells))


@inlined
def score_window(
    tables: Tables, ids: Ints, at: int, source: Contexts | None, context: int
) -> float:
    """Return the uncapped score of the window at ids[at], with one of the source's contexts."""
    cells, last = window_cells(tables, ids, at, tables.first_cells), at + len(tables.history_cells)
    biases = bounds = np.float32(0)  # numba widens these if the tables hold float64
    for position in range(len(cells)):
        biases += tables.bias_and_bound[item(cells, position), BIAS]
        bounds += tables.bias_and_bound[item(cells, position), BOUND]
    score = tables.formula.ngram_weights(ids, last, len(tables.last_cells)) + float(biases)
    bound = float(bounds)
    if source is not None:
        score += source.bias_and_bound[context, BIAS]
        bound += source.bias_and_bound[context, BOUND]
    if bound > tables.max_bound():
        score += tables.formula.float64_hidden_term(tables, ids, at, source, context)
    else:
        score += tables.formula.hidden_term(tables, ids, at, source, context)
    return float(score)
