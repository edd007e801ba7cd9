"""Train an ensemble: several different models of one text, in one folder."""

import contextlib
import json
import logging
import os
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rbmlm.errors import InputError, ModelError, RbmlmError
from rbmlm.files import PathLike, atomic_write
from rbmlm.permissions import copy_permissions, derived_from
from rbmlm.plotting import check_plot
from rbmlm.storage.ensemble_folder import (
    LIST_NAME,
    UNFINISHED,
    member_path,
    member_paths,
    write_members,
)
from rbmlm_training.data.inputs import InputFiles, Inputs, Paths
from rbmlm_training.data.languages import with_language_rules
from rbmlm_training.data.pieces import with_units
from rbmlm_training.loop.checkpoint import (
    allow_other_text,
    check_same_files,
    checkpoint_path,
    stopped_run_error,
)
from rbmlm_training.loop.engine import Engine
from rbmlm_training.loop.fitting import Run
from rbmlm_training.loop.settings import (
    FREE_ON_RESUME,
    normalize_settings,
    split_settings,
    without_same_language,
)
from rbmlm_training.options import flag
from rbmlm_training.registry import DEFAULT_OBJECTIVE, SOURCE_OBJECTIVE, foreign_options

_logger = logging.getLogger("rbmlm")

_SOURCE_MEMBER = "source"
_MEMBERS: dict[str, dict[str, Any]] = {
    "default": {"objective": DEFAULT_OBJECTIVE},
    "forward": {"objective": "likelihood"},
    "backward": {"objective": "likelihood", "backward": True},
    _SOURCE_MEMBER: {"objective": SOURCE_OBJECTIVE},
}
_PLAN_NAME, _PLAN_VERSION = "run.json", 3


def train_ensemble(
    corpus: Paths,
    output: PathLike,
    *,
    resume: bool = False,
    threads: int | None = None,
    encoding: str = "utf-8",
    work_dir: PathLike | None = None,
    log: PathLike | None = None,
    plot: PathLike | None = None,
    progress: bool = False,
    corpus_weights: Sequence[float] | None = None,
    skip_bad_bytes: bool = False,
    **settings: Any,
) -> dict[str, Path]:
    """Train a sentence model, and a forward and a backward likelihood model, into one folder.

    With `source=`, a fourth member reads the source. The sentence model is named "default".
    Each member is the model that `train` would make. An ensemble that is already in the folder
    stays intact until the new one is complete.

    Args:
        corpus: One or more text files, with a sentence on each line.
        output: The folder for the ensemble.
        resume: Continue a stopped run, and keep its finished members.
        threads: How many threads to use. By default, one for each usable core.
        encoding: The encoding of text files that have no byte order mark.
        work_dir: The folder for the encoded corpus, which takes 4 bytes a word.
        log: The name for each member's log: `log.jsonl` gives `log.forward.jsonl`, and so on.
        plot: The name for each member's learning curve, likewise.
        progress: Show progress bars on standard error.
        corpus_weights: How much a sentence of each corpus counts. Only the ratios matter.
        skip_bad_bytes: Leave out bytes that are not valid in the encoding, rather than fail.
        **settings: The `**settings` of `train`, except `objective` and `backward`. Also its
            arguments about input files: `valid`, `class_files`, `vocab`, `source`, `valid_source`,
            `alignments`, `source_language`, `field`, `column`, `source_field`, `source_column`,
            `delimiter`, `header`, `as_is` and `skip_bad_lines`.

    Returns:
        Each member's file, by its name.

    Raises:
        InputError: If a file or a setting cannot be used, or the folder holds a stopped run's work
            and `resume` is not set.
        ModelError: If the stopped run's files are damaged, or are from a newer release.
        RbmlmError: If training diverges, or a file cannot be written.
    """
    files, settings = InputFiles.among(
        normalize_settings(settings),
        corpus=corpus,
        corpus_weights=corpus_weights,
        encoding=encoding,
        skip_bad_bytes=skip_bad_bytes,
    )
    if fixed := {"objective", "backward"} & set(settings):
        raise InputError(f"--ensemble sets each member's {flag(min(fixed))}; leave it out")
    if plot:
        check_plot(plot)
    folder = Path(output)
    names = [name for name in _MEMBERS if files.source or name != _SOURCE_MEMBER]
    files.check([log, plot])
    reports = [_file_of(name, path) for name in names for path in (log, plot)]
    files.check(reports)
    for path in files.paths:
        if Path(path).resolve().is_relative_to(folder.resolve() / UNFINISHED):
            raise InputError(f"{path}: is in the folder {UNFINISHED}, which the run removes")
    before = _earlier_plan(folder, resume)
    if before:
        settings = _resumed_settings(settings, before["settings"])
    else:
        _check_no_other_models(folder, names)
        settings = with_units(with_language_rules(settings), files)
    text = split_settings(settings)[1]
    with derived_from(*files.paths), _staging_folder(folder) as staging:
        files.check([*(member_path(folder, name) for name in names), folder / LIST_NAME, *reports])
        inputs = Inputs.read(files, files.reading(text, threads, work_dir or staging, progress))
        plan = _checked_plan(staging, before, settings, inputs)
        _write_plan(staging, plan)
        # The source member goes first, so that an error in the alignments is found early.
        for number, name in enumerate(reversed(names), 1):
            path = member_path(staging, name)
            _logger.info("member %d of %d: %s", number, len(names), name)
            if path.exists() or plan["trained"]:
                continue
            own = inputs.copy(with_source=name == _SOURCE_MEMBER)
            chosen, resumes = _settings_of(name, settings), checkpoint_path(path).exists()
            run = Run(own.files, path, chosen, resume=resumes)
            run.learn(own, Engine(), _file_of(name, log), _file_of(name, plot))
            run.finish()
            del run, own  # or two models would be in memory at once
        _write_plan(staging, plan | {"trained": True})
        _publish(folder, names)
    return {name: member_path(folder, name) for name in names}


