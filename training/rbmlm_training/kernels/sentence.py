"""The sentence objective: prefer real text to a replaced word, and to a small edit."""

import math
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import LANES, Bits, Doubles, Floats, Ints
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.simd import load, splat, store
from rbmlm.kernels.vector_math import exp, log_of_product, multiply_in
from rbmlm_training.kernels.batch import (
    WEIGHT_BOUND,
    Batch,
    add_window_gradient,
    claim_slot,
    finish_batch,
    fold_slots,
    window_odds,
)
from rbmlm_training.kernels.draws import AliasTable, draw, uniform
from rbmlm_training.kernels.weights import Optimizer, Weights, bias_row, clear, prefetch_unit

BATCH_WORDS = 32  # the most words in a minibatch; a longer sentence makes several
MAX_MOVE = 2  # the furthest that an edit moves a word
INSERTIONS = 2
SWAP, FORWARD, BACKWARD, DROP, INSERT = range(5)
EDITS = INSERT + INSERTIONS
_NO_SKIP = -1


class SentenceSettings(NamedTuple):
    """The objective's hyperparameters."""

    noise: AliasTable  # replacements
    unigram: AliasTable  # insertions
    shared_by: int  # how many neighbouring positions use one draw of replacements
    edit_weight: float
    dropout: float
    negligible: float = 1e-3  # an alternative less likely than this gets no gradient


class SentenceWork(NamedTuple):
    """One thread's scratch space."""

    text: Ints  # the slots of a minibatch and its context
    noise: Ints  # [draws, negatives], as slots
    inserted: Ints  # [BATCH_WORDS, INSERTIONS], as slots
    candidates: Ints  # [1 + negatives]
    scores: Doubles  # [alternatives]: their scores, and then their gradients
    context: Floats  # [N × width]: e^c
    context_gradient: Floats  # [N × width]
    edited: Ints  # the slots of each edit's new text, in equal parts
    spans: Ints  # [EDITS, 3]: the first true window replaced, how many are, and by how many
    edited_odds: Floats  # [EDITS, N + MAX_MOVE, width]: 1 + e^x
    true_odds: Floats  # [windows, width]: 1 + e^x
    true_sums: Doubles  # [windows + 1]: the running total of their softplus sums
    true_gradients: Doubles  # [windows]


@inlined
def _softmax_gradient(scores: Doubles, count: int, negligible: float) -> float:
    """Return −log softmax(scores)[0], and leave its gradient in the scores.

    Negligible shares become 0, to be skipped. The rest must still sum to 0, or the weights would
    drift without end in directions that the loss cannot see.
    """
    best = scores[0]
    for number in range(count):
        best = max(best, scores[number])
    margin, total = best - scores[0], 0.0
    for number in range(count):
        scores[number] = np.exp(np.float32(scores[number] - best))
        total += scores[number]
    scores[0] = 0
    for number in range(1, count):
        share = scores[number] * (1 / total)
        scores[number] = share if share >= negligible else 0.0
        scores[0] -= scores[number]
    return float(margin + math.log(total))


@inlined
def _replacement_loss(
    weights: Weights,
    batch: Batch,
    work: SentenceWork,
    settings: SentenceSettings,
    at: int,
    learn: bool,
) -> float:
    """Return the loss of the true word at text[at] against the other `candidates`."""
    order, width, size = weights.order, weights.width, len(work.context)
    scale = 1 / (1 - settings.dropout)
    for position in range(order):
        for lane in range(0, width, LANES):
            odds = window_odds(batch, work.text, at - position, order, position, lane)
            store(work.context, position * width + lane, odds)
    for number, slot in enumerate(work.candidates):
        mantissas, exponents = splat(1), splat(0)
        for lane in range(0, size, LANES):
            odds = load(work.context, lane) * load(batch.exp_weights, slot * size + lane)
            mantissas, exponents = multiply_in(mantissas, exponents, splat(1) + odds)
        visible = batch.biases[slot] - settings.noise.log_q[batch.tokens[slot]]
        work.scores[number] = visible + scale * log_of_product(mantissas, exponents)
    loss = _softmax_gradient(work.scores, len(work.candidates), settings.negligible)
    if not learn:
        return loss

    clear(work.context_gradient, 0, size)
    for number, slot in enumerate(work.candidates):
        if work.scores[number] == 0:
            continue
        batch.bias_gradients[slot] += work.scores[number]
        batch.touched[slot] = True
        share = splat(scale * work.scores[number])
        for lane in range(0, size, LANES):
            to = slot * size + lane
            gradient = share - share / (
                splat(1) + load(work.context, lane) * load(batch.exp_weights, to)
            )
            store(batch.gradients, to, load(batch.gradients, to) + gradient)
            store(work.context_gradient, lane, load(work.context_gradient, lane) + gradient)
    for position in range(order):
        first, row = at - position, position * width
        add_window_gradient(weights, batch, work.text, first, position, work.context_gradient, row)
    return loss


