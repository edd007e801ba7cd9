"""Let runs share a folder of shards, with none spoiling or mixing with another's work.

    .shards/NAME.INPUT.RUN.SETTINGS/    for each shard, digests of its name and of what made it
    .shards/RUN, .shards/lock           locked while a run lasts, and while one changes this folder
    .unfinished/RUN/                    a run's scores, until it has written all its shards

A run is known by its inputs. The entries of `.shards` are empty folders, because datatrove and
others would read any file, even a hidden one, as a shard.
"""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import portalocker

from rbmlm.errors import InputError
from rbmlm.files import PathLike, is_same_file

_ORIGINS, _UNFINISHED = ".shards", ".unfinished"
_REMEDY = "delete it, or give -o another folder"


class _Origin(NamedTuple):
    name: str
    input: str
    run: str
    settings: str


def digest(*parts: object) -> str:
    """Return a short name that stands for some values."""
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:24]


def is_output_folder(path: PathLike) -> bool:
    """Say whether a run has written to a folder."""
    return os.path.isdir(origins := os.path.join(path, _ORIGINS)) and bool(os.listdir(origins))


@contextlib.contextmanager
def claimed(
    folder: Path, shards: Mapping[str, str], settings: object, *, is_whole: bool
) -> Iterator[Path]:
    """Reserve the names of a run's shards, and yield a folder for its unfinished work.

    That folder is removed if the block ends with no error.

    Args:
        folder: The output folder.
        shards: The input of each shard, by the shard's path in `folder`.
        settings: All else that decides what the shards hold.
        is_whole: Whether the run is to make all of `folder`, as when its input is a folder.

    Raises:
        InputError: If another run is at work on these shards, or a file would be lost or stale.
    """
    inputs = {name: os.path.realpath(path) for name, path in shards.items()}
    run, key = digest(sorted(inputs.items())), digest(settings)
    own = {name: _Origin(digest(name), digest(path), run, key) for name, path in inputs.items()}
    (origins := folder / _ORIGINS).mkdir(parents=True, exist_ok=True)
    state = folder / _UNFINISHED / run
    with contextlib.ExitStack() as running:
        with _locked(origins / "lock"):
            entries = (name.split(".") for name in os.listdir(origins))
            known = {
                each[0]: _Origin(*each) for each in entries if len(each) == len(_Origin._fields)
            }
            earlier_runs = {known[each.name].run for each in own.values() if each.name in known}
            try:
                for other in earlier_runs - {run}:
                    with _locked(origins / other, wait=False):
                        pass
                running.enter_context(_locked(origins / run, wait=False))
            except portalocker.AlreadyLocked:
                raise InputError(f"{folder}: another run is writing the same shards") from None
            _check_files(folder, own, known, earlier_runs, is_whole)
            for other in earlier_runs - {run}:
                shutil.rmtree(state.with_name(other), ignore_errors=True)
            for name, new in own.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                if old := known.get(new.name):
                    (origins / ".".join(old)).rename(origins / ".".join(new))
                else:
                    (origins / ".".join(new)).mkdir()
            state.mkdir(0o700, parents=True, exist_ok=True)
        yield state
        with _locked(origins / "lock"), contextlib.suppress(OSError):
            shutil.rmtree(state)
            state.parent.rmdir()  # which fails while it holds another run's work


def _check_files(
    folder: Path,
    own: Mapping[str, _Origin],
    known: Mapping[str, _Origin],
    earlier_runs: set[str],
    is_whole: bool,
) -> None:
    """Refuse to overwrite another input's shard, or to leave a stale one beside the new."""
    for name, new in own.items():
        if os.path.lexists(folder / name) and known.get(new.name, ())[1:2] != (new.input,):
            raise InputError(
                f"{folder / name}: exists, and was not made from this input; {_REMEDY}"
            )
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        if name in own or not (old := known.get(digest(name))):
            continue
        # Jobs of one shard each may differ, as when each language has its own model.
        is_unlike = len(own) > 1 and old.settings != next(iter(own.values())).settings
        if is_whole or is_unlike or old.run in earlier_runs:
            raise InputError(
                f"{path}: is an earlier run's shard, which this run would leave stale; {_REMEDY}"
            )


@contextlib.contextmanager
def _locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Hold a lock, whose file is gone afterwards. The system frees that of a killed process."""
    flags = portalocker.LOCK_EX if wait else portalocker.LOCK_EX | portalocker.LOCK_NB
    while True:
        with open(path, "ab") as file:
            try:
                portalocker.lock(file, flags)
            except portalocker.AlreadyLocked:
                raise
            except portalocker.LockException:
                pass  # some clusters' disks have no locks, and runs still keep their scores apart
            if is_same_file(path, file.fileno()):  # or its last holder has removed it
                try:
                    yield
                finally:
                    with contextlib.suppress(OSError):  # Windows cannot remove an open file
                        path.unlink()
                return
