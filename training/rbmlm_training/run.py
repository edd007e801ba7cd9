"""The public entry points `train` and `induce_classes`."""

import codecs
import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rbmlm.errors import InputError
from rbmlm.files import PathLike, check_output, is_stream
from rbmlm.limits import EOS, RESERVED_WORDS
from rbmlm.permissions import derived_from
from rbmlm.plotting import check_plot
from rbmlm.text.lines import batch_lines
from rbmlm_training.cluster.driver import ray_engine
from rbmlm_training.data.class_induction import ClassInducer
from rbmlm_training.data.corpus import build_corpus
from rbmlm_training.data.inputs import InputFiles, Inputs, Paths, as_paths
from rbmlm_training.data.languages import with_language_rules
from rbmlm_training.data.vocabulary import choose_vocabularies
from rbmlm_training.loop.checkpoint import checkpoint_path, marked_unfinished, marker_path
from rbmlm_training.loop.engine import Engine
from rbmlm_training.loop.fitting import Run
from rbmlm_training.loop.settings import normalize_settings, split_settings
from rbmlm_training.trained import TrainedModel


def train(
    corpus: PathLike | Sequence[PathLike] | None = None,
    output: PathLike | None = None,
    *,
    sentences: Iterable[str] | None = None,
    valid: PathLike | None = None,
    class_files: Sequence[PathLike] = (),
    vocab: PathLike | None = None,
    init: PathLike | None = None,
    resume: bool = False,
    threads: int | None = None,
    encoding: str = "utf-8",
    work_dir: PathLike | None = None,
    log: PathLike | None = None,
    plot: PathLike | None = None,
    progress: bool = False,
    ray: str | None = None,
    workers: int | None = None,
    merges: int | None = None,
    corpus_weights: Sequence[float] | None = None,
    source: Paths | None = None,
    valid_source: PathLike | None = None,
    alignments: Paths | None = None,
    source_language: str | None = None,
    skip_bad_bytes: bool = False,
    field: str | None = None,
    column: int | str | None = None,
    source_field: str | None = None,
    source_column: int | str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    as_is: bool = False,
    skip_bad_lines: bool = False,
    **settings: Any,
) -> TrainedModel:
    """Train a model on files or on a list of sentences, as `rbmlm train` does.

    Args:
        corpus: One or more text files, with a sentence on each line. `"-"` is standard input.
        output: The model file to write. Checkpoints go beside it. With None, nothing is written.
        sentences: The text itself, instead of `corpus`.
        valid: A file of validation text. By default, about 1% of the corpus is held out.
        class_files: Word classes from mkcls, Brown clustering or word2vec.
        vocab: A file that lists the only words to keep.
        init: The file of a model to adapt to the text.
        resume: Continue from the checkpoint beside `output`.
        threads: How many threads to use. By default, one for each usable core.
        encoding: The encoding of text files that have no byte order mark.
        work_dir: The folder for the encoded corpus, which takes 4 bytes a word.
        log: A file that gets a JSON line for each epoch.
        plot: A `.png`, `.svg` or `.pdf` file for the learning curve.
        progress: Show progress bars on standard error.
        ray: Train on Ray: the head's `HOST:PORT`, `"auto"`, or `"local"` to start Ray here.
        workers: The number of Ray workers. By default, one for each node.
        merges: How often in an epoch the Ray workers' weights are merged. By default, 32.
        corpus_weights: How much a sentence of each corpus counts. Only the ratios matter.
        source: For each corpus, the file that it translates, line by line.
        valid_source: The file that `valid` translates.
        alignments: For each corpus, a file of alignment links such as `0-0 1-2`, source first.
            By default, the text is aligned here.
        source_language: The source's language code, for `tokenize` and `lowercase`.
        skip_bad_bytes: Leave out bytes that are not valid in the encoding, rather than fail.
        field: Read the files as JSON lines or Parquet, and take the text from this field.
        column: Read the files as tables, and take the text from this column: a name, a number
            from 1, or `"N-"` for each line's words from the Nth on.
        source_field: Like `field`, for the source. By default, the source is read like the corpus.
        source_column: Like `column`, for the source.
        delimiter: The character between a table's columns. By default, the file's name and its
            first row decide.
        header: Whether a table has a header, if `column` is a number. By default it has none.
        as_is: Read lines as text, whatever format they seem to have.
        skip_bad_lines: Leave out broken records, and lines with bad bytes, rather than fail.
        **settings: Any fields of `TrainingOptions` and of `rbmlm.TextSettings`. Also `language`,
            the language code for `tokenize=True` and `lowercase`; and `piece_count`, the most
            pieces for `units="sentencepiece"`.

    Returns:
        The model, which can score text and save itself.

    Raises:
        InputError: If a file or a setting cannot be used, or a stopped run's checkpoint is in the
            way and `resume` is not set.
        ModelError: If the checkpoint or `init` is damaged, or is from a newer release.
        RbmlmError: If training diverges, a file cannot be written, or Ray fails.
        KeyboardInterrupt: On Ctrl-C or SIGTERM, after a checkpoint has been written for `output`.
    """
    if (corpus is None) == (sentences is None):
        raise InputError("give either the corpus's files, or sentences=[...]")
    with contextlib.ExitStack() as held:
        if sentences is not None:
            corpus = held.enter_context(_as_file(sentences, work_dir))
        files = InputFiles(
            corpus=as_paths(corpus),
            corpus_weights=corpus_weights,
            valid=valid,
            class_files=as_paths(class_files),
            vocab=vocab,
            source=as_paths(source),
            valid_source=valid_source,
            alignments=as_paths(alignments),
            source_language=source_language,
            field=field,
            column=column,
            source_field=source_field,
            source_column=source_column,
            delimiter=delimiter,
            header=header,
            as_is=as_is,
            skip_bad_lines=skip_bad_lines,
            skip_bad_bytes=skip_bad_bytes,
            encoding=encoding,
        )
        _check_outputs(files, output, init, log, plot)
        held.enter_context(derived_from(*files.paths, init))
        if (workers or merges) and not ray:
            raise InputError("--workers and --merges go with --ray")
        if ray and (source or skip_bad_bytes or sentences is not None):
            flag = "--source" if source else "--skip-bad-bytes" if skip_bad_bytes else "sentences="
            raise InputError(f"{flag} trains on one machine; leave out --ray")
        run = Run(files, output, normalize_settings(settings), init=init, resume=resume)
        if output and not (ray or is_stream(output)):  # a cluster's nodes may not have its folder
            work_dir = work_dir or Path(output).resolve().parent
        reading = files.reading(run.text, threads, work_dir, progress)
        for path in filter(os.path.isfile, files.corpus if ray else ()):
            next(reading.blocks_of(path), None)  # refuse it before the cluster starts
        held.enter_context(marked_unfinished(output))
        local = contextlib.nullcontext(Engine())
        with ray_engine(ray, workers, threads, merges) if ray else local as engine:
            run.learn(Inputs.read(files, reading, engine.read), engine, log, plot)
        return TrainedModel(**vars(run.finish()))


