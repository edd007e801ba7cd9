"""Sum the scores of sentences' windows."""

import numpy as np

from rbmlm.arrays import Bits, Doubles, Ints
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.rows import MAX_REACH as MAX_REACH
from rbmlm.kernels.rows import Tables
from rbmlm.kernels.simd import on_stack, opaque
from rbmlm.kernels.source.contexts import Contexts, context_number
from rbmlm.kernels.windows import prefetch_window, score_window
from rbmlm.limits import EOS

_RUN = 128  # windows that are looked up together
_AHEAD = 4  # windows that are scored while memory answers
_MEMO_BITS = 12  # enough for the windows of one sentence's hypotheses
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def empty_memo(words: int = 1 << _MEMO_BITS) -> Bits:
    """Return a table in which `sum_windows` keeps the windows that it has lately scored.

    An entry is a window's 64-bit hash and the bits of its score. A newer one takes its place.
    """
    return np.zeros((1 << min(words.bit_length(), _MEMO_BITS), 2), np.uint64)


@inlined
def _window_key(tables: Tables, ids: Ints, at: int, context: int) -> np.uint64:
    key = np.uint64(context + 1) * _GOLDEN
    for place in range(len(tables.first_cells)):
        key = (key ^ np.uint64(np.uint32(ids[np.uint64(at + place)]))) * _GOLDEN
    return key


@inlined
def _slot(memo: Bits, key: np.uint64) -> np.uint64:
    return (key >> np.uint64(64 - _MEMO_BITS)) & np.uint64(len(memo) - 1)


@inlined
def sum_windows(
    tables: Tables,
    ids: Ints,
    first: int,
    count: int,
    step: int,
    source: Contexts | None = None,
    before: int = 0,
    memo: Bits | None = None,
    each: Doubles | None = None,
) -> float:
    """Return the sum over `count` windows, which start at ids[first] and lie `step` ids apart.

    So many windows stand `before` them in the source's contexts, and in `each`, which takes their
    single scores unless it is empty.
    """
    scores, keys = on_stack(np.float64, _RUN), on_stack(np.uint64, _RUN)
    new = on_stack(np.uint64, _RUN)  # the windows of a run that the memo lacks
    total = 0.0
    for done in range(0, count, _RUN):
        size, start = min(_RUN, count - done), first + done * step
        window = lacking = 0
        while window < size:
            new[np.uint64(lacking)] = window
            lacking += 1
            if memo is not None:
                context = context_number(source, before + done + window)
                key = _window_key(tables, ids, start + window * step, context)
                keys[np.uint64(window)], entry = key, memo[_slot(memo, key)]
                scores[np.uint64(window)] = np.uint64(entry[1]).view(np.float64)
                lacking -= entry[0] == key
            window = opaque(window + 1)
        for turn in range(lacking + _AHEAD):
            if turn < lacking:
                prefetch_window(tables, ids, start + int(np.int64(new[turn])) * step)
            if turn >= _AHEAD:
                own = new[np.uint64(turn - _AHEAD)]
                at, number = start + int(np.int64(own)) * step, before + done + int(np.int64(own))
                score = score_window(tables, ids, at, source, context_number(source, number))
                scores[own] = tables.formula.capped(score)
                if memo is not None:
                    entry = memo[_slot(memo, keys[own])]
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
    memo: Bits | None = None,
) -> None:
    """Pad and score each sentence, and each of its windows unless `ngram_scores` is empty."""
    factors, read, before = len(tables.last_cells), 0, 0
    for sentence, length in enumerate(lengths):
        windows = pad_sentence(tables, ids, read, length, bos, eos, padded)
        totals[sentence] = sum_windows(
            tables, padded, 0, windows, factors, source, before, memo, ngram_scores
        )
        for place in range(length // 2 if len(ngram_scores) and tables.formula.backward else 0):
            left, right = before + place, before + length - 1 - place
            ngram_scores[left], ngram_scores[right] = ngram_scores[right], ngram_scores[left]
        read += length * factors
        before += windows
