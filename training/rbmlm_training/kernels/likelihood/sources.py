"""The source words in a minibatch of the likelihood objective: five more for each history."""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Bits, Flags, Floats, Ints
from rbmlm.kernels.compiler.jit import inlined
from rbmlm.limits import EOS
from rbmlm_training.kernels.draws import uniform
from rbmlm_training.kernels.likelihood.histories import BIAS_SHARE, Histories, row_of
from rbmlm_training.kernels.weights import (
    Optimizer,
    Weights,
    add_unit,
    dot,
    move_bias,
    prefetch_unit,
    unit_bias,
    update_rows,
)


class SourceText(NamedTuple):
    """The source side of a text from `lay_out`. With no source, `windows` has no columns."""

    weights: Weights
    windows: Ints  # [tokens of the text, SOURCE_WINDOW]
    dropout: float
    dropped: Flags  # scratch space, [positions, SOURCE_WINDOW]: the word's own row is left out


@inlined
def read_sources(
    source: SourceText,
    histories: Histories,
    order: int,
    text: Ints,
    start: int,
    stop: int,
    stream: Bits,
) -> None:
    """Add each position's source window to its history."""
    weights, contexts = source.weights, histories.contexts
    for at in range(start, stop):
        row = row_of(order, stop, at)
        for position in range(source.windows.shape[1] if text[at] >= 0 else 0):
            for unit in weights.units[source.windows[min(at + 1, stop - 1), position]]:
                prefetch_unit(weights, unit, position, position + 1)
            word = source.windows[at, position]
            dropped = word > EOS and uniform(stream) < source.dropout
            source.dropped[at - start, position] = dropped
            for unit in weights.units[word, int(dropped) :]:
                add_unit(weights, unit, position, position + 1, contexts, row * weights.width, 1.0)
                histories.biases[np.uint64(row)] += unit_bias(weights, unit, position)


@inlined
def learn_sources(
    source: SourceText,
    histories: Histories,
    order: int,
    text: Ints,
    start: int,
    stop: int,
    dense_gradient: Floats,
    rule: Optimizer,
) -> None:
    """Update the source's weights, once `histories` holds the gradients."""
    weights, gradient = source.weights, histories.contexts
    for index in range(start, stop):
        if text[index] < 0 or source.windows.shape[1] == 0:
            continue
        row = row_of(order, stop, index)
        at, bias = row * weights.width, float(histories.biases[row])
        squares = dot(gradient, at, gradient, at, weights.width), bias**2
        for position, word in enumerate(source.windows[index]):
            for unit in weights.units[word, int(source.dropped[index - start, position]) :]:
                step = update_rows(
                    weights,
                    unit,
                    position,
                    position + 1,
                    gradient,
                    at,
                    squares,
                    dense_gradient,
                    rule,
                )
                move_bias(weights, unit, position, -BIAS_SHARE * step * bias)
