"""Open a file or standard input, and undo compression, which is recognised by content."""

import contextlib
import importlib
import io
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from rbmlm.errors import InputError
from rbmlm.files import PathLike

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_BZIP2_STARTS = [
    b"BZh%d%s" % (level, block) for level in range(1, 10) for block in (b"1AY&SY", b"\x17rE8P\x90")
]
_DECOMPRESSORS = {
    b"\x1f\x8b": "gzip",
    b"\xfd7zXZ\x00": "lzma",
    b"\x28\xb5\x2f\xfd": _ZSTD,
    b"\x50\x2a\x4d\x18": _ZSTD,  # the skippable frame that pzstd writes first
    **dict.fromkeys(_BZIP2_STARTS, "bz2"),
}


def source_name(path: PathLike) -> str:
    """Return what messages call a path."""
    return "standard input" if path == "-" else os.fspath(path)


def check_readable(path: PathLike) -> None:
    """Raise now the error that reading a missing file or a folder would raise later."""
    if path != "-" and (os.path.isdir(path) or not os.access(path, os.R_OK)):
        next(read_chunks(path, 1), None)


def read_past(chunks: Iterator[bytes], signatures: Sequence[bytes]) -> bytes:
    """Read just enough to tell if a signature starts a stream: a pipe may have no more."""
    head = b""
    while any(signature.startswith(head) and signature != head for signature in signatures):
        if not (more := next(chunks, b"")):
            break
        head += more
    return head


class _Replay(io.RawIOBase):
    """A stream of bytes that were already read, and then of the rest."""

    def __init__(self, head: bytes, rest: Iterator[bytes]) -> None:
        self._held = memoryview(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._held = self._held or memoryview(next(self._rest, b""))
        size = min(len(buffer), len(self._held))
        buffer[:size] = self._held[:size]
        self._held = self._held[size:]
        return size


def read_chunks(path: PathLike, size: int) -> Iterator[bytes]:
    """Yield decompressed bytes as they arrive, at most `size` at a time. `-` is standard input."""
    name = source_name(path)
    try:
        # Unbuffered, so that a thread that waits here holds no lock at exit.
        with open(0 if path == "-" else path, "rb", buffering=0, closefd=path != "-") as file:
            chunks = iter(lambda: file.read(size), b"")
            head = read_past(chunks, list(_DECOMPRESSORS))
            for signature, module in _DECOMPRESSORS.items():
                if head.startswith(signature):
                    yield from _decompress(module, _Replay(head, chunks), size, name)
                    return
            if head:
                yield head
                yield from chunks
    except IsADirectoryError:
        raise InputError(f"{name}: is a folder, not a text file") from None
    except OSError as error:
        raise InputError(f"{name}: cannot read: {error.strerror or error}") from None


def _decompress(module: str, stream: io.RawIOBase, size: int, name: str) -> Iterator[bytes]:
    archive = importlib.import_module(module).open(io.BufferedReader(stream), "rb")
    with contextlib.closing(archive):
        while True:
            try:
                chunk = archive.read(size)
            except EOFError:
                raise InputError(f"{name}: the compressed file is truncated") from None
            except Exception as error:  # each format has error classes of its own
                raise InputError(f"{name}: the compressed file is damaged: {error}") from None
            if not chunk:
                return
            yield chunk
