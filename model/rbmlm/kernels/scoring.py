"""Sum the scores of sentences' windows."""

import numpy as np

from rbmlm.arrays import Bits, Doubles, Ints
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.ngram_weights import GOLDEN_RATIO
from rbmlm.kernels.rows import Tables
from rbmlm.kernels.simd import opaque
from rbmlm.kernels.source.contexts import Contexts, context_number
from rbmlm.kernels.windows import prefetch_window, score_window
from rbmlm.limits import BOS, EOS

_AHEAD = 8  # windows between a prefetch and its use
_CACHE_BITS = 12  # enough for the windows of one sentence's hypotheses


def empty_score_cache(words: int = 1 << _CACHE_BITS) -> Bits:
    """Return a table that keeps the scores of recent windows.

    An entry is a window's 64-bit hash and the bits of its score. A newer entry replaces it.
    """
    return np.zeros((1 << min(words.bit_length(), _CACHE_BITS), 2), np.uint64)


@inlined
def _cached_score(
    tables: Tables, ids: Ints, at: int, source: Contexts | None, context: int, cache: Bits | None
) -> float:
    if cache is not None:
        key = np.uint64(context + 1) * GOLDEN_RATIO
        for offset in range(len(tables.first_cells)):
            key = (key ^ np.uint64(np.uint32(ids[np.uint64(at + offset)]))) * GOLDEN_RATIO
        slot = (key >> np.uint64(64 - _CACHE_BITS)) & np.uint64(len(cache) - 1)
        if cache[slot, 0] == key:
            return float(np.uint64(cache[slot, 1]).view(np.float64))
    score: float = tables.formula.capped(score_window(tables, ids, at, source, context))
    if cache is not None:
        cache[slot, 0], cache[slot, 1] = key, np.float64(score).view(np.uint64)
    return score


@inlined
def sum_windows(tables: Tables, ids: Ints, count: int, score_cache: Bits | None) -> float:
    """Return the sum of the scores of the first `count` windows of some padded ids."""
    total, factors = 0.0, len(tables.last_cells)
    for window in range(count + _AHEAD):
        if window < count:
            prefetch_window(tables, ids, window * factors)
        if window >= _AHEAD:
            total += _cached_score(tables, ids, (window - _AHEAD) * factors, None, 0, score_cache)
    return total


@inlined
def pad_sentence(tables: Tables, sentence: Ints, bos: bool, eos: bool, padded: Ints) -> int:
    """Write a sentence as the formula reads it, and return its count of windows.

    `padded` needs room for 2N tokens more than the sentence has.
    """
    factors, size = len(tables.last_cells), len(sentence)
    opener, openers, closers = tables.formula.padding(tables.order, bos, eos)
    for at in range(len(tables.first_cells)):
        padded[at] = opener
    opening, at = openers * factors, 0
    first, stride = (size - factors, -1) if tables.formula.backward else (0, 1)
    while at < size:
        for factor in range(factors):
            padded[np.uint64(opening + at + factor)] = sentence[
                np.uint64(first + stride * at + factor)
            ]
        at = opaque(at + factors)
    for at in range(len(tables.history_cells)):
        padded[np.uint64(opening + size + at)] = EOS
    return int(max(0, openers + size // factors + closers - (tables.order - 1)))


@kernel
def score_sentences(
    tables: Tables,
    ids: Ints,
    lengths: Ints,
    bos: bool,
    eos: bool,
    padded: Ints,
    totals: Doubles,
    ngram_scores: Doubles,
    source: Contexts | None,
    score_cache: Bits,
) -> None:
    """Pad and score each sentence, and each of its windows unless `ngram_scores` is empty.

    `padded` needs room for 2N more tokens for each sentence.
    """
    factors, history = len(tables.last_cells), len(tables.history_cells)
    read = end = 0
    # All are padded first, so that prefetching can run on into the next sentence.
    for sentence, length in enumerate(lengths):
        own = ids[read : read + length * factors]
        totals[sentence] = windows = pad_sentence(tables, own, bos, eos, padded[end:])
        read, end = read + len(own), end + windows * factors + history
    at = ahead = before = 0
    for sentence, length in enumerate(lengths):
        total, windows = 0.0, int(totals[sentence])
        for window in range(windows):
            while ahead < min(at + _AHEAD * factors, end - history):
                if padded[np.uint64(ahead + history)] != BOS:
                    prefetch_window(tables, padded, ahead)
                ahead += factors
            context = context_number(source, before + window)
            score = _cached_score(tables, padded, at, source, context, score_cache)
            total, at = total + score, at + factors
            if len(ngram_scores):
                is_reversed = tables.formula.backward and window < length
                ngram_scores[before + (length - 1 - window if is_reversed else window)] = score
        totals[sentence] = total
        at, before = at + history, before + windows
