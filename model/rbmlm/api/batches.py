"""Cut large input into batches of a bounded size, at sentence ends."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from rbmlm.arrays import Ints
from rbmlm.errors import InputError
from rbmlm.text.lines import check_lines

# A batch is a few milliseconds of work, and within every limit even if each byte is a sentence.
BATCH_BYTES = 1 << 18
BATCH_IDS = BATCH_BYTES // 4


def split_lines(lines: bytes, size: int = BATCH_BYTES) -> Iterator[bytes]:
    """Cut text into at least one batch."""
    lines = check_lines(lines)
    start = 0
    while len(lines) - start > size:
        end = lines.index(b"\n", start + size) + 1
        if end == len(lines):
            break
        yield lines[start:end]
        start = end
    yield lines[start:]


def split_documents(texts: Sequence[str]) -> Iterator[slice]:
    """Yield the places of batches of whole documents."""
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
    firsts = np.flatnonzero(np.diff(ends // BATCH_BYTES, prepend=-1, append=-1)).tolist()
    return itertools.starmap(slice, itertools.pairwise(firsts))


def check_lengths(ids: Ints, lengths: Ints, factors: int) -> None:
    """Refuse lengths that do not add up to the ids."""
    if (needed := int(lengths.sum(dtype=np.int64)) * factors) != len(ids):
        raise InputError(f"the lengths call for {needed} ids, but there are {len(ids)}")


def split_ids(lengths: Ints, factors: int) -> Iterator[tuple[slice, slice]]:
    """Yield each batch's part of the sentences, and of their ids."""
    starts = np.concatenate([[0], np.cumsum(lengths, dtype=np.int64) * factors])
    batches = (starts[:-1] + np.arange(len(lengths))) // BATCH_IDS
    for first, stop in itertools.pairwise(np.flatnonzero(np.diff(batches, prepend=-1, append=-1))):
        yield slice(first, stop), slice(starts[first], starts[stop])
