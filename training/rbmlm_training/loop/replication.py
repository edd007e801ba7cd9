"""Choose the rows that threads contend for most, and give half the threads replicas of them."""

import contextlib
from collections.abc import Iterator

import numpy as np

from rbmlm.arrays import LANES, Longs, aligned_zeros
from rbmlm.limits import BOS, EOS
from rbmlm_training.kernels.replicas import Replicas, synchronize
from rbmlm_training.kernels.weights import Weights

MAX_REPLICAS = 512  # a rarer row would be synchronised more often than it is used
# Minibatches, over all threads, between synchronisations. A longer interval raises perplexity.
_SYNC_BATCHES = 64


class Replicator:
    """Replicates the rows of the commonest units: classes, padding, frequent words and affixes."""

    def __init__(self, weights: Weights, token_counts: Longs) -> None:
        counts, embedded = token_counts.astype(np.float64), len(weights.embeddings)
        counts[BOS] = counts[EOS]
        numbers = np.arange(weights.first_units[-1], dtype=np.int32)
        uses = sum(np.bincount(units, counts, len(numbers)) for units in weights.units.T)
        self._originals = np.argsort(-np.asarray(uses)[embedded:])[:MAX_REPLICAS].astype(np.int32)
        numbers[embedded + self._originals] = len(numbers) + np.arange(len(self._originals))
        self._units = numbers[weights.units]

    @contextlib.contextmanager
    def for_threads(self, weights: Weights, threads: int) -> Iterator[list[Weights]]:
        """Yield the weights for each thread. Afterwards, `weights` has all the threads' updates."""
        rows, synced = aligned_zeros(2, len(self._originals), weights.table.shape[1])
        rows[:] = synced[:] = weights.table[self._originals]
        batches = aligned_zeros(LANES, dtype=np.int64)  # a cache line of its replicas
        replicas = Replicas(
            rows, synced, self._originals, batches, max(1, _SYNC_BATCHES // threads)
        )
        synchronizer = weights._replace(units=self._units, replicas=replicas)
        other = synchronizer._replace(replicas=replicas._replace(originals=self._originals[:0]))
        yield [weights if n % 2 == 0 else synchronizer if n == 1 else other for n in range(threads)]
        synchronize(weights.table, replicas, 0, 1)
