"""Where files go, and how they are written without ever being seen half done."""

import contextlib
import contextvars
import functools
import glob
import io
import os
import re
import shutil
import signal
import stat
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeAlias

import platformdirs

from rbmlm.compat.aliases import released_names
from rbmlm.errors import InputError, RbmlmError
from rbmlm.forking import NO_FORK

__getattr__ = released_names(__name__)

PathLike: TypeAlias = str | os.PathLike[str]

_DESCRIPTOR = re.compile(r"(?:/dev|(?P<process>/proc/\w+)(?:/task/\d+)?)/fd/(?P<number>\d{1,9})")
_MAX_LINKS = 40  # as many as Linux follows

_own_partials: set[Path] = set()
_input_statuses = contextvars.ContextVar[tuple[os.stat_result, ...]]("inputs", default=())


def default_cache_dir() -> Path:
    """Return `$RBMLM_CACHE_DIR`, or the user's cache folder."""
    if chosen := os.environ.get("RBMLM_CACHE_DIR"):
        return Path(chosen)
    return platformdirs.user_cache_path("rbmlm")


def check_output(path: PathLike, inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse, before any long work, an output that cannot be written or is also an input.

    The input `-` is whatever file standard input is redirected from.
    """
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{path}: is a folder; name the file to write")
    if target.is_file() and any(_is_same_file(target, source) for source in inputs if source):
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


def _is_same_file(target: Path, source: PathLike) -> bool:
    try:
        return os.path.samestat(target.stat(), os.stat(0 if source == "-" else source))
    except OSError:
        return False


def is_stream(path: PathLike) -> bool:
    """Say if an output can only be added to: a pipe, a device, or a name like /dev/stdout."""
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or _descriptor_name(path) is not None


def _descriptor_name(path: PathLike) -> re.Match[str] | None:
    """Follow links one at a time, because `realpath` goes on to the file that is open there."""
    for _ in range(_MAX_LINKS):
        folder, name = os.path.split(path)
        path = os.path.join(os.path.realpath(folder), name)
        if (match := _DESCRIPTOR.fullmatch(path)) or not os.path.islink(path):
            return match
        path = os.path.join(os.path.dirname(path), os.readlink(path))
    return None


def _own_descriptor(path: PathLike) -> int | None:
    match = _descriptor_name(path)
    if match and match["process"] in (None, os.path.realpath("/proc/self")):
        return int(match["number"])
    return None


class _Unseekable(io.FileIO):
    """Under `>>`, a writer that went back to mend a header would append the mended one."""

    def seekable(self) -> bool:
        return False


@contextlib.contextmanager
def derived_from(*inputs: PathLike | None) -> Iterator[None]:
    """Keep what `atomic_write` writes in this block from users who cannot read all the inputs.

    Inputs that are not regular files, such as pipes, restrict nothing.
    """
    statuses = [os.stat(path) for path in inputs if path and os.path.isfile(path)]
    before = _input_statuses.set((*_input_statuses.get(), *statuses))
    try:
        yield
    finally:
        _input_statuses.reset(before)


def _hidden_bits(group: int | None) -> int:
    """Return the mode bits that an output must lack, if it belongs to `group`."""
    bits = 0
    for status in _input_statuses.get():
        if not status.st_mode & stat.S_IROTH:
            is_for_group = status.st_mode & stat.S_IRGRP and status.st_gid == group
            bits |= stat.S_IRWXO | (0 if is_for_group else stat.S_IRWXG)
    return bits


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only once it is whole and on disk.

    It keeps the old file's permissions, less those that `derived_from` takes away. A stream is
    added to instead, and cannot seek.
    """
    try:
        with _open_stream(path) if is_stream(path) else _replacement(path) as file:
            yield file
    except OSError as error:
        raise RbmlmError(f"{path}: cannot write: {error.strerror or error}") from error


def _open_stream(path: PathLike) -> BinaryIO:
    if (descriptor := _own_descriptor(path)) is None:
        return io.BufferedWriter(_Unseekable(path, "a"))
    # Opening it again by name would not share the position with the shell and later commands.
    return io.BufferedWriter(_Unseekable(descriptor, "w", closefd=False))


@contextlib.contextmanager
def _replacement(path: PathLike) -> Iterator[BinaryIO]:
    """A writer locks its partial file, so one that is not locked was left by a killed process."""
    with NO_FORK:
        import portalocker  # slow to import, and most commands write no file

    target, flags = Path(os.path.realpath(path)), portalocker.LockFlags
    for left in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.partial"):
        with contextlib.suppress(OSError, portalocker.LockException), open(left, "rb") as held:
            portalocker.lock(held, flags.SHARED | flags.NON_BLOCKING)
            left.unlink()
    # Whoever opens the file before it has its last mode could read all that follows.
    mode = 0o600 if target.exists() else 0o666 & ~_hidden_bits(_new_files_group(target.parent))
    opener = functools.partial(os.open, mode=mode)
    while True:
        partial = target.with_name(f".{target.name}.{os.urandom(4).hex()}.partial")
        with _removed_afterwards(partial), open(partial, "xb", opener=opener) as file:
            with contextlib.suppress(OSError, portalocker.LockException):  # a disk may lack locks
                portalocker.lock(file, flags.EXCLUSIVE)
            if not partial.exists():  # another writer removed it just before it was locked
                continue
            copy_permissions(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
            os.replace(partial, target)
            return


def _new_files_group(folder: Path) -> int | None:
    """Return the group that a new file will get, or None where systems differ."""
    status = folder.stat()
    is_certain = status.st_mode & stat.S_ISGID or status.st_gid == os.getegid()
    return status.st_gid if is_certain else None


def copy_permissions(old: PathLike, new: PathLike) -> None:
    """Give a file the group, owner, mode and access lists of the one it replaces, where allowed.

    It gets no permission that `derived_from` takes away.
    """
    if not os.path.exists(old):
        return
    status = os.stat(old)
    with contextlib.suppress(OSError):
        os.chown(new, -1, status.st_gid)
        os.chown(new, status.st_uid, -1)
    with contextlib.suppress(OSError):
        if hidden := status.st_mode & _hidden_bits(os.stat(new).st_gid):
            os.chmod(new, stat.S_IMODE(status.st_mode) & ~hidden)
        else:
            shutil.copystat(old, new)
    os.utime(new)  # `copystat` brought the old file's times too


@contextlib.contextmanager
def _removed_afterwards(partial: Path) -> Iterator[None]:
    """SIGTERM and SIGHUP skip `finally`, so they are caught, unless the program has its own use."""
    numbers = [
        number
        for number in (signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) is signal.SIG_DFL
        and threading.current_thread() is threading.main_thread()
    ]
    process = os.getpid()

    def remove_and_die(number: int, _: object) -> None:
        if os.getpid() == process:  # a forked child has the handler too
            for each in list(_own_partials):
                _remove(each)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        raise SystemExit(128 + number)  # a container's first process outlives the signal

    _own_partials.add(partial)
    try:
        for number in numbers:
            signal.signal(number, remove_and_die)
        yield
    finally:
        _remove(partial)
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _remove(partial: Path) -> None:
    with contextlib.suppress(OSError):
        partial.unlink()
    _own_partials.discard(partial)
