"""Safetensors files with a kind, a version, a JSON description and a hash of their content."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, BinaryIO

from rbmlm.arrays import Tensors
from rbmlm.errors import ModelError
from rbmlm.files import PathLike, atomic_write
from rbmlm.storage.tensor_stream import read_tensors, tensor_parts

_METADATA_KEY = "rbmlm"
_BLANK_HASH = "0" * 64
_MAX_HEADER_BYTES = 100_000_000  # safetensors' own limit
_FOREIGN_FILES = {
    b"\\data\\": "an ARPA n-gram model",
    b'{\n  "kind": "rbmlm mixture"': "a mixture",
    b"mmap lm ": "a KenLM binary model",
    b"\x1f\x8b": "a gzip archive (an ARPA model, or a model still to be unpacked)",
    b"PK\x03\x04": "a zip or npz archive",
    b"version https://git-lfs": "a Git LFS pointer",
}


def check_version(path: PathLike, version: int, newest: int) -> None:
    """Refuse a stored file that a later release wrote."""
    if version > newest:
        raise ModelError(
            f"{path}: has format version {version}, newer than this release reads ({newest}); "
            "upgrade rbmlm"
        )


@dataclass(frozen=True)
class Container:
    """One stored format, at the newest version that this release knows."""

    kind: str
    version: int

    def write(self, path: PathLike, description: dict[str, Any], tensors: Mapping[str, Any]) -> str:
        """Write atomically, and return the hash: SHA-256 of the file with zeros in its place."""
        header = {"hash": _BLANK_HASH, "kind": self.kind, "version": self.version, **description}
        metadata, digest = {_METADATA_KEY: json.dumps(header)}, hashlib.sha256()
        for part in tensor_parts(tensors, metadata):
            digest.update(part)
        parts = tensor_parts(tensors, metadata)
        with atomic_write(path) as file:
            file.write(next(parts).replace(_BLANK_HASH.encode(), digest.hexdigest().encode(), 1))
            file.writelines(parts)
        return digest.hexdigest()

    def read(self, path: PathLike, suffix: str = "") -> tuple[dict[str, Any], Tensors]:
        """Check the whole file, and return its description and the tensors whose names end so."""
        try:
            with open(path, "rb") as file:
                return self._verify(file, path), read_tensors(file, suffix)
        except IsADirectoryError:
            raise ModelError(
                f"{path}: is a folder, not a {self.kind}; of an ensemble, name one member's file"
            ) from None
        except OSError as error:
            cause = error.strerror or error
            raise ModelError(f"{path}: cannot read the {self.kind}: {cause}") from None
        except (ValueError, KeyError, TypeError) as error:
            raise self.damaged(path, str(error)) from None

    def damaged(self, path: PathLike, cause: str) -> ModelError:
        """Return the error for a file that has the right kind but wrong content."""
        return ModelError(f"{path}: the {self.kind} file is damaged: {cause}")

    def _verify(self, file: BinaryIO, path: PathLike) -> dict[str, Any]:
        start = file.read(64)
        size = int.from_bytes(start[:8], "little")
        if start[8:9] != b"{" or size > _MAX_HEADER_BYTES:
            raise self._foreign(path, start)
        if 8 + size > os.fstat(file.fileno()).st_size:
            raise self.damaged(path, "it is truncated")
        file.seek(0)
        header = file.read(8 + size)
        try:
            metadata = json.loads(header[8:]).get("__metadata__") or {}
            if _METADATA_KEY not in metadata:
                raise ModelError(
                    f"{path}: is another program's safetensors file, not an rbmlm {self.kind}"
                )
            description: dict[str, Any] = json.loads(metadata[_METADATA_KEY])
            if (kind := description["kind"]) != self.kind:
                raise ModelError(f"{path}: is an rbmlm {kind}, not a {self.kind}")
            check_version(path, description["version"], self.version)
            digest = hashlib.sha256(
                header.replace(description["hash"].encode(), _BLANK_HASH.encode(), 1)
            )
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            raise self.damaged(path, "its header cannot be read") from None
        while chunk := file.read(1 << 20):
            digest.update(chunk)
        if digest.hexdigest() != description["hash"]:
            raise self.damaged(path, "it is truncated or altered (its hash does not match)")
        return description

    def _foreign(self, path: PathLike, start: bytes) -> ModelError:
        known = (what for mark, what in _FOREIGN_FILES.items() if start.lstrip().startswith(mark))
        what = next(known, None) if start else "empty"
        return ModelError(
            f"{path}: is {f'{what}, ' if what else ''}not an rbmlm {self.kind}; "
            "`rbmlm train` makes one from text"
        )