def _publish(folder: Path, names: Sequence[str]) -> None:
    """Move the members from the staging folder into `folder`. A stopped run may have moved some."""
    staging = folder / UNFINISHED
    # So that no reader opens a mix of old and new members.
    (folder / LIST_NAME).unlink(missing_ok=True)
    for name in names:
        if member_path(staging, name).exists():
            copy_permissions(member_path(folder, name), member_path(staging, name))
            os.replace(member_path(staging, name), member_path(folder, name))
    write_members(folder, names)
    shutil.rmtree(staging)


def _check_no_other_models(folder: Path, names: Sequence[str]) -> None:
    """Refuse to replace a file that has a member's name, but is not in the folder's ensemble."""
    members = member_paths(folder) if (folder / LIST_NAME).exists() else {}
    for name in names:
        if name not in members and (path := member_path(folder, name)).exists():
            raise InputError(
                f"{path}: is not a member of an ensemble, and would be replaced by one; move it, "
                "or choose another output"
            )


def _settings_of(member: str, given: Mapping[str, Any]) -> dict[str, Any]:
    foreign = foreign_options(_MEMBERS[member]["objective"])
    return {name: value for name, value in given.items() if name not in foreign} | _MEMBERS[member]


def _file_of(member: str, path: PathLike | None) -> Path | None:
    """Return `log.forward.jsonl` for `log.jsonl`."""
    return Path(path).with_stem(f"{Path(path).stem}.{member}") if path else None


@contextlib.contextmanager
def _staging_folder(folder: Path) -> Iterator[Path]:
    """Yield the folder for unfinished members. Afterwards, remove new folders that are empty."""
    staging = folder / UNFINISHED
    made = [each for each in (staging, folder) if not each.exists()]
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is a file, and --ensemble writes a folder")
    try:
        for each in reversed(made):
            each.mkdir()
        yield staging
    except OSError as error:
        raise RbmlmError(f"{folder}: cannot write: {error.strerror or error}") from None
    finally:
        for each in made:
            with contextlib.suppress(OSError):
                each.rmdir()


def _earlier_plan(folder: Path, resume: bool) -> dict[str, Any] | None:
    """Return the settings and checksums of the run to resume, or None to start afresh.

    A run that stopped while it was reading its text has written none.
    """
    path = folder / UNFINISHED / _PLAN_NAME
    has_files = any(each != path for each in path.parent.glob("[!.]*"))
    if not os.path.exists(path):
        if has_files:
            raise InputError(
                f"{path.parent}: has files, but no {_PLAN_NAME} to resume from, and the run would "
                "remove it; move or delete it, or choose another output"
            )
        if resume and (folder / LIST_NAME).exists() and not path.parent.exists():
            raise InputError(f"{folder}: is finished, so there is nothing to resume")
        return None
    if not resume:
        if has_files:
            raise stopped_run_error(path.parent)
        return None
    try:
        plan = json.loads(path.read_bytes())
        if plan["version"] > _PLAN_VERSION:
            raise ModelError(f"{path}: is from a newer release; upgrade rbmlm")
        return {
            "version": plan["version"],
            "settings": dict(plan["settings"]),
            "checksum": plan["checksum"],
            "file_checksums": dict(plan.get("file_checksums", {})),
            "trained": bool(plan.get("trained")),
        }
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ModelError(
            f"{path}: is damaged ({error}); to start afresh, delete {path.parent}"
        ) from None


def _resumed_settings(given: Mapping[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    given = without_same_language(given, before)
    for name, value in json.loads(json.dumps(given)).items():
        if name not in FREE_ON_RESUME and value != before.get(name):
            raise InputError(
                f"{flag(name)} cannot change: the run began with {before.get(name, 'none given')}"
            )
    # A run that began without a text setting of new models must continue without it.
    lacking = {"plain_typography": False} | (
        {"keep_tokens": False} if before.get("tokenize") else {}
    )
    return lacking | before | dict(given)


def _checked_plan(
    staging: Path, before: dict[str, Any] | None, settings: Mapping[str, Any], inputs: Inputs
) -> dict[str, Any]:
    """Return what a later run needs to resume this one. Refuse inputs that differ from `before`."""
    checksum = _checksum(inputs)
    if before:
        if before["checksum"] != checksum:
            allow_other_text(staging, inputs.target.text, before["version"] < _PLAN_VERSION)
        check_same_files(staging, before["file_checksums"], inputs.file_checksums)
    return {
        "version": _PLAN_VERSION,
        "settings": settings,
        "checksum": checksum,
        "file_checksums": inputs.file_checksums,
        "trained": bool(before and before["trained"]),  # only moving the members is left
    }


def _write_plan(staging: Path, plan: Mapping[str, Any]) -> None:
    with atomic_write(staging / _PLAN_NAME) as file:
        file.write(json.dumps(plan).encode())


def _checksum(inputs: Inputs) -> int:
    checksum = 0
    for side in filter(None, (inputs.target, inputs.source)):
        text = side.numbered
        checksum = zlib.crc32(text.tokens.data, checksum)
        checksum = zlib.crc32(json.dumps([text.spellings, text.repeats]).encode(), checksum)
    return checksum
