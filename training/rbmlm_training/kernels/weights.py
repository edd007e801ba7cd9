"""Read and update the weights of any kind of model. Objectives access weights only through here.

A row is N × H weights, with each position padded to whole vectors, and then a tail. The tail holds
the N biases and, in its last vector, the row's Adagrad sums. Keeping these together means that
threads share fewer cache lines. Threads update rows without locks (Hogwild), and half of them use
`replicas` of the most used rows.
"""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import LANES, Floats, Ints
from rbmlm.kernels.compiler.jit import inlined
from rbmlm.kernels.simd import lane_sum, load, prefetch, splat, store
from rbmlm_training.kernels.replicas import NO_REPLICAS, Replicas, synchronize_after_batch

SQUARES = 8  # the lane of the tail's last vector that holds the Adagrad sum
LAST_SQUARES = 9  # a second sum, for an objective that updates the last position separately
FRESH_SQUARES = 0.1  # where the sums of an untrained model start
PADDING_BIAS = -100.0  # switches off the hidden units that only pad a vector


def tail_size(order: int) -> int:
    """Return the length of a row's tail: one vector, or two if the biases would reach the sums."""
    return LANES if order <= SQUARES else 2 * LANES


class Weights(NamedTuple):
    """All parameters. Units are numbered through the sub-blocks, embedded ones first."""

    table: Floats  # [units that are not embedded, row]
    embeddings: Floats  # [embedded units, d in whole vectors + tail], with one bias each
    dense: Floats  # [d + 1, row]: the projection of each embedding dimension, and then b
    units: Ints  # [tokens, sub-blocks]
    first_units: Ints  # [sub-blocks + 1]
    order: int
    hidden: int
    width: int  # H in whole vectors
    ngrams: Floats  # the hashed n-gram weights; see `likelihood.ngram_weights`
    word_ids: Ints  # [tokens]: the first factor's word ids, from which n-grams are hashed
    source: "Weights | None" = None  # the source window's, whose tokens are its word ids
    replicas: Replicas = NO_REPLICAS  # this thread's `units` numbers them after all other units


class Optimizer(NamedTuple):
    """How a gradient becomes a step."""

    rate: float
    l2: float
    adagrad: bool
    squares_lane: int = SQUARES


@inlined
def add_scaled(target: Floats, to: int, source: Floats, at: int, size: int, scale: float) -> None:
    """target[to : to + size] += scale × source[at : at + size], on the flattened arrays."""
    for lane in range(0, size, LANES):
        store(target, to + lane, load(target, to + lane) + splat(scale) * load(source, at + lane))


@inlined
def clear(target: Floats, to: int, size: int) -> None:
    """Zero a range of the flattened array."""
    for lane in range(0, size, LANES):
        store(target, to + lane, splat(0))


@inlined
def dot(left: Floats, at_left: int, right: Floats, at_right: int, size: int) -> float:
    """Return the dot product of two ranges of the flattened arrays."""
    total = splat(0)
    for lane in range(0, size, LANES):
        total += load(left, at_left + lane) * load(right, at_right + lane)
    return lane_sum(total)


@inlined
def bias_row(weights: Weights) -> int:
    """Return where b starts in the flattened `dense`, and in its gradient."""
    return int((len(weights.dense) - 1) * weights.dense.shape[1])


@inlined
def _row_of(weights: Weights, unit: int) -> tuple[Floats, int]:
    """Return the array and the row of a unit that is not embedded."""
    row = unit - len(weights.embeddings)
    if row >= len(weights.table):
        return weights.replicas.rows, row - len(weights.table)
    return weights.table, row


@inlined
def unit_bias(weights: Weights, unit: int, position: int) -> float:
    """Return a[unit, position]."""
    if unit < len(weights.embeddings):
        return float(weights.embeddings[unit, weights.embeddings.shape[1] - LANES])
    rows, row = _row_of(weights, unit)
    return float(rows[np.uint64(row), np.uint64(weights.order * weights.width + position)])


@inlined
def prefetch_unit(weights: Weights, unit: int, first: int, stop: int) -> None:
    """Prefetch a unit's weights at positions [first, stop), and its tail."""
    rows, start, size = weights.embeddings, 0, weights.embeddings.shape[1] - LANES
    if unit >= len(rows):
        rows, unit = _row_of(weights, unit)
        start, size = first * weights.width, (stop - first) * weights.width
    for lane in range(start, start + size, LANES):
        prefetch(rows, unit * rows.shape[1] + lane)
    prefetch(rows, (unit + 1) * rows.shape[1] - LANES)


