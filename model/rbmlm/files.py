"""Where files go, and how they are written without ever being seen half done."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

import platformdirs

from rbmlm.compat.aliases import released_names
from rbmlm.errors import InputError, RbmlmError

__getattr__ = released_names(__name__)

PathLike: TypeAlias = str | os.PathLike[str]


def default_cache_dir() -> Path:
    """Return `$RBMLM_CACHE_DIR`, or the user's cache folder."""
    if chosen := os.environ.get("RBMLM_CACHE_DIR"):
        return Path(chosen)
    return platformdirs.user_cache_path("rbmlm")


def check_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse, before any long work, an output that cannot be written or is also an input."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{path}: is a folder; name the file to write")
    if _is_stream(target):
        return
    if not target.parent.is_dir():
        raise InputError(f"{path}: the folder {target.parent} does not exist")
    if not os.access(target.resolve().parent, os.W_OK):
        raise InputError(f"{path}: the folder {target.parent} is not writable")
    for source in inputs:
        if source and target.exists() and os.path.exists(source) and target.samefile(source):
            raise InputError(f"{path}: is also an input, and would be overwritten")


def _is_stream(path: Path) -> bool:
    return path.exists() and not stat.S_ISREG(path.stat().st_mode)


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only once it is whole and on disk."""
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name}.{os.urandom(4).hex()}.partial")
    try:
        if _is_stream(Path(path)):  # a rename would replace the pipe or device itself
            with open(path, "wb") as file:
                yield file
            return
        with open(partial, "xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise RbmlmError(f"{path}: cannot write: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
