"""Find the rows that a worker changed, and merge several workers' changes."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from rbmlm.arrays import LANES, Floats, Longs
from rbmlm_training.kernels.likelihood.ngram_weights import SUM, TAG, WEIGHT
from rbmlm_training.kernels.weights import SQUARES, Weights
from rbmlm_training.parameters.packing import PARAMETERS, parameters

_SUMS = SQUARES - LANES  # the Adagrad sums start at this column
_DAMPING = 0.2  # merged changes are divided by the number of workers to this power
_MOMENTUM = 0.9
_CHUNK_FLOATS = 1 << 17  # temporaries stay in the processor's cache


class Rows(NamedTuple):
    """What to add to some rows of an array."""

    numbers: Longs
    deltas: Floats


Changes: TypeAlias = list[Rows]  # one entry for each array of `parameters`


def take_changes(trained: Weights, base: Weights, parts: int) -> list[Changes]:
    """Return how `trained` differs from `base`, split into parts by row number."""
    assigned: list[Changes] = [[] for _ in range(parts)]
    for after, before in zip(parameters(trained), parameters(base), strict=True):
        changed = np.flatnonzero((after != before).any(axis=1))
        for part, changes in enumerate(assigned):
            numbers = changed[changed % parts == part]
            deltas = after[numbers]
            for chunk in _chunks(*deltas.shape):
                deltas[chunk] -= before[numbers[chunk]]
            changes.append(Rows(numbers, deltas))
    return assigned


def merge(changes: Sequence[Changes], before: Changes | None) -> Changes:
    """Merge changes that were all made from the same weights. `before` is the last merge."""
    return [
        _merge_rows(rows, before[number] if before else None)
        if number < len(PARAMETERS)
        else _merge_ngram_weights(rows)
        for number, rows in enumerate(zip(*changes, strict=True))
    ]


def _merge_rows(changes: Sequence[Rows], before: Rows | None) -> Rows:
    """Add up the workers' changes to each row, scaled down, with momentum from the last merge.

    A plain sum overshoots, because workers correct the same errors, in the same row or in different
    ones. The scale Σ|δ|² / |Σδ|² averages equal changes and adds up unrelated ones, and `_DAMPING`
    allows for the overlap between rows. Momentum makes up later for what the scaling removes.
    """
    numbers = np.unique(np.concatenate([rows.numbers for rows in changes]))
    total = np.zeros((len(numbers), changes[0].deltas.shape[1]), np.float32)
    apart = np.zeros(len(numbers))
    for rows in changes:
        indices = np.searchsorted(numbers, rows.numbers)
        _add(total, Rows(indices, rows.deltas))
        apart[indices] += _squared_lengths(rows.deltas)
    sums, together = total[:, _SUMS:].copy(), _squared_lengths(total)
    with np.errstate(all="ignore"):  # the training loop reports weights that have blown up
        scales = np.where(together > apart, apart / together, 1).astype(np.float32)[:, None]
        scales *= len(changes) ** -_DAMPING
        total *= scales
        if before is not None:
            _, now, then = np.intersect1d(numbers, before.numbers, True, return_indices=True)
            for chunk in _chunks(len(now), total.shape[1]):
                carried = _MOMENTUM * (1 - scales[now[chunk]])
                total[now[chunk]] += carried * before.deltas[then[chunk]]
    # Adagrad sums are not scaled, so that steps shrink as they do in one process.
    total[:, _SUMS:] = sums
    return Rows(numbers, total)


def _merge_ngram_weights(changes: Sequence[Rows]) -> Rows:
    """Average the changes to a used entry. A free one goes to the first worker that took it."""
    deltas = np.concatenate([rows.deltas for rows in changes])
    numbers, first, indices, movers = np.unique(
        np.concatenate([rows.numbers for rows in changes]),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    total = deltas[first]
    old = total[:, TAG] == 0  # its tag did not change
    total[old, WEIGHT] = (np.bincount(indices, deltas[:, WEIGHT]) / movers)[old]
    total[old, SUM] = np.bincount(indices, deltas[:, SUM])[old]
    return Rows(numbers, total)


def _squared_lengths(deltas: Floats) -> Floats:
    weights = deltas[:, :_SUMS]
    lengths: Floats = np.einsum("ij,ij->i", weights, weights)
    return lengths


def apply_changes(weights: Weights, changes: Sequence[Changes]) -> None:
    """Add changes to the weights."""
    for each in changes:
        for array, rows in zip(parameters(weights), each, strict=True):
            _add(array, rows)


def _add(array: Floats, rows: Rows) -> None:
    for chunk in _chunks(*rows.deltas.shape):
        array[rows.numbers[chunk]] += rows.deltas[chunk]


def _chunks(count: int, width: int) -> list[slice]:
    size = 1 + _CHUNK_FLOATS // width
    return [slice(start, start + size) for start in range(0, count, size)]


def size_in_bytes(changes: Sequence[Changes]) -> int:
    """Return the number of bytes that some changes take on the network."""
    return sum(array.nbytes for each in changes for rows in each for array in rows)
