"""The predicted side of a batch of the likelihood objective: its noise words and its true words.

Each distinct token gets a slot, in which it is folded once and from which it is updated once. The
noise words have the first slots.
"""

import math
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import LANES, Bits, Doubles, Floats, Ints
from rbmlm.kernels.compiler.jit import inlined
from rbmlm.kernels.simd import load, store
from rbmlm.kernels.vector_math import exp
from rbmlm_training.kernels.draws import uniform
from rbmlm_training.kernels.likelihood.histories import BIAS_SHARE
from rbmlm_training.kernels.weights import (
    LAST_SQUARES,
    Optimizer,
    Weights,
    add_unit,
    clear,
    dot,
    move_bias,
    prefetch_unit,
    unit_bias,
    update_rows,
)

GROUP = 2 * LANES  # noise words that are scored together, one in each lane
_WEIGHT_BOUND = 20.0  # four factors within e^±20 fit a float32
_AHEAD = 2  # slots whose rows are asked for early


class Noise(NamedTuple):
    """The distribution of noise words, over the tokens."""

    cumulative: Doubles  # ends at 1
    log_q: Floats  # the log of each token's share, less its fixed offset


class Candidates(NamedTuple):
    """One thread's slots."""

    slot_of: Ints  # [tokens]: -1 if it has none
    tokens: Ints  # [slots]
    draws: Floats  # [slots]: how often it was drawn as noise
    rows: Floats  # [slots, width]: E
    biases: Floats  # [slots]: a − log(K × its share of the noise)
    columns: Floats  # [groups, width, GROUP]: the noise words' E again, transposed
    gradients: Floats  # [slots, width]
    bias_gradients: Floats  # [slots]


@inlined
def noise_share(noise: Noise, token: int) -> float:
    """Return the chance that one draw gives a token."""
    return float(noise.cumulative[token] - (noise.cumulative[token - 1] if token else 0.0))


@inlined
def _claim(candidates: Candidates, token: int, used: int) -> int:
    if candidates.slot_of[np.uint64(token)] >= 0:
        return used
    candidates.slot_of[token], candidates.tokens[used], candidates.draws[used] = used, token, 0
    return used + 1


@inlined
def claim_slots(
    candidates: Candidates, noise: Noise, negatives: int, text: Ints, stream: Bits
) -> tuple[int, int]:
    """Draw the noise words. Return the number of their slots, and that with the text's as well."""
    used = 0
    # One draw from each Kth of the distribution varies much less than K free draws do.
    for number in range(negatives):
        token = int(np.searchsorted(noise.cumulative, (number + uniform(stream)) / negatives))
        used = _claim(candidates, token, used)
        candidates.draws[candidates.slot_of[token]] += 1
    noisy = used
    for token in text:
        if token >= 0:
            used = _claim(candidates, token, used)
    return noisy, used


@inlined
def fold_candidates(
    weights: Weights, candidates: Candidates, noise: Noise, negatives: int, noisy: int, used: int
) -> None:
    """Fill the slots from the last position's weights."""
    last, width, log_count = weights.order - 1, weights.width, math.log(negatives)
    for slot, token in enumerate(candidates.tokens[:used]):
        for unit in weights.units[candidates.tokens[min(slot + _AHEAD, used - 1)]]:
            prefetch_unit(weights, unit, last, last + 1)
        clear(candidates.rows, slot * width, width)
        bias = -noise.log_q[token] - log_count
        for unit in weights.units[token]:
            add_unit(weights, unit, last, last + 1, candidates.rows, slot * width, 1.0)
            bias += unit_bias(weights, unit, last)
        candidates.biases[slot] = bias
        for at in range(slot * width, (slot + 1) * width, LANES):
            store(candidates.rows, at, exp(load(candidates.rows, at), _WEIGHT_BOUND))
    for slot in range(noisy):
        group, lane = np.uint64(slot // GROUP), np.uint64(slot % GROUP)
        for unit, value in enumerate(candidates.rows[slot]):
            candidates.columns[group, np.uint64(unit), lane] = value


@inlined
def release_slots(
    weights: Weights, candidates: Candidates, used: int, dense_gradient: Floats, rule: Optimizer
) -> None:
    """Apply the gradients, if there are any, and free the slots."""
    last, width, gradients = weights.order - 1, weights.width, candidates.gradients
    apart = Optimizer(rule.rate, rule.l2, rule.adagrad, LAST_SQUARES)
    for slot, token in enumerate(candidates.tokens[:used]):
        candidates.slot_of[token] = -1
        at, bias = slot * width, float(candidates.bias_gradients[slot])
        if bias == 0:
            continue
        squares = dot(gradients, at, gradients, at, width), bias**2
        for unit in weights.units[token]:
            step = update_rows(
                weights, unit, last, last + 1, gradients, at, squares, dense_gradient, apart
            )
            move_bias(weights, unit, last, -BIAS_SHARE * step * bias)
        clear(gradients, at, width)
        candidates.bias_gradients[slot] = 0
