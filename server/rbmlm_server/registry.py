"""The named models of a server, and their replacement while it runs."""

import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from rbmlm.errors import InputError, RbmlmError
from rbmlm.files import PathLike, default_cache_dir
from rbmlm.scoring.local_scorer import LocalScorer, load
from rbmlm.scoring.warm_up import warm_up
from rbmlm.storage.ensemble_folder import member_paths
from rbmlm.storage.pruning import tidy_caches

_logger = logging.getLogger("rbmlm")

_CACHE_POLL_SECONDS = 0.5  # whatever `poll` is, since a cache's writer is held up only so long
_TIDY_SECONDS = 2.0  # a replaced model's cache is free only when its last call has ended
_REBUILD_PAUSE_SECONDS = 2.0  # after a rebuild that failed
_COPIES_IN_LOADING = 4  # of a file's size: its arrays, the folded rows and the cache's pages
_COMPILER_BYTES = 64 << 20  # a new shape needs new kernels


class UnknownNameError(RbmlmError):
    """No model has the name."""


class UnknownHashError(RbmlmError):
    """The model does not have the pinned hash, and did not within the grace period."""


class RebuildingError(RbmlmError):
    """The model's cache was written to, and is being built again. A later call may succeed."""


@dataclass
class _Entry:
    path: PathLike
    stamp: object  # the identity, size and time of the file that was last loaded or refused
    current: LocalScorer
    # Replaced, never changed in place, so calls read it without a lock.
    retired: dict[str, tuple[LocalScorer, float]] = field(default_factory=dict)
    failures: int = 0
    next_rebuild: float = 0.0


def _stamp(path: PathLike) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _member_files(
    models: Mapping[str, PathLike],
) -> tuple[dict[str, PathLike], dict[str, list[str]]]:
    """Return each model's file, a member's under NAME.MEMBER; and each ensemble's members."""
    files: dict[str, PathLike] = {}
    members = {}
    for name, path in models.items():
        if not os.path.isdir(path):
            files[name] = path
            continue
        own = {f"{name}.{member}": file for member, file in member_paths(path).items()}
        if taken := own.keys() & models.keys():
            raise InputError(f"two models are named {min(taken)}; write NAME=FILE")
        files |= own
        members[name] = list(own)
    return files, members


class Registry:
    """The first model is the default. A thread looks for changed files every `poll` seconds.

    It also moves a model off a cache file that someone writes to, where it can before they do,
    and removes the caches of replaced models.
    """

    def __init__(
        self, models: Mapping[str, PathLike], cache_dir: PathLike | None, grace: float, poll: float
    ) -> None:
        self._cache_dir = Path(os.path.abspath(cache_dir or default_cache_dir()))
        self._grace, self._poll = grace, poll
        self.loading_bytes = 0  # the memory that reading a model may take just now
        files, self._members = _member_files(models)
        self._entries = {
            name: _Entry(path, _stamp(path), self._load(path)) for name, path in files.items()
        }
        self._default = next(iter(models))
        self._wake = threading.Event()
        self._forced = self._closed = False
        threading.Thread(target=self._watch, name="models", daemon=True).start()

    def _load(self, path: PathLike) -> LocalScorer:
        with self._loading(path):
            scorer = load(path, self._cache_dir)
            warm_up(scorer.engine.folded)
        return scorer

    @contextlib.contextmanager
    def _loading(self, path: PathLike) -> Iterator[None]:
        with contextlib.suppress(OSError):  # reading it will say what is wrong
            self.loading_bytes = _COMPILER_BYTES + _COPIES_IN_LOADING * os.path.getsize(path)
        try:
            yield
        finally:
            self.loading_bytes = 0

    def find(self, name: str, model_hash: str) -> tuple[str, LocalScorer]:
        """Return the model that a request asks for, and its name. Never waits."""
        name = next(iter(self.members(name)), name or self._default)
        if (entry := self._entries.get(name)) is None:
            raise UnknownNameError(
                f"no model is named {name[:100]!r}; this server has {', '.join(self._entries)}"
            )
        current = entry.current
        if not model_hash or model_hash == current.info.hash:
            return name, self._sound(current)
        if (old := entry.retired.get(model_hash)) and time.monotonic() < old[1]:
            return name, self._sound(old[0])
        self._wake.set()  # another server may have seen a new file first
        raise UnknownHashError(
            f"the model's hash is {current.info.hash}, not the pinned {model_hash[:64]!r}"
        )

    def _sound(self, scorer: LocalScorer) -> LocalScorer:
        if scorer.engine.cache_has_changed():
            self._wake.set()
            raise RebuildingError("the model's cache was changed, and is being rebuilt; try again")
        return scorer

    def members(self, name: str) -> Sequence[str]:
        """Return the names of an ensemble's members, or none if the name is not an ensemble's."""
        return self._members.get(name or self._default, ())

    def describe(self) -> Iterator[tuple[str, str, int]]:
        """Yield each model's name, hash and number of failed reloads."""
        for name, entry in self._entries.items():
            yield name, entry.current.info.hash, entry.failures

    def reload(self) -> None:
        """Read every model's file again soon, whether or not it looks changed."""
        self._forced = True
        self._wake.set()

    def close(self) -> None:
        """Stop watching."""
        self._closed = True
        self._wake.set()

    def _watch(self) -> None:
        next_look, next_tidy = time.monotonic() + self._poll, time.monotonic() + _TIDY_SECONDS
        while True:
            woken = self._wake.wait(min(self._poll or math.inf, _CACHE_POLL_SECONDS))
            self._wake.clear()
            forced, self._forced = self._forced, False
            if look := self._poll and (woken or time.monotonic() >= next_look):
                next_look = time.monotonic() + self._poll
            for name, entry in self._entries.items():
                if self._closed:
                    return
                if forced or (look and _stamp(entry.path) != entry.stamp):
                    self._refresh(name, entry)
                self._tend_caches(name, entry)
            if time.monotonic() >= next_tidy:
                next_tidy = time.monotonic() + _TIDY_SECONDS
                tidy_caches(self._cache_dir)

    def _tend_caches(self, name: str, entry: _Entry) -> None:
        """Replace caches that are written to. Drop the retired models that are expired or lost."""
        now = time.monotonic()
        if now >= entry.next_rebuild and entry.current.engine.cache_has_changed():
            self._refresh(name, entry)
            entry.next_rebuild = time.monotonic() + _REBUILD_PAUSE_SECONDS
        entry.retired = {
            model_hash: (scorer, end)
            for model_hash, (scorer, end) in entry.retired.items()
            if now < end and not scorer.engine.cache_has_changed()
        }

    def _refresh(self, name: str, entry: _Entry) -> None:
        entry.stamp, old = _stamp(entry.path), entry.current
        try:
            new = self._load(entry.path)
        except Exception as error:  # whatever is wrong with the new file, the old model serves on
            entry.failures += 1
            _logger.error(
                "keeping the old %s: %s",
                name,
                error,
                extra={"event": "reload_failed", "model": name},
            )
            return
        if new.info.hash != old.info.hash:
            entry.retired = entry.retired | {old.info.hash: (old, time.monotonic() + self._grace)}
        entry.current = new
        details = {"event": "reloaded", "model": name, "hash": new.info.hash}
        _logger.info("%s now has hash %s", name, new.info.hash, extra=details)
