"""The words that a minibatch of the likelihood objective scores: true ones and negative samples.

Each distinct token gets a slot, so that its sub-blocks are summed once and updated once. The
negative samples have the first slots.
"""

import math
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import LANES, Bits, Doubles, Floats, Ints
from rbmlm.kernels.compiler.jit import inlined
from rbmlm.kernels.simd import load, prefetch, store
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

GROUP = 2 * LANES  # negative samples that are scored together, one in each lane
_WEIGHT_BOUND = 20.0  # four factors within e^±20 fit a float32
_PREFETCH_AHEAD = 2  # how many slots ahead rows are prefetched


class Noise(NamedTuple):
    """The noise distribution, from which the negative samples are drawn."""

    cumulative: Doubles  # ends at 1
    log_q: Floats  # the log of each token's probability, minus its fixed offset


class Candidates(NamedTuple):
    """One thread's slots."""

    slot_of: Ints  # [tokens]: -1 if it has none
    tokens: Ints  # [slots]
    words: Ints  # [slots]: their word ids
    wanted: Doubles  # [K]: where each draw falls in the noise distribution
    drawn: Ints  # [K]
    draws: Floats  # [slots]: how often it was drawn as a negative sample
    rows: Floats  # [slots, width]: E = exp(W) at the last position
    biases: Floats  # [slots]: a − log(K × its share of the noise)
    columns: Floats  # [groups, width, GROUP]: the negative samples' E again, transposed
    gradients: Floats  # [slots, width]
    bias_gradients: Floats  # [slots]


@inlined
def noise_share(noise: Noise, token: int) -> float:
    """Return a token's probability under the noise distribution."""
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
    """Draw the negative samples, and give slots to them and then to the text's tokens.

    Return how many slots the samples take, and how many are used in all.
    """
    # Stratified sampling: one draw from each Kth of the distribution lowers the variance.
    for number in range(negatives):
        candidates.wanted[number] = (number + uniform(stream)) / negatives
        candidates.drawn[number] = 0
    # The binary searches run in step and without branches, so that their cache misses overlap.
    size, used = len(noise.cumulative), 0
    while size > 1:
        half = size // 2
        for number in range(negatives):
            below = noise.cumulative[np.uint64(candidates.drawn[number] + half - 1)]
            candidates.drawn[number] += half * (below < candidates.wanted[number])
        size -= half
    for token in candidates.drawn:
        used = _claim(candidates, token, used)
        candidates.draws[candidates.slot_of[token]] += 1
    sampled = used
    for token in text:
        if token >= 0:
            used = _claim(candidates, token, used)
    return sampled, used


@inlined
def fold_candidates(
    weights: Weights, candidates: Candidates, noise: Noise, negatives: int, sampled: int, used: int
) -> None:
    """Fill the slots from the last position's weights."""
    last, width, log_count = weights.order - 1, weights.width, math.log(negatives)
    for slot, token in enumerate(candidates.tokens[:used]):  # the cache misses here overlap
        prefetch(weights.units, token * weights.units.shape[1])
        candidates.biases[slot] = -noise.log_q[np.uint64(token)] - log_count
        candidates.words[slot] = weights.word_ids[np.uint64(token)]
    for slot, token in enumerate(candidates.tokens[:used]):
        for unit in weights.units[candidates.tokens[min(slot + _PREFETCH_AHEAD, used - 1)]]:
            prefetch_unit(weights, unit, last, last + 1)
        clear(candidates.rows, slot * width, width)
        bias = 0.0
        for unit in weights.units[token]:
            add_unit(weights, unit, last, last + 1, candidates.rows, slot * width, 1.0)
            bias += unit_bias(weights, unit, last)
        candidates.biases[slot] += bias
        for at in range(slot * width, (slot + 1) * width, LANES):
            store(candidates.rows, at, exp(load(candidates.rows, at), _WEIGHT_BOUND))
    for slot in range(sampled):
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