@contextlib.contextmanager
def _as_file(sentences: Iterable[str], work_dir: PathLike | None) -> Iterator[Path]:
    if isinstance(sentences, str | bytes):
        raise InputError("sentences= takes a list of strings; for text, pass text.splitlines()")
    with tempfile.TemporaryDirectory(dir=work_dir) as folder:
        with open(path := Path(folder, "sentences"), "wb") as file:
            file.write(codecs.BOM_UTF8)  # so that `encoding` applies only to the other files
            file.writelines(batch_lines(sentences))
        yield path


def _check_outputs(
    files: InputFiles,
    output: PathLike | None,
    init: PathLike | None,
    log: PathLike | None,
    plot: PathLike | None,
) -> None:
    beside = [checkpoint_path(output), marker_path(output)] if output else []
    files.check([output, *filter(Path.exists, beside), log, plot])
    for path in filter(None, (log, plot)):
        check_output(path, [init])  # only the new model may replace the base model
        if Path(path).resolve() in map(Path.resolve, beside):
            raise InputError(f"{path}: the run keeps a file of its own under that name")
    if plot:
        check_plot(plot)


def induce_classes(
    corpus: PathLike | Sequence[PathLike],
    classes: int = 50,
    *,
    threads: int | None = None,
    encoding: str = "utf-8",
    work_dir: PathLike | None = None,
    skip_bad_bytes: bool = False,
    field: str | None = None,
    column: int | str | None = None,
    delimiter: str | None = None,
    header: bool | None = None,
    as_is: bool = False,
    skip_bad_lines: bool = False,
    **settings: Any,
) -> dict[str, int]:
    """Cluster a corpus's words with the exchange algorithm, as `rbmlm classes` does.

    Args:
        corpus: One or more text files, with a sentence on each line.
        classes: The number of classes.
        threads: How many threads to use. By default, one for each usable core.
        encoding: The encoding of text files that have no byte order mark.
        work_dir: The folder for the encoded corpus, which takes 4 bytes a word.
        skip_bad_bytes: Leave out bytes that are not valid in the encoding, rather than fail.
        field: Read the files as JSON lines or Parquet, and take the text from this field.
        column: Read the files as tables, and take the text from this column: a name, a number
            from 1, or `"N-"` for each line's words from the Nth on.
        delimiter: The character between a table's columns. By default, the file's name and its
            first row decide.
        header: Whether a table has a header, if `column` is a number. By default it has none.
        as_is: Read lines as text, whatever format they seem to have.
        skip_bad_lines: Leave out broken records, and lines with bad bytes, rather than fail.
        **settings: Any fields of `rbmlm.TextSettings`, and `language`, as for `train`. Also
            `min_count` and `vocab_size`, which leave out rare words.

    Returns:
        The class of each word, numbered from 1.

    Raises:
        InputError: If a file or a setting cannot be used.
    """
    defaults = {"min_count": 1, "vocab_size": 50_000_000, "classes": [classes]}
    options, text = split_settings(defaults | with_language_rules(normalize_settings(settings)))
    if not classes:
        raise InputError("--classes must be at least 1")
    files = InputFiles(
        corpus=as_paths(corpus),
        field=field,
        column=column,
        delimiter=delimiter,
        header=header,
        as_is=as_is,
        skip_bad_lines=skip_bad_lines,
        skip_bad_bytes=skip_bad_bytes,
        encoding=encoding,
    )
    reading = files.reading(text, threads, work_dir, progress=False)
    side = Inputs.read(files, reading).target
    (vocab,) = choose_vocabularies(side.counts[:1], options)
    encoded = build_corpus(side.numbered, vocab.ids(side.spellings[0])[:, None], reading.threads)
    numbers = ClassInducer(encoded, vocab.units).induce(classes) - EOS
    return dict(list(zip(vocab.words, numbers.tolist(), strict=True))[len(RESERVED_WORDS) :])
