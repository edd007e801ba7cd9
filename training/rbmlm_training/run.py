"""Whole jobs, from users' files to a model or a class file."""

import codecs
import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from rbmlm.cores import usable_cores
from rbmlm.errors import InputError
from rbmlm.files import PathLike, check_output, is_stream
from rbmlm.limits import EOS, RESERVED_WORDS
from rbmlm.permissions import derived_from
from rbmlm.text.lines import batch_lines
from rbmlm_training.cluster.driver import ray_engine
from rbmlm_training.data.class_induction import ClassInducer
from rbmlm_training.data.corpus import build_corpus
from rbmlm_training.data.corpus_files import CorpusFormat
from rbmlm_training.data.inputs import InputFiles, Inputs, Paths, as_paths
from rbmlm_training.data.languages import with_language_rules
from rbmlm_training.data.numbering import Reading, corpus_repeats, number_text
from rbmlm_training.data.vocabulary import choose_lexicons, count_words, factor_spellings
from rbmlm_training.loop.checkpoint import checkpoint_path, mark_path, marked_unfinished
from rbmlm_training.loop.continuing import as_flags_give_them, split_settings
from rbmlm_training.loop.engine import Engine
from rbmlm_training.loop.fitting import Run
from rbmlm_training.plots import check_plot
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
    as_is: bool = False,
    **settings: Any,
) -> TrainedModel:
    """Train a model on files or on `sentences`, and write it to `output` if that is given.

    `settings` are the fields of `TrainingOptions` and `rbmlm.TextSettings`, and `language` and
    `piece_count`. The other arguments are as for `rbmlm train`. Checkpoints go beside `output`.
    """
    if (corpus is None) == (sentences is None):
        raise InputError("give either the corpus's files, or sentences=[...]")
    with contextlib.ExitStack() as held:
        if sentences is not None:
            corpus = held.enter_context(_as_file(sentences, work_dir))
        files = InputFiles(
            corpus=as_paths(corpus),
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
            as_is=as_is,
        )
        _check_outputs(files, output, init, log, plot)
        held.enter_context(derived_from(*files.paths, init))
        repeats = corpus_repeats(files.corpus, corpus_weights)
        if ray and (source or skip_bad_bytes or sentences is not None):
            flag = "--source" if source else "--skip-bad-bytes" if skip_bad_bytes else "sentences="
            raise InputError(f"{flag} trains on one machine; leave out --ray")
        run = Run(
            files,
            output,
            as_flags_give_them(settings),
            init=init,
            resume=resume,
            corpus_weights=corpus_weights,
            encoding=encoding,
            skip_bad_bytes=skip_bad_bytes,
        )
        if output and not (ray or is_stream(output)):  # a cluster's nodes may not have its folder
            work_dir = work_dir or Path(output).resolve().parent
        reading = Reading(
            run.text,
            encoding,
            threads or usable_cores(),
            work_dir,
            progress,
            repeats=repeats,
            skip_bad_bytes=skip_bad_bytes,
            format=files.format,
        )
        for path in filter(os.path.isfile, files.corpus if ray else ()):
            next(reading.blocks_of(path), None)  # refuse it before the cluster starts
        held.enter_context(marked_unfinished(output))
        with _engine(ray, workers, threads, merges) as engine:
            run.learn(Inputs.read(files, reading, engine.read), engine, log, plot)
        return TrainedModel(**vars(run.finish()))


@contextlib.contextmanager
def _as_file(sentences: Iterable[str], work_dir: PathLike | None) -> Iterator[Path]:
    if isinstance(sentences, str | bytes):
        raise InputError("sentences= takes a list of strings; for text, pass text.splitlines()")
    with tempfile.TemporaryDirectory(dir=work_dir) as folder:
        with open(path := Path(folder, "sentences"), "wb") as file:
            file.write(codecs.BOM_UTF8)  # which overrules the other files' `encoding`
            file.writelines(batch_lines(sentences))
        yield path


def _check_outputs(
    files: InputFiles,
    output: PathLike | None,
    init: PathLike | None,
    log: PathLike | None,
    plot: PathLike | None,
) -> None:
    beside = [checkpoint_path(output), mark_path(output)] if output else []
    files.check([output, *filter(Path.exists, beside), log, plot])
    for path in filter(None, (log, plot)):
        check_output(path, [init])  # the model alone may take its place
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
    as_is: bool = False,
    **settings: Any,
) -> dict[str, int]:
    """Return a class, from 1 on, for every word. `settings` are as for `train`."""
    defaults = {"min_count": 1, "vocab_size": 50_000_000, "classes": [classes]}
    options, text = split_settings(defaults | with_language_rules(as_flags_give_them(settings)))
    if not classes:
        raise InputError("--classes must be at least 1")
    threads = threads or usable_cores()
    form = CorpusFormat.of(field, column, as_is)
    reading = Reading(text, encoding, threads, work_dir, skip_bad_bytes=skip_bad_bytes, format=form)
    numbered = number_text(as_paths(corpus), None, reading)
    numbered.report_dropped()
    spellings = factor_spellings(numbered, text)[0]
    (lexicon,) = choose_lexicons([count_words(spellings, numbered, text)], options)
    encoded = build_corpus(numbered, lexicon.ids(spellings)[:, None], threads, hold_out=False)
    numbers = ClassInducer(encoded, lexicon.units).induce(classes) - EOS
    return dict(list(zip(lexicon.words, numbers.tolist(), strict=True))[len(RESERVED_WORDS) :])


def _engine(
    ray: str | None, workers: int | None, threads: int | None, merges: int | None
) -> contextlib.AbstractContextManager[Engine]:
    if ray:
        return ray_engine(ray, workers, threads, merges)
    if workers or merges:
        raise InputError("--workers and --merges go with --ray")
    return contextlib.nullcontext(Engine())
