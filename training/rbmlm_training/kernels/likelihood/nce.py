"""The likelihood objective's kernel: noise-contrastive estimation (NCE).

The model learns to tell each true next word from K negative samples, which all positions of a
minibatch share. Let c be the hidden units' input from the history, p = sigmoid(c), q = 1 − p and E
= exp(W). A word's odds of being true are then e^a × Π_j (q_j + p_j · E_j), divided by K times its
probability under the noise distribution.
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
from rbmlm_training.kernels.likelihood.histories import (
    Histories,
    learn_histories,
    read_histories,
    row_of,
    token_at,
)
from rbmlm_training.kernels.likelihood.ngram_weights import (
    ngram_weight,
    prefetch_ngram,
    update_ngram,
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
# Hashed n-gram weights are looked up only for picked samples. If a word that the hidden units find
# unlikely were never picked, nothing would stop its hashed weights from growing.
_MIN_PICK_PROBABILITY = 1 / 32
_NEGLIGIBLE = 0.03  # a gradient under this share of `threshold` is skipped


class LikelihoodSettings(NamedTuple):
    """The objective's hyperparameters."""

    noise: Noise
    negatives: int
    dropout: float
    # A negative sample whose gradient is under this is used only at random, and then scaled up.
    threshold: float = 0.04
    ngram_rate: float = 0.09  # the learning rate of hashed n-gram weights
    context_rate: float = 0.05  # that of the hashed weight of a history as a whole


class LikelihoodWork(NamedTuple):
    """One thread's scratch space."""

    histories: Histories
    candidates: Candidates
    on: Floats  # [positions, width]: p
    off: Floats  # [positions, width]: q
    keys: Bits  # [positions, hashed order − 1]: the hashes of each history's endings
    odds: Floats  # [positions, K in whole groups], without the word's hashed n-gram weights
    pick_probs: Floats  # [same shape]: the probability of being picked for an update
    picks: Ints  # [positions, K + 1]: the slots of the negative samples that are learned from
    pick_counts: Ints  # [positions]
    dense_gradient: Floats


@inlined
def _hash_histories(weights: Weights, keys: Bits, text: Ints, start: int, stop: int) -> None:
    for at in range(start, stop):
        key = np.uint64(0)
        for back in range(keys.shape[1]):
            key = extend_history(key, weights.word_ids[token_at(text, at - 1 - back)])
            keys[at - start, back] = key
            prefetch_ngram(weights.ngrams, key, ANY_WORD)


@inlined
def _activate(weights: Weights, work: LikelihoodWork, position: int, row: int) -> None:
    """Turn a history's c into p and q, and add the history's own hashed weights to its bias."""
    for lane in range(0, weights.width, LANES):
        odds = exp(load(work.histories.contexts, row * weights.width + lane), _ODDS_BOUND)
        off = splat(1) / (splat(1) + odds)
        store(work.off, position * weights.width + lane, off)
        store(work.on, position * weights.width + lane, odds * off)
    work.histories.biases[row] += _ngram_sum(weights, work.keys[position], ANY_WORD)


@inlined
def _four_factors(work: LikelihoodWork, position: int, unit: int, at: int) -> Vector:
    """Multiply four hidden units' factors, for the negative samples whose columns start at `at`."""
    product = splat(1)
    for step in range(4):
        where = np.uint64(position), np.uint64(unit + step)
        column = load(work.candidates.columns, at + (unit + step) * GROUP)
        product *= splat(work.off[where]) + splat(work.on[where]) * column
    return product


@inlined
def _score_negatives(
    work: LikelihoodWork, position: int, group: int, bias: float, threshold: float
) -> None:
    """Write a group of negative samples' odds after one history, and their `pick_probs`."""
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
        strength = (
            load(work.candidates.draws, first) * odds / (splat(threshold) * (splat(1) + odds))
        )
        pick_probs = maximum(splat(_MIN_PICK_PROBABILITY), minimum(splat(1), strength))
        store(work.odds, position * work.odds.shape[1] + first, odds)
        store(work.pick_probs, position * work.odds.shape[1] + first, pick_probs)


@inlined
def _ngram_sum(weights: Weights, keys: Bits, word: int) -> float:
    total = 0.0
    for key in keys:
        total += ngram_weight(weights.ngrams, key, word)
    return total


