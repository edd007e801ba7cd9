"""Word alignments as Moses and fast_align write them: `0-0 1-2` is source position, then target."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from rbmlm.arrays import Ints, Longs, run_starts
from rbmlm.errors import InputError

UNALIGNED = -1
_NO_LINK = re.compile(r"(?<!\S)(?![0-9]{1,9}-[0-9]{1,9}(?!\S))\S+")


def read_links(
    alignments: Sequence[str],
    source_lengths: Ints | Longs,
    lengths: Ints | Longs,
    place_of: Callable[[int], str],
) -> Ints:
    """Return the position of each word's source word, or UNALIGNED; of several, the middle one.

    `place_of` names a sentence in an error, given its index.
    """
    text = " ".join(alignments)
    if wrong := _NO_LINK.search(text):
        number = next(n for n, each in enumerate(alignments) if _NO_LINK.search(each))
        raise InputError(
            f"{place_of(number)}: {wrong[0][:40]!r} is not a link; write an alignment as `0-0 1-2`"
        )
    partners, positions = np.array(text.replace("-", " ").split(), np.int64).reshape(-1, 2).T
    owners = np.repeat(np.arange(len(alignments)), [each.count("-") for each in alignments])
    outside = (partners >= source_lengths[owners]) | (positions >= lengths[owners])
    for at in np.flatnonzero(outside)[:1]:
        number = int(owners[at])
        raise InputError(
            f"{place_of(number)}: the link {partners[at]}-{positions[at]} is out of range: the "
            f"source has {source_lengths[number]} words and the target {lengths[number]}, "
            "counted from 0, and the source comes first"
        )
    ranked = np.unique((run_starts(lengths)[owners] + positions) << 32 | partners)
    words, firsts, counts = np.unique(ranked >> 32, return_index=True, return_counts=True)
    links = np.full(int(lengths.sum()), UNALIGNED, np.int32)
    links[words] = ranked[firsts + (counts - 1) // 2] & 0xFFFFFFFF
    return links


def write_links(links: Ints) -> str:
    """Return one sentence's links as text."""
    pairs = enumerate(links.tolist())
    return " ".join(f"{partner}-{position}" for position, partner in pairs if partner != UNALIGNED)
