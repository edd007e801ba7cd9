"""One LMDB file of named arrays, which are read in place from its memory map.

An array that is too large for an LMDB value lies after LMDB's last page.

LMDB trusts its file: a short one or a bad page kills the process. So a trailer at the
end holds a checksum of everything, and the file is checked before LMDB sees it.
"""

import contextlib
import json
import mmap
import os
import struct
import weakref
import zlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import lmdb
import numpy as np
import portalocker

from rbmlm.arrays import ALIGNMENT, Tensors, whole_vectors
from rbmlm.files import stamp_of
from rbmlm.forking import NO_FORK
from rbmlm.permissions import USER, is_trusted

CACHE_VERSION = 3
_CACHE_MODE = 0o400  # the model may be private
_TRAILER = struct.Struct("<I64sQI")  # version, model hash, bytes before the trailer, their CRC-32
_LARGE_VALUE = 1 << 16  # at least a page, so LMDB gives the value pages of its own
_MAX_VALUE = 1 << 30  # LMDB's limit is 4 GiB, and it needs two copies of a value to write it
_LAYOUT_KEY = b"layout"


class MappedFile:
    """An open environment. Every array over its map refers to it, and so keeps it open.

    The map shows whatever is later written to the file, and reading past its end kills the process.
    """

    def __init__(self, path: Path, checked: BinaryIO, trailer: bytes, stamp: object) -> None:
        self.trailer, self.stamp = trailer, stamp
        self._file = os.fdopen(os.dup(checked.fileno()), "rb")
        weakref.finalize(self, self._file.close)
        # A shared lock tells pruning that the file is in use. Pruning holds its own for a moment.
        with contextlib.suppress(OSError, portalocker.LockException):
            portalocker.lock(self._file, portalocker.LockFlags.SHARED)
        self._whole_file = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        self._environment = lmdb.open(str(path), subdir=False, readonly=True, lock=False)
        if not os.path.samestat(path.stat(), os.fstat(self._file.fileno())):
            raise OSError("the file was replaced after it was checked")
        self._transaction: Any = self._environment.begin(buffers=True)

    def arrays(self) -> "MappedArrays":
        """Return the file's arrays."""
        arrays = MappedArrays()
        arrays.file = self
        layout = json.loads(bytes(self._transaction.get(_LAYOUT_KEY)))
        for name, (dtype, shape, offset) in layout.items():
            value = self._transaction.get(name.encode())
            address = _address(self._whole_file if value is None else value) + offset
            view = {"version": 3, "data": (address, True), "typestr": dtype, "shape": tuple(shape)}
            arrays[name] = np.asarray(SimpleNamespace(__array_interface__=view, owner=self))
        return arrays

    def has_changed(self) -> bool:
        """Tell whether the arrays may no longer be those that were checked."""
        return stamp_of(self._file.fileno()) != self.stamp


class MappedArrays(Tensors):
    """Arrays that know their file."""

    file: MappedFile


# LMDB lets a process open a file only once, so scorers of one model share a mapping.
_open_files = weakref.WeakValueDictionary[tuple[int, int], MappedFile]()


def _address(buffer: Any) -> int:
    return int(np.frombuffer(buffer, np.uint8).ctypes.data)


def _trailer(file: BinaryIO, size: int, model_hash: str) -> bytes:
    checksum = 0
    for start in range(0, size, 1 << 20):
        checksum = zlib.crc32(file.read(min(1 << 20, size - start)), checksum)
    return _TRAILER.pack(CACHE_VERSION, model_hash.encode(), size, checksum)


def open_arrays(path: Path, model_hash: str) -> Tensors | None:
    """Map a cache file; return None if it is missing, damaged, another model's or untrusted."""
    try:
        with open(path, "rb") as file:
            status, stamp = os.fstat(file.fileno()), stamp_of(file.fileno())
            if not is_trusted(status, {USER}):
                return None
            size = status.st_size - _TRAILER.size
            if size <= 0 or (trailer := _trailer(file, size, model_hash)) != file.read():
                return None
            with NO_FORK:
                identity = status.st_dev, status.st_ino
                mapped = _open_files.get(identity) or MappedFile(path, file, trailer, stamp)
                if mapped.trailer != trailer:
                    return None
                _open_files[identity], mapped.stamp = mapped, stamp
                return mapped.arrays()
    except (OSError, lmdb.Error):
        return None


def write_arrays(file: BinaryIO, model_hash: str, arrays: Tensors) -> None:
    """Make an empty file a private and read-only cache. Raises OSError or lmdb.Error."""
    os.chmod(file.name, 0o600)
    values = {name: array for name, array in arrays.items() if array.nbytes <= _MAX_VALUE}
    room = sum(array.nbytes + 4 * _LARGE_VALUE for array in values.values()) + (1 << 20)
    offsets, end = {}, whole_vectors(room, _LARGE_VALUE)
    for name in arrays.keys() - values.keys():
        offsets[name], end = end, whole_vectors(end + arrays[name].nbytes, ALIGNMENT)
    with lmdb.open(file.name, subdir=False, lock=False, map_size=room) as environment:
        # Where a large value starts in its page depends on the engine's version, so ask it.
        with environment.begin(write=True) as transaction:
            transaction.put(_LAYOUT_KEY, bytes(_LARGE_VALUE))
        with environment.begin(buffers=True) as reading:
            skip = -_address(reading.get(_LAYOUT_KEY)) % ALIGNMENT
        for name, array in values.items():
            with environment.begin(write=True) as transaction:
                filler = bytes(max(0, _LARGE_VALUE - array.nbytes))
                transaction.put(name.encode(), b"".join([bytes(skip), array.data, filler]))
        layout = {
            name: (array.dtype.str, array.shape, offsets.get(name, skip))
            for name, array in arrays.items()
        }
        with environment.begin(write=True) as transaction:
            transaction.put(_LAYOUT_KEY, json.dumps(layout).encode())
    for name, offset in offsets.items():
        file.seek(offset)
        file.write(arrays[name].data)
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    file.write(_trailer(file, size, model_hash))
    os.chmod(file.name, _CACHE_MODE)
