"""Score one window of word ids. `rbmlm.reference` has the same in plain numpy.

A conditional formula takes off the hidden units' sum without the last word.
"""

import math

import numpy as np

from rbmlm.arrays import ALIGNMENT, Ints
from rbmlm.kernels.compiler.jit import inlined
from rbmlm.kernels.rows import Tables
from rbmlm.kernels.simd import Vector, element_size, item, load, opaque, prefetch, scaled_sums
from rbmlm.kernels.source.contexts import Contexts
from rbmlm.limits import SOURCE_WINDOW


@inlined
def _cells(tables: Tables, ids: Ints, at: int, first_cells: tuple[int, ...]) -> tuple[int, ...]:
    return scaled_sums(ids, at, len(tables.first_cells) // len(tables.last_cells), first_cells)


@inlined
def _joined_rows(tables: Tables, cells: tuple[int, ...], lane: int) -> Vector:
    rows = tables.load_row(cells[0] * tables.rows.shape[1] + lane)
    for place in range(1, len(cells)):
        at = int(np.int64(item(cells, place))) * tables.rows.shape[1] + lane
        rows = tables.join(rows, tables.load_row(at))
    return rows


@inlined
def _safe_softplus_sum(
    tables: Tables, ids: Ints, at: int, count: int, source: Contexts | None, context: int
) -> float:
    """Score the hidden units of a window's first `count` ids in float64, whatever the weights."""
    total, unit = 0.0, 0
    while unit < len(tables.bias):
        x = tables.pre_activation(ids, at, count, unit)
        if source is not None:
            x += source.tables.pre_activation(source.windows[context], 0, SOURCE_WINDOW, unit)
        total += max(x, 0.0) + math.log1p(math.exp(-abs(x)))
        unit = opaque(unit + 1)
    return total


@inlined
def first_units(tables: Tables, source: Contexts | None, context: int, lane: int) -> Vector:
    """Return some hidden units, before any target word is added."""
    if source is None:
        return load(tables.start, lane)
    return load(source.units, context * len(tables.start) + lane)


@inlined
def prefetch_window(tables: Tables, ids: Ints, at: int) -> None:
    """Ask memory for all that the window at ids[at] needs."""
    cells, width = _cells(tables, ids, at, tables.first_cells), tables.rows.shape[1]
    for place in range(len(cells)):
        prefetch(tables.sides, 2 * int(np.int64(item(cells, place))))
    lane = 0
    while lane < width:
        for place in range(len(cells)):
            prefetch(tables.rows, int(np.int64(item(cells, place))) * width + lane)
        lane = opaque(lane + ALIGNMENT // element_size(tables.rows))
    tables.formula.prefetch_direct(ids, at + len(tables.history_cells), len(tables.last_cells))


@inlined
def score_window(
    tables: Tables, ids: Ints, at: int, source: Contexts | None, context: int
) -> float:
    """Return the uncapped score of the window at ids[at], with one of the source's contexts."""
    span, history = len(tables.first_cells), len(tables.history_cells)
    conditional = tables.formula.is_conditional()
    cells = _cells(tables, ids, at, tables.first_cells)
    earlier = _cells(tables, ids, at, tables.history_cells)
    last = _cells(tables, ids, at + history, tables.last_cells)
    biases = reaches = np.float32(0)  # widens only if the sides are wider
    for place in range(span):
        biases += tables.sides[item(cells, place), 0]
        reaches += tables.sides[item(cells, place), 1]
    score = tables.formula.direct_sum(ids, at + history, len(last)) + float(biases)
    reach = float(reaches)
    if source is not None:
        score += source.sides[context, 0]
        reach += source.sides[context, 1]
    if reach > tables.max_reach():
        if conditional:
            score -= _safe_softplus_sum(tables, ids, at, history, source, context)
        return score + _safe_softplus_sum(tables, ids, at, span, source, context)
    total = before = tables.no_units()
    lane = 0
    while lane < tables.rows.shape[1]:
        units = first_units(tables, source, context, lane)
        if conditional:
            units = tables.apply(units, _joined_rows(tables, earlier, lane), lane)
            before = tables.add_units(before, units)
            rows = _joined_rows(tables, last, lane)
        else:
            rows = _joined_rows(tables, cells, lane)
        total = tables.add_units(total, tables.apply(units, rows, lane))
        lane = opaque(lane + tables.lanes())
    return score + tables.difference(total, before)
