"""Fetch a model that is named by a URL, once for each machine and user."""

import contextlib
import os
import re
import shutil
from pathlib import Path
from typing import IO
from urllib.parse import urlsplit

import portalocker

from rbmlm.errors import ModelError
from rbmlm.files import PathLike, default_cache_dir
from rbmlm.permissions import own_folder
from rbmlm.storage.container import Container

_URL = re.compile(r"[a-z][a-z0-9+.-]+(://|::)", re.IGNORECASE)
_HEAD_BYTES = 1 << 16  # a file's hash is at the start of its header
_STATED_HASH = re.compile(rb'\\"hash\\": ?\\"([0-9a-f]{64})')
_KEPT_MODELS = 16


def is_url(name: PathLike) -> bool:
    """Say whether a model's name is a URL."""
    return isinstance(name, str) and bool(_URL.match(name))


def pinned_url(url: str, model_hash: str) -> str:
    """Return the URL that accepts only this model."""
    return f"{url.partition('#')[0]}#{model_hash}"


def local_copy(name: PathLike, kind: Container, cache_dir: PathLike | None = None) -> PathLike:
    """Return a file as it is, or the checked copy of a URL, which may end with `#` and a hash."""
    if not is_url(name):
        return name
    url, _, wanted = str(name).partition("#")
    parts = urlsplit(url)  # a password or a signature must not reach a log
    shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    if not re.fullmatch(r"([0-9a-f]{64})?", wanted):
        raise ModelError(f"{shown}: after # must come the model's hash, as `rbmlm info` gives it")
    with own_folder(Path(cache_dir or default_cache_dir())) as own:
        (folder := Path(os.path.realpath(own), "downloads")).mkdir(0o700, exist_ok=True)
    try:
        if not (path := folder / f"{wanted}.rbm").exists():
            path = _fetch(url, wanted, folder, kind)
    except Exception as error:  # each file system's library has error classes of its own
        raise ModelError(f"{shown}: cannot fetch the model: {_cause(error)}") from None
    path.with_suffix(".lock").touch()
    return path


def _cause(error: Exception) -> str:
    if isinstance(error, ImportError):
        return f'{error}; URLs need an extra: pip install ".[remote]"'
    reason = getattr(error.__cause__ or error, "strerror", None) or error.__cause__ or error
    if isinstance(error, FileNotFoundError) and not error.__cause__:
        reason = "it was not found"
    return re.sub(r"\S*://\S*", "...", str(reason)) or type(error).__name__


def _fetch(url: str, wanted: str, folder: Path, kind: Container) -> Path:
    """Read the hash that the file states, and the rest only if there is no copy with that hash."""
    import fsspec

    system, remote_path = fsspec.core.url_to_fs(url)
    with system.open(remote_path, "rb", block_size=0) as remote:  # 0 asks for a stream
        head = b""
        while not (stated := _STATED_HASH.search(head)):
            if len(head) >= _HEAD_BYTES or not (more := remote.read(1024)):
                raise ValueError("it is not an rbmlm model's file")
            head += more
        if wanted not in ("", found := stated[1].decode()):
            raise ValueError(f"its hash is {found}, and not the one that was asked for")
        with open((path := folder / f"{found}.rbm").with_suffix(".lock"), "ab") as lock:
            portalocker.lock(lock, portalocker.LockFlags.EXCLUSIVE)
            if not path.exists():
                _download(head, remote, path, kind)
    return path


def _download(head: bytes, remote: IO[bytes], path: Path, kind: Container) -> None:
    partial = path.with_suffix(".partial")
    try:
        with open(partial, "wb") as file:
            file.write(head)
            shutil.copyfileobj(remote, file, 1 << 22)
            file.flush()
            os.fsync(file.fileno())
        try:
            is_sound = kind.read(partial, ".no tensor")[0]["hash"] == path.stem
        except ModelError as error:
            raise ValueError(str(error).removeprefix(f"{partial}: ")) from None
        if not is_sound:
            raise ValueError("it states two different hashes")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    locks = sorted(path.parent.glob("*.lock"), key=os.path.getmtime)
    for old in locks[:-_KEPT_MODELS]:
        with contextlib.suppress(OSError):
            old.with_suffix(".rbm").unlink(missing_ok=True)
            old.unlink()
