"""Sum the scores of sentences' windows."""

import numpy as np

from rbmlm.arrays import Bits, Doubles, Ints
from rbmlm.kernels.compiler.internals import on_stack
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.ngram_weights import GOLDEN_RATIO
from rbmlm.kernels.rows import Tables
from rbmlm.kernels.simd import opaque
from rbmlm.kernels.source.contexts import Contexts, context_number
from rbmlm.kernels.windows import prefetch_window, score_window
from rbmlm.limits import EOS

_RUN = 128  # windows that are looked up together
_AHEAD = 4  # windows between a prefetch and its use
_CACHE_BITS = 12  # enough for the windows of one sentence's hypotheses


def empty_score_cache(words: int = 1 << _CACHE_BITS) -> Bits:
    """Return a table in which `sum_windows` keeps the scores of recent windows.

    An entry is a window's 64-bit hash and the bits of its score. A newer entry replaces it.
    """
    return np.zeros((1 << min(words.bit_length(), _CACHE_BITS), 2), np.uint64)


@inlined
def _window_key(tables: Tables, ids: Ints, at: int, context: int) -> np.uint64:
    key = np.uint64(context + 1) * GOLDEN_RATIO
    for offset in range(len(tables.first_cells)):
        key = (key ^ np.uint64(np.uint32(ids[np.uint64(at + offset)]))) * GOLDEN_RATIO
    return key


@inlined
def _slot(score_cache: Bits, key: np.uint64) -> np.uint64:
    return (key >> np.uint64(64 - _CACHE_BITS)) & np.uint64(len(score_cache) - 1)


@inlined
def sum_windows(
    tables: Tables,
    ids: Ints,
    first: int,
    count: int,
    stride: int,
    source: Contexts | None = None,
    before: int = 0,
    score_cache: Bits | None = None,
    each: Doubles | None = None,
) -> float:
    """Return the sum over `count` windows, which start at ids[first] and lie `stride` ids apart.

    `before` is the index of the first window, in the source's contexts and in `each`. That takes
    the windows' own scores, unless it is empty.
    """
    scores, keys = on_stack(np.float64, _RUN), on_stack(np.uint64, _RUN)
    new = on_stack(np.uint64, _RUN)  # the windows of a run that are not in the cache
    total = 0.0
    for done in range(0, count, _RUN):
        size, start = min(_RUN, count - done), first + done * stride
        window = misses = 0
        while window < size:
            new[np.uint64(misses)] = window
            misses += 1
            if score_cache is not None:
                context = context_number(source, before + done + window)
                key = _window_key(tables, ids, start + window * stride, context)
                keys[np.uint64(window)], entry = key, score_cache[_slot(score_cache, key)]
                scores[np.uint64(window)] = np.uint64(entry[1]).view(np.float64)
                misses -= entry[0] == key
            window = opaque(window + 1)
        for miss in range(misses + _AHEAD):
            if miss < misses:
                prefetch_window(tables, ids, start + int(np.int64(new[miss])) * stride)
            if miss >= _AHEAD:
                own = new[np.uint64(miss - _AHEAD)]
                at, number = start + int(np.int64(own)) * stride, before + done + int(np.int64(own))
                score = score_window(tables, ids, at, source, context_number(source, number))
                scores[own] = tables.formula.capped(score)
                if score_cache is not None:
                    entry = score_cache[_slot(score_cache, keys[own])]
                    entry[0], entry[1] = keys[own], np.float64(scores[own]).view(np.uint64)
        window = 0
        while window < size:
            total += scores[np.uint64(window)]
            if each is not None and len(each):
                each[before + done + window] = scores[np.uint64(window)]
            window = opaque(window + 1)
    return total


@inlined
def pad_sentence(
    tables: Tables, ids: Ints, first: int, length: int, bos: bool, eos: bool, padded: Ints
) -> int:
    """Write the sentence at ids[first] as the formula reads it, and return its count of windows."""
    factors, backward = len(tables.last_cells), tables.formula.backward
    opener, openers, closers = tables.formula.padding(tables.order, bos, eos)
    opening, size = openers * factors, length * factors
    for at in range(len(tables.first_cells)):
        padded[at] = opener
    for at in range(0 if backward else size):
        padded[np.uint64(opening + at)] = ids[np.uint64(first + at)]
    for at in range(0, size if backward else 0, factors):
        for factor in range(factors):
            padded[opening + at + factor] = ids[first + size - factors - at + factor]
    for at in range(len(tables.first_cells) - factors):
        padded[np.uint64(opening + size + at)] = EOS
    return max(0, openers + length + closers - (tables.order - 1))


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
    source: Contexts | None = None,
    score_cache: Bits | None = None,
) -> None:
    """Pad and score each sentence, and each of its windows unless `ngram_scores` is empty."""
    factors, read, before = len(tables.last_cells), 0, 0
    for sentence, length in enumerate(lengths):
        windows = pad_sentence(tables, ids, read, length, bos, eos, padded)
        totals[sentence] = sum_windows(
            tables, padded, 0, windows, factors, source, before, score_cache, ngram_scores
        )
        for offset in range(length // 2 if len(ngram_scores) and tables.formula.backward else 0):
            left, right = before + offset, before + length - 1 - offset
            ngram_scores[left], ngram_scores[right] = ngram_scores[right], ngram_scores[left]
        read += length * factors
        before += windows
