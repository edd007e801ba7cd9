"""Sum the scores of windows of word ids. `rbmlm.reference` has the same in plain numpy.

Σ_j log(1 + e^x_j) is the log of Π_j (1 + e^b_j · Π_k E[w_k, k, j]), with E = exp(W): the fast
path only multiplies, and takes one log for a whole sentence. A conditional formula divides by the
same product without the last word.
"""

import math

import numpy as np

from rbmlm.arrays import LANES, Doubles, Ints
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.rows import MAX_REACH, Tables
from rbmlm.kernels.simd import Vector, item, load, log_of_product, multiply_in, splat
from rbmlm.kernels.source.contexts import Contexts
from rbmlm.limits import EOS, SOURCE_WINDOW

_WINDOWS_PER_LOG = 4096


@inlined
def _safe_softplus_sum(
    tables: Tables, ids: Ints, at: int, count: int, source: Contexts | None, context: int
) -> float:
    """Score the hidden units of a window's first `count` ids in float64, whatever the weights."""
    total = 0.0
    for unit in range(len(tables.bias)):
        x = tables.pre_activation(ids, at, count, unit)
        if source is not None:
            x += source.tables.pre_activation(source.windows[context], 0, SOURCE_WINDOW, unit)
        total += max(x, 0.0) + math.log1p(math.exp(-abs(x)))
    return total


@inlined
def first_odds(tables: Tables, source: Contexts | None, context: int, lane: int) -> Vector:
    """Return e^x of some hidden units, before any target word is added."""
    if source is None:
        return load(tables.exp_bias, lane)
    return load(source.odds, context * len(tables.exp_bias) + lane)


@inlined
def sum_windows(
    tables: Tables,
    ids: Ints,
    first: int,
    count: int,
    step: int,
    source: Contexts | None = None,
    before: int = 0,
) -> float:
    """Return the sum over `count` windows, which start at ids[first] and lie `step` ids apart.

    With a `source`, their contexts follow those of so many windows `before` them.
    """
    order, width = np.uint64(tables.order), tables.rows.shape[1]
    span = np.uint64(len(tables.first_cells))
    conditional, factors = tables.formula.is_conditional(), len(tables.first_cells) // tables.order
    history = len(tables.first_cells) - factors  # the ids before the last token
    total = 0.0
    mantissas, exponents = splat(1), splat(0)
    divisor = splat(1), splat(0)
    for window in range(count):
        at = np.uint64(first + window * step)
        biases = reach = 0.0
        for place in range(span):
            cell = np.uint64(ids[at + place]) * order + item(tables.first_cells, place)
            biases += tables.sides[cell, 0]
            reach += tables.sides[cell, 1]
        start, context = first + window * step, 0
        if source is not None:
            context = source.numbers[before + window]
            biases += source.sides[context, 0]
            reach += source.sides[context, 1]
        total += biases + tables.formula.direct_sum(ids, start + history, factors)
        if reach > MAX_REACH:
            total += _safe_softplus_sum(tables, ids, start, history + factors, source, context)
            if conditional:
                total -= _safe_softplus_sum(tables, ids, start, history, source, context)
            continue
        for lane in range(0, width, LANES):
            odds = first_odds(tables, source, context, lane)
            for place in range(span):
                if conditional and place == np.uint64(history):
                    divisor = multiply_in(*divisor, splat(1) + odds)
                cell = np.uint64(ids[at + place]) * order + item(tables.first_cells, place)
                odds *= tables.load_exp(int(np.int64(cell)) * width + lane)
            mantissas, exponents = multiply_in(mantissas, exponents, splat(1) + odds)
        if window % _WINDOWS_PER_LOG == _WINDOWS_PER_LOG - 1:
            total += log_of_product(mantissas, exponents) - log_of_product(*divisor)
            mantissas, exponents = divisor = splat(1), splat(0)
    if conditional:
        total -= log_of_product(*divisor)
    return total + log_of_product(mantissas, exponents)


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
) -> None:
    """Pad and score each sentence, and each of its windows unless `ngram_scores` is empty."""
    factors, backward = len(tables.first_cells) // tables.order, tables.formula.backward
    opener, openers, closers = tables.formula.padding(tables.order, bos, eos)
    opening = openers * factors
    read = before = 0
    for at in range(opening):
        padded[at] = opener
    for sentence, length in enumerate(lengths):
        size = length * factors
        for at in range(0 if backward else size):
            padded[np.uint64(opening + at)] = ids[np.uint64(read + at)]
        for at in range(0, size if backward else 0, factors):
            for factor in range(factors):
                padded[opening + at + factor] = ids[read + size - factors - at + factor]
        for at in range(closers * factors):
            padded[np.uint64(opening + size + at)] = EOS
        read += size
        windows = max(0, openers + length + closers - (tables.order - 1))
        totals[sentence] = sum_windows(tables, padded, 0, windows, factors, source, before)
        if len(ngram_scores):
            for place in range(windows):
                window = length - 1 - place if backward and place < length else place
                ngram_scores[before + place] = sum_windows(
                    tables, padded, window * factors, 1, factors, source, before + window
                )
        before += windows
