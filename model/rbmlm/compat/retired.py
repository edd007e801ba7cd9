"""Released functions that rbmlm itself no longer calls. `aliases` leads to them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import lazy_loader


def lazy_exports(package: str, modules: Mapping[str, Sequence[str]]) -> Callable[[str], object]:
    """Return a module-level `__getattr__` for the names that each submodule exports."""
    export: Callable[[str], object] = lazy_loader.attach(package, submod_attrs=modules)[0]
    return export


def load(name: str, types: Hashable) -> Callable[..., Any] | None:
    """Report that no machine code is stored, upon which a caller compiles.

    numba's cache holds the kernels, so there is none outside it.
    """
    return None


def save(name: str, types: Hashable, compiled: Any) -> None:
    """Decline to store machine code. Callers have always had to allow for that."""
