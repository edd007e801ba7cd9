"""Round a model's folded weights to 8 or 16 bits."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from rbmlm.arrays import Doubles, Floats, Ints, Numbers
from rbmlm.errors import InputError
from rbmlm.limits import SOURCE_WINDOW
from rbmlm.model import WORDS, Model, SubBlock
from rbmlm.precision import INTEGER_TYPES, SCALE_UNIT, Quantized
from rbmlm.tables.folded_model import FoldedModel
from rbmlm.tables.translations import contexts_of

SAMPLE = 1000, 20  # sentences, and words in each
_LARGE_NGRAM_TABLE = 1 << 22  # entries. Halving a smaller one would save under 10 MB.
_CHUNK_WEIGHTS = 1 << 21


def quantize(model: Model, bits: int = 8, *, keep_direct: bool = False) -> Model:
    """Make a smaller and faster model that scores nearly alike. It cannot be trained further.

    Args:
        model: A model as it was trained, from `read_model`.
        bits: The size of a weight, 8 or 16.
        keep_direct: Keep all hashed n-gram weights. Otherwise 8 bits halve a large table of them.

    Returns:
        A new model, for `write_model`.

    Raises:
        InputError: If the model is already quantised, or `bits` is another number.
    """
    if bits not in INTEGER_TYPES:
        raise InputError(f"a weight can have 8 or 16 bits, not {bits}")
    model.precision.require_float("quantise the one that was trained")
    # A history's rows are in both terms of a likelihood model's score, so their errors cancel.
    small = _rounded(model, bits, model.formula.scored_positions(model.order))
    if source := model.source:
        small.source = dataclasses.replace(source, window=_rounded(source.window, bits, slice(0)))
    if bits == 8 and len(model.direct) > _LARGE_NGRAM_TABLE and not keep_direct:
        # Entries that lie half a table apart now share a slot, and the larger weight keeps it.
        low, high = np.split(model.direct, 2)
        sizes = np.abs(model.direct[:, 1:].astype(np.int32))
        small.direct = np.where(sizes[: len(low)] >= sizes[len(low) :], low, high)
    return small


def score_errors(model: Model, small: Model) -> Doubles:
    """Return how far `small` is off on SAMPLE sentences of words that are drawn by frequency."""
    generator, lengths = np.random.default_rng(0), np.full(SAMPLE[0], SAMPLE[1], np.int32)

    def draw(owner: Model, tokens: int) -> Ints:
        shares = map(owner.word_shares, range(len(owner.vocabularies)))
        columns = [generator.choice(len(each), tokens, p=each) for each in shares]
        return np.stack(columns, axis=1).astype(np.int32).ravel()

    ids, windows = draw(model, lengths.sum()), None
    if model.source:
        windows = draw(model.source.window, (lengths + 1).sum() * SOURCE_WINDOW)

    def scores(each: Model) -> Doubles:
        folded = FoldedModel.from_model(each)
        source = (
            None if windows is None else contexts_of(folded, windows.reshape(-1, SOURCE_WINDOW))
        )
        return folded.score(ids, lengths, True, True, False, source)[0]

    return scores(small) - scores(model)


def _chunks(model: Model, factor: int) -> Iterator[tuple[slice, Floats]]:
    size = max(1, _CHUNK_WEIGHTS // (model.order * model.hidden))
    for start in range(0, len(model.vocabularies[factor]), size):
        words = slice(start, start + size)
        yield words, model.folded_weights(factor, words)


def _rounded(model: Model, bits: int, corrected: slice) -> Model:
    """At the `corrected` positions, a makes up for the rounding error among mean words."""
    factors, shape = range(len(model.vocabularies)), (model.order, model.hidden)
    largest, means = np.zeros(model.hidden), np.zeros((len(factors), *shape))
    for factor in factors:
        shares = model.word_shares(factor)
        for words, weights in _chunks(model, factor):
            largest = np.maximum(largest, np.abs(weights).max(axis=(0, 1)))
            means[factor] += np.einsum("w,wkj->kj", shares[words], weights)
    # No weight is clipped, and an outlier makes only its own unit's scale coarse.
    scales = np.ceil(largest / SCALE_UNIT / np.iinfo(INTEGER_TYPES[bits]).max).clip(min=1)
    if scales.max() > np.iinfo(np.int16).max:
        raise InputError(f"a weight of {largest.max():.3g} is too large to be quantised")
    precision, blocks = Quantized(bits, scales.astype(np.int16)), []
    for factor in factors:
        biases = model.folded_biases(factor, adjusted=False)
        stored: Numbers = np.empty((len(biases), *shape), precision.dtype)
        others = model.hidden_bias + means.sum(axis=(0, 1)) - means[factor]
        for words, weights in _chunks(model, factor):
            stored[words] = precision.encode(weights)
            errors = weights - stored[words] * precision.multipliers
            activations = 0.5 + 0.5 * np.tanh((others + weights) / 2)
            biases[words, corrected] += (errors * activations).sum(axis=2)[:, corrected]
        units = np.arange(len(stored), dtype=np.int32)
        blocks.append(SubBlock(WORDS, factor, units, stored, biases.astype(np.float32)))
    hidden_bias = (np.rint(model.hidden_bias / SCALE_UNIT) * SCALE_UNIT).astype(np.float32)
    return dataclasses.replace(
        model, sub_blocks=blocks, hidden_bias=hidden_bias, precision=precision
    )
