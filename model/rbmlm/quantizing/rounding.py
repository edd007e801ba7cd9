"""Round a model's folded weights to 8 or 16 bits."""

import dataclasses

import numpy as np

from rbmlm.arrays import Floats, Numbers
from rbmlm.errors import InputError
from rbmlm.model import WORDS, Model, SubBlock
from rbmlm.precision import INTEGER_TYPES, SCALE_UNIT, Quantized, Saturating
from rbmlm.quantizing.calibration import Calibration
from rbmlm.quantizing.sharing import share_rare_rows

_LARGE_NGRAM_TABLE = 1 << 22  # entries. Halving a smaller one would save under 10 MB.
# The rms error of a window's score, before it is corrected. Saturating bytes give 0.08 to 0.1 at
# H=128. From 0.13 on, as at H=512, much of it depends on the text, and so cannot be corrected.
_MAX_BYTE_ERROR = 0.11
_MAX_BYTE_WEIGHT = 16.0  # a larger one would be clipped by much, and its word may not be sampled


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
    calibration = Calibration(model)
    in_bytes = bits == 8 and _fits_in_bytes(model, calibration)
    small = _rounded(model, bits, in_bytes=in_bytes, share=bits == 8)
    if bits == 8 and len(model.direct) > _LARGE_NGRAM_TABLE and not keep_direct:
        # Entries that lie half a table apart now share a slot, and the larger weight keeps it.
        low, high = np.split(model.direct, 2)
        sizes = np.abs(model.direct[:, 1:].astype(np.int32))
        small.direct = np.where(sizes[: len(low)] >= sizes[len(low) :], low, high)
    calibration.correct(small)
    return small


def _fits_in_bytes(model: Model, calibration: Calibration) -> bool:
    """Say whether `Saturating` is precise enough to keep a model's rankings."""
    parts = [model.source.window, model] if model.source else [model]
    if max(_largest_weights(part).max() for part in parts) > _MAX_BYTE_WEIGHT:
        return False
    errors = calibration.window_errors(_rounded(model, 8, in_bytes=True))
    return bool(np.mean(errors**2) <= _MAX_BYTE_ERROR**2)


def _largest_weights(model: Model) -> Floats:
    """Return each hidden unit's max |W|."""
    factors = range(len(model.vocabularies))
    chunks = (weights for factor in factors for _, weights in model.folded_chunks(factor))
    return np.asarray(np.max([np.abs(weights).max(axis=(0, 1)) for weights in chunks], axis=0))


def _unclipped(bits: int, model: Model) -> Quantized:
    """Give each hidden unit the finest scale that holds its largest weight."""
    largest = _largest_weights(model).astype(np.float64)
    scales = np.ceil(largest / SCALE_UNIT / np.iinfo(INTEGER_TYPES[bits]).max).clip(min=1)
    if scales.max() > np.iinfo(np.int16).max:
        raise InputError(f"a weight of {largest.max():.3g} is too large to be quantised")
    return Quantized(bits, scales.astype(np.int16))


def _rounded(
    model: Model, bits: int, *, in_bytes: bool, share: bool = False, is_source: bool = False
) -> Model:
    """Round W and b, and correct each word's a for what that changes among mean words.

    With `share`, rare words share rows. A source's never do, since those say what to translate to.
    """
    precision = Saturating() if in_bytes else _unclipped(bits, model)
    factors = range(len(model.vocabularies))
    # A history's rows are in both terms of a likelihood model's score, so their errors cancel.
    corrected = slice(0) if is_source else model.formula.scored_positions
    means = np.zeros((len(factors), model.order, model.hidden))
    for factor in factors:
        shares = model.word_shares(factor)
        for words, weights in model.folded_chunks(factor):
            means[factor] += np.einsum("w,wkj->kj", shares[words], weights)
    blocks, offsets = [], []
    for factor in factors:
        biases = model.folded_biases(factor, adjusted=False)
        stored: Numbers = np.empty((len(biases), model.order, model.hidden), precision.dtype)
        for words, weights in model.folded_chunks(factor):
            stored[words] = precision.encode(weights)
        units, rows = np.arange(len(stored), dtype=np.int32), stored
        if share:
            units, rows = share_rare_rows(stored, model.counts[factor])
        others = (model.hidden_bias + means.sum(axis=(0, 1)) - means[factor])[corrected]
        for words, weights in model.folded_chunks(factor):
            exact, kept = weights[:, corrected], precision.decode(rows[units[words], corrected])
            errors = np.logaddexp(0, others + exact) - np.logaddexp(0, others + kept)
            biases[words, corrected] += errors.sum(axis=2)
        blocks.append(SubBlock(WORDS, factor, units, rows, np.zeros(rows.shape[:2], np.float32)))
        offsets.append(model.offsets[factor] + biases)
    source = model.source and dataclasses.replace(
        model.source, window=_rounded(model.source.window, bits, in_bytes=in_bytes, is_source=True)
    )
    return dataclasses.replace(
        model,
        sub_blocks=blocks,
        offsets=offsets,
        hidden_bias=precision.rounded_bias(model.hidden_bias),
        precision=precision,
        source=source,
    )
