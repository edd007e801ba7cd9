"""The folder of caches: one for each model hash, built once and shared by every process."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import lmdb
import portalocker

from rbmlm.arrays import Tensors
from rbmlm.storage.lmdb_file import CACHE_VERSION, open_arrays, write_arrays

_logger = logging.getLogger("rbmlm")


def cache_path(folder: Path, model_hash: str) -> Path:
    """Return where a model's cache is."""
    return folder / f"{model_hash}.v{CACHE_VERSION}.lmdb"


@contextlib.contextmanager
def _building(path: Path, source: Path) -> Iterator[None]:
    """Let one process build at a time. The system frees the lock of one that is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_suffix(".lock"), "ab", buffering=0) as lock:
        portalocker.lock(lock, portalocker.LockFlags.EXCLUSIVE)
        lock.truncate(0)
        lock.write(os.fsencode(source))  # for `rbmlm cache` to show
        yield


def cached_arrays(
    folder: Path, model_hash: str, build: Callable[[], Tensors], source: Path
) -> Tensors:
    """Map a model's cache, building it if need be. Without a usable disk, build it in memory."""
    path = cache_path(folder, model_hash)
    if mapped := open_arrays(path, model_hash):
        return mapped
    built = None
    try:
        with _building(path, source):
            if mapped := open_arrays(path, model_hash):
                return mapped
            _logger.debug("building the cache %s", path)
            built = build()
            partial = path.with_suffix(".partial")
            try:
                partial.unlink(missing_ok=True)
                write_arrays(partial, model_hash, built)
                os.replace(partial, path)
            finally:
                partial.unlink(missing_ok=True)
        return open_arrays(path, model_hash) or built
    except (OSError, lmdb.Error, portalocker.LockException) as error:
        _logger.warning(
            "cannot write a cache in %s (%s), so this process keeps its own copy in memory; "
            "choose another folder with --cache-dir or RBMLM_CACHE_DIR",
            folder,
            getattr(error, "strerror", None) or error,
        )
        return built or build()
