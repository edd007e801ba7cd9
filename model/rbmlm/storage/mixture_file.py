"""A mixture's file: JSON that lists its members, with their hashes and weights."""

import json
import math
import os
from collections.abc import Sequence
from typing import NamedTuple

from rbmlm.errors import ModelError
from rbmlm.files import PathLike, atomic_write
from rbmlm.storage.container import check_version
from rbmlm.urls import is_url

MIXTURE_VERSION = 1
_KIND = "rbmlm mixture"
_MAX_BYTES = 1 << 20


class Entry(NamedTuple):
    """One member. The file has its path from the file's own folder, so they can move together."""

    path: str  # or a URL
    hash: str
    weight: float


def is_mixture(path: PathLike) -> bool:
    """Say whether a file is meant as a mixture."""
    if (
        not (os.path.isfile(path) and os.access(path, os.R_OK))
        or os.path.getsize(path) > _MAX_BYTES
    ):
        return False
    with open(path, "rb") as file:
        content = file.read()
    return _KIND.encode() in content and b"\0" not in content[:8]  # a model starts with a size


def _folder(path: PathLike) -> str:
    return os.path.dirname(os.path.realpath(path))


def write_mixture(path: PathLike, entries: Sequence[Entry]) -> None:
    """Write the file, atomically."""

    def stored(name: str) -> str:
        real = os.path.join(os.path.realpath(os.path.dirname(name)), os.path.basename(name))
        return name if is_url(name) else os.path.relpath(real, _folder(path)).replace(os.sep, "/")

    members = [each._replace(path=stored(each.path))._asdict() for each in entries]
    content = {"kind": _KIND, "version": MIXTURE_VERSION, "members": members}
    with atomic_write(path) as file:
        file.write(json.dumps(content, indent=2).encode() + b"\n")


def read_mixture(path: PathLike) -> list[Entry]:
    """Return the members, with paths that can be opened."""
    try:
        with open(path, "rb") as file:
            content = json.load(file)
        check_version(path, content["version"], MIXTURE_VERSION)
        entries = [Entry(**each) for each in content["members"]]
        if not (entries and all(0 < each.weight < math.inf for each in entries)):
            raise ValueError("it needs members, each with a weight above 0")
        return [
            each
            if is_url(each.path)
            else each._replace(path=os.path.join(_folder(path), each.path))
            for each in entries
        ]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ModelError(f"{path}: the mixture's file is damaged: {error}") from None
