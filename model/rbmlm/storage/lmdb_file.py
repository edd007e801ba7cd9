"""One LMDB file of named arrays, which are read in place from its memory map.

LMDB trusts its file: a short one or a bad page kills the process. So a trailer after the last
page holds a checksum of everything, and the file is checked before LMDB sees it.
"""

import contextlib
import json
import os
import shutil
import signal
import struct
import sys
import weakref
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import lmdb
import numpy as np
import portalocker

from rbmlm.arrays import ALIGNMENT, Tensors
from rbmlm.forking import NO_FORK
from rbmlm.permissions import is_trusted

if sys.platform == "linux":
    import fcntl

CACHE_VERSION = 1
CACHE_MODE = 0o400  # a cache holds the vocabulary and the weights of what may be a private model
_TRAILER = struct.Struct("<I64sQI")  # version, model hash, bytes before the trailer, their CRC-32
_LARGE_VALUE = 1 << 16  # at least a page, so LMDB gives the value pages of its own
_LAYOUT_KEY = b"layout"


class MappedFile:
    """An open environment. Every array over its map refers to it, and so keeps it open.

    The map shows whatever is later written to the file, and reading past its end kills the process.
    """

    def __init__(self, path: Path, checked: BinaryIO, trailer: bytes, stamp: object) -> None:
        self.trailer, self.stamp = trailer, stamp
        self._file = os.fdopen(os.dup(checked.fileno()), "rb")
        weakref.finalize(self, self._file.close)
        self._guarded = False
        # A shared lock tells pruning that the file is in use. Pruning holds its own for a moment.
        with contextlib.suppress(OSError, portalocker.LockException):
            portalocker.lock(self._file, portalocker.LockFlags.SHARED)
        self._environment = lmdb.open(str(path), subdir=False, readonly=True, lock=False)
        if not self.is_at(path):
            raise OSError("the file was replaced after it was checked")
        self._transaction = self._environment.begin(buffers=True)

    def _value(self, key: bytes) -> Any:
        return self._transaction.get(key)

    def arrays(self) -> "MappedArrays":
        """Return the file's arrays."""
        arrays = MappedArrays()
        arrays.file = self
        for name, (dtype, shape, skip) in json.loads(bytes(self._value(_LAYOUT_KEY))).items():
            address = _address(self._value(name.encode())) + skip
            arrays[name] = np.asarray(_MappedArray(self, address, dtype, tuple(shape)))
        return arrays

    def guard(self) -> None:
        """Make any writer, root too, wait until the file is unmapped, or for 45 s by default.

        That is a lease, which Linux gives to the owner of a local file. Elsewhere nothing happens.
        """
        if sys.platform == "linux" and not self._guarded:
            with contextlib.suppress(OSError):
                # A writer is announced by a signal. This one is ignored, where SIGIO would kill.
                fcntl.fcntl(self._file, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(self._file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                self._guarded = not self.has_changed()

    def has_writer(self) -> bool:
        """Tell whether someone has asked to write since `guard`."""
        return (
            sys.platform == "linux"
            and self._guarded
            and fcntl.fcntl(self._file, fcntl.F_GETLEASE) != fcntl.F_RDLCK
        )

    def has_changed(self) -> bool:
        """Tell whether the arrays may no longer be those that were checked."""
        if self._guarded and not self.has_writer():
            return False
        return _stamp(os.fstat(self._file.fileno())) != self.stamp

    def is_at(self, path: Path) -> bool:
        """Tell whether a path leads to this file."""
        return path.exists() and os.path.samestat(path.stat(), os.fstat(self._file.fileno()))

    def copy_to(self, path: Path) -> None:
        """Write what the file holds now to a new one. If that is damaged, its trailer will tell."""
        with open(path, "xb", opener=open_private) as copy:
            self._file.seek(0)
            shutil.copyfileobj(self._file, copy)
            _seal(copy)


class MappedArrays(Tensors):
    """Arrays that know their file."""

    file: MappedFile


class _MappedArray:
    def __init__(self, owner: MappedFile, address: int, dtype: str, shape: tuple[int, ...]) -> None:
        self._owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, True),
            "typestr": dtype,
            "shape": shape,
        }


# LMDB lets a process open a file only once, so scorers of one model share a mapping.
_open_files = weakref.WeakValueDictionary[tuple[int, int], MappedFile]()


def _address(buffer: Any) -> int:
    return int(np.frombuffer(buffer, np.uint8).ctypes.data)


def _stamp(status: os.stat_result) -> object:
    return status.st_size, status.st_mtime_ns


def open_private(path: str, flags: int) -> int:
    """An `opener` for `open`: it follows no link, and a new file is for its owner alone."""
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)


def _seal(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
    os.fchmod(file.fileno(), CACHE_MODE)


def _trailer(file: BinaryIO, size: int, model_hash: str) -> bytes:
    checksum = 0
    for start in range(0, size, 1 << 20):
        checksum = zlib.crc32(file.read(min(1 << 20, size - start)), checksum)
    return _TRAILER.pack(CACHE_VERSION, model_hash.encode(), size, checksum)


def open_arrays(path: Path, model_hash: str) -> Tensors | None:
    """Map a cache file; return None if it is missing, damaged, another model's or untrusted."""
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            if not is_trusted(status, {os.geteuid()}):
                return None
            size = status.st_size - _TRAILER.size
            if size <= 0 or (trailer := _trailer(file, size, model_hash)) != file.read():
                return None
            with NO_FORK:
                identity, stamp = (status.st_dev, status.st_ino), _stamp(status)
                mapped = _open_files.get(identity) or MappedFile(path, file, trailer, stamp)
                if mapped.trailer != trailer or mapped.has_writer():
                    return None
                _open_files[identity], mapped.stamp = mapped, stamp
                return mapped.arrays()
    except (OSError, lmdb.Error):
        return None


def write_arrays(path: Path, model_hash: str, arrays: Tensors) -> None:
    """Write a new, private and read-only cache file. Raises OSError or lmdb.Error."""
    room = sum(array.nbytes + 4 * _LARGE_VALUE for array in arrays.values()) + (16 << 20)
    environment = lmdb.open(str(path), subdir=False, lock=False, map_size=room, mode=0o600)
    with environment:
        # Where a large value starts in its page depends on the engine's version, so ask it.
        with environment.begin(write=True) as transaction:
            transaction.put(_LAYOUT_KEY, bytes(_LARGE_VALUE))
        with environment.begin(buffers=True) as reading:
            skip = -_address(reading.get(_LAYOUT_KEY)) % ALIGNMENT
        for name, array in arrays.items():
            with environment.begin(write=True) as transaction:
                filler = bytes(max(0, _LARGE_VALUE - array.nbytes))
                transaction.put(name.encode(), b"".join([bytes(skip), array.data, filler]))
        layout = {name: (array.dtype.str, array.shape, skip) for name, array in arrays.items()}
        with environment.begin(write=True) as transaction:
            transaction.put(_LAYOUT_KEY, json.dumps(layout).encode())
    with open(path, "r+b") as file:
        file.write(_trailer(file, os.fstat(file.fileno()).st_size, model_hash))
        _seal(file)