@inlined
def _score_windows(
    weights: Weights, batch: Batch, slots: Ints, first: int, count: int, kept: Floats, to: int
) -> float:
    """Return Σ softplus(x) over some windows, and keep each 1 + e^x for the gradient."""
    mantissas, exponents = splat(1), splat(0)
    for window in range(count):
        for lane in range(0, weights.width, LANES):
            odds = splat(1) + window_odds(
                batch, slots, first + window, weights.order, _NO_SKIP, lane
            )
            store(kept, to + window * weights.width + lane, odds)
            mantissas, exponents = multiply_in(mantissas, exponents, odds)
    return log_of_product(mantissas, exponents)


@inlined
def _learn_window(
    weights: Weights, batch: Batch, slots: Ints, first: int, kept: Floats, at: int, share: float
) -> None:
    for lane in range(at, at + weights.width, LANES):
        store(kept, lane, splat(share) - splat(share) / load(kept, lane))
    add_window_gradient(weights, batch, slots, first, _NO_SKIP, kept, at)


@inlined
def _write_edit(
    work: SentenceWork, edit: int, at: int, inserted: int, order: int, to: int
) -> tuple[int, int, int]:
    """Write an edit of text[at] in its context. Return its start, and its old and new length."""
    start = at - MAX_MOVE if edit == BACKWARD else at
    old = new = 2 if edit == SWAP else MAX_MOVE + 1
    if edit >= DROP:
        old, new = (1, 0) if edit == DROP else (0, 1)
    middle = to + order - 1
    for position in range(order - 1):
        work.edited[np.uint64(to + position)] = work.text[np.uint64(start - order + 1 + position)]
        work.edited[np.uint64(middle + new + position)] = work.text[
            np.uint64(start + old + position)
        ]
    if edit >= INSERT:
        work.edited[middle] = inserted
    elif edit != DROP:
        turn = MAX_MOVE if edit == BACKWARD else 1  # a move is a rotation of the words it passes
        for position in range(new):
            source = position + turn - (new if position + turn >= new else 0)
            work.edited[middle + position] = work.text[start + source]
    return start, old, new


@inlined
def _edit_loss(
    weights: Weights,
    batch: Batch,
    work: SentenceWork,
    settings: SentenceSettings,
    minibatch: Ints,
    index: int,
    left: int,
    learn: bool,
) -> float:
    """Return the loss of the true text against edits of the word at `index` in the padded text.

    `work.text` starts at `left` in the padded text.
    """
    at, number = index - left, index - minibatch[0]
    before, after = index - minibatch[2], minibatch[3] - index - 1  # words in the same sentence
    order, width = weights.order, weights.width
    scale = 1 / (1 - settings.dropout)
    part, kept = len(work.edited) // EDITS, work.edited_odds.shape[1] * width
    work.scores[0] = 0
    for edit in range(EDITS):
        if (
            (edit == SWAP and after < 1)
            or (edit == FORWARD and after < MAX_MOVE)
            or (edit == BACKWARD and before < MAX_MOVE)
        ):
            work.scores[1 + edit] = -np.inf
            continue
        word = work.inserted[number, edit - INSERT] if edit >= INSERT else work.text[at]
        start, old, new = _write_edit(work, edit, at, word, order, edit * part)
        first, removed, added = start - order + 1, old + order - 1, new + order - 1
        work.spans[edit, 0], work.spans[edit, 1], work.spans[edit, 2] = first, removed, added
        hidden = _score_windows(
            weights, batch, work.edited, edit * part, added, work.edited_odds, edit * kept
        )
        hidden -= work.true_sums[first + removed] - work.true_sums[first]
        work.scores[1 + edit] = scale * hidden + (new - old) * batch.biases[word]
    loss = settings.edit_weight * _softmax_gradient(work.scores, 1 + EDITS, settings.negligible)

    for edit in range(EDITS * learn):
        if work.scores[1 + edit] == 0:
            continue
        share = settings.edit_weight * work.scores[1 + edit]
        first, removed, added = work.spans[edit, 0], work.spans[edit, 1], work.spans[edit, 2]
        word = work.inserted[number, edit - INSERT] if edit >= INSERT else work.text[at]
        batch.bias_gradients[word] += (added - removed) * share
        for window in range(added):
            begin, row = edit * part + window, edit * kept + window * width
            _learn_window(weights, batch, work.edited, begin, work.edited_odds, row, scale * share)
        for window in range(first, first + removed):
            work.true_gradients[window] -= scale * share
    return loss


