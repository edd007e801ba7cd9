"""The likelihood objective's kernel: noise-contrastive estimation (NCE).

The model learns to tell each true next word from K negative samples, which all positions of a
minibatch share. Let c be the hidden units' input from the history, p = sigmoid(c), q = 1 − p and E
= exp(W). A word's odds of being true are then e^a × Π_j (q_j + p_j · E_j), divided by K times its
probability under the noise distribution.
"""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import LANES, Bits, Floats, Ints
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.ngram_weights import extend_history
from rbmlm.kernels.simd import Vector, lane_sum, load, maximum, minimum, opaque, splat, store
from rbmlm.kernels.vector_math import exp, lane_products, log, log_of_product, multiply_in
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
    NO_ENTRY,
    Lookups,
    find_histories,
    list_lookups,
    look_up,
    prefetch_history,
    update_entry,
)
from rbmlm_training.kernels.likelihood.sources import SourceText, learn_sources, read_sources
from rbmlm_training.kernels.weights import (
    Optimizer,
    Weights,
    bias_row,
    clear,
    update_dense,
)

_ODDS_BOUND = 30.0
# Hashed n-gram weights are looked up only for picked samples. If a word that the hidden units find
# unlikely were never picked, nothing would stop its hashed weights from growing.
_MIN_PICK_PROBABILITY = 1 / 32


class LikelihoodSettings(NamedTuple):
    """The objective's hyperparameters."""

    noise: Noise
    negatives: int
    dropout: float
    ngram_rate: float  # the learning rate of hashed n-gram weights
    context_rate: float = 0.05  # that of the hashed weight of a history as a whole
    # A negative sample whose gradient is under this is used only at random, and then scaled up.
    threshold: float = 0.08


class Picks(NamedTuple):
    """The words that are learned from at each position. Its true word is first."""

    starts: Ints  # [positions + 1]
    slots: Ints  # [picks + a vector], like the others
    words: Ints  # their ids, from which n-grams are hashed
    odds: Floats  # without the word's hashed n-gram weights; 1 for a true word
    hashed: Floats  # the sum of those weights; for a true word, the log of its whole odds
    counts: Floats  # how many negative samples it stands for, and later its gradient


class LikelihoodWork(NamedTuple):
    """One thread's scratch space."""

    histories: Histories
    candidates: Candidates
    lookups: Lookups
    picks: Picks
    on: Floats  # [positions, width]: p
    off: Floats  # [positions, width]: q
    odds: Floats  # [positions, K in whole groups], without the word's hashed n-gram weights
    pick_probs: Floats  # [same shape]: the probability of being picked for an update
    dense_gradient: Floats


@inlined
def _hash_histories(weights: Weights, keys: Bits, text: Ints, start: int, stop: int) -> None:
    for at in range(start, stop):
        key = np.uint64(0)
        for back in range(keys.shape[1]):
            key = extend_history(key, weights.word_ids[token_at(text, at - 1 - back)])
            keys[at - start, back] = key
            prefetch_history(weights.ngrams, key)


@inlined
def _activate(weights: Weights, work: LikelihoodWork, position: int, row: int) -> None:
    """Turn a history's c into p and q."""
    for lane in range(0, weights.width, LANES):
        odds = exp(load(work.histories.contexts, row * weights.width + lane), _ODDS_BOUND)
        off = splat(1) / (splat(1) + odds)
        store(work.off, position * weights.width + lane, off)
        store(work.on, position * weights.width + lane, odds * off)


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
def _true_score(work: LikelihoodWork, position: int, slot: int) -> float:
    """Return the hidden units' part of the true word's log odds."""
    width, product = work.on.shape[1], (splat(1), splat(0))
    for lane in range(0, width, LANES):
        own = load(work.candidates.rows, slot * width + lane)
        active = load(work.on, position * width + lane) * own
        product = multiply_in(*product, load(work.off, position * width + lane) + active)
    return log_of_product(*product)


@inlined
def _pick(
    weights: Weights,
    work: LikelihoodWork,
    settings: LikelihoodSettings,
    sampled: int,
    position: int,
    truth: int,
    bias: float,
    stream: Bits,
) -> None:
    """List the true word, and some negative samples by systematic sampling with `pick_probs`."""
    picks, candidates, here = work.picks, work.candidates, np.uint64(position)
    first, true_slot = np.uint64(picks.starts[here]), candidates.slot_of[np.uint64(truth)]
    picks.slots[first], picks.words[first] = true_slot, weights.word_ids[truth]
    score = _true_score(work, position, true_slot) + candidates.biases[true_slot] + bias
    picks.odds[first], picks.hashed[first] = 1, score
    # The true word counts as a negative sample as often as it is expected to be drawn, not as often
    # as it was. Otherwise sampling noise would move even weights that predict perfectly.
    picks.counts[first] = 1 + settings.negatives * noise_share(settings.noise, truth)
    if true_slot < sampled:
        work.pick_probs[here, np.uint64(true_slot)] = 0
    count, reached, chosen = 0, np.float32(uniform(stream)), picks.slots[picks.starts[here] + 1 :]
    for slot in range(sampled):
        reached += work.pick_probs[here, np.uint64(slot)]
        chosen[np.uint64(count)] = slot
        count = min(int(reached), count + (slot != true_slot))
    picks.starts[position + 1] = picks.starts[here] + 1 + count
    for pick in range(picks.starts[here] + 1, picks.starts[position + 1]):
        to = np.uint64(opaque(pick))
        own = np.uint64(picks.slots[to])
        picks.words[to], picks.odds[to] = candidates.words[own], work.odds[here, own]
        picks.hashed[to], picks.counts[to] = 0, candidates.draws[own] / work.pick_probs[here, own]


