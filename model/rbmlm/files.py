"""Where files go, and how they are written so that no reader sees half of one."""

import contextlib
import glob
import io
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

import platformdirs
from xopen import xopen

from rbmlm.errors import InputError, RbmlmError
from rbmlm.permissions import copy_permissions

PathLike: TypeAlias = str | os.PathLike[str]

_COMPRESSIONS = ("gz", "bz2", "xz", "zst")
_MAX_LINKS = 40  # as many as Linux follows
_ABANDONED_SECONDS = 3600


def default_cache_dir() -> Path:
    """Return `$RBMLM_CACHE_DIR`, or the user's cache folder."""
    if chosen := os.environ.get("RBMLM_CACHE_DIR"):
        return Path(chosen)
    return platformdirs.user_cache_path("rbmlm")


def format_suffix(path: PathLike) -> str:
    """Return the ending that names a file's format, such as `.csv` for `A.CSV.gz`."""
    name = Path(os.fspath(path).lower())
    return (name.with_suffix("") if name.suffix[1:] in _COMPRESSIONS else name).suffix


def check_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse, before any long work, an output that cannot be written or is also an input.

    The input `-` is whatever file standard input is redirected from.
    """
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{path}: is a folder; name the file to write")
    if target.is_file() and any(is_same_file(target, 0 if x == "-" else x) for x in inputs if x):
        raise InputError(f"{path}: is also an input, and would be overwritten")
    if (descriptor := _own_descriptor(path)) is not None:
        try:
            os.write(descriptor, b"")
        except OSError as error:
            raise InputError(f"{path}: cannot write: {error.strerror}") from None
    if is_stream(path):
        return
    if not target.parent.is_dir():
        raise InputError(f"{path}: the folder {target.parent} does not exist")
    if not os.access(Path(os.path.realpath(path)).parent, os.W_OK):
        raise InputError(f"{path}: the folder {target.parent} is not writable")


def is_same_file(first: PathLike, second: PathLike | int) -> bool:
    """Say whether two paths, or a path and a descriptor, lead to one file that exists."""
    try:
        return os.path.samestat(os.stat(first), os.stat(second))
    except OSError:
        return False


def stamp_of(path: PathLike | int) -> tuple[int, int, int, int] | None:
    """Return a file's device and inode, and the size and time that a write changes; or None."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def is_stream(path: PathLike) -> bool:
    """Say if an output can only be appended to: a pipe, a device, or a name like /dev/stdout."""
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or _own_descriptor(path) is not None


def _own_descriptor(path: PathLike) -> int | None:
    """Follow links one at a time, because `realpath` goes on to the file that is open there."""
    for _ in range(_MAX_LINKS):
        folder, name = os.path.split(path)
        if name.isdecimal() and os.path.realpath(folder) == os.path.realpath("/dev/fd"):
            return int(name)
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


class _Unseekable(io.FileIO):
    """Under `>>`, a writer that went back to correct a header would append the corrected one."""

    def seekable(self) -> bool:
        return False


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only once it is whole and on disk.

    It keeps the old file's permissions, less those that `derived_from` takes away. A stream is
    appended to instead, and cannot seek.
    """
    with (
        naming_write_errors(path),
        _open_stream(path) if is_stream(path) else _replacement(path) as file,
    ):
        yield file


@contextlib.contextmanager
def naming_write_errors(path: PathLike) -> Iterator[None]:
    """Report an OSError in this block as one of writing `path`."""
    try:
        yield
    except OSError as error:
        raise RbmlmError(f"{path}: cannot write: {error.strerror or error}") from error


@contextlib.contextmanager
def text_output(path: PathLike) -> Iterator[BinaryIO]:
    """Like `atomic_write`, and compressed if the name ends in .gz, .bz2, .xz or .zst."""
    with text_outputs(path) as (file,):
        yield file


@contextlib.contextmanager
def text_outputs(*paths: PathLike) -> Iterator[list[BinaryIO]]:
    """Like `text_output`, for files that belong together: none is replaced until all are whole."""
    with contextlib.ExitStack() as replacing:
        files = [replacing.enter_context(atomic_write(path)) for path in paths]
        with contextlib.ExitStack() as writing:
            yield list(map(writing.enter_context, map(_finished_on_exit, paths, files)))


@contextlib.contextmanager
def _finished_on_exit(path: PathLike, file: BinaryIO) -> Iterator[BinaryIO]:
    with naming_write_errors(path):
        if (ending := Path(path).suffix[1:]) in _COMPRESSIONS:
            with xopen(file, "wb", threads=0, format=ending) as compressed:
                yield compressed
        else:
            yield file
        file.flush()
        if not is_stream(path):
            os.fsync(file.fileno())


def _open_stream(path: PathLike) -> BinaryIO:
    if (descriptor := _own_descriptor(path)) is None:
        return io.BufferedWriter(_Unseekable(path, "a"))
    # Opening it again by name would not share the position with the shell and later commands.
    return io.BufferedWriter(_Unseekable(descriptor, "w", closefd=False))


def remove_partials(path: PathLike, seconds: float = _ABANDONED_SECONDS) -> None:
    """Remove what killed writers of a file have left, if nothing was added for so long."""
    target = Path(os.path.realpath(path))
    for left in target.parent.glob(f".{glob.escape(target.name)}.*.partial/file"):
        with contextlib.suppress(OSError):
            if time.time() - left.stat().st_mtime >= seconds:
                shutil.rmtree(left.parent)


@contextlib.contextmanager
def _replacement(path: PathLike) -> Iterator[BinaryIO]:
    """Write in a private folder beside the target, so that nobody can open the file too early."""
    remove_partials(target := Path(os.path.realpath(path)))
    with (
        tempfile.TemporaryDirectory(".partial", f".{target.name}.", target.parent) as folder,
        renamed_when_whole(target, partial := Path(folder, "file")) as file,
    ):
        yield file
        file.flush()
        copy_permissions(target, partial)


@contextlib.contextmanager
def renamed_when_whole(target: Path, partial: Path | None = None) -> Iterator[BinaryIO]:
    """Yield a new file, which takes the name `target` once it is on disk.

    Until then it is `partial`, or else `target` with the ending `.partial`. So unlike
    `atomic_write`, this is for rbmlm's own files, which have one writer at a time.
    """
    (partial := partial or target.with_suffix(".partial")).unlink(missing_ok=True)
    try:
        with open(partial, "x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)