@inlined
def add_unit(
    weights: Weights, unit: int, first: int, stop: int, target: Floats, to: int, sign: float
) -> None:
    """Add sign × W[unit, first:stop] to the flattened target."""
    row, start, size = weights.table.shape[1], first * weights.width, (stop - first) * weights.width
    if unit >= len(weights.embeddings):
        rows, number = _row_of(weights, unit)
        add_scaled(target, to, rows, number * row + start, size, sign)
        return
    for lane in range(0, size, LANES):
        # Two sums hide the latency of the additions.
        even = odd = splat(0)
        for dimension in range(len(weights.dense) - 1):
            along = splat(weights.embeddings[np.uint64(unit), np.uint64(dimension)])
            even, odd = odd, even + along * load(weights.dense, dimension * row + start + lane)
        store(target, to + lane, load(target, to + lane) + splat(sign) * (even + odd))


@inlined
def _descend(
    rows: Floats,
    row: int,
    start: int,
    size: int,
    count: int,
    gradient: Floats,
    at: int,
    squared_length: float,
    optimizer: Optimizer,
) -> float:
    """Take a gradient step on `size` weights of a row, and return the step size used.

    `count` is how many of those weights are not padding.
    """
    step = optimizer.rate
    if optimizer.adagrad:
        where = np.uint64(row), np.uint64(rows.shape[1] - LANES + optimizer.squares_lane)
        rows[where] += np.float32(squared_length * (1 / count))
        step *= np.float32(1) / np.sqrt(rows[where])
    to = row * rows.shape[1] + start
    keep, move = splat(max(0.0, 1 - step * optimizer.l2)), splat(step)
    for lane in range(0, size, LANES):
        store(rows, to + lane, keep * load(rows, to + lane) - move * load(gradient, at + lane))
    return step


@inlined
def update_rows(
    weights: Weights,
    unit: int,
    first: int,
    stop: int,
    gradient: Floats,
    at: int,
    squares: tuple[float, float],
    dense_gradient: Floats,
    optimizer: Optimizer,
) -> float:
    """Take a gradient step on a unit's W[first:stop]. Return the step size, for its biases.

    `squares` holds the squared length of the gradient, and the mean square of a bias's gradient.
    For an embedded unit, the projections' gradient is added to `dense_gradient`, whose extra last
    row is scratch space.
    """
    row, positions = weights.table.shape[1], stop - first
    start, size = first * weights.width, positions * weights.width
    if unit >= len(weights.embeddings):
        rows, number = _row_of(weights, unit)
        count, length = positions * weights.hidden, squares[0] + positions * squares[1]
        return _descend(rows, number, start, size, count, gradient, at, length, optimizer)
    dimensions, scratch = len(weights.dense) - 1, len(weights.dense)
    for dimension in range(dimensions):
        to = dimension * row + start
        dense_gradient[scratch, dimension] = dot(weights.dense, to, gradient, at, size)
        add_scaled(dense_gradient, to, gradient, at, size, weights.embeddings[unit, dimension])
    size, at = weights.embeddings.shape[1] - LANES, scratch * dense_gradient.shape[1]
    length = dot(dense_gradient, at, dense_gradient, at, size) + squares[1]
    return _descend(
        weights.embeddings, unit, 0, size, dimensions, dense_gradient, at, length, optimizer
    )


@inlined
def move_bias(weights: Weights, unit: int, position: int, change: float) -> None:
    """Add to a[unit, position]. An embedded unit has one bias for all positions."""
    if unit < len(weights.embeddings):
        weights.embeddings[unit, weights.embeddings.shape[1] - LANES] += change
    else:
        rows, row = _row_of(weights, unit)
        rows[np.uint64(row), np.uint64(weights.order * weights.width + position)] += change


@inlined
def update_unit(
    weights: Weights,
    unit: int,
    first: int,
    stop: int,
    gradient: Floats,
    at: int,
    bias_gradient: float,
    dense_gradient: Floats,
    optimizer: Optimizer,
) -> None:
    """Update a unit, given the gradient of its W[first:stop], and of its a at each position."""
    size = (stop - first) * weights.width
    squares = dot(gradient, at, gradient, at, size), bias_gradient**2
    step = update_rows(weights, unit, first, stop, gradient, at, squares, dense_gradient, optimizer)
    if unit < len(weights.embeddings):
        move_bias(weights, unit, first, -step * (stop - first) * bias_gradient)
        return
    for position in range(first, stop):
        move_bias(weights, unit, position, -step * bias_gradient)


@inlined
def update_dense(weights: Weights, dense_gradient: Floats, optimizer: Optimizer) -> None:
    """End a minibatch: update the projections and b, without decay, and clear their gradient."""
    synchronize_after_batch(weights.table, weights.replicas)
    row, steps = weights.dense.shape[1], Optimizer(optimizer.rate, 0.0, optimizer.adagrad, SQUARES)
    for number in range(len(weights.dense)):
        is_bias = number == len(weights.dense) - 1
        positions = 1 if is_bias else weights.order
        size, count = positions * weights.width, positions * weights.hidden
        at = number * row
        length = dot(dense_gradient, at, dense_gradient, at, size)
        _descend(weights.dense, number, 0, size, count, dense_gradient, at, length, steps)
        clear(dense_gradient, at, size)
