"""Where numba's cache keeps the compiled kernels. This module does not load numba.

numba notices a change only in a kernel's own file, not in the functions it calls. So the kernels
of a package live in a folder that is named by a hash of all the source that they could use.
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
from pathlib import Path

from rbmlm.files import default_cache_dir


def kernel_dirs() -> list[Path]:
    """Return the folders that may hold kernels, the preferred one first."""
    chosen = os.environ.get("RBMLM_KERNEL_DIR")
    return [*([Path(chosen)] if chosen else []), default_cache_dir() / "kernels"]


@functools.cache
def source_version(package: str) -> str:
    """Return the name of the folder for a package's kernels, as its source and rbmlm's are now."""
    digest = hashlib.sha256()
    for spec in map(importlib.util.find_spec, sorted({"rbmlm", package})):
        for root in (spec and spec.submodule_search_locations) or ():
            for source in sorted(Path(root).rglob("*.py")):
                digest.update(source.read_bytes())
    return f"{package}-{digest.hexdigest()[:16]}"


def kernel_folder(package: str, variant: str) -> Path | None:
    """Return a folder that has a compiled variant of a kernel, or else one that can take it."""
    folders = [root / source_version(package) / variant for root in kernel_dirs()]
    filled = [folder for folder in folders if os.path.isdir(folder)]
    for folder in [*filled, *folders]:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(OSError):
                os.utime(folder.parent)  # tells `rbmlm cache --prune` that it is still used
            return folder
    return None
