"""Move parameters between a `Model` and the rows that the training kernels use."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from rbmlm.arrays import LANES, Floats, Ints, aligned_zeros, nested, whole_vectors
from rbmlm.model import NGRAM_WEIGHT_SCALE, Model
from rbmlm_training.kernels.likelihood.ngram_weights import SUM, TAG, WEIGHT
from rbmlm_training.kernels.replicas import NO_REPLICAS
from rbmlm_training.kernels.weights import LAST_SQUARES, PADDING_BIAS, SQUARES, Weights, tail_size

PARAMETERS = ("table", "embeddings", "dense")
_UNPACKED_ENTRIES = 1 << 16  # at a time; the whole table's temporary arrays would be large


def pack(model: Model, token_words: Ints, squares: float) -> Weights:
    """Lay out a model for tokens with these word ids, and start each Adagrad sum at `squares`."""
    blocks, width = model.sub_blocks, whole_vectors(model.hidden)
    first_units = np.cumsum([0, *(len(block.weights) for block in blocks)]).astype(np.int32)
    embedded, size = (0, 0) if blocks[0].projections is None else blocks[0].weights.shape
    units = [
        first + block.units[token_words[:, block.factor]]
        for first, block in zip(first_units, blocks, strict=False)
    ]
    row = model.order * width + tail_size(model.order)
    weights = Weights(
        table=aligned_zeros(first_units[-1] - embedded, row),
        embeddings=aligned_zeros(embedded, whole_vectors(size) + LANES),
        dense=aligned_zeros(size + 1, row),
        units=np.ascontiguousarray(np.stack(units, axis=1)),
        first_units=first_units,
        order=model.order,
        hidden=model.hidden,
        width=width,
        ngrams=np.empty((len(model.direct), 3), np.float32),
        word_ids=token_words[:, 0].copy(),
    )
    if model.source:
        source_words = np.arange(len(model.source.window.vocabularies[0]), dtype=np.int32)
        weights = weights._replace(source=pack(model.source.window, source_words[:, None], squares))
    weights.ngrams[:, :SUM] = model.direct
    weights.ngrams[:, WEIGHT] *= NGRAM_WEIGHT_SCALE
    weights.ngrams[:, SUM] = squares
    weights.dense[-1, :width] = PADDING_BIAS
    for view, tensor in zip(_tensors(viewed(weights, model)), _tensors(model), strict=True):
        view[...] = tensor
    for sums in adagrad_sums(weights).values():
        sums[:] = squares
    return weights


def viewed(weights: Weights, structure: Model) -> Model:
    """Return a model like `structure`, whose rows and biases are views of these weights."""
    order, embedded = weights.order, len(weights.embeddings)
    tail = order * weights.width

    def by_position(rows: Floats) -> Floats:
        return rows[:, :tail].reshape(len(rows), order, weights.width)[:, :, : weights.hidden]

    blocks = [dataclasses.replace(block) for block in structure.sub_blocks]
    for block, first in zip(blocks, weights.first_units, strict=False):
        if first < embedded:
            block.weights = weights.embeddings[:, : len(weights.dense) - 1]
            block.biases = weights.embeddings[:, -LANES:][:, :1]
            block.projections = by_position(weights.dense[:-1]).transpose(1, 2, 0)
        else:
            rows = weights.table[first - embedded :][: len(block.weights)]
            block.weights, block.biases = by_position(rows), rows[:, tail : tail + order]
    if (source := structure.source) and weights.source:
        source = dataclasses.replace(source, window=viewed(weights.source, source.window))
    hidden_bias = weights.dense[-1, : weights.hidden]
    return dataclasses.replace(structure, hidden_bias=hidden_bias, sub_blocks=blocks, source=source)


def unpack_into(model: Model, weights: Weights) -> None:
    """Overwrite a model's weights with these, with no copy on the way."""
    for tensor, view in zip(_tensors(model), _tensors(viewed(weights, model)), strict=True):
        tensor[...] = view
    with np.errstate(invalid="ignore"):  # the training loop reports weights that have diverged
        for start in range(0, len(model.direct), _UNPACKED_ENTRIES):
            part = slice(start, start + _UNPACKED_ENTRIES)
            model.direct[part, 0] = weights.ngrams[part, TAG]
            model.direct[part, 1] = np.rint(weights.ngrams[part, WEIGHT] / NGRAM_WEIGHT_SCALE)


def adagrad_sums(weights: Weights) -> dict[str, Floats]:
    """Return views of each row's sums of squared gradients."""
    sums = {name: getattr(weights, name)[:, SQUARES - LANES] for name in PARAMETERS}
    for name in ("table", "embeddings"):
        sums[f"{name}.last"] = getattr(weights, name)[:, LAST_SQUARES - LANES]
    return sums | (nested("source.", adagrad_sums(weights.source)) if weights.source else {})


def parameters(weights: Weights) -> list[Floats]:
    """Return the arrays that training changes: those of rows, and then any others."""
    rows = [getattr(weights, name) for name in PARAMETERS]
    ngrams = [weights.ngrams] if len(weights.ngrams) else []
    return rows + ngrams + ([weights.source.table] if weights.source else [])


def copy_weights(weights: Weights) -> Weights:
    """Return an aligned copy."""
    arrays: dict[str, Any] = {
        name: aligned_zeros(*getattr(weights, name).shape) for name in (*PARAMETERS, "ngrams")
    }
    copy = weights._replace(
        **arrays,
        replicas=NO_REPLICAS,
        source=copy_weights(weights.source) if weights.source else None,
    )
    overwrite(copy, weights)
    return copy


def overwrite(target: Weights, source: Weights) -> None:
    """Copy the parameters, in place."""
    for array, values in zip(parameters(target), parameters(source), strict=True):
        array[...] = values


def _tensors(model: Model) -> Iterator[Floats]:
    yield model.hidden_bias
    for block in model.sub_blocks:
        yield from (t for t in (block.weights, block.biases, block.projections) if t is not None)
    if model.source:
        yield from _tensors(model.source.window)
