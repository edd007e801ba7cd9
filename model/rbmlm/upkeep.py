"""List the caches in a folder, and remove old ones."""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_CACHE_FILE = re.compile(r"([0-9a-f]{64})\.v\d+\.(lmdb|partial)")
_DAY = 86_400


@dataclass(frozen=True)
class CacheEntry:
    """One model's cache, or what a killed build left of it."""

    path: Path
    model_hash: str
    model: str  # the file that it was built from
    size: int
    idle_days: float  # since it was last opened
    in_use: bool

    def remove(self) -> None:
        """Delete the files. A process that has them open is not disturbed."""
        self.path.unlink(missing_ok=True)
        self.path.with_suffix(".lock").unlink(missing_ok=True)


def list_caches(folder: Path) -> Iterator[CacheEntry]:
    """Yield the folder's caches. Other files are never looked at."""
    for path in sorted(folder.glob("*.v*.*")):
        if match := _CACHE_FILE.fullmatch(path.name):
            with contextlib.suppress(FileNotFoundError):
                status, lock = path.stat(), path.with_suffix(".lock")
                model = lock.read_bytes().decode(errors="replace") if lock.exists() else ""
                idle = max(0.0, time.time() - status.st_mtime) / _DAY
                yield CacheEntry(
                    path,
                    match[1],
                    model,
                    status.st_size,
                    idle,
                    _is_locked(path) or _is_locked(lock),
                )


def _is_locked(path: Path) -> bool:
    if not os.path.exists(path):
        return False
    with open(path, "rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