@inlined
def _add_hashed_weights(weights: Weights, work: LikelihoodWork, positions: int, learn: bool) -> int:
    """Add to `picks.hashed`, and return how many weights were found. True words may get entries."""
    table, picks, listed, taking = weights.ngrams, work.picks, 0, 0
    for are_true in (True, False):
        taking = listed * learn
        for position in range(positions):
            first, stop = picks.starts[position], picks.starts[position + 1]
            if first < stop:
                low, high = first + (not are_true), first + 1 if are_true else stop
                listed = list_lookups(
                    table, work.lookups, position, picks.words, low, high, listed, are_true
                )
    return look_up(table, work.lookups, listed, taking, picks.hashed)


@inlined
def _losses(picks: Picks, positions: int) -> float:
    """Return the picks' summed loss, and turn each one's count into the gradient of its score.

    A true word's loss, log(1 + 1 / odds), is that of a negative sample less the log of its odds.
    """
    size, total, loss = picks.starts[positions], splat(0), 0.0
    store(picks.counts, size, splat(0))
    for at in range(0, size, LANES):
        odds = load(picks.odds, at) * exp(load(picks.hashed, at), _ODDS_BOUND)
        total += load(picks.counts, at) * log(splat(1) + odds)
        store(picks.counts, at, load(picks.counts, at) * odds / (splat(1) + odds))
    for position in range(positions):
        first = picks.starts[position]
        if first < picks.starts[position + 1]:
            picks.counts[first] -= 1
            loss -= min(picks.hashed[first], _ODDS_BOUND)
    return loss + lane_sum(total)


@inlined
def _add_gradients(weights: Weights, work: LikelihoodWork, position: int, row: int) -> float:
    """Write the gradient of a history's c, and add to its picks'. Return that of its bias."""
    width, picks, candidates, total = weights.width, work.picks, work.candidates, np.float32(0)
    first, stop = picks.starts[position], picks.starts[position + 1]
    for pick in range(first, stop):
        slope = picks.counts[np.uint64(pick)]
        total += slope
        candidates.bias_gradients[np.uint64(picks.slots[np.uint64(pick)])] += slope
    for lane in range(0, width, LANES):
        on, off = load(work.on, position * width + lane), load(work.off, position * width + lane)
        summed = splat(-total) * on
        for pick in range(first, stop):
            own = picks.slots[np.uint64(opaque(pick))] * width + lane
            active = on * load(candidates.rows, own)
            gradient = splat(picks.counts[np.uint64(pick)]) * active / (off + active)
            store(candidates.gradients, own, load(candidates.gradients, own) + gradient)
            summed += gradient
        store(work.histories.contexts, row * width + lane, summed)
        to = bias_row(weights) + lane
        store(work.dense_gradient, to, load(work.dense_gradient, to) + summed)
    return float(total)


@inlined
def _learn_picks(
    weights: Weights,
    work: LikelihoodWork,
    settings: LikelihoodSettings,
    start: int,
    stop: int,
    found: int,
) -> None:
    """Update the hashed weights, and leave the gradients in the histories and the candidates."""
    order, histories, lookups = weights.order, work.histories, work.lookups
    for number in range(found):
        gradient = work.picks.counts[np.uint64(lookups.picks[np.uint64(number)])]
        update_entry(
            weights.ngrams, lookups.entries[np.uint64(number)], gradient, settings.ngram_rate
        )
    for at in range(start - order + 2, stop + order - 2):
        row, position = row_of(order, stop, at), at - start
        if start <= at < stop and work.picks.starts[position] < work.picks.starts[position + 1]:
            histories.biases[row] = _add_gradients(weights, work, position, row)
            for entry in lookups.own[position]:
                if entry != NO_ENTRY:
                    update_entry(
                        weights.ngrams, entry, histories.biases[row], settings.context_rate
                    )
        else:  # the row of a position that is not predicted here
            clear(histories.contexts, row * weights.width, weights.width)
            histories.biases[row] = 0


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
    picks, lookups, loss = work.picks, work.lookups, 0.0
    for start in range(order - 1, len(text), len(work.on)):
        stop = min(start + len(work.on), len(text))
        _hash_histories(weights, lookups.keys, text, start, stop)
        read_histories(weights, histories, text, start, stop, settings.dropout, stream)
        read_sources(source, histories, order, text, start, stop, stream)
        sampled, used = claim_slots(candidates, noise, negatives, text[start:stop], stream)
        fold_candidates(weights, candidates, noise, negatives, sampled, used)
        for at in range(start, stop):
            if text[at] >= 0:
                row = row_of(order, stop, at)
                _activate(weights, work, at - start, row)
                histories.biases[row] += find_histories(weights.ngrams, lookups, at - start, learn)
        for group in range(-(-sampled // GROUP)):
            for at in range(start, stop):
                if text[at] >= 0:
                    bias = histories.biases[row_of(order, stop, at)]
                    _score_negatives(work, at - start, group, bias, settings.threshold)
        for position, token in enumerate(text[start:stop]):
            picks.starts[position + 1] = picks.starts[position]
            if token >= 0:
                bias = histories.biases[row_of(order, stop, start + position)]
                _pick(weights, work, settings, sampled, position, token, bias, stream)
        found = _add_hashed_weights(weights, work, stop - start, learn)
        loss += _losses(picks, stop - start)
        if learn:
            _learn_picks(weights, work, settings, start, stop, found)
        release_slots(weights, candidates, used, work.dense_gradient, optimizer)
        if learn:
            learn_histories(weights, histories, text, start, stop, work.dense_gradient, optimizer)
            learn_sources(
                source, histories, order, text, start, stop, work.dense_gradient, optimizer
            )
            update_dense(weights, work.dense_gradient, optimizer)
    return loss
