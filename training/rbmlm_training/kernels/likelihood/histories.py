"""The history side of a batch of the likelihood objective: from text to c, and back.

The text is a run of tokens, in which padding is stored as ~token, since it is never predicted. A
batch predicts text[start:stop]. Its rows of c run backward through the text, so the N − 1 rows
that one token adds to lie side by side, in the order of the token's own weights.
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

BIAS_SHARE = 0.3  # of a row's step, for its biases
_AHEAD = 2  # tokens whose rows are asked for early


class Histories(NamedTuple):
    """One thread's scratch space. Each array holds values, and later their gradients."""

    contexts: Floats  # [positions + 2 (N − 2), width]: c
    biases: Floats  # [as many]: Σ a of the history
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

    Before each word, with chance `cut` and while there is room, the history is made unknown.
    `origins` takes the place in `padded` of each token that is predicted.
    """
    spare = len(text)
    for span in spans:
        spare -= span[1] - span[0] + order
    size = 0
    for span in spans:
        for place in range(span[1] - span[0] + 1):
            is_cut = spare >= order - 1 and uniform(stream) < cut
            spare -= is_cut * (order - 1)
            for _ in range(order - 1 if is_cut or place == 0 else 0):
                text[size] = ~NO_HISTORY if is_cut else ~BOS
                size += 1
            at = span[1] - 1 - place if backward else span[0] + place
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
            weights, weights.units[token_at(text, min(at + _AHEAD, stop - 1)), 0], 0, order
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
    """Descend on the history's weights, once the arrays hold the gradients."""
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
