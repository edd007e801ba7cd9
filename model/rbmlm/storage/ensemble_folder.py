"""An ensemble's folder: a model file for each member, and a list of them that is written last."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from rbmlm.errors import ModelError
from rbmlm.files import PathLike, atomic_write
from rbmlm.storage.container import check_version

ENSEMBLE_VERSION = 1
LIST_NAME = "ensemble.json"
UNFINISHED = "unfinished"  # the folder, within an ensemble's, in which its members are trained
_MEMBER_NAME = re.compile(r"[a-z][a-z0-9]*")  # fit for a file's name, and for a feature's


def member_path(folder: PathLike, name: str) -> Path:
    """Return where a member's model is."""
    return Path(folder, f"{name}.rbm")


def write_members(folder: PathLike, names: Iterable[str]) -> None:
    """Make a folder an ensemble of these members."""
    content = {"kind": "rbmlm ensemble", "version": ENSEMBLE_VERSION, "members": list(names)}
    with atomic_write(Path(folder, LIST_NAME)) as file:
        file.write(json.dumps(content, indent=2).encode() + b"\n")


def member_paths(folder: PathLike) -> dict[str, Path]:
    """Return each member's name and model file, in order."""
    path = Path(folder, LIST_NAME)
    try:
        content = json.loads(path.read_bytes())
        check_version(path, content["version"], ENSEMBLE_VERSION)
        names = content["members"]
        if not (names and isinstance(names, list) and all(map(_MEMBER_NAME.fullmatch, names))):
            raise ValueError("`members` must list names of lower-case letters and digits")
    except (FileNotFoundError, NotADirectoryError):
        if Path(folder, UNFINISHED).is_dir():
            cause = "its training has not finished; to go on, run the same command with --resume"
        else:
            cause = f"it has no {LIST_NAME}; `rbmlm train --ensemble` makes one"
        raise ModelError(f"{folder}: is not an ensemble: {cause}") from None
    except OSError as error:
        raise ModelError(f"{path}: cannot read: {error.strerror or error}") from None
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise ModelError(f"{path}: the list of members is damaged: {error}") from None
    return {name: member_path(folder, name) for name in names}
