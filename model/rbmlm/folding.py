"""Fold a model into the flat arrays that the kernels read and the cache stores."""

import itertools

import numpy as np

from rbmlm.arrays import Bytes, aligned_zeros, whole_vectors
from rbmlm.container import Tensors
from rbmlm.kernels.scoring import MAX_REACH
from rbmlm.kernels.words import WordIndex, index_words
from rbmlm.model import Model
from rbmlm.text.lines import join_lines

_FOLD_FLOATS = 1 << 21


def fold(model: Model) -> Tensors:
    """Return all that scoring needs, in the form that the cache stores.

    After every factor's words come the factors' mean words, which stand for unknown neighbours.
    """
    order, hidden, factors = model.order, model.hidden, len(model.vocabularies)
    first_rows = np.cumsum([0, *map(len, model.vocabularies)])
    rows = aligned_zeros(first_rows[-1] + factors, order, whole_vectors(hidden))
    sides = np.empty((len(rows), order, 2))
    chunk = max(1, _FOLD_FLOATS // (order * hidden))
    for factor, (first, stop) in enumerate(itertools.pairwise(first_rows)):
        shares, mean = model.word_shares(factor), np.zeros((order, hidden))
        for start in range(0, stop - first, chunk):
            weights = model.folded_weights(factor, slice(start, start + chunk))
            rows[first + start : first + start + len(weights), :, :hidden] = weights
            mean += np.einsum("w,wkj->kj", shares[start : start + chunk], weights)
        rows[first_rows[-1] + factor, :, :hidden] = mean
        sides[first:stop, :, 0] = model.folded_biases(factor)
        sides[first_rows[-1] + factor, :, 0] = np.einsum("w,wk->k", shares, sides[first:stop, :, 0])
    sides[..., 1] = np.maximum(rows.max(axis=2), -rows.min(axis=2))

    bias = model.hidden_bias.astype(np.float64)
    in_logs = bool(sides[..., 1].max() > MAX_REACH)  # exp(W) itself would not fit a float32
    if in_logs:
        sides[..., 1] = np.inf
    else:
        sides[np.r_[: first_rows[1], first_rows[-1]], 0, 1] += np.abs(bias).max()
        for start in range(0, len(rows), chunk):
            rows[start : start + chunk] = np.exp(rows[start : start + chunk], dtype=np.float64)
    exp_bias = aligned_zeros(whole_vectors(hidden))
    exp_bias[:hidden] = np.exp(np.minimum(bias, MAX_REACH))

    spellings = np.frombuffer(b"".join(map(join_lines, model.vocabularies)), np.uint8)
    index = empty_index(spellings, int(first_rows[-1]))
    index_words(index)
    return {
        "rows": rows,
        "sides": sides,
        "exp_bias": exp_bias,
        "bias": bias,
        "in_logs": np.array([in_logs]),
        "first_rows": first_rows,
        **index._asdict(),
    }


def empty_index(spellings: Bytes, words: int) -> WordIndex:
    """Return a table with room for so many words."""
    slots = np.zeros((1 << (2 * words).bit_length(), 2), np.uint64)
    return WordIndex(slots, spellings, np.empty(words, np.int64))
