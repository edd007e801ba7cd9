"""Fold a model into the flat arrays that the kernels read and the cache stores."""

import itertools

import numpy as np

from rbmlm.arrays import ALIGNMENT, Numbers, Tensors, aligned_zeros, nested, whole_vectors
from rbmlm.kernels.ngram_weights import one_word_history_weights
from rbmlm.kernels.rows import BIAS, BOUND, TABLE_KINDS, tables_for
from rbmlm.kernels.words import empty_index, index_words
from rbmlm.model import Model
from rbmlm.tables.aligning import aligner_tables
from rbmlm.text.lines import join_lines


def fold(model: Model) -> Tensors:
    """Return all that scoring needs, in the form that the cache stores.

    After every factor's words come the factors' mean words, which stand for unknown neighbours.
    """
    order, hidden, factors = model.order, model.hidden, len(model.vocabularies)
    first_rows = np.cumsum([0, *map(len, model.vocabularies)])
    precision, layout = model.precision, tables_for(model.precision)
    width = whole_vectors(hidden, ALIGNMENT // np.dtype(layout.UNIT_TYPE).itemsize)
    rows = aligned_zeros(first_rows[-1] + factors, order, width, dtype=precision.dtype)
    bias_and_bound: Numbers = np.empty((len(rows), order, 2), layout.BIAS_TYPE)
    biases, bounds = bias_and_bound[..., BIAS], bias_and_bound[..., BOUND]

    def put(first: int, weights: Numbers) -> None:
        rows[first : first + len(weights), :, :hidden] = stored = precision.encode(weights)
        bounds[first : first + len(weights)] = np.abs(precision.decode(stored)).max(axis=2)

    for factor, (first, stop) in enumerate(itertools.pairwise(first_rows)):
        shares, mean = model.word_shares(factor), np.zeros((order, hidden))
        for words, weights in model.folded_chunks(factor):
            put(first + words.start, weights)
            mean += np.einsum("w,wkj->kj", shares[words], weights)
        put(first_rows[-1] + factor, mean[None])
        biases[first:stop] = own_biases = model.folded_biases(factor)
        biases[first_rows[-1] + factor] = np.einsum("w,wk->k", shares, own_biases)

    hidden_bias, padding = model.hidden_bias.astype(np.float64), (0, width - hidden)
    kind = tables_for(precision, bounds.max())
    own = kind.encode(rows, bounds, np.pad(hidden_bias, padding, constant_values=-np.inf))
    bounds[np.r_[: first_rows[1], first_rows[-1]], 0] += np.abs(hidden_bias).max()

    spellings = np.frombuffer(b"".join(map(join_lines, model.vocabularies)), np.uint8)
    index = empty_index(spellings, int(first_rows[-1]))
    index_words(index, 0, 0, len(index.starts))
    return {
        "kinds": np.array([TABLE_KINDS.index(kind), model.formula.code, model.direct_order]),
        "rows": rows,
        "row_numbers": np.empty(0, np.int32),
        **own,
        "bias_and_bound": bias_and_bound,
        "hidden_bias": hidden_bias,
        "scales": np.pad(precision.scales, (0, width - len(precision.scales))),
        "direct": model.direct.copy(),  # scorers make their arrays read-only
        "after_word": one_word_history_weights(model.direct, first_rows[1]),
        "first_rows": first_rows,
        **index._asdict(),
        **_fold_source(model),
    }


def _fold_source(model: Model) -> Tensors:
    if not (source := model.source):
        return {}
    sizes = len(source.window.vocabularies[0]), len(model.vocabularies[0])
    own = {
        "columns": np.array(source.window.text.factors, np.int64),
        "ahead": np.array([source.ahead]),
    }
    aligner = aligner_tables(source.aligner, *sizes)._asdict()
    return nested("source.", fold(source.window) | own) | nested("aligner.", aligner)
