"""List the models' caches and the compiled kernels in a folder, and remove old ones."""

import contextlib
import os
import re
import shutil
import stat
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import portalocker

from rbmlm.forking import NO_FORK
from rbmlm.kernels.compiler.disk_cache import source_version
from rbmlm.permissions import USER, trusted_folder, with_user_folders
from rbmlm.storage.lmdb_file import CACHE_VERSION

MAX_KEPT_CACHES = 16  # enough for three ensembles that take turns
_STALE_KERNEL_DAYS = 30
_CACHE_FILE = re.compile(r"[0-9a-f]{64}\.v\d+\.(lmdb|partial|lock)")
_KERNEL_FOLDER = re.compile(r"(rbmlm\w*)-[0-9a-f]{16}")
_DAY = 86_400
_MAX_PATH_BYTES = 4096


@dataclass(frozen=True)
class CacheEntry:
    """One model's cache, or what a failed build left of it."""

    path: Path
    model_hash: str
    model: str  # the file that it was last opened for, if that is known
    owner: int
    size: int
    idle_days: float  # since it was last opened

    @property
    def in_use(self) -> bool:
        """Whether a process maps or builds it, or may do so on a disk that cannot tell."""
        with self._locked() as is_free:
            return not is_free

    def remove(self) -> None:
        """Delete the files, unless they are in use."""
        with self._locked() as is_free:
            if is_free:
                self.path.unlink(missing_ok=True)
                if not self.path.with_suffix(".lmdb").exists():
                    self.path.with_suffix(".lock").unlink(missing_ok=True)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[bool]:
        flags = portalocker.LockFlags.EXCLUSIVE | portalocker.LockFlags.NON_BLOCKING
        with NO_FORK, contextlib.ExitStack() as held:
            is_free = True
            try:
                for path in filter(Path.is_file, {self.path, self.path.with_suffix(".lock")}):
                    portalocker.lock(held.enter_context(open(path, "rb")), flags)
            except (OSError, portalocker.LockException):
                is_free = False
            yield is_free


def list_caches(root: Path) -> Iterator[CacheEntry]:
    """Yield the caches that this user can read in a cache folder."""
    now = time.time()  # one time for all, so that their order is that of their use
    for path, status in _cache_files(root):
        lock = path.with_suffix(".lock")
        if path == lock and any(path.with_suffix(end).exists() for end in (".lmdb", ".partial")):
            continue
        with contextlib.suppress(OSError):
            model, used = b"", status
            if lock.is_file():
                with open(lock, "rb") as file:
                    model, used = file.read(_MAX_PATH_BYTES), lock.stat()
            idle_days = min(_idle_days(status, now), _idle_days(used, now))
            yield CacheEntry(
                path, path.name[:64], os.fsdecode(model), status.st_uid, status.st_size, idle_days
            )


def _cache_files(root: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Files with other names are never looked at."""
    for folder in with_user_folders(root):
        for path in sorted(folder.glob("*.v*.*")):
            with contextlib.suppress(OSError):
                if _CACHE_FILE.fullmatch(path.name) and stat.S_ISREG(path.lstat().st_mode):
                    yield path, path.lstat()


def tidy_caches(root: Path) -> None:
    """Remove this user's caches and kernels that are no longer needed. It raises no OSError.

    A cache that is in use always stays. So do the last used `MAX_KEPT_CACHES`, counting only the
    newest cache of each model file that still exists.
    """
    with contextlib.suppress(OSError):
        for entry in _surplus(each for each in list_caches(root) if each.owner == USER):
            entry.remove()
        for folder in with_user_folders(root):
            with contextlib.suppress(OSError), trusted_folder(folder / "kernels", {USER}) as own:
                for kernels in list_old_kernels(own, _STALE_KERNEL_DAYS):
                    kernels.remove()


def _surplus(entries: Iterable[CacheEntry]) -> Iterator[CacheEntry]:
    kept: set[str] = set()
    for entry in sorted(entries, key=lambda entry: entry.idle_days):
        model = entry.model or entry.model_hash
        is_gone = entry.model and not os.path.exists(entry.model)
        is_usable = entry.path.name.endswith(f".v{CACHE_VERSION}.lmdb")
        if not is_usable or is_gone or model in kept or len(kept) >= MAX_KEPT_CACHES:
            yield entry
        else:
            kept.add(model)


@dataclass(frozen=True)
class OldKernels:
    """What another version of rbmlm compiled. That version may still be installed elsewhere."""

    path: Path
    size: int
    idle_days: float  # since it was last loaded

    def remove(self) -> None:
        """Delete it. A version that still needs it compiles it again."""
        shutil.rmtree(self.path)


def list_old_kernels(folder: Path, min_idle_days: float = 0) -> Iterator[OldKernels]:
    """Yield the folder's kernels that this installation cannot use."""
    for path in sorted(folder.glob("rbmlm*")):
        with contextlib.suppress(OSError):
            idle_days = _idle_days(path.stat(), time.time())
            match = _KERNEL_FOLDER.fullmatch(path.name)
            if match and idle_days >= min_idle_days and path.name != source_version(match[1]):
                files = filter(Path.is_file, path.rglob("*"))
                yield OldKernels(path, sum(each.stat().st_size for each in files), idle_days)


def _idle_days(status: os.stat_result, now: float) -> float:
    return max(0.0, now - status.st_mtime) / _DAY
