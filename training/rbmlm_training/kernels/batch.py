"""The state of one minibatch of the sentence objective.

Each distinct token gets a slot, which holds its exp(W) and its gradient. So its sub-blocks are
summed once and updated once, and scoring a window takes only multiplications.
"""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import LANES, Flags, Floats, Ints
from rbmlm.kernels.compiler.jit import inlined
from rbmlm.kernels.simd import Vector, load, minimum, splat, store
from rbmlm.kernels.vector_math import exp
from rbmlm_training.kernels.weights import (
    Optimizer,
    Weights,
    add_scaled,
    add_unit,
    bias_row,
    clear,
    unit_bias,
    update_dense,
    update_unit,
)

# Training clips weights and partial sums to these, so that no product leaves float32's range.
WEIGHT_BOUND = 30.0
_MAX_ODDS = float(np.exp(55))


class Batch(NamedTuple):
    """One thread's slots."""

    slot_of: Ints  # [tokens]: -1 if it has none
    tokens: Ints  # [slots]
    used: Ints  # [1]: the number of slots in use
    exp_weights: Floats  # [slots, N × width]
    biases: Floats  # [slots]: Σ_k a, since a word passes through every position
    gradients: Floats  # [slots, N × width]
    bias_gradients: Floats  # [slots]
    touched: Flags  # [slots]: whether it has a gradient
    exp_bias: Floats  # [width]: exp(b), zero for units that are dropped
    dense_gradient: Floats


@inlined
def claim_slot(batch: Batch, token: int) -> int:
    """Return a token's slot, giving it one if need be. `fold_slots` fills it."""
    slot = int(batch.slot_of[np.uint64(token)])
    if slot < 0:
        slot = batch.slot_of[token] = batch.used[0]
        batch.tokens[slot] = token
        batch.used[0] += 1
    return slot


@inlined
def fold_slots(weights: Weights, batch: Batch) -> None:
    """Sum each slot's sub-blocks, and take the exponential."""
    size = batch.exp_weights.shape[1]
    for slot in range(batch.used[0]):
        clear(batch.exp_weights, slot * size, size)
        bias = 0.0
        for unit in weights.units[batch.tokens[slot]]:
            add_unit(weights, unit, 0, weights.order, batch.exp_weights, slot * size, 1.0)
            for position in range(weights.order):
                bias += unit_bias(weights, unit, position)
        batch.biases[slot] = bias
        for at in range(slot * size, (slot + 1) * size, LANES):
            store(batch.exp_weights, at, exp(load(batch.exp_weights, at), WEIGHT_BOUND))


@inlined
def window_odds(batch: Batch, slots: Ints, first: int, order: int, skip: int, lane: int) -> Vector:
    """Return e^x for one vector of a window's hidden units, leaving out position `skip`."""
    width = len(batch.exp_bias)
    odds = load(batch.exp_bias, lane)
    for position in range(order):
        if position != skip:
            at = (slots[np.uint64(first + position)] * order + position) * width + lane
            odds = minimum(odds * load(batch.exp_weights, at), splat(_MAX_ODDS))
    return odds


@inlined
def add_window_gradient(
    weights: Weights, batch: Batch, slots: Ints, first: int, skip: int, gradient: Floats, at: int
) -> None:
    """Add the gradient of a window's x to those of b and of its words, except at `skip`."""
    width = weights.width
    add_scaled(batch.dense_gradient, bias_row(weights), gradient, at, width, 1.0)
    for position in range(weights.order):
        if position != skip:
            slot = slots[np.uint64(first + position)]
            add_scaled(
                batch.gradients, (slot * weights.order + position) * width, gradient, at, width, 1.0
            )
            batch.touched[np.uint64(slot)] = True


@inlined
def finish_batch(weights: Weights, batch: Batch, optimizer: Optimizer) -> None:
    """Apply the gradients, and free the slots."""
    gradients, dense = batch.gradients, batch.dense_gradient
    for slot in range(batch.used[0]):
        batch.slot_of[batch.tokens[slot]] = -1
        if batch.touched[slot]:
            at, bias = slot * gradients.shape[1], batch.bias_gradients[slot]
            for unit in weights.units[batch.tokens[slot]]:
                update_unit(weights, unit, 0, weights.order, gradients, at, bias, dense, optimizer)
            clear(gradients, at, gradients.shape[1])
            batch.bias_gradients[slot] = 0
            batch.touched[slot] = False
    batch.used[0] = 0
    if optimizer.rate > 0:
        update_dense(weights, batch.dense_gradient, optimizer)
