"""Run the kernels over sentences and their sources, for a model that reads both."""

from typing import NamedTuple

import numpy as np

from rbmlm.api.sources import Sources
from rbmlm.arrays import Doubles, Ints, Longs
from rbmlm.kernels.source.alignment import Pairs
from rbmlm.kernels.source.contexts import Contexts, fill_contexts
from rbmlm.limits import MAX_SOURCE_WORDS
from rbmlm.tables.aligning import align, centres, source_windows, spans_of
from rbmlm.tables.folded_model import FoldedModel
from rbmlm.tables.vocabulary import Encoded
from rbmlm.text.lines import batch_lines, check_lines
from rbmlm.text.settings import TextSettings


class Translations(NamedTuple):
    """Sentences that have been aligned to their sources."""

    pairs: Pairs
    links: Ints

    def windows(self, ahead: bool) -> Ints:
        """Return the source window of every word, and of every sentence's end after them."""
        return source_windows(self.pairs, *centres(self.pairs, self.links, ahead))


def encode_sources(folded: FoldedModel, text: TextSettings, lines: bytes) -> Encoded:
    """Look up source sentences, under the source's text settings."""
    return folded.source_side().window.encode(text.normalize(check_lines(lines)))


def read_translations(
    folded: FoldedModel, text: TextSettings, encoded: Encoded, sources: Sources
) -> Translations:
    """Look up each different source once, and align unless links are given."""
    texts, numbers = sources.distinct()
    source = encode_sources(folded, text, b"".join(batch_lines(texts)))
    target = np.ascontiguousarray(encoded.ids[:: folded.factors])
    pairs = Pairs(source.ids, spans_of(source.lengths)[numbers], target, spans_of(encoded.lengths))
    links = sources.checked_links(source.lengths[numbers], encoded.lengths)
    return Translations(
        pairs, align(folded.source_side().aligner, pairs) if links is None else links
    )


def contexts_of(
    folded: FoldedModel, windows: Ints, numbers: Ints | Longs | None = None
) -> Contexts:
    """Compute source contexts. Target window i has windows[numbers[i]], or else windows[i]."""
    contexts = Contexts(
        folded.source_side().window.tables,
        np.array(windows, np.int32, order="C"),
        folded.unit_scratch(len(windows)),
        np.empty((len(windows), 2)),
        (np.arange(len(windows)) if numbers is None else numbers).astype(np.int32),
    )
    fill_contexts(contexts, folded.tables.start)
    return contexts


def score_translations(
    folded: FoldedModel, encoded: Encoded, read: Translations, bos: bool, eos: bool, details: bool
) -> tuple[Doubles, Doubles]:
    """Return what `FoldedModel.score` does."""
    owners, positions = centres(read.pairs, read.links, folded.source_side().ahead)
    # Hypotheses of one source have one span. An empty source may share its start with the next.
    starts, stops = read.pairs.source_spans.T
    keys = (starts + stops)[owners] * (MAX_SOURCE_WORDS + 2) + positions
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    numbers = numbers[folded.formula.reading_order(encoded.lengths)]
    if not folded.formula.scores_end(bos, eos):
        numbers = np.delete(numbers, np.cumsum(encoded.lengths + 1) - 1)
    windows = source_windows(read.pairs, owners[firsts], positions[firsts])
    contexts = contexts_of(folded, windows, numbers)
    return folded.score(encoded.ids, encoded.lengths, bos, eos, details, contexts)
