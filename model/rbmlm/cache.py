"""The folder of caches: one for each model hash, built once and shared by every process."""

import contextlib
import fcntl
import logging
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import lmdb

from rbmlm.cachefile import CACHE_VERSION, open_arrays, write_arrays
from rbmlm.container import Tensors

_logger = logging.getLogger("rbmlm")


def cache_path(folder: Path, model_hash: str) -> Path:
    """Return where a model's cache is."""
    return folder / f"{model_hash}.v{CACHE_VERSION}.lmdb"


@contextlib.contextmanager
def _building(path: Path, source: Path) -> Iterator[None]:
    """Let one process build at a time. The kernel frees the lock of one that is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.ftruncate(descriptor, 0)
        os.write(descriptor, os.fsencode(source))  # for `rbmlm cache` to show
        yield
    finally:
        os.close(descriptor)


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
    except (OSError, lmdb.Error) as error:
        _logger.warning(
            "cannot write a cache in %s (%s), so this process keeps its own copy in memory; "
            "choose another folder with --cache-dir or RBMLM_CACHE_DIR",
            folder,
            getattr(error, "strerror", None) or error,
        )
        return built or build()
