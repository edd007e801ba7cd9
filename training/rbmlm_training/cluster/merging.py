"""Find the rows that a worker changed, and merge several workers' changes."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from rbmlm.arrays import LANES, Floats, Longs
from rbmlm_training.kernels.weights import SQUARES, Weights
from rbmlm_training.packing import parameters

_SUMS = SQUARES - LANES  # the column of the Adagrad sums
_CHUNK_ROWS = 256  # temporaries stay in the processor's cache


class Rows(NamedTuple):
    """What to add to some rows of an array."""

    numbers: Longs
    deltas: Floats


Changes: TypeAlias = list[Rows]  # one entry for each array of `parameters`


def take_changes(trained: Weights, base: Weights, parts: int) -> list[Changes]:
    """Return how `trained` differs from `base`, dealt into parts by row number."""
    dealt: list[Changes] = [[] for _ in range(parts)]
    for after, before in zip(parameters(trained), parameters(base), strict=True):
        changed = np.flatnonzero((after != before).any(axis=1))
        for part, changes in enumerate(dealt):
            numbers = changed[changed % parts == part]
            deltas = after[numbers]
            for chunk in _chunks(len(numbers)):
                deltas[chunk] -= before[numbers[chunk]]
            changes.append(Rows(numbers, deltas))
    return dealt


def merge(changes: Sequence[Changes]) -> Changes:
    """Merge changes that were all made from the same weights."""
    return [_merge_rows(each) for each in zip(*changes, strict=True)]


def _merge_rows(changes: Sequence[Rows]) -> Rows:
    """Scale each row's sum by Σ|δ|² / |Σδ|², at most 1.

    Workers that learned different things about a row add up, as they would in one process. Those
    that made the same move are averaged, since their sum would overshoot.
    """
    numbers = np.unique(np.concatenate([rows.numbers for rows in changes]))
    total = np.zeros((len(numbers), changes[0].deltas.shape[1]), np.float32)
    apart = np.zeros(len(numbers))
    for rows in changes:
        places = np.searchsorted(numbers, rows.numbers)
        _add(total, Rows(places, rows.deltas))
        apart[places] += _squared_lengths(rows.deltas)
    sums, together = total[:, _SUMS].copy(), _squared_lengths(total)
    with np.errstate(all="ignore"):  # the training loop reports weights that have blown up
        total *= np.where(together > apart, apart / together, 1).astype(np.float32)[:, None]
    total[:, _SUMS] = sums  # all gradients count, so that steps shrink as in one process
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
    for chunk in _chunks(len(rows.numbers)):
        array[rows.numbers[chunk]] += rows.deltas[chunk]


def _chunks(count: int) -> list[slice]:
    return [slice(start, start + _CHUNK_ROWS) for start in range(0, count, _CHUNK_ROWS)]


def size_in_bytes(changes: Sequence[Changes]) -> int:
    """Return what it takes to send changes."""
    return sum(array.nbytes for each in changes for rows in each for array in rows)
