"""The run of one model: from its settings and text, through the epochs, to its file."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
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
from rbmlm_training.data.vocabulary import Lexicon, choose_lexicons
from rbmlm_training.loop.checkpoint import (
    CHECKPOINT_FILE,
    Checkpoint,
    checkpoint_path,
    mark_path,
    stopped_before_checkpoint,
    stopped_run_error,
    write_checkpoint,
)
from rbmlm_training.loop.continuing import (
    inherited_settings,
    resumed_settings,
    split_settings,
    with_first_unit_rules,
)
from rbmlm_training.loop.engine import Engine
from rbmlm_training.loop.epochs import TrainingLoop
from rbmlm_training.loop.reports import Reporter
from rbmlm_training.loop.state import TrainingState
from rbmlm_training.loop.workers import ThreadWorkers
from rbmlm_training.objectives.adaptation import Adaptation, missing_tokens
from rbmlm_training.objectives.base import Objective
from rbmlm_training.objectives.level import LEVEL, measure_level
from rbmlm_training.objectives.recipe import Recipe, make_learners
from rbmlm_training.parameters.initial import grown_model, new_model
from rbmlm_training.parameters.source import add_source
from rbmlm_training.registry import SOURCE_OBJECTIVE

_logger = logging.getLogger("rbmlm")

# A run with an older checkpoint goes on as it began: with no replay, and the first rules for units.
_REPLAY_VERSION = 5


class Run:
    """Making it checks the settings. Then call `learn`, and `finish`."""

    def __init__(
        self,
        files: InputFiles,
        output: PathLike | None,
        settings: Mapping[str, Any],
        *,
        init: PathLike | None = None,
        resume: bool = False,
        corpus_weights: Sequence[float] | None = None,
        encoding: str = "utf-8",
        skip_bad_bytes: bool = False,
    ) -> None:
        self._output = output
        self._saving = checkpoint_path(output) if output and not is_stream(output) else None
        self._checkpoint: Checkpoint | None = None
        self._base: Model | None = None
        self._adaptation: Adaptation | None = None
        self._version = CHECKPOINT_FILE.version
        self._origin: dict[str, Any] = (
            {"corpus_weights": list(corpus_weights)} if corpus_weights else {}
        )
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
            settings = implied | with_units(settings, files, encoding, skip_bad_bytes)
        self._settings = dict(settings)
        self._options, self.text = split_settings(settings)
        if self._version < _REPLAY_VERSION:
            self.text = with_first_unit_rules(self.text)
        elif self._base:
            self.text = self._base.reading_settings()
        objective = Objective.of(self._options)
        if files.source and not objective.formula.is_probability:
            raise InputError(f"--source needs --objective {SOURCE_OBJECTIVE}, which it implies")
        objective.check()

    def _resume(
        self, files: InputFiles, init: PathLike | None, settings: Mapping[str, Any]
    ) -> dict[str, Any]:
        if self._saving is None:
            raise InputError("resume needs an output file, beside which the checkpoint is")
        self._checkpoint = Checkpoint.read(self._saving)
        best, self._version = self._checkpoint.best, self._checkpoint.version
        base_hash = best.training.get("init_hash")
        if base_hash and self._version >= _REPLAY_VERSION:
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
        """Run the epochs. This uses up the tokens of the inputs."""
        self._counts = inputs.target.counts
        defaults = Objective.of(self._options).defaults(
            self._counts[0].total(), adapting=bool(self._base)
        )
        self._options, _ = split_settings(defaults | self._settings)
        self._corpus, state = self._start(inputs, engine)
        self._checkpoint = self._base = None  # free them: each is as large as the model
        options, corpus, reading = self._options, self._corpus, inputs.reading

        def save() -> None:
            if self._saving:
                write_checkpoint(
                    self._saving, state, options, corpus, inputs.file_checksums, self._version
                )

        recipe = Recipe.of(options, state.best, corpus, state.chains)
        local = ThreadWorkers(make_learners(reading.threads, recipe, state.weights), corpus)
        schedule, report = (
            engine.schedule(local, recipe),
            Reporter(state.progress.history, log, plot),
        )
        TrainingLoop(state, corpus, options, local, schedule, save, report, reading.progress).run()
        # The rest of the state is let go, since the last step needs the memory.
        self._best, self._reached = state.best, state.progress

    def _start(self, inputs: Inputs, engine: Engine) -> tuple[Corpus, TrainingState]:
        options, checkpoint, base, target = (
            self._options,
            self._checkpoint,
            self._base,
            inputs.target,
        )
        if checkpoint:
            lexicons = [Lexicon.of(checkpoint.best, factor) for factor in range(len(target.counts))]
        else:
            lexicons = choose_lexicons(
                target.counts, options, inputs.listed, inputs.class_maps, base
            )
        word_ids = np.stack(list(map(Lexicon.ids, lexicons, target.spellings)), axis=1)
        replays = base is not None and base.formula.is_probability
        if base and replays:
            missing = missing_tokens(base, word_ids, target.numbered.counts)
            word_ids = np.concatenate([word_ids, missing])
            target.numbered.counts = np.pad(target.numbered.counts, (0, len(missing)))
        corpus = engine.encode(target.numbered, word_ids, inputs.reading.threads, replays)
        size = len(lexicons[0].words)
        _logger.info(
            "%s words in %s sentences; a vocabulary of %s",
            *(f"{n:,}" for n in (target.counts[0].total(), corpus.counts[EOS], size)),
        )
        source = checkpoint.best.source if checkpoint else None
        if inputs.source:
            corpus, source = add_source(corpus, size, inputs, inputs.source, options, source)
        restored = checkpoint.restore(corpus, inputs.file_checksums) if checkpoint else None
        start = grown_model(base, lexicons, corpus) if base else None
        if base and start and replays:
            self._adaptation = Adaptation(start, base.counts[0])
            corpus.replay = self._adaptation.replay(corpus, options)
        if restored:
            return corpus, restored
        if base:
            self._origin[LEVEL] = measure_level(base)
        start = start or new_model(
            lexicons, inputs.class_maps, corpus, options, self.text, inputs.induced
        )
        start.training, start.source = self._origin, source
        return corpus, TrainingState.start(start, corpus, options, trained=base is not None)

    def finish(self) -> Model:
        """Take the objective's last step, and write the model if there is an output."""
        options = self._options

        def last_step(model: Model) -> Model:
            return Objective.of(options).finish(model, self._corpus, self._counts)

        if self._adaptation:
            model = self._adaptation.finish(self._best, self._corpus, last_step)
        else:
            model = last_step(self._best)
        model.training = {
            **model.training,
            "rbmlm_version": rbmlm.__version__,
            "options": dataclasses.asdict(options) | {"learning_rate": options.rate},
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
            mark_path(self._output).unlink(missing_ok=True)
        return model
