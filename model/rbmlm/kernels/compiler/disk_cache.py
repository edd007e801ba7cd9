"""Where numba's cache keeps the compiled kernels. This module does not load numba.

numba notices a change only in a kernel's own file, not in the functions it calls. So the kernels
of a package live in a folder that is named by a hash of all the source that they could use.
numba runs what it finds there, so a folder that other users can write to is skipped.
"""

import contextlib
import functools
import hashlib
import importlib.util
import itertools
import logging
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from rbmlm.files import default_cache_dir
from rbmlm.permissions import USER, WRITABLE_BY_OTHERS, UntrustedError, own_folder, trusted_folder

_logger = logging.getLogger("rbmlm")


def chosen_kernel_dirs() -> list[Path]:
    """Return `$RBMLM_KERNEL_DIR`, if it is set. It comes before the cache folder's `kernels/`."""
    return [Path(chosen)] if (chosen := os.environ.get("RBMLM_KERNEL_DIR")) else []


@functools.cache
def source_version(package: str) -> str:
    """Return the name of the folder for a package's kernels, as its source and rbmlm's are now."""
    digest = hashlib.sha256()
    for spec in map(importlib.util.find_spec, sorted({"rbmlm", package})):
        for root in (spec and spec.submodule_search_locations) or ():
            for source in sorted(Path(root).rglob("*.py")):
                digest.update(source.read_bytes())
    return f"{package}-{digest.hexdigest()[:16]}"


@contextlib.contextmanager
def kernel_folder(package: str, variant: str) -> Iterator[Path | None]:
    """Yield a folder that has a compiled variant of a kernel, or else one that can take it.

    Only this user, root, or the owner of rbmlm's source can have written it. With no such folder,
    yield None.
    """
    for create, root in itertools.product((False, True), [*chosen_kernel_dirs(), None]):
        with contextlib.ExitStack() as held:
            try:
                folder = _open_variant(held, root, source_version(package), variant, create)
            except OSError as error:
                if isinstance(error, UntrustedError):
                    _warn_once(root or default_cache_dir())
                continue
            yield folder
            _publish(folder)
            return
    yield None


def _open_variant(
    held: contextlib.ExitStack, root: Path | None, version: str, variant: str, create: bool
) -> Path:
    owners = {USER, 0, os.stat(__file__).st_uid}

    def enter(path: Path, mode: int) -> Path:
        return held.enter_context(trusted_folder(path, owners, mode if create else None))

    root = root or held.enter_context(own_folder(default_cache_dir(), create=create)) / "kernels"
    parent = enter(enter(root, 0o755) / version, 0o755)
    # numba makes its files by the umask, so the folder is private until `_publish` has run.
    folder = enter(parent / variant, 0o700)
    is_open = folder.stat().st_mode & (stat.S_IXGRP | stat.S_IXOTH)
    for file in folder.iterdir():
        status = file.lstat()
        if status.st_uid not in owners or (is_open and status.st_mode & WRITABLE_BY_OTHERS):
            raise UntrustedError(file)
    with contextlib.suppress(OSError):
        os.utime(parent)  # tells pruning that this version is still used
    return folder


def _publish(folder: Path) -> None:
    """Let other users read the kernels, as a container's user reads those that root compiled."""
    with contextlib.suppress(OSError):  # a read-only folder, or another user's
        for file in folder.iterdir():
            file.chmod(file.stat().st_mode & ~WRITABLE_BY_OTHERS)
        folder.chmod(0o755)


@functools.cache
def _warn_once(root: Path) -> None:
    _logger.warning(
        "other users can write to the compiled code in %s, so it is not loaded; name a folder "
        "that only you can write to in RBMLM_KERNEL_DIR",
        root,
    )
