"""The likelihood objective: tell each true next word from noise words, by its own probability.

With p = sigmoid(c) and q = 1 − p, a word's odds against the noise are e^a × Π_j (q_j + p_j · E_j)
divided by K times its share of the noise. A batch of positions shares one draw of K noise words.
"""

import math
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import LANES, Bits, Floats, Ints
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.ngram_weights import ANY_WORD, extend_history
from rbmlm.kernels.simd import Vector, load, maximum, minimum, splat, store
from rbmlm.kernels.vector_math import exp, lane_products, log_of_product, multiply_in
from rbmlm_training.kernels.draws import uniform
from rbmlm_training.kernels.likelihood.candidates import (
    GROUP,
    Candidates,
    Noise,
    claim_slots,
    fold_candidates,
    noise_share,
    release_slots,
)
from rbmlm_training.kernels.likelihood.direct import direct_weight, prefetch_direct, update_direct
from rbmlm_training.kernels.likelihood.histories import (
    Histories,
    learn_histories,
    read_histories,
    row_of,
    token_at,
)
from rbmlm_training.kernels.likelihood.sources import SourceText, learn_sources, read_sources
from rbmlm_training.kernels.weights import (
    Optimizer,
    Weights,
    add_scaled,
    bias_row,
    clear,
    update_dense,
)

_ODDS_BOUND = 30.0
# Direct weights are looked up only for picked words. If a word that the hidden units find unlikely
# were never picked, nothing would stop its direct weights from growing.
_LEAST_CHANCE = 1 / 32
_NEGLIGIBLE = 0.03  # of a faint gradient


class LikelihoodSettings(NamedTuple):
    """What the objective asks for."""

    noise: Noise
    negatives: int
    dropout: float
    faint: float  # a noise word's gradient under this is applied by chance, scaled up to it
    direct_rate: float
    context_rate: float  # for a history's own direct weight


class LikelihoodWork(NamedTuple):
    """One thread's scratch space."""

    histories: Histories
    candidates: Candidates
    on: Floats  # [positions, width]: p
    off: Floats  # [positions, width]: q
    keys: Bits  # [positions, direct order − 1]: the hashes of each history's endings
    odds: Floats  # [positions, K in whole groups], without the word's own direct weights
    chances: Floats  # [as many]: of being picked
    picks: Ints  # [positions, K + 1]: the slots of the noise words that are learned from
    pick_counts: Ints  # [positions]
    dense_gradient: Floats


@inlined
def _hash_histories(weights: Weights, keys: Bits, text: Ints, start: int, stop: int) -> None:
    for at in range(start, stop):
        key = np.uint64(0)
        for back in range(keys.shape[1]):
            key = extend_history(key, weights.word_ids[token_at(text, at - 1 - back)])
            keys[at - start, back] = key
            prefetch_direct(weights.direct, key, ANY_WORD)


@inlined
def _activate(weights: Weights, work: LikelihoodWork, position: int, row: int) -> None:
    """Turn a history's c into p and q, and add its own direct weights to its bias."""
    for lane in range(0, weights.width, LANES):
        odds = exp(load(work.histories.contexts, row * weights.width + lane), _ODDS_BOUND)
        off = splat(1) / (splat(1) + odds)
        store(work.off, position * weights.width + lane, off)
        store(work.on, position * weights.width + lane, odds * off)
    work.histories.biases[row] += _direct_sum(weights, work.keys[position], ANY_WORD)


@inlined
def _four_factors(work: LikelihoodWork, position: int, unit: int, at: int) -> Vector:
    """Multiply four hidden units' factors, for the noise words whose columns start at `at`."""
    product = splat(1)
    for step in range(4):
        where = np.uint64(position), np.uint64(unit + step)
        column = load(work.candidates.columns, at + (unit + step) * GROUP)
        product *= splat(work.off[where]) + splat(work.on[where]) * column
    return product


