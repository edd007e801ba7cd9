"""The scoring formulas in plain float64 numpy. Tests hold the kernels equal to them."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from rbmlm.arrays import Doubles, Ints
from rbmlm.limits import BOS, EOS, SOURCE_WINDOW
from rbmlm.model import MAX_JUMP, NGRAM_WEIGHT_SCALE, Model


def windows(ids: Ints, order: int, bos: bool = True, eos: bool = True) -> Ints:
    """Pad a sentence of ids [L, factors], and return its n-grams [n, N, factors]."""
    opening = np.full(((order - 1) * bos, ids.shape[1]), BOS, np.int32)
    closing = np.full(((order - 1) * eos, ids.shape[1]), EOS, np.int32)
    padded = np.concatenate([opening, ids, closing])
    ngrams: Ints = padded[np.arange(len(padded) - order + 1)[:, None] + np.arange(order)]
    return ngrams


def free_energy(model: Model, ngrams: Ints, hidden_scales: Doubles | float = 1.0) -> Doubles:
    """Return F for n-grams [n, N, factors], with each hidden unit's term scaled."""
    x = np.tile(model.hidden_bias.astype(np.float64), (len(ngrams), 1))
    visible = np.zeros(len(ngrams))
    for factor in range(len(model.vocabularies)):
        weights, biases = model.folded_weights(factor), model.folded_biases(factor)
        for k in range(model.order):
            x += weights[ngrams[:, k, factor], k]
            visible += biases[ngrams[:, k, factor], k]
    energies: Doubles = -visible - (hidden_scales * np.logaddexp(0, x)).sum(axis=1)
    return energies


def ngram_entries(words: Sequence[int], direct_order: int, size: int) -> list[tuple[int, int]]:
    """Return the index and the tag of each hashed weight that could count for an n-gram."""
    key, entries = 0, []
    for word in words[-2::-1][: max(direct_order - 1, 0)]:
        key = (key ^ (int(word) + 1)) * 0x9E3779B97F4A7C15 % 2**64
        key ^= key >> 32
        entries += [((key + each) % size, key >> 49 | 1) for each in (BOS, int(words[-1]))]
    return entries


def log_probability(model: Model, ngrams: Ints, source_window: Ints | None = None) -> Doubles:
    """Return a likelihood model's log P(last word | the others) for n-grams [n, N, factors]."""
    return np.minimum(uncapped_log_probability(model, ngrams, source_window), 0)


def uncapped_log_probability(model: Model, ngrams: Ints, source_window: Ints | None) -> Doubles:
    """Return `log_probability` before it is capped at 0, which is what training fits."""
    if model.source and source_window is not None:
        window, cells = model.source.window, (source_window, np.arange(SOURCE_WINDOW))
        bias = model.hidden_bias + window.folded_weights()[cells].sum(axis=0)
        with_source = dataclasses.replace(model, hidden_bias=bias)
        hidden = uncapped_log_probability(with_source, ngrams, None)
        return hidden + float(window.folded_biases()[cells].sum())
    history = np.tile(model.hidden_bias.astype(np.float64), (len(ngrams), 1))
    for factor in range(len(model.vocabularies)):
        rows = model.folded_weights(factor)[ngrams[:, :-1, factor], np.arange(model.order - 1)]
        history += rows.sum(axis=1, dtype=np.float64)
    direct = [
        sum(
            NGRAM_WEIGHT_SCALE * int(model.direct[at, 1])
            for at, tag in ngram_entries(words, model.direct_order, len(model.direct))
            if model.direct[at, 0] == tag
        )
        for words in ngrams[:, :, 0]
    ]
    logs: Doubles = -free_energy(model, ngrams) - np.logaddexp(0, history).sum(axis=1) + direct
    return logs


def link_probabilities(odds: Doubles, null: Doubles, jumps: Doubles) -> Doubles:
    """Return the probability of each link [words, partners], under one of an aligner's two models.

    `odds` are the links', and `null` each word's odds of having none.
    """
    partners = odds.shape[1]
    positions = np.arange(-1, partners + 1)  # a path starts and ends outside the sentence
    distances = positions - positions[:, None]
    near = np.where(abs(distances) <= MAX_JUMP, jumps.take(distances + MAX_JUMP, mode="clip"), 0)
    moves = near + (1 - jumps.sum()) / partners
    linking = [moves * np.pad(row, 1) for row in odds]
    steps = [each + stay * np.eye(len(positions)) for each, stay in zip(linking, null, strict=True)]
    before, after = [np.eye(len(positions))[0]], [moves[:, -1]]
    for step, back in zip(steps, steps[::-1], strict=True):
        before.append(before[-1] @ step)
        after.insert(0, back @ after[0])
    probabilities = [before[at] @ each * after[at + 1] for at, each in enumerate(linking)]
    return np.asarray(np.array(probabilities)[:, 1:-1] / (before[0] @ after[0]))


def byte_softplus(twelfths: Ints) -> Doubles:
    """Return what the byte kernels take for log(1 + e^x), given x in twelfths."""
    knots = np.array([6, 13, 22, 29, 40, 64])
    terms = np.maximum(knots - abs(twelfths[..., None]), 0) * np.array([4, 4, 2, 2, 1, 0.5])
    return np.asarray((30 * np.maximum(twelfths, 0) + np.floor(terms).sum(axis=-1)) / 360)
