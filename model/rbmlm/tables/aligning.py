"""From a source and its translation to links, and from links to the source words that are seen."""

import numpy as np

from rbmlm.arrays import Floats, Ints, Longs, run_starts
from rbmlm.kernels.source.alignment import PRIOR_LINKS, AlignerTables, Pairs, Trellis, align_pairs
from rbmlm.kernels.source.lexicon import COUNT, SOURCE, TARGET, add_pairs, empty_slots
from rbmlm.limits import BOS, EOS, SOURCE_WINDOW
from rbmlm.model import LINK_STEP, NO_WORD, Aligner
from rbmlm.text.alignments import UNALIGNED

_ALONE_SHARE = 0.2  # of the words, that are taken to have no partner


def aligner_tables(aligner: Aligner, source_size: int, target_size: int) -> AlignerTables:
    """Lay out an aligner for vocabularies of these sizes."""
    lexicon = aligner.lexicon
    slots = empty_slots(len(lexicon))
    add_pairs(slots, lexicon.copy())
    tables = AlignerTables(
        slots,
        _about_words(lexicon, SOURCE, TARGET, source_size),
        _about_words(lexicon, TARGET, SOURCE, target_size),
        aligner.jumps.copy(),
    )
    for array in tables:  # read-only like mapped ones, so kernels compile only once
        array.flags.writeable = False
    return tables


def _about_words(lexicon: Ints, own: int, other: int, size: int) -> Floats:
    counts = lexicon[:, COUNT] * LINK_STEP * (lexicon[:, own] != NO_WORD)
    uses = np.bincount(lexicon[:, own], counts, size)
    alone = np.bincount(lexicon[:, own], counts * (lexicon[:, other] == NO_WORD), size)
    mean_alone = (alone.sum() + 1) / (uses.sum() + 1)
    proneness = (alone / mean_alone + PRIOR_LINKS) / (uses + PRIOR_LINKS)
    columns = (
        (uses.sum() + size) / (uses + 1),
        1 / (uses - alone + PRIOR_LINKS),
        proneness * _ALONE_SHARE / (1 - _ALONE_SHARE),
    )
    return np.stack(columns, axis=1).astype(np.float32)


def spans_of(lengths: Ints | Longs) -> Longs:
    """Return the start and stop of sentences that lie end to end, [sentences, 2]."""
    starts = run_starts(lengths)
    return np.stack([starts, starts + lengths], axis=1)


def align(tables: AlignerTables, pairs: Pairs) -> Ints:
    """Return the place of each target word's source word, or UNALIGNED."""
    links = np.empty(len(pairs.target), np.int32)
    align_pairs(tables, pairs, Trellis.for_pairs(pairs), links)
    return links


def centres(pairs: Pairs, links: Ints, ahead: bool) -> tuple[Longs, Ints]:
    """Return the pair and the middle of the source window, for every word and sentence's end.

    A word with no link keeps the place of the word before it, which a decoder knows in time. The
    first place is −1, and a sentence's end has the one past the source's last word.
    """
    source_lengths, lengths = pairs.lengths()
    places = np.insert(links, pairs.target_spans[:, 1], source_lengths)
    known = places != UNALIGNED
    known[firsts := run_starts(lengths + 1)] = True
    places = places[np.maximum.accumulate(np.arange(len(places)) * known)]
    owners = np.repeat(np.arange(len(lengths)), lengths + 1)
    if ahead:
        before = np.roll(places, 1)
        before[firsts] = -1
        places = np.minimum(before + SOURCE_WINDOW // 2, source_lengths[owners]).astype(np.int32)
    return owners, places


def source_windows(pairs: Pairs, owners: Longs, places: Ints) -> Ints:
    """Return the source words around some places, [places, SOURCE_WINDOW], with padding."""
    starts, stops = pairs.source_spans[owners].T[:, :, None]
    around = starts + places[:, None] + np.arange(SOURCE_WINDOW) - SOURCE_WINDOW // 2
    windows: Ints = np.append(pairs.source, np.int32(EOS)).take(around, mode="clip")
    windows[around < starts], windows[around >= stops] = BOS, EOS
    return windows
