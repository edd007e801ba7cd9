"""Start the part of a model that reads the source, and align the corpus with it."""

import dataclasses
import itertools
import logging
import zlib

from rbmlm.arrays import Ints
from rbmlm.limits import SOURCE_WINDOW
from rbmlm.model import MAX_JUMP, Aligner, Source
from rbmlm.tables.aligning import align, aligner_tables
from rbmlm.tables.translations import Translations
from rbmlm.workers import map_in_threads
from rbmlm_training.data.corpus import Corpus, build_corpus
from rbmlm_training.data.inputs import Inputs, Side
from rbmlm_training.data.numbering import mapped, scratch_file
from rbmlm_training.data.parallel.aligner import aligner_from_links, learn_aligner
from rbmlm_training.data.parallel.matching import Chunk, ParallelText
from rbmlm_training.data.vocabulary import Vocabulary, choose_vocabularies
from rbmlm_training.options import TrainingOptions
from rbmlm_training.parameters.initial import new_source_window

_logger = logging.getLogger("rbmlm")

_MIN_IN_VIEW = 0.7  # of jumps that land in the `ahead` window; similar word orders reach this


def add_source(
    corpus: Corpus,
    target_size: int,
    inputs: Inputs,
    side: Side,
    options: TrainingOptions,
    source: Source | None,
) -> tuple[Corpus, Source]:
    """Return the corpus with its source windows, and a new `Source` unless one is given."""
    files, reading = inputs.files, inputs.reading
    vocab = (
        Vocabulary.of(source.window, 0) if source else choose_vocabularies(side.counts, options)[0]
    )
    word_ids, sizes = vocab.ids(side.spellings[0])[:, None], (len(vocab.words), target_size)
    encoded = build_corpus(side.numbered, word_ids, reading.threads)
    text = ParallelText(corpus, inputs.target.numbered, encoded, side.numbered)
    if not source:
        if files.alignments:
            aligner = aligner_from_links(
                text.given_links(files.alignments, files.corpus, files.encoding)
            )
        else:
            aligner = learn_aligner(text, sizes, options.seed, reading.threads, reading.progress)
        _logger.info(
            "%s source words; a vocabulary of %s, and a lexicon of %s pairs",
            *(f"{n:,}" for n in (side.counts[0].total(), sizes[0], len(aligner.lexicon))),
        )
        window = new_source_window(vocab, encoded, options, side.text)
        source = Source(window, aligner, _looks_ahead(aligner, options))
    return _with_source_windows(corpus, text, source, sizes, inputs), source


def _with_source_windows(
    corpus: Corpus, text: ParallelText, source: Source, sizes: tuple[int, int], inputs: Inputs
) -> Corpus:
    """Give each token the five source words that it is predicted from.

    Text with no given alignments is aligned here.
    """
    files, reading, tables = inputs.files, inputs.reading, aligner_tables(source.aligner, *sizes)

    def aligned(chunk: Chunk) -> Ints:
        pairs = text.pairs(chunk)
        return Translations(pairs, align(tables, pairs)).windows(source.ahead)

    given = text.given_links(files.alignments, files.corpus, files.encoding)
    chunks = text.chunks[len(text.training_chunks) :] if files.alignments else text.chunks
    checksum = corpus.checksum
    with scratch_file(reading.work_dir) as file:
        first = (Translations(*each).windows(source.ahead) for each in given)
        for windows in itertools.chain(first, map_in_threads(aligned, chunks, reading.threads)):
            file.write(windows.data)
            checksum = zlib.crc32(windows.data, checksum)
        windows = mapped(file).reshape(-1, SOURCE_WINDOW)
    return dataclasses.replace(corpus, source_windows=windows, checksum=checksum)


def _looks_ahead(aligner: Aligner, options: TrainingOptions) -> bool:
    """Say whether to use the `ahead` window, which helps only if it mostly holds the next word."""
    if options.source_window != "auto":
        return options.source_window == "ahead"
    return bool(aligner.jumps[0, MAX_JUMP:][:SOURCE_WINDOW].sum() > _MIN_IN_VIEW)
