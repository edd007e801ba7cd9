"""Give each token of a corpus the five source words that it is predicted from."""

import dataclasses
import itertools
import zlib
from collections.abc import Iterable

from rbmlm.arrays import Ints
from rbmlm.kernels.source.alignment import AlignerTables, Pairs
from rbmlm.limits import SOURCE_WINDOW
from rbmlm.tables.aligning import align
from rbmlm.tables.translations import Translations
from rbmlm.workers import map_in_threads
from rbmlm_training.data.corpus import Corpus
from rbmlm_training.data.numbering import Reading, mapped, scratch_file
from rbmlm_training.data.parallel.matching import Chunk, ParallelText


def with_source_windows(
    corpus: Corpus,
    text: ParallelText,
    tables: AlignerTables,
    ahead: bool,
    given: Iterable[tuple[Pairs, Ints]] | None,
    reading: Reading,
) -> Corpus:
    """Return the corpus with source windows. Text with no `given` alignments is aligned here."""

    def aligned(chunk: Chunk) -> Ints:
        pairs = text.pairs(chunk)
        return Translations(pairs, align(tables, pairs)).windows(ahead)

    chunks = text.chunks if given is None else text.chunks[len(text.training_chunks) :]
    checksum = corpus.checksum
    with scratch_file(reading.work_dir) as file:
        first = (Translations(*each).windows(ahead) for each in given or ())
        for windows in itertools.chain(first, map_in_threads(aligned, chunks, reading.threads)):
            file.write(windows.data)
            checksum = zlib.crc32(windows.data, checksum)
        windows = mapped(file).reshape(-1, SOURCE_WINDOW)
    return dataclasses.replace(corpus, source_windows=windows, checksum=checksum)
