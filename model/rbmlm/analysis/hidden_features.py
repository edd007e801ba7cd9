"""The hidden units' activations, as features of words in context."""

import numpy as np

from rbmlm.arrays import Floats, Ints
from rbmlm.limits import BOS, EOS
from rbmlm.tables.folded_model import FoldedModel

_CHUNK_WORDS = 4096


def hidden_features(folded: FoldedModel, ids: Ints, lengths: Ints) -> Floats:
    """Return sigmoid(x) of the window centred on each word, [words, H]."""
    folded.check_needs_no_source()
    tables, tokens = folded.tables, ids.reshape(-1, folded.factors)
    hidden, ends = len(tables.hidden_bias), np.cumsum(lengths)
    features = np.empty((len(tokens), hidden), np.float32)
    direction = folded.formula.in_reading_order(np.array([1, -1]))[0]
    offsets = direction * (np.arange(folded.order) - folded.order // 2)
    before, after = folded.formula.in_reading_order(np.array([BOS, EOS]))
    for start in range(0, len(tokens), _CHUNK_WORDS):
        centres = np.arange(start, min(start + _CHUNK_WORDS, len(tokens)))
        sentences = np.searchsorted(ends, centres, side="right")
        x = np.tile(tables.hidden_bias, (len(centres), 1))
        for position, offset in enumerate(offsets):
            indices = centres + offset
            neighbours = tokens.take(indices, axis=0, mode="clip")
            neighbours[indices < ends[sentences] - lengths[sentences]] = before
            neighbours[indices >= ends[sentences]] = after
            for cells in ((neighbours + folded.first_rows[:-1]) * folded.order + position).T:
                x += tables.decode(cells)
        features[centres] = 0.5 + 0.5 * np.tanh(x / 2)
    return features
