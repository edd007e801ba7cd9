"""The scoring formula in plain float64 numpy. Tests hold the kernels equal to it."""

import numpy as np

from rbmlm.arrays import Doubles, Ints
from rbmlm.limits import BOS, EOS
from rbmlm.model import Model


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
