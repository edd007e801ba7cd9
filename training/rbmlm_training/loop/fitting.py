"""The run of one model: from its settings and text, through the epochs, to its file."""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

import rbmlm
from rbmlm.errors import InputError
from rbmlm.files import PathLike, is_stream
from rbmlm.limits import EOS
from rbmlm.model import Model
from rbmlm.storage.model_file import read_model_and_hash, write_model
from rbmlm_training.data.corpus import Corpus
from rbmlm_training.data.inputs import InputFiles, Inputs
from rbmlm_training.data.languages import with_language_rules
from rbmlm_training.data.pieces import with_units
from rbmlm_training.data.vocabulary import Vocabulary, choose_vocabularies
from rbmlm_training.loop.checkpoint import (
    Checkpoint,
    checkpoint_path,
    marker_path,
    stopped_before_checkpoint,
    stopped_run_error,
    write_checkpoint,
)
from rbmlm_training.loop.engine import Engine
from rbmlm_training.loop.epochs import TrainingLoop
from rbmlm_training.loop.reports import Reporter
from rbmlm_training.loop.settings import inherited_settings, resumed_settings, split_settings
from rbmlm_training.loop.state import TrainingState
from rbmlm_training.loop.workers import LearnerSetup, ThreadWorkers
from rbmlm_training.objectives.adaptation import Adaptation, missing_tokens
from rbmlm_training.objectives.base import Objective
from rbmlm_training.objectives.mean_score import BASE_SCORE, measure_mean_score
from rbmlm_training.parameters.initial import grown_model, new_model
from rbmlm_training.parameters.source import add_source
from rbmlm_training.registry import SOURCE_OBJECTIVE

_logger = logging.getLogger("rbmlm")