@inlined
def _score_noise(
    work: LikelihoodWork, position: int, group: int, bias: float, faint: float
) -> None:
    """Write the odds of a group of noise words after one history, and their chances."""
    width = work.on.shape[1]
    low = high = splat(1), splat(0)
    for unit in range(0, width, 4):
        low = multiply_in(*low, _four_factors(work, position, unit, group * width * GROUP))
        high = multiply_in(
            *high, _four_factors(work, position, unit, group * width * GROUP + LANES)
        )
    for first, product in ((group * GROUP, low), (group * GROUP + LANES, high)):
        odds = lane_products(
            *product, load(work.candidates.biases, first) + splat(bias), _ODDS_BOUND
        )
        strength = load(work.candidates.draws, first) * odds / (splat(faint) * (splat(1) + odds))
        chances = maximum(splat(_LEAST_CHANCE), minimum(splat(1), strength))
        store(work.odds, position * work.odds.shape[1] + first, odds)
        store(work.chances, position * work.odds.shape[1] + first, chances)


@inlined
def _direct_sum(weights: Weights, keys: Bits, word: int) -> float:
    total = 0.0
    for key in keys:
        total += direct_weight(weights.direct, key, word)
    return total


@inlined
def _pick_noise(
    weights: Weights, work: LikelihoodWork, noisy: int, position: int, truth: int, stream: Bits
) -> None:
    """Pick each noise word with its chance, from a single random number."""
    count, reached = 0, np.float32(uniform(stream))
    for slot in range(noisy):
        reached += work.chances[np.uint64(position), np.uint64(slot)]
        work.picks[np.uint64(position), np.uint64(count)] = slot
        count = min(int(reached), count + 1)
    work.pick_counts[position] = count
    for key in work.keys[position]:
        prefetch_direct(weights.direct, key, weights.word_ids[truth])
        for slot in work.picks[position, :count]:
            prefetch_direct(weights.direct, key, weights.word_ids[work.candidates.tokens[slot]])


@inlined
def _add_gradient(work: LikelihoodWork, position: int, row: int, slot: int, share: float) -> None:
    """Add share × sigmoid(c + W) to the gradients of a candidate's W, and of c."""
    width, contexts, candidates = work.on.shape[1], work.histories.contexts, work.candidates
    candidates.bias_gradients[np.uint64(slot)] += share
    for lane in range(0, width, LANES):
        here, own, to = position * width + lane, slot * width + lane, row * width + lane
        active = load(work.on, here) * load(candidates.rows, own)
        gradient = splat(share) * active / (load(work.off, here) + active)
        store(candidates.gradients, own, load(candidates.gradients, own) + gradient)
        store(contexts, to, load(contexts, to) + gradient)


@inlined
def _true_score(
    weights: Weights, work: LikelihoodWork, position: int, row: int, slot: int
) -> float:
    """Return the log of the true word's odds."""
    width, candidates, product = weights.width, work.candidates, (splat(1), splat(0))
    for lane in range(0, width, LANES):
        active = load(work.on, position * width + lane) * load(candidates.rows, slot * width + lane)
        product = multiply_in(*product, load(work.off, position * width + lane) + active)
    direct = _direct_sum(weights, work.keys[position], weights.word_ids[candidates.tokens[slot]])
    visible = candidates.biases[slot] + work.histories.biases[row]
    return float(log_of_product(*product) + visible + direct)