@inlined
def _fill_batch(
    weights: Weights,
    batch: Batch,
    work: SentenceWork,
    settings: SentenceSettings,
    tokens: Ints,
    positions: int,
    stream: Bits,
) -> None:
    """Give slots to a minibatch's tokens and negative samples, and apply dropout."""
    for position, token in enumerate(tokens):
        work.text[position] = claim_slot(batch, token)
    for group in range(-(-positions // settings.shared_by)):
        for number in range(work.noise.shape[1]):
            work.noise[group, number] = claim_slot(
                batch, draw(settings.noise, 0, len(weights.units), stream)
            )
    for position in range(positions if settings.edit_weight > 0 else 0):
        for number in range(INSERTIONS):
            work.inserted[position, number] = claim_slot(
                batch, draw(settings.unigram, 0, len(weights.units), stream)
            )
    for slot in range(batch.used[0]):
        prefetch_unit(weights, weights.units[batch.tokens[slot], 0], 0, weights.order)
    fold_slots(weights, batch)
    for lane in range(0, weights.width, LANES):
        store(
            batch.exp_bias, lane, exp(load(weights.dense, bias_row(weights) + lane), WEIGHT_BOUND)
        )
    for unit in range(0 if settings.dropout > 0 else weights.hidden, weights.width):
        batch.exp_bias[unit] *= unit < weights.hidden and uniform(stream) >= settings.dropout


@kernel
def run_minibatches(
    weights: Weights,
    batch: Batch,
    work: SentenceWork,
    settings: SentenceSettings,
    optimizer: Optimizer,
    padded: Ints,
    minibatches: Ints,
    stream: Bits,
) -> float:
    """Return the summed loss of the minibatches, and learn from each unless the rate is 0.

    A minibatch is a part of one sentence. It is given as four indices into `padded`: its own start
    and stop, and its sentence's.
    """
    order, learn = weights.order, optimizer.rate > 0
    loss = 0.0
    for minibatch in minibatches:
        start, stop, opening, closing = minibatch[0], minibatch[1], minibatch[2], minibatch[3]
        left = max(opening, start - MAX_MOVE) - (order - 1)
        right = min(closing, stop + MAX_MOVE) + (order - 1)
        _fill_batch(weights, batch, work, settings, padded[left:right], stop - start, stream)
        windows = right - left - (order - 1) if settings.edit_weight > 0 else 0
        for window in range(windows):
            hidden = _score_windows(
                weights, batch, work.text, window, 1, work.true_odds, window * weights.width
            )
            work.true_sums[window + 1] = work.true_sums[window] + hidden
            work.true_gradients[window] = 0
        for at in range(start, stop):
            work.candidates[0] = work.text[at - left]
            for number, slot in enumerate(work.noise[(at - start) // settings.shared_by]):
                work.candidates[1 + number] = slot
            loss += _replacement_loss(weights, batch, work, settings, at - left, learn)
            if windows:
                loss += _edit_loss(weights, batch, work, settings, minibatch, at, left, learn)
        for window in range(windows * learn):
            row, share = window * weights.width, work.true_gradients[window]
            _learn_window(weights, batch, work.text, window, work.true_odds, row, share)
        finish_batch(weights, batch, optimizer)
    return loss
