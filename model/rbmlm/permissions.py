"""Find folders whose contents no other user can have written.

Caches are mapped and compiled code is run as it is found, so both are read only from such folders.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Container, Iterator
from pathlib import Path

WRITABLE_BY_OTHERS = stat.S_IWGRP | stat.S_IWOTH


class UntrustedError(PermissionError):
    """Another user can change a file or folder."""

    def __init__(self, path: Path) -> None:
        super().__init__(errno.EPERM, f"other users can write to {os.path.realpath(path)}")


def is_trusted(status: os.stat_result, owners: Container[int]) -> bool:
    """Say whether only one of `owners` (and root) can write to a file or folder."""
    return status.st_uid in owners and not status.st_mode & WRITABLE_BY_OTHERS


@contextlib.contextmanager
def trusted_folder(path: Path, owners: Container[int], mode: int | None) -> Iterator[Path]:
    """Yield a path to a folder that only one of `owners` can write to.

    A missing folder is made with `mode`, unless that is None. On Linux the path leads through a
    descriptor, so whoever can write to a parent cannot swap the folder after it was checked.
    Raises UntrustedError, or another OSError.
    """
    if mode is not None:
        path.mkdir(mode, parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if not is_trusted(os.fstat(descriptor), owners):
            raise UntrustedError(path)
        pinned = Path(f"/proc/self/fd/{descriptor}")
        yield pinned if pinned.is_dir() else path
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def own_folder(root: Path, *, create: bool = True) -> Iterator[Path]:
    """Yield this user's place in a cache folder: `root`, or `root/user-UID` if `root` is shared.

    Raises as `trusted_folder` does.
    """
    user, mode = os.geteuid(), 0o700 if create else None
    with contextlib.ExitStack() as held:
        try:
            folder = held.enter_context(trusted_folder(root, {user}, mode))
        except UntrustedError:
            folder = held.enter_context(trusted_folder(root / f"user-{user}", {user}, mode))
        yield folder


def with_user_folders(root: Path) -> list[Path]:
    """Return a cache folder, and the folders that `own_folder` has made in it."""
    with contextlib.suppress(OSError):
        return [root, *sorted(each for each in root.glob("user-[0-9]*") if not each.is_symlink())]
    return []
