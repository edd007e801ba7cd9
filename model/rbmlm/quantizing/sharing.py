"""Let the rarest words share rows. Training saw too little of them for their own to matter."""

import numpy as np

from rbmlm.arrays import Floats, Ints, Longs, Numbers
from rbmlm.limits import EOS

SHARED_ROWS = 1024
_MAX_COUNT = 2  # of a word that shares
_MIN_WORDS_PER_ROW = 8  # with fewer, sharing would save little
_ITERATIONS = 4
_CHUNK_WORDS = 8192


def share_rare_rows(weights: Numbers, counts: Longs) -> tuple[Ints, Numbers]:
    """Cluster the rare words' integer weights [words, N, H] by k-means.

    Return each word's index into the rows that are left, and those rows.
    """
    is_rare = (counts <= _MAX_COUNT) & (np.arange(len(counts)) > EOS)
    if is_rare.sum() < _MIN_WORDS_PER_ROW * SHARED_ROWS:
        return np.arange(len(weights), dtype=np.int32), weights
    points = weights[is_rare].reshape(is_rare.sum(), -1)
    centres = np.random.default_rng(0).choice(points, SHARED_ROWS, replace=False).astype(np.float32)
    for _ in range(_ITERATIONS):
        sums = np.zeros_like(centres)
        for word, centre in enumerate(nearest := _nearest(points, centres)):
            sums[centre] += points[word]
        sizes = np.bincount(nearest, minlength=SHARED_ROWS)[:, None]
        centres = np.rint(np.divide(sums, sizes, out=centres, where=sizes > 0))
    units = np.cumsum(~is_rare, dtype=np.int32) - np.int32(1)
    units[is_rare] = (~is_rare).sum() + _nearest(points, centres)
    shared = centres.astype(weights.dtype).reshape(-1, *weights.shape[1:])
    return units, np.concatenate([weights[~is_rare], shared])


def _nearest(points: Numbers, centres: Floats) -> Longs:
    halved_squares = (centres**2).sum(axis=1) / 2
    chunks = np.array_split(points, 1 + len(points) // _CHUNK_WORDS)
    return np.concatenate([(chunk @ centres.T - halved_squares).argmax(axis=1) for chunk in chunks])
