"""The named models of a server, and their replacement while it runs."""

import logging
import math
import os
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from rbmlm.api.values import ModelInfo
from rbmlm.errors import InputError
from rbmlm.files import PathLike, default_cache_dir, stamp_of
from rbmlm.loading import open_model
from rbmlm.scoring.engine import Engine
from rbmlm.scoring.loaded_scorer import LoadedScorer
from rbmlm.scoring.warm_up import warm_up
from rbmlm.storage.ensemble_folder import member_paths
from rbmlm.storage.pruning import tidy_caches
from rbmlm_server.errors import CallError, Status

_logger = logging.getLogger("rbmlm")

_TIDY_SECONDS = 2.0  # a replaced model's cache can be deleted only when its last call has ended
_REBUILD_PAUSE_SECONDS = 2.0  # between two attempts to rebuild a cache


@dataclass
class _Entry:
    path: PathLike
    stamp: object  # the identity, size and time of the file that was last loaded or refused
    current: LoadedScorer
    # Earlier versions by hash, with the end of their grace period. The dict is replaced, never
    # changed in place, so calls read it without a lock.
    retired: dict[str, tuple[LoadedScorer, float]] = field(default_factory=dict)
    next_rebuild: float = 0.0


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


def _load(path: PathLike, cache_dir: Path) -> LoadedScorer:
    """Open a model and compile its kernels, so that no call has to wait for that."""
    scorer = open_model(path, cache_dir, may_map=False)  # a new version may be copied over it
    for engine in scorer.engines:
        warm_up(engine.folded)
    return scorer


def _cache_has_changed(scorer: LoadedScorer) -> bool:
    return any(map(Engine.cache_has_changed, scorer.engines))


class Models:
    """The first model is the default. A thread looks for changed files every `poll` seconds.

    That thread also rebuilds a cache that was written to, and deletes those of replaced models.
    """

    def __init__(
        self, models: Mapping[str, PathLike], cache_dir: PathLike | None, grace: float, poll: float
    ) -> None:
        self._cache_dir = Path(os.path.abspath(cache_dir or default_cache_dir()))
        self._grace, self._poll = grace, poll
        files, self._members = _member_files(models)
        self._entries = {
            name: _Entry(path, stamp_of(path), _load(path, self._cache_dir))
            for name, path in files.items()
        }
        self.failures = dict.fromkeys(files, 0)  # of reloads
        self._default = next(iter(models))
        self._wake = threading.Event()
        self._forced = self._closed = False
        threading.Thread(target=self._watch, name="models", daemon=True).start()

    def find(self, name: str, model_hash: str) -> tuple[str, LoadedScorer]:
        """Return the name and the model that a request asks for, at once, or raise CallError."""
        name = name or self._default
        if name in self._members:
            name = self._members[name][0]
        if (entry := self._entries.get(name)) is None:
            names = ", ".join(self._entries)
            message = f"no model is named {name[:100]!r}; this server has {names}"
            raise CallError(Status.NOT_FOUND, message)
        scorer = entry.current
        if model_hash and model_hash != (current := scorer.info.hash):
            scorer, end = entry.retired.get(model_hash, (scorer, -math.inf))
            if time.monotonic() >= end:
                self._wake.set()  # another server may have seen a new file first
                message = f"the model's hash is {current}, not the pinned {model_hash[:64]!r}"
                raise CallError(Status.FAILED_PRECONDITION, message)
        if _cache_has_changed(scorer):
            self._wake.set()
            raise CallError(Status.UNAVAILABLE, "the model's cache is being rebuilt; try again")
        return name, scorer

    def members(self, name: str) -> dict[str, str]:
        """Return the hashes of an ensemble's members, by name. A single model has none."""
        names = self._members.get(name or self._default, ())
        return {each: self._entries[each].current.info.hash for each in names}

    def infos(self) -> dict[str, ModelInfo]:
        """Return each model's description, by name. The first is the default."""
        return {name: entry.current.info for name, entry in self._entries.items()}

    def hashes(self) -> dict[str, str]:
        """Return each model's current hash, by name."""
        return {name: entry.current.info.hash for name, entry in self._entries.items()}

    def reload(self) -> None:
        """Read every model's file again soon, whether or not it looks changed."""
        self._forced = True
        self._wake.set()

    def close(self) -> None:
        """Stop watching."""
        self._closed = True
        self._wake.set()

    def _watch(self) -> None:
        next_poll = time.monotonic() + self._poll
        while not self._closed:
            woken = self._wake.wait(min(self._poll or math.inf, _TIDY_SECONDS))
            self._wake.clear()
            forced, self._forced, now = self._forced, False, time.monotonic()
            if polling := self._poll and (woken or now >= next_poll):
                next_poll = now + self._poll
            for name, entry in self._entries.items():
                if self._closed:
                    return
                if forced or (polling and stamp_of(entry.path) != entry.stamp):
                    self._refresh(name, entry)
                elif now >= entry.next_rebuild and _cache_has_changed(entry.current):
                    self._refresh(name, entry)
                    entry.next_rebuild = time.monotonic() + _REBUILD_PAUSE_SECONDS
                entry.retired = {
                    model_hash: (scorer, end)
                    for model_hash, (scorer, end) in entry.retired.items()
                    if now < end and not _cache_has_changed(scorer)
                }
            if not woken:
                tidy_caches(self._cache_dir)

    def _refresh(self, name: str, entry: _Entry) -> None:
        entry.stamp, old = stamp_of(entry.path), entry.current
        try:
            new = _load(entry.path, self._cache_dir)
        except Exception as error:  # whatever is wrong with the new file, the old model serves on
            self.failures[name] += 1
            details = {"event": "reload_failed", "model": name}
            _logger.error("keeping the old %s: %s", name, error, extra=details)
            return
        if new.info.hash != old.info.hash:
            entry.retired = entry.retired | {old.info.hash: (old, time.monotonic() + self._grace)}
        entry.current = new
        details = {"event": "reloaded", "model": name, "hash": new.info.hash}
        _logger.info("%s now has hash %s", name, new.info.hash, extra=details)
