"""Fetch a model that is named by a URL, once for each machine and user."""

import base64
import contextlib
import os
import re
import shutil
import string
from pathlib import Path
from typing import IO
from urllib.parse import quote, unquote_to_bytes, urlsplit

import portalocker

from rbmlm.errors import ModelError
from rbmlm.files import PathLike, default_cache_dir, renamed_when_whole
from rbmlm.permissions import own_folder
from rbmlm.storage.container import Container
from rbmlm.urls import is_url

_HEAD_BYTES = 1 << 16  # a file's hash is at the start of its header
_STATED_HASH = re.compile(rb'\\"hash\\": ?\\"([0-9a-f]{64})')
_KEPT_MODELS = 16
_SILENT_SECONDS = 120  # after which a download fails. While bytes flow, it may take any time.


def local_copy(name: PathLike, kind: Container, cache_dir: PathLike | None = None) -> PathLike:
    """Return a file as it is, or the checked copy of a URL, which may end with `#` and a hash."""
    if not is_url(name):
        return name
    url, _, wanted = str(name).partition("#")
    if not re.fullmatch(r"([0-9a-f]{64})?", wanted):
        raise ModelError(f"{url}: after # must come the model's hash, as `rbmlm info` gives it")
    with own_folder(Path(cache_dir or default_cache_dir())) as own:
        (folder := Path(os.path.realpath(own), "downloads")).mkdir(0o700, exist_ok=True)
    try:
        if not (path := folder / f"{wanted}.rbm").exists():
            path = _fetch(url, wanted, folder, kind)
    except Exception as error:  # each file system's library has error classes of its own
        raise ModelError(f"{url}: cannot fetch the model: {_cause(error, url)}") from None
    path.with_suffix(".lock").touch()
    return path


def _cause(error: Exception, url: str) -> str:
    if isinstance(error, ImportError):
        return f'{error}; such a URL needs an extra: pip install ".[remote]"'
    if isinstance(error, FileNotFoundError):
        return "it was not found"
    cause = str(getattr(error, "strerror", None) or error) or type(error).__name__
    return cause.replace(url.partition("?")[2] or url, "...")  # a library may quote a part of it


def _open_url(url: str) -> IO[bytes]:
    """Open a stream. For HTTP, fsspec would quote the URL again, and ignore the proxy variables."""
    if not re.match(r"https?://", url, re.IGNORECASE):
        import fsspec

        system, path = fsspec.core.url_to_fs(url)
        return system.open(path, "rb", block_size=0)  # type: ignore[no-any-return]
    import urllib.request  # slow to import

    user, at, _ = urlsplit(url).netloc.rpartition("@")
    # Only what HTTP cannot carry is quoted: spaces, and letters beyond ASCII.
    request = urllib.request.Request(quote(url.replace(user + at, "", 1), string.punctuation))
    if user:
        pair = base64.b64encode(unquote_to_bytes(user if ":" in user else f"{user}:"))
        request.add_unredirected_header("Authorization", f"Basic {pair.decode()}")
    request.add_header("User-Agent", "rbmlm")  # some hosts refuse Python's own
    stream: IO[bytes] = urllib.request.build_opener().open(request, timeout=_SILENT_SECONDS)
    return stream


def _fetch(url: str, wanted: str, folder: Path, kind: Container) -> Path:
    """Read the hash that the file states, and the rest only if there is no copy with that hash."""
    with _open_url(url) as remote:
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
    with renamed_when_whole(path) as file:
        os.chmod(file.name, 0o600)  # which its copies inherit
        file.write(head)
        shutil.copyfileobj(remote, file, 1 << 22)
        file.flush()
        try:
            is_sound = kind.read(file.name, ".no tensor")[0]["hash"] == path.stem
        except ModelError as error:
            raise ValueError(str(error).removeprefix(f"{file.name}: ")) from None
        if not is_sound:
            raise ValueError("it states two different hashes")
    locks = sorted(path.parent.glob("*.lock"), key=os.path.getmtime)
    for old in locks[:-_KEPT_MODELS]:
        with contextlib.suppress(OSError):
            old.with_suffix(".rbm").unlink(missing_ok=True)
            old.unlink()
