"""Replicas of the rows that nearly every minibatch uses. Every second thread trains on them.

Threads that write to the same row contend for its cache lines, and replicas halve the number that
do. Each replica is synchronised with its original at intervals. There is only one set of replicas,
because all sets correct the same errors between synchronisations. Training still converges if a
correction is made twice, but diverges if each of 16 threads makes it.
"""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import LANES, Floats, Ints, Longs
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.simd import load, store


class Replicas(NamedTuple):
    """One thread's view of the replicas. It has no rows if the thread uses the originals."""

    rows: Floats  # [replicas, row]
    synced: Floats  # each replica's value at its last synchronisation
    originals: Ints  # [replicas]: their rows in the table; empty unless this thread synchronises
    batches: Longs  # [1]: the minibatches that the synchronising thread has done
    period: int  # each replica is synchronised once in this many of those minibatches


_NO_ROWS = np.empty((0, 0), np.float32)
NO_REPLICAS = Replicas(_NO_ROWS, _NO_ROWS, np.empty(0, np.int32), np.zeros(1, np.int64), 1)


@kernel
def synchronize(table: Floats, replicas: Replicas, first: int, step: int) -> None:
    """Give every `step`th replica and its original the changes made to both since last time."""
    size = table.shape[1]
    for replica in range(first, len(replicas.originals), step):
        for lane in range(0, size, LANES):
            at, shared = replica * size + lane, replicas.originals[replica] * size + lane
            merged = load(replicas.rows, at) + (load(table, shared) - load(replicas.synced, at))
            store(table, shared, merged)
            store(replicas.rows, at, merged)
            store(replicas.synced, at, merged)


@inlined
def synchronize_after_batch(table: Floats, replicas: Replicas) -> None:
    """Synchronise the replicas whose turn it is."""
    if len(replicas.originals):
        synchronize(table, replicas, replicas.batches[0] % replicas.period, replicas.period)
        replicas.batches[0] += 1
