"""The folder of caches: one for each model hash, built once and shared by a user's processes.

Beside each cache is a lock file. The builder locks it. Its content is the model's path, and its
modification time is that of the last use.
"""

import contextlib
import logging
import os
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import lmdb
import portalocker

from rbmlm.arrays import Tensors
from rbmlm.files import renamed_when_whole
from rbmlm.forking import NO_FORK, at_fork
from rbmlm.permissions import own_folder
from rbmlm.storage.lmdb_file import CACHE_VERSION, open_arrays, write_arrays
from rbmlm.storage.pruning import tidy_caches

_logger = logging.getLogger("rbmlm")

_build_locks = weakref.WeakSet[BinaryIO]()


def _close_build_locks() -> None:
    """A forked child's copy of the descriptor would keep the lock after the build has ended."""
    for lock in _build_locks:
        lock.close()


at_fork(after_in_child=_close_build_locks)


def cache_path(folder: Path, model_hash: str) -> Path:
    """Return where a model's cache is, in a folder that `own_folder` gave."""
    return folder / f"{model_hash}.v{CACHE_VERSION}.lmdb"


@contextlib.contextmanager
def _building(path: Path, source: Path) -> Iterator[None]:
    """Let one process build at a time. The system frees the lock of one that is killed."""
    while True:
        with contextlib.ExitStack() as held:
            with NO_FORK:
                _build_locks.add(lock := held.enter_context(_open_lock(path)))
            portalocker.lock(lock, portalocker.LockFlags.EXCLUSIVE)
            if os.fstat(lock.fileno()).st_nlink:  # or it was pruned while this process waited
                _note_use(lock, source)
                yield
                return


def _open_lock(path: Path) -> BinaryIO:
    descriptor = os.open(path.with_suffix(".lock"), os.O_WRONLY | os.O_CREAT, 0o600)
    return open(descriptor, "wb", buffering=0)


def _note_use(lock: BinaryIO, source: Path) -> None:
    """Write the model's path, which also sets the time. The cache's own time must not change."""
    lock.truncate(lock.write(os.fsencode(source)))


def cached_arrays(
    folder: Path, model_hash: str, build: Callable[[], Tensors], source: Path
) -> Tensors:
    """Map a model's cache, building it if need be. Without a usable disk, build it in memory.

    `source` is the model's file. Caches that are no longer needed are removed.
    """
    built = None
    try:
        with own_folder(folder) as own:
            path = cache_path(own, model_hash)
            if mapped := open_arrays(path, model_hash):
                with contextlib.suppress(OSError), _open_lock(path) as lock:
                    _note_use(lock, source)
                return mapped
            with _building(path, source):
                if mapped := open_arrays(path, model_hash):
                    return mapped
                _logger.debug("building the cache of %s in %s", source, folder)
                built = build()
                with renamed_when_whole(path) as file:
                    write_arrays(file, model_hash, built)
                return open_arrays(path, model_hash) or built
    except (OSError, lmdb.Error, portalocker.LockException) as error:
        _logger.warning(
            "cannot write a cache in %s (%s), so this process keeps its own copy in memory; "
            "choose another folder with --cache-dir or RBMLM_CACHE_DIR",
            folder,
            getattr(error, "strerror", None) or error,
        )
        return built or build()
    finally:
        tidy_caches(folder)