@inlined
def _pick_negatives(
    weights: Weights, work: LikelihoodWork, sampled: int, position: int, truth: int, stream: Bits
) -> None:
    """Choose the negative samples to learn from, by systematic sampling with `pick_probs`."""
    count, reached = 0, np.float32(uniform(stream))
    for slot in range(sampled):
        reached += work.pick_probs[np.uint64(position), np.uint64(slot)]
        work.picks[np.uint64(position), np.uint64(count)] = slot
        count = min(int(reached), count + 1)
    work.pick_counts[position] = count
    for key in work.keys[position]:
        prefetch_ngram(weights.ngrams, key, weights.word_ids[truth])
        for slot in work.picks[position, :count]:
            prefetch_ngram(weights.ngrams, key, weights.word_ids[work.candidates.tokens[slot]])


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
    hashed = _ngram_sum(weights, work.keys[position], weights.word_ids[candidates.tokens[slot]])
    visible = candidates.biases[slot] + work.histories.biases[row]
    return float(log_of_product(*product) + visible + hashed)


@inlined
def _position_loss(
    weights: Weights,
    work: LikelihoodWork,
    settings: LikelihoodSettings,
    position: int,
    row: int,
    truth: int,
    learn: bool,
) -> float:
    """Return one position's loss. Update its hashed weights, and accumulate other gradients."""
    width, keys, candidates = weights.width, work.keys[position], work.candidates
    true_slot, contexts = candidates.slot_of[truth], work.histories.contexts
    score = _true_score(weights, work, position, row, true_slot)
    against = math.exp(-max(min(score, _ODDS_BOUND), -_ODDS_BOUND))
    loss = math.log1p(against) + max(0.0, -score - _ODDS_BOUND)
    # The true word counts as a negative sample as often as it is expected to be drawn, not as often
    # as it was. Otherwise sampling noise would move even weights that predict perfectly.
    expected = settings.negatives * noise_share(settings.noise, truth)
    loss += expected * math.log1p(1 / against)
    total = true_share = (expected - against) / (1 + against)
    clear(contexts, row * width, width)
    for slot in work.picks[position, : work.pick_counts[position]]:
        if slot == true_slot:
            continue
        where = np.uint64(position), np.uint64(slot)
        word, odds = weights.word_ids[candidates.tokens[slot]], float(work.odds[where])
        hashed = _ngram_sum(weights, keys, word)
        if hashed:
            odds *= math.exp(hashed)
        share = candidates.draws[slot] * odds / ((1 + odds) * work.pick_probs[where])
        # For small odds, log(1 + odds) is about equal to the share, which is cheaper to compute.
        loss += share if work.pick_probs[where] < 1 else candidates.draws[slot] * math.log1p(odds)
        if not learn or share < settings.threshold * _NEGLIGIBLE:
            continue
        total += share
        _add_gradient(work, position, row, slot, share)
        if hashed:
            for key in keys:
                update_ngram(weights.ngrams, key, word, share, settings.ngram_rate, False)
    if learn:
        _add_gradient(work, position, row, true_slot, true_share)
        for key in keys:
            word = weights.word_ids[truth]
            update_ngram(weights.ngrams, key, word, true_share, settings.ngram_rate, True)
            update_ngram(weights.ngrams, key, ANY_WORD, total, settings.context_rate, True)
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
        sampled, used = claim_slots(candidates, noise, negatives, text[start:stop], stream)
        fold_candidates(weights, candidates, noise, negatives, sampled, used)
        for at in range(start, stop):
            if text[at] >= 0:
                _activate(weights, work, at - start, row_of(order, stop, at))
        for group in range(-(-sampled // GROUP)):
            for at in range(start, stop):
                if text[at] >= 0:
                    bias = histories.biases[row_of(order, stop, at)]
                    _score_negatives(work, at - start, group, bias, settings.threshold)
        for at in range(start - order + 1, stop + order - 2):
            # Pick one position ahead, so that its hashed weights are prefetched in time.
            if start <= at + 1 < stop and text[at + 1] >= 0:
                _pick_negatives(weights, work, sampled, at + 1 - start, text[at + 1], stream)
            row = row_of(order, stop, at)
            if start <= at < stop and text[at] >= 0:
                loss += _position_loss(weights, work, settings, at - start, row, text[at], learn)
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
