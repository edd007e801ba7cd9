"""Hashed n-gram weights during training: a table [2^n, 3] of a tag, a weight and an Adagrad sum.

The first n-gram of the corpus that hashes to a free entry keeps it. Frequent n-grams tend to come
early, so a small table holds mostly those. An n-gram with no entry has weight 0.
"""

import math

import numpy as np

from rbmlm.arrays import Floats
from rbmlm.kernels.compiler.jit import inlined
from rbmlm.kernels.ngram_weights import ngram_slot, ngram_tag
from rbmlm.kernels.simd import prefetch

TAG, WEIGHT, SUM = range(3)
MAX_WEIGHT = 15.0  # fits the model file's 16 bits
_SUM_SCALE = 0.1  # lets the sums start from the same value as the rows' do


@inlined
def prefetch_ngram(table: Floats, key: np.uint64, word: int) -> None:
    """Prefetch an entry, which is seldom in the processor's cache."""
    prefetch(table, int(np.int64(ngram_slot(key, word, len(table)))) * table.shape[1])


@inlined
def ngram_weight(table: Floats, key: np.uint64, word: int) -> float:
    """Return the weight of a word after the history with this hash."""
    at = ngram_slot(key, word, len(table))
    return float(table[at, WEIGHT] * np.float32(table[at, TAG] == np.float32(ngram_tag(key))))


@inlined
def update_ngram(
    table: Floats, key: np.uint64, word: int, gradient: float, rate: float, is_real: bool
) -> None:
    """Take an Adagrad step on a weight. An n-gram from the corpus may take a free entry."""
    at = ngram_slot(key, word, len(table))
    if is_real and table[at, TAG] == 0:
        table[at, TAG] = ngram_tag(key)
    if table[at, TAG] == ngram_tag(key):
        table[at, SUM] += _SUM_SCALE * gradient * gradient
        weight = table[at, WEIGHT] - rate * gradient / math.sqrt(table[at, SUM])
        table[at, WEIGHT] = max(-MAX_WEIGHT, min(weight, MAX_WEIGHT))
