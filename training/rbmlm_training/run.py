"""Whole jobs, from users' files to a model or a class file."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import rbmlm
from rbmlm.cores import usable_cores
from rbmlm.errors import InputError
from rbmlm.files import PathLike, check_output
from rbmlm.limits import EOS, RESERVED_WORDS
from rbmlm.model import Model
from rbmlm.storage.model_file import read_model_and_hash, write_model
from rbmlm.text.streams import check_readable
from rbmlm_training.cluster.driver import ray_engine
from rbmlm_training.data.class_induction import ClassInducer
from rbmlm_training.data.corpus import Corpus, build_corpus
from rbmlm_training.data.numbering import Reading, corpus_repeats, number_text
from rbmlm_training.data.vocabulary import Lexicon, choose_lexicons, count_words, factor_spellings
from rbmlm_training.data.word_files import read_class_file, read_word_list
from rbmlm_training.loop.checkpoint import Checkpoint, checkpoint_path, write_checkpoint
from rbmlm_training.loop.continuing import inherited_settings, resumed_settings, split_settings
from rbmlm_training.loop.engine import Engine
from rbmlm_training.loop.epochs import TrainingLoop
from rbmlm_training.loop.reports import Reporter
from rbmlm_training.loop.state import TrainingState
from rbmlm_training.loop.workers import ThreadWorkers
from rbmlm_training.objectives.base import Objective
from rbmlm_training.objectives.recipe import Recipe, make_learners
from rbmlm_training.options import TrainingOptions
from rbmlm_training.parameters.initial import grown_model, new_model
from rbmlm_training.plots import check_plot

_logger = logging.getLogger("rbmlm")


def train(
    corpus: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    *,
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
    **settings: Any,
) -> Model:
    """Train a model, and write it to `output` if that is given.

    `settings` are the fields of `TrainingOptions` and `rbmlm.TextSettings`. The other arguments
    are as for `rbmlm train`. Checkpoints go beside `output`.
    """
    paths = _as_paths(corpus)
    _check_files([*paths, valid, vocab, *class_files], [output, log, plot])
    repeats = corpus_repeats(paths, corpus_weights)
    if plot:
        check_plot(plot)
    local_threads = threads or usable_cores()
    saving = checkpoint_path(output) if output else None

    checkpoint, base = None, None
    origin: dict[str, Any] = {"corpus_weights": list(corpus_weights)} if corpus_weights else {}
    if resume:
        if saving is None:
            raise InputError("resume needs the output, beside which the checkpoint is")
        checkpoint = Checkpoint.read(saving)
        if (before := checkpoint.best.training.get("corpus_weights")) != origin.get(
            "corpus_weights"
        ):
            raise InputError(f"--corpus-weights cannot change: the checkpoint has {before}")
        settings = resumed_settings(settings, checkpoint.options, checkpoint.best)
    elif init:
        if class_files:
            raise InputError(
                "--class-file cannot be used with --init, which keeps its model's classes"
            )
        base, origin["init_hash"] = read_model_and_hash(init)
        settings = inherited_settings(settings, base)
    options, text = split_settings(settings)
    Objective.of(options).check()
    if saving and saving.exists() and not resume:
        _logger.warning("%s will be replaced; to go on from it, stop now and add --resume", saving)
    listed = read_word_list(vocab, text, encoding) if vocab else None
    class_maps = [read_class_file(path, text, encoding) for path in class_files]

    if not ray:  # a cluster's nodes may not have the output's folder
        work_dir = work_dir or (Path(output).resolve().parent if output else None)
    reading = Reading(text, encoding, local_threads, work_dir, progress, repeats=repeats)
    with _engine(ray, workers, threads, merges) as engine:
        numbered = engine.read(paths, valid, reading)
        spellings = factor_spellings(numbered, text)
        counts = [count_words(words, numbered) for words in spellings]
        options, _ = split_settings(Objective.of(options).defaults(counts[0].total()) | settings)
        if checkpoint:
            lexicons = [Lexicon.of(checkpoint.best, factor) for factor in range(len(counts))]
        else:
            lexicons = choose_lexicons(counts, options, listed, class_maps, base)
        word_ids = np.stack(list(map(Lexicon.ids, lexicons, spellings)), axis=1)
        encoded = engine.encode(numbered, word_ids, local_threads)
        del numbered, spellings
        sizes = {"words": counts[0].total(), "sentences": int(encoded.counts[EOS])}
        _logger.info(
            "%s words in %s sentences; a vocabulary of %s",
            *(f"{n:,}" for n in (*sizes.values(), len(lexicons[0].words))),
        )
        for path, classes in zip(class_files, class_maps, strict=True):
            if not any(word in classes for word in counts[0]):
                raise InputError(
                    f"{path}: has no word of the corpus; its lines must be `word class`"
                )

        if checkpoint:
            state = checkpoint.restore(encoded)
        else:
            start = (
                grown_model(base, lexicons, encoded)
                if base
                else new_model(lexicons, class_maps, encoded, options, text)
            )
            start.training = origin
            state = TrainingState.start(start, encoded, options, trained=base is not None)
            del start
        del checkpoint, base  # free them: each is as large as the model

        save = functools.partial(_save, saving, state, options, encoded)
        recipe = Recipe.of(options, state.best, encoded, state.chains)
        local = ThreadWorkers(make_learners(local_threads, recipe, state.weights), encoded)
        schedule, reporter = (
            engine.schedule(local, recipe),
            Reporter(state.progress.history, log, plot),
        )
        TrainingLoop(state, encoded, options, local, schedule, save, reporter, progress).run()

    model, reached = state.best, state.progress
    del state, save, local, schedule  # the last step needs the memory that their weights hold
    model = Objective.of(options).finish(model, encoded, counts)
    model.training = {
        **model.training,
        "rbmlm_version": rbmlm.__version__,
        "options": dataclasses.asdict(options) | {"learning_rate": options.rate},
        "corpus": sizes,
        "best_epoch": reached.best_epoch,
        "history": reached.history,
    }
    if output:
        write_model(model, output)
        checkpoint_path(output).unlink(missing_ok=True)
    return model


def induce_classes(
    corpus: PathLike | Sequence[PathLike],
    classes: int = 50,
    *,
    threads: int | None = None,
    encoding: str = "utf-8",
    work_dir: PathLike | None = None,
    **settings: Any,
) -> dict[str, int]:
    """Return a class, from 1 on, for every word. `settings` are as for `train`."""
    defaults = {"min_count": 1, "vocab_size": 50_000_000, "classes": [classes]}
    options, text = split_settings(defaults | settings)
    if not classes:
        raise InputError("--classes must be at least 1")
    threads = threads or usable_cores()
    numbered = number_text(_as_paths(corpus), None, Reading(text, encoding, threads, work_dir))
    spellings = factor_spellings(numbered, text)[0]
    (lexicon,) = choose_lexicons([count_words(spellings, numbered)], options)
    encoded = build_corpus(numbered, lexicon.ids(spellings)[:, None], threads, hold_out=False)
    numbers = ClassInducer(encoded, lexicon.units).induce(classes) - EOS
    return dict(list(zip(lexicon.words, numbers.tolist(), strict=True))[len(RESERVED_WORDS) :])


def _save(
    path: Path | None, state: TrainingState, options: TrainingOptions, corpus: Corpus
) -> None:
    if path:
        write_checkpoint(path, state, options, corpus)


def _engine(
    ray: str | None, workers: int | None, threads: int | None, merges: int | None
) -> contextlib.AbstractContextManager[Engine]:
    if ray:
        return ray_engine(ray, workers, threads, merges)
    if workers or merges:
        raise InputError("--workers and --merges go with --ray")
    return contextlib.nullcontext(Engine())


def _as_paths(corpus: PathLike | Sequence[PathLike]) -> list[PathLike]:
    return [corpus] if isinstance(corpus, str | os.PathLike) else list(corpus)


def _check_files(inputs: Sequence[PathLike | None], outputs: Sequence[PathLike | None]) -> None:
    """Fail now rather than after hours."""
    for path in filter(None, inputs):
        check_readable(path)
    written = [path for path in outputs if path]
    if len({os.path.abspath(path) for path in written}) < len(written):
        raise InputError("the model, the log and the plot need different file names")
    for path in written:
        check_output(path, inputs)