@inlined
def _contrast(
    weights: Weights,
    work: LikelihoodWork,
    settings: LikelihoodSettings,
    position: int,
    row: int,
    truth: int,
    learn: bool,
) -> float:
    """Return one position's loss. Learn its direct weights, and note its other gradients."""
    width, keys, candidates = weights.width, work.keys[position], work.candidates
    true_slot, contexts = candidates.slot_of[truth], work.histories.contexts
    score = _true_score(weights, work, position, row, true_slot)
    against = math.exp(-max(min(score, _ODDS_BOUND), -_ODDS_BOUND))
    loss = math.log1p(against) + max(0.0, -score - _ODDS_BOUND)
    # The true word counts as noise as often as it is expected to be drawn, not as it happened to
    # be. Otherwise the luck of the draw would jolt the weights even where they predict perfectly.
    expected = settings.negatives * noise_share(settings.noise, truth)
    loss += expected * math.log1p(1 / against)
    total = true_share = (expected - against) / (1 + against)
    clear(contexts, row * width, width)
    for slot in work.picks[position, : work.pick_counts[position]]:
        if slot == true_slot:
            continue
        where = np.uint64(position), np.uint64(slot)
        word, odds = weights.word_ids[candidates.tokens[slot]], float(work.odds[where])
        direct = _direct_sum(weights, keys, word)
        if direct:
            odds *= math.exp(direct)
        share = candidates.draws[slot] * odds / ((1 + odds) * work.chances[where])
        # For a faint word, log(1 + odds) is about its share, and costs more.
        loss += share if work.chances[where] < 1 else candidates.draws[slot] * math.log1p(odds)
        if not learn or share < settings.faint * _NEGLIGIBLE:
            continue
        total += share
        _add_gradient(work, position, row, slot, share)
        if direct:
            for key in keys:
                update_direct(weights.direct, key, word, share, settings.direct_rate, False)
    if learn:
        _add_gradient(work, position, row, true_slot, true_share)
        for key in keys:
            word = weights.word_ids[truth]
            update_direct(weights.direct, key, word, true_share, settings.direct_rate, True)
            update_direct(weights.direct, key, ANY_WORD, total, settings.context_rate, True)
        work.histories.biases[row] = total
        add_scaled(contexts, row * width, work.on, position * width, width, -total)
        add_scaled(work.dense_gradient, bias_row(weights), contexts, row * width, width, 1.0)
    return loss


@kernel
def run_text(
    weights: Weights,
    work: LikelihoodWork,
    settings: LikelihoodSettings,
    optimizer: Optimizer,
    text: Ints,
    source: SourceText,
    stream: Bits,
) -> float:
    """Return the summed loss of a text from `lay_out`, and learn from it unless the rate is 0."""
    order, histories, candidates = weights.order, work.histories, work.candidates
    noise, negatives, learn = settings.noise, settings.negatives, optimizer.rate > 0
    loss = 0.0
    for start in range(order - 1, len(text), len(work.on)):
        stop = min(start + len(work.on), len(text))
        _hash_histories(weights, work.keys, text, start, stop)
        read_histories(weights, histories, text, start, stop, settings.dropout, stream)
        read_sources(source, histories, order, text, start, stop, stream)
        noisy, used = claim_slots(candidates, noise, negatives, text[start:stop], stream)
        fold_candidates(weights, candidates, noise, negatives, noisy, used)
        for at in range(start, stop):
            if text[at] >= 0:
                _activate(weights, work, at - start, row_of(order, stop, at))
        for group in range(-(-noisy // GROUP)):
            for at in range(start, stop):
                if text[at] >= 0:
                    bias = histories.biases[row_of(order, stop, at)]
                    _score_noise(work, at - start, group, bias, settings.faint)
        for at in range(start - order + 1, stop + order - 2):
            # Pick one position ahead, so that its direct weights have time to arrive.
            if start <= at + 1 < stop and text[at + 1] >= 0:
                _pick_noise(weights, work, noisy, at + 1 - start, text[at + 1], stream)
            row = row_of(order, stop, at)
            if start <= at < stop and text[at] >= 0:
                loss += _contrast(weights, work, settings, at - start, row, text[at], learn)
            elif at > start - order + 1:  # the row of a position that is not predicted here
                clear(histories.contexts, row * weights.width, weights.width)
                histories.biases[row] = 0
        release_slots(weights, candidates, used, work.dense_gradient, optimizer)
        if learn:
            learn_histories(weights, histories, text, start, stop, work.dense_gradient, optimizer)
            learn_sources(
                source, histories, order, text, start, stop, work.dense_gradient, optimizer
            )
            update_dense(weights, work.dense_gradient, optimizer)
    return loss
