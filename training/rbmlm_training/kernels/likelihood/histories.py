"""The histories in a minibatch of the likelihood objective: compute c, and apply its gradient.

c is the hidden units' input from the N − 1 tokens before a word. In the text, padding is stored as
~token, which marks it as never predicted. A minibatch predicts text[start:stop]. Its rows of c run
backward through the text. So the N − 1 rows that one token adds to are adjacent, and in the same
order as that token's weights.
"""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import LANES, Bits, Flags, Floats, Ints
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.simd import load, store
from rbmlm.limits import BOS, EOS, NO_HISTORY
from rbmlm_training.kernels.draws import uniform
from rbmlm_training.kernels.weights import (
    Optimizer,
    Weights,
    add_unit,
    bias_row,
    dot,
    move_bias,
    prefetch_unit,
    unit_bias,
    update_rows,
)

BIAS_SHARE = 0.3  # the step size of a row's biases, relative to that of its weights
_PREFETCH_AHEAD = 2  # how many tokens ahead rows are prefetched


class Histories(NamedTuple):
    """One thread's scratch space. Each array holds values, and later their gradients."""

    contexts: Floats  # [positions + 2 (N − 2), width]: c
    biases: Floats  # [same rows]: Σ a of the history
    dropped: Flags  # [positions + N − 2]: the token's first sub-block is left out


@kernel
def lay_out(
    padded: Ints,
    spans: Ints,
    order: int,
    backward: bool,
    cut: float,
    stream: Bits,
    text: Ints,
    origins: Ints,
) -> int:
    """Write the sentences as a text to learn from, and return its length.

    Before each word, with probability `cut` and while there is room, the history is replaced with
    NO_HISTORY. That teaches the model to score fragments. `origins` receives each predicted token's
    index in `padded`.
    """
    spare = len(text)
    for span in spans:
        spare -= span[1] - span[0] + order
    size = 0
    for span in spans:
        for position in range(span[1] - span[0] + 1):
            is_cut = spare >= order - 1 and uniform(stream) < cut
            spare -= is_cut * (order - 1)
            for _ in range(order - 1 if is_cut or position == 0 else 0):
                text[size] = ~NO_HISTORY if is_cut else ~BOS
                size += 1
            at = span[1] - 1 - position if backward else span[0] + position
            origins[size] = at if span[0] <= at < span[1] else span[1]
            text[size] = padded[origins[size]]
            size += 1
    return size


@inlined
def token_at(text: Ints, at: int) -> int:
    """Return a token of the text, whether or not it is padding."""
    token = int(text[np.uint64(at)])
    return ~token if token < 0 else token


@inlined
def row_of(order: int, stop: int, at: int) -> int:
    """Return the row of `contexts` for predicting text[at]."""
    return order - 2 + stop - 1 - at


@inlined
def read_histories(
    weights: Weights,
    histories: Histories,
    text: Ints,
    start: int,
    stop: int,
    dropout: float,
    stream: Bits,
) -> None:
    """Sum b and the history's weights, for each position of a batch."""
    order, width = weights.order, weights.width
    for row in range(stop - start + 2 * (order - 2)):
        histories.biases[row] = 0
        for lane in range(0, width, LANES):
            bias = load(weights.dense, bias_row(weights) + lane)
            store(histories.contexts, row * width + lane, bias)
    for at in range(start - order + 1, stop - 1):
        prefetch_unit(
            weights, weights.units[token_at(text, min(at + _PREFETCH_AHEAD, stop - 1)), 0], 0, order
        )
        token, row = token_at(text, at), row_of(order, stop, at + order - 1)
        histories.dropped[row] = token > EOS and uniform(stream) < dropout
        for unit in weights.units[token, int(histories.dropped[row]) :]:
            add_unit(weights, unit, 0, order - 1, histories.contexts, row * width, 1.0)
            # An embedded unit's one bias serves the last position alone.
            for position in range(order - 1 if unit >= len(weights.embeddings) else 0):
                histories.biases[np.uint64(row + position)] += unit_bias(weights, unit, position)


@inlined
def learn_histories(
    weights: Weights,
    histories: Histories,
    text: Ints,
    start: int,
    stop: int,
    dense_gradient: Floats,
    optimizer: Optimizer,
) -> None:
    """Update the histories' weights, once `histories` holds the gradients."""
    positions, gradient = weights.order - 1, histories.contexts
    for at in range(start - positions, stop - 1):
        row = row_of(weights.order, stop, at + positions)
        first, bias_squares = row * weights.width, 0.0
        for position in range(positions):
            bias_squares += histories.biases[np.uint64(row + position)] ** 2 / positions
        squares = dot(gradient, first, gradient, first, positions * weights.width), bias_squares
        if squares[0] + bias_squares == 0:  # such as `</s>`, which nothing follows
            continue
        for unit in weights.units[token_at(text, at), int(histories.dropped[row]) :]:
            step = update_rows(
                weights, unit, 0, positions, gradient, first, squares, dense_gradient, optimizer
            )
            for position in range(positions if unit >= len(weights.embeddings) else 0):
                change = -BIAS_SHARE * step * histories.biases[np.uint64(row + position)]
                move_bias(weights, unit, position, change)
