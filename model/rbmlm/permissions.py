"""Owners and modes: which folders to trust, and who may read an output.

Caches are mapped and compiled code is run unchecked, so both are read only from folders that no
other user can write to. Windows has no owners or modes of this kind, and every folder passes there.
"""

import contextlib
import contextvars
import errno
import os
import shutil
import stat
from collections.abc import Container, Iterator
from pathlib import Path

USER: int = os.geteuid() if hasattr(os, "geteuid") else 0
WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH if os.name == "posix" else 0

_input_statuses = contextvars.ContextVar[tuple[os.stat_result, ...]]("inputs", default=())


class UntrustedError(PermissionError):
    """Another user can change a file or folder."""

    def __init__(self, path: Path) -> None:
        super().__init__(errno.EPERM, f"other users can write to {os.path.realpath(path)}")


def is_trusted(status: os.stat_result, owners: Container[int]) -> bool:
    """Say whether only one of `owners` (and root) can write to a file or folder."""
    return status.st_uid in owners and not status.st_mode & WRITABLE_BY_OTHERS


@contextlib.contextmanager
def trusted_folder(path: Path, owners: Container[int], mode: int | None = None) -> Iterator[Path]:
    """Yield a path to a folder that only one of `owners` can write to.

    A missing folder is made with `mode`, unless that is None. On Linux the path leads through a
    descriptor, so whoever can write to a parent cannot swap the folder after it was checked.
    Raises UntrustedError, or another OSError.
    """
    if mode is not None:
        path.mkdir(mode, parents=True, exist_ok=True)
    with contextlib.ExitStack() as held:
        folder = path
        if os.path.isdir("/proc/self/fd"):
            descriptor = os.open(os.path.join(path, ""), os.O_RDONLY)  # the slash demands a folder
            held.callback(os.close, descriptor)
            folder = Path(f"/proc/self/fd/{descriptor}")
        if not is_trusted(folder.stat(), owners):
            raise UntrustedError(path)
        yield folder


@contextlib.contextmanager
def own_folder(root: Path, *, create: bool = True) -> Iterator[Path]:
    """Yield this user's place in a cache folder: `root`, or `root/user-UID` if `root` is shared.

    Raises as `trusted_folder` does.
    """
    mode = 0o700 if create else None
    with contextlib.ExitStack() as held:
        try:
            folder = held.enter_context(trusted_folder(root, {USER}, mode))
        except UntrustedError:
            folder = held.enter_context(trusted_folder(root / f"user-{USER}", {USER}, mode))
        yield folder


def with_user_folders(root: Path) -> list[Path]:
    """Return a cache folder, and the folders that `own_folder` has made in it."""
    with contextlib.suppress(OSError):
        return [root, *sorted(each for each in root.glob("user-[0-9]*") if not each.is_symlink())]
    return []


@contextlib.contextmanager
def derived_from(*inputs: str | os.PathLike[str] | None) -> Iterator[None]:
    """Keep what `atomic_write` writes in this block from users who cannot read all the inputs.

    Inputs that are not regular files, such as pipes, restrict nothing.

    This is a context and not an argument, because the public writers between a job and its files
    (`write_model`, `FeatureWeights.write` and others) know nothing of its inputs, and a writer that
    failed to pass an argument on would leak in silence. It does not reach other threads or
    processes, so enter it in the one that writes.
    """
    statuses = [os.stat(path) for path in inputs if path and os.path.isfile(path)]
    before = _input_statuses.set((*_input_statuses.get(), *statuses))
    try:
        yield
    finally:
        _input_statuses.reset(before)


def copy_permissions(old: Path, new: Path) -> None:
    """Give a file the permissions of any that it replaces, less those that `derived_from` bars."""
    if old.exists():
        with contextlib.suppress(OSError):
            if hasattr(os, "chown"):
                os.chown(new, -1, old.stat().st_gid)
                os.chown(new, old.stat().st_uid, -1)  # only root may
        with contextlib.suppress(OSError):
            shutil.copystat(old, new)  # which copies access control lists too
        new.touch()
    status, hidden = new.stat(), 0
    for source in _input_statuses.get():
        if not source.st_mode & stat.S_IROTH:
            is_for_group = source.st_mode & stat.S_IRGRP and source.st_gid == status.st_gid
            hidden |= stat.S_IRWXO | (0 if is_for_group else stat.S_IRWXG)
    if status.st_mode & hidden:
        with contextlib.suppress(OSError):  # a disk may have no modes
            new.chmod(stat.S_IMODE(status.st_mode) & ~hidden)