class Run:
    """The constructor checks the settings. Then call `learn`, and then `finish`."""

    def __init__(
        self,
        files: InputFiles,
        output: PathLike | None,
        settings: Mapping[str, Any],
        *,
        init: PathLike | None = None,
        resume: bool = False,
    ) -> None:
        self._output = output
        self._saving = checkpoint_path(output) if output and not is_stream(output) else None
        self._checkpoint: Checkpoint | None = None
        self._base: Model | None = None
        self._adaptation: Adaptation | None = None
        self._origin: dict[str, Any] = {}  # the start of the model's training record
        if files.corpus_weights:
            self._origin["corpus_weights"] = list(files.corpus_weights)
        if resume and output and self._saving and stopped_before_checkpoint(output):
            _logger.warning("there is no checkpoint %s yet, so the run starts afresh", self._saving)
            resume = False
        if self._saving and self._saving.exists() and not resume:
            raise stopped_run_error(self._saving)
        if resume:
            settings = self._resume(files, init, settings)
        elif init:
            settings = self._adapt(files, init, settings)
        else:
            implied = {"objective": SOURCE_OBJECTIVE} if files.source else {}
            settings = with_language_rules(settings)
            settings = implied | with_units(settings, files)
        self._settings = dict(settings)
        self._options, self.text = split_settings(settings)
        if self._base:
            self.text = self._base.reading_settings()
        objective = Objective.of(self._options)
        if files.source and not objective.reads_source:
            raise InputError(f"--source needs --objective {SOURCE_OBJECTIVE}, which it implies")
        objective.check()

    def _resume(
        self, files: InputFiles, init: PathLike | None, settings: Mapping[str, Any]
    ) -> dict[str, Any]:
        if self._saving is None:
            raise InputError("resume needs an output file, since the checkpoint is kept next to it")
        self._checkpoint = Checkpoint.read(self._saving)
        best = self._checkpoint.best
        if base_hash := best.training.get("init_hash"):
            self._base, given_hash = read_model_and_hash(init) if init else (None, None)
            if given_hash != base_hash:
                raise InputError(
                    f"{self._saving}: the run adapts a model; give the same one to --init"
                )
        if (before := best.training.get("corpus_weights")) != self._origin.get("corpus_weights"):
            raise InputError(f"--corpus-weights cannot change: the checkpoint has {before}")
        if bool(files.source) != bool(best.source):
            raise InputError(
                f"--source cannot change: the checkpoint has {'one' if best.source else 'none'}"
            )
        return resumed_settings(settings, self._checkpoint.options, best)

    def _adapt(
        self, files: InputFiles, init: PathLike, settings: Mapping[str, Any]
    ) -> dict[str, Any]:
        if files.class_files:
            raise InputError(
                "--class-file cannot be used with --init, which keeps its model's classes"
            )
        self._base, self._origin["init_hash"] = read_model_and_hash(init)
        self._base.precision.require_float(f"give --init the model that {init} was made from")
        if files.source or self._base.source:
            raise InputError(
                "--init cannot adapt a model that reads a source; train on the old and the new "
                "text together, with --corpus-weights"
            )
        return inherited_settings(settings, self._base)

    def learn(
        self, inputs: Inputs, engine: Engine, log: PathLike | None, plot: PathLike | None
    ) -> None:
        """Run the epochs. This rewrites the tokens of `inputs`."""
        self._counts = inputs.target.counts
        words = self._counts[0].total()
        defaults = Objective.of(self._options).defaults(words, adapting=bool(self._base))
        self._options, _ = split_settings(defaults | self._settings)
        self._corpus, state = self._start(inputs, engine)
        self._checkpoint = self._base = None  # free them: each is as large as the model
        options, corpus, reading = self._options, self._corpus, inputs.reading

        def save() -> None:
            if self._saving:
                write_checkpoint(self._saving, state, options, corpus, inputs.file_checksums)

        tables = Objective.of(options).noise_tables(state.best, corpus)
        setup = LearnerSetup(options, tables, state.chains, corpus.replay)
        local = ThreadWorkers(setup, reading.threads, state.weights, corpus)
        schedule = engine.schedule(local, setup)
        report = Reporter(state.progress.history, log, plot)
        TrainingLoop(state, corpus, options, local, schedule, save, report, reading.progress).run()
        # Keep only these parts of the state, since `finish` needs the memory.
        self._best, self._reached = state.best, state.progress

    def _start(self, inputs: Inputs, engine: Engine) -> tuple[Corpus, TrainingState]:
        options, checkpoint, base = self._options, self._checkpoint, self._base
        objective, target = Objective.of(options), inputs.target
        if checkpoint:
            vocabs = [
                Vocabulary.of(checkpoint.best, factor) for factor in range(len(target.counts))
            ]
        else:
            vocabs = choose_vocabularies(
                target.counts, options, inputs.listed, inputs.class_maps, base
            )
        word_ids = np.stack(list(map(Vocabulary.ids, vocabs, target.spellings)), axis=1)
        replays = base is not None and objective.replays
        if base and replays:
            missing = missing_tokens(base, word_ids, target.numbered.counts)
            word_ids = np.concatenate([word_ids, missing])
            target.numbered.counts = np.pad(target.numbered.counts, (0, len(missing)))
        corpus = engine.encode(target.numbered, word_ids, inputs.reading.threads, replays)
        size = len(vocabs[0].words)
        _logger.info(
            "%s words in %s sentences; a vocabulary of %s",
            *(f"{n:,}" for n in (target.counts[0].total(), corpus.counts[EOS], size)),
        )
        source = checkpoint.best.source if checkpoint else None
        if inputs.source:
            corpus, source = add_source(corpus, size, inputs, inputs.source, options, source)
        restored = checkpoint.restore(corpus, inputs.file_checksums) if checkpoint else None
        start = grown_model(base, vocabs, corpus, objective) if base else None
        if base and start and replays:
            self._adaptation = Adaptation(start, base.counts[0])
            corpus.replay = self._adaptation.replay(corpus, options)
        if restored:
            return corpus, restored
        if base:
            self._origin[BASE_SCORE] = measure_mean_score(base)
        if not start:
            start = new_model(vocabs, inputs.class_maps, corpus, options, self.text, inputs.induced)
            objective.start_model(start, corpus)
        start.training, start.source = self._origin, source
        return corpus, TrainingState.start(start, corpus, options, trained=base is not None)

    def finish(self) -> Model:
        """Set the model's offsets and training record, and write it if there is an output."""
        objective = Objective.of(self._options)
        last_step = functools.partial(objective.finish, corpus=self._corpus, counts=self._counts)
        if self._adaptation:
            model = self._adaptation.finish(self._best, self._corpus, last_step)
        else:
            model = last_step(self._best)
        model.training = {
            **model.training,
            "rbmlm_version": rbmlm.__version__,
            "options": dataclasses.asdict(self._options) | {"learning_rate": objective.rate},
            "corpus": {
                "words": self._counts[0].total(),
                "sentences": int(self._corpus.counts[EOS]),
            },
            "best_epoch": self._reached.best_epoch,
            "history": self._reached.history,
        }
        if self._output:
            write_model(model, self._output)
            checkpoint_path(self._output).unlink(missing_ok=True)
            marker_path(self._output).unlink(missing_ok=True)
        return model
