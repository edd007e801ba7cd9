"""Start the part of a model that reads the source, and align the corpus with it."""

import logging

from rbmlm.limits import SOURCE_WINDOW
from rbmlm.model import MAX_JUMP, Aligner, Source
from rbmlm.tables.aligning import aligner_tables
from rbmlm_training.data.corpus import Corpus, build_corpus
from rbmlm_training.data.inputs import Inputs, Side
from rbmlm_training.data.parallel.aligner import aligner_from_links, learn_aligner
from rbmlm_training.data.parallel.matching import ParallelText
from rbmlm_training.data.parallel.windows import with_source_windows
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
    given = files.alignments, files.corpus, reading.encoding
    if not source:
        if files.alignments:
            aligner = aligner_from_links(text.given_links(*given))
        else:
            aligner = learn_aligner(text, sizes, options.seed, reading.threads, reading.progress)
        _logger.info(
            "%s source words; a vocabulary of %s, and a lexicon of %s pairs",
            *(f"{n:,}" for n in (side.counts[0].total(), sizes[0], len(aligner.lexicon))),
        )
        window = new_source_window(vocab, encoded, options, side.text)
        source = Source(window, aligner, _looks_ahead(aligner, options))
    links = text.given_links(*given) if files.alignments else None
    tables = aligner_tables(source.aligner, *sizes)
    return with_source_windows(corpus, text, tables, source.ahead, links, reading), source


def _looks_ahead(aligner: Aligner, options: TrainingOptions) -> bool:
    """Say whether to use the `ahead` window, which helps only if it mostly holds the next word."""
    if options.source_window != "auto":
        return options.source_window == "ahead"
    return bool(aligner.jumps[0, MAX_JUMP:][:SOURCE_WINDOW].sum() > _MIN_IN_VIEW)
