"""Checkpoints: a run's whole state, stored in the model file's layout rather than the kernels'."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rbmlm.arrays import Tensors
from rbmlm.errors import InputError
from rbmlm.files import PathLike, is_stream
from rbmlm.model import Model
from rbmlm.storage.container import Container
from rbmlm.storage.model_file import MALFORMED, assemble_model, describe_model, model_tensors
from rbmlm.text.settings import TextSettings
from rbmlm_training.data.corpus import Corpus
from rbmlm_training.loop.state import Progress, TrainingState
from rbmlm_training.options import TrainingOptions
from rbmlm_training.parameters.packing import adagrad_sums, pack, viewed

CHECKPOINT_FILE = Container("checkpoint", version=6)

_logger = logging.getLogger("rbmlm")
_LEARNED = ("hidden_bias", ".weights", ".biases", ".projections")


def checkpoint_path(output: PathLike) -> Path:
    """Return where the run that makes `output` keeps its checkpoint."""
    return Path(f"{output}.checkpoint")


def marker_path(output: PathLike) -> Path:
    """Return the path of the empty file that marks the model at `output` as an earlier run's."""
    return Path(f"{output}.unfinished")


@contextlib.contextmanager
def marked_unfinished(output: PathLike | None) -> Iterator[None]:
    """Create `marker_path` for a run that replaces a model.

    It is removed here if the run fails, and by `Run.finish` if it succeeds. It stays if the run is
    interrupted or killed.
    """
    if not (output and os.path.isfile(output)) or is_stream(output) or marker_path(output).exists():
        yield
        return
    with contextlib.suppress(OSError):
        marker_path(output).touch()
    try:
        yield
    except Exception:
        marker_path(output).unlink(missing_ok=True)
        raise


def stopped_before_checkpoint(output: PathLike) -> bool:
    """Say whether a run has left neither a checkpoint nor its model."""
    has_finished = os.path.isfile(output) and not marker_path(output).exists()
    return not (has_finished or checkpoint_path(output).exists())


def stopped_run_error(path: Path) -> InputError:
    """Return the error for a new run that would replace the checkpoint or folder at `path`."""
    return InputError(
        f"{path}: holds the work of a run that has not finished. To continue it, add --resume "
        "to that run's command. To start afresh, delete it, or choose another output"
    )


def check_same_files(path: Path, stored: Mapping[str, int], given: Mapping[str, int]) -> None:
    """Raise `InputError` if `Inputs.file_checksums` differ from those stored at `path`."""
    for flag, checksum in stored.items():
        if given.get(flag) != checksum:
            raise InputError(
                f"{flag} cannot change: the run began with {'another' if checksum else 'none'}. "
                f"To start afresh, delete {path}"
            )


def allow_other_text(path: Path, text: TextSettings, is_older: bool) -> None:
    """Refuse text with another checksum, unless an older release may have cut it differently."""
    if not is_older or (text.has_whole_words and not text.tokenize):
        raise InputError(
            f"{path}: was made from other text; give the same corpus, --source, --valid, "
            "--corpus-weights, --field and --column. To start afresh, delete it"
        )
    _logger.warning("%s: is from an older release, which read other tokens; going on", path)


def write_checkpoint(
    path: Path,
    state: TrainingState,
    options: TrainingOptions,
    corpus: Corpus,
    file_checksums: Mapping[str, int],
) -> None:
    """Write atomically, so that killing the process leaves the previous checkpoint intact."""
    tensors = model_tensors(state.best) | {
        "chains": state.chains,
        "learning_direct": state.weights.ngrams,
    }
    averages = [("average.", state.average)] if options.average else []
    for prefix, weights in [("current.", state.weights), *averages]:
        for name, tensor in model_tensors(viewed(weights, state.best)).items():
            if name.endswith(_LEARNED):
                tensors[prefix + name] = tensor
    tensors |= {f"squares.{name}": sums for name, sums in adagrad_sums(state.weights).items()}
    description = {
        "model": describe_model(state.best),
        "options": dataclasses.asdict(options),
        "progress": dataclasses.asdict(state.progress),
        "corpus_checksum": corpus.checksum,
        "file_checksums": file_checksums,
    }
    CHECKPOINT_FILE.write(path, description, tensors)


@dataclass
class Checkpoint:
    """A checkpoint that has been read. `restore` needs the corpus, and can be called once."""

    path: Path
    options: TrainingOptions
    best: Model
    _description: dict[str, Any]
    _tensors: Tensors

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        """Read and check a checkpoint."""
        if not path.exists():
            raise InputError(
                f"{path}: there is no checkpoint to resume; leave out --resume to start afresh, "
                "or use --init to continue from a finished model"
            )
        description, tensors = CHECKPOINT_FILE.read(path)
        try:
            options = TrainingOptions(**description["options"])
            best = assemble_model(description["model"], tensors)
        except MALFORMED as error:
            raise CHECKPOINT_FILE.damaged(path, str(error)) from None
        return cls(path, options, best, description, tensors)

    def restore(self, corpus: Corpus, file_checksums: Mapping[str, int]) -> TrainingState:
        """Return the state, if these are the corpus and the other files that the run was on."""
        check_same_files(self.path, self._description.get("file_checksums", {}), file_checksums)
        progress = Progress(**self._description["progress"])
        if corpus.checksum != self._description["corpus_checksum"]:
            is_older = self._description["version"] < CHECKPOINT_FILE.version
            allow_other_text(self.path, self.best.text, is_older)
            progress.start_epoch()
        average = weights = pack(self._take("current."), corpus.words, 0.0)
        if self.options.average:
            average = pack(self._take("average."), corpus.words, 0.0)
        # Version 1 has no hashed n-gram weights, and one sum for each row.
        weights.ngrams[:] = self._tensors.get("learning_direct", weights.ngrams)
        for name, sums in adagrad_sums(weights).items():
            sums[:] = self._tensors.get(f"squares.{name}", 0.0)
        return TrainingState(self.best, weights, average, self._tensors["chains"].copy(), progress)

    def _take(self, prefix: str) -> Model:
        """Return one of the stored models, and release its tensors, since memory is at its peak."""
        tensors = {
            name: self._tensors.pop(prefix + name, tensor)
            for name, tensor in model_tensors(self.best).items()
        }
        return assemble_model(self._description["model"], tensors)
