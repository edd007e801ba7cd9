"""Open a file or standard input, and undo compression, which is recognised by content."""

import bz2
import io
import lzma
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from xopen import xopen

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.progress import progress_bar


class DamagedFileError(InputError):
    """A file cannot be read from some point on, as if a download had stopped."""


@dataclass(frozen=True)
class PipeCopy:
    """A temporary file with what came through a pipe. Messages give the pipe's name."""

    path: str
    name: str

    def __fspath__(self) -> str:
        return self.path


def source_name(path: PathLike) -> str:
    """Return what messages call a path."""
    if isinstance(path, PipeCopy):
        return path.name
    return "standard input" if path == "-" else os.fspath(path)


def check_readable(path: PathLike) -> None:
    """Raise now the error that reading a missing file or a folder would raise later."""
    if path != "-" and (os.path.isdir(path) or not os.access(path, os.R_OK)):
        next(read_chunks(path, 1), None)


class _WatchedFile(io.BufferedReader):
    """Notes if it was read to its end. `bz2` and `lzma` stop silently at a damaged later stream."""

    at_end = False

    def read(self, size: int | None = -1) -> bytes:
        content = super().read(size)
        self.at_end = not content
        return content


def _with_progress_bar(chunks: Iterator[bytes], file: io.FileIO) -> Iterator[bytes]:
    size = os.fstat(file.fileno()).st_size if file.seekable() else None
    with progress_bar(size, "B") as bar:
        for chunk in chunks:
            yield chunk
            bar.update(file.tell() - bar.n if size else len(chunk))


def read_chunks(path: PathLike, size: int, progress: bool = False) -> Iterator[bytes]:
    """Yield decompressed bytes as they arrive, at most `size` at a time. `-` is standard input."""
    name = source_name(path)
    # pzstd's files start with a frame that xopen does not recognise.
    compression = "zst" if name.endswith(".zst") else None
    try:
        raw = io.FileIO(0 if path == "-" else path, closefd=path != "-")
        raw.name = ""  # or xopen would trust the name over the content
        with _WatchedFile(raw) as file:
            stream: Any = xopen(file, "rb", threads=0, format=compression)
            chunks = iter(lambda: stream.read1(size), b"")
            yield from _with_progress_bar(chunks, raw) if progress else chunks
            if isinstance(stream, bz2.BZ2File | lzma.LZMAFile) and not file.at_end:
                raise EOFError("a later stream cannot be read")
    except IsADirectoryError:
        raise InputError(f"{name}: is a folder, not a text file") from None
    except Exception as error:  # each compression library has error classes of its own
        if cause := getattr(error, "strerror", None):
            raise InputError(f"{name}: cannot read: {cause}") from None
        message = f"{name}: the compressed file is damaged or truncated: {error}"
        raise DamagedFileError(message) from None
