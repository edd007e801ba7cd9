"""Align sentences to their sources, and find the source window of each word."""

import numpy as np

from rbmlm.arrays import Floats, Ints, Longs, run_starts
from rbmlm.kernels.source.alignment import PRIOR_LINKS, AlignerTables, Pairs, Trellis, align_pairs
from rbmlm.kernels.source.lexicon import COUNT, SOURCE, TARGET, add_pairs, empty_slots
from rbmlm.limits import BOS, EOS, SOURCE_WINDOW
from rbmlm.model import LINK_COUNT_SCALE, NO_WORD, Aligner
from rbmlm.text.alignments import UNALIGNED

_NULL_SHARE = 0.2  # the prior probability that a word is not aligned


def aligner_tables(aligner: Aligner, source_size: int, target_size: int) -> AlignerTables:
    """Lay out an aligner for vocabularies of these sizes."""
    lexicon = aligner.lexicon
    slots = empty_slots(len(lexicon))
    add_pairs(slots, lexicon.copy())
    tables = AlignerTables(
        slots,
        _word_stats(lexicon, SOURCE, TARGET, source_size),
        _word_stats(lexicon, TARGET, SOURCE, target_size),
        aligner.jumps.copy(),
    )
    for array in tables:  # read-only like mapped ones, so kernels compile only once
        array.flags.writeable = False
    return tables


def _word_stats(lexicon: Ints, own: int, other: int, size: int) -> Floats:
    counts = lexicon[:, COUNT] * LINK_COUNT_SCALE * (lexicon[:, own] != NO_WORD)
    uses = np.bincount(lexicon[:, own], counts, size)
    null = np.bincount(lexicon[:, own], counts * (lexicon[:, other] == NO_WORD), size)
    mean_null = (null.sum() + 1) / (uses.sum() + 1)
    null_rate = (null / mean_null + PRIOR_LINKS) / (uses + PRIOR_LINKS)
    columns = (
        (uses.sum() + size) / (uses + 1),
        1 / (uses - null + PRIOR_LINKS),
        null_rate * _NULL_SHARE / (1 - _NULL_SHARE),
    )
    return np.stack(columns, axis=1).astype(np.float32)


def spans_of(lengths: Ints | Longs) -> Longs:
    """Return the start and stop of sentences that lie end to end, [sentences, 2]."""
    starts = run_starts(lengths)
    return np.stack([starts, starts + lengths], axis=1)


def align(tables: AlignerTables, pairs: Pairs) -> Ints:
    """Return the position of each target word's source word, or UNALIGNED."""
    links = np.empty(len(pairs.target), np.int32)
    align_pairs(tables, pairs, Trellis.for_pairs(pairs), links)
    return links


def centres(pairs: Pairs, links: Ints, ahead: bool) -> tuple[Longs, Ints]:
    """Return the pair and the middle of the source window, for every word and sentence's end.

    A word with no link keeps the position of the word before it, which a decoder already knows.
    The first position is −1, and a sentence's end has the one past the source's last word.
    """
    source_lengths, lengths = pairs.lengths()
    positions = np.insert(links, pairs.target_spans[:, 1], source_lengths)
    known = positions != UNALIGNED
    known[firsts := run_starts(lengths + 1)] = True
    positions = positions[np.maximum.accumulate(np.arange(len(positions)) * known)]
    owners = np.repeat(np.arange(len(lengths)), lengths + 1)
    if ahead:
        before = np.roll(positions, 1)
        before[firsts] = -1
        positions = np.minimum(before + SOURCE_WINDOW // 2, source_lengths[owners]).astype(np.int32)
    return owners, positions


def source_windows(pairs: Pairs, owners: Longs, positions: Ints) -> Ints:
    """Return the source words around some positions, [positions, SOURCE_WINDOW], with padding."""
    starts, stops = pairs.source_spans[owners].T[:, :, None]
    around = starts + positions[:, None] + np.arange(SOURCE_WINDOW) - SOURCE_WINDOW // 2
    windows: Ints = np.append(pairs.source, np.int32(EOS)).take(around, mode="clip")
    windows[around < starts], windows[around >= stops] = BOS, EOS
    return windows
