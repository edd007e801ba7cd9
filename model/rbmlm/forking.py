"""Keep `fork` from leaving a child with a lock that no thread of the child will release.

A child has only the thread that forked. Work that takes locks (compiling, importing a module,
opening a cache) is done under `NO_FORK`, and a fork waits until that work is over.
"""

import logging  # noqa: F401  (its fork hook takes a lock, so it must run after ours)
import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

Value = TypeVar("Value")

at_fork: Callable[..., None] = getattr(os, "register_at_fork", lambda **_: None)  # Windows has none

NO_FORK = threading.RLock()
at_fork(before=NO_FORK.acquire, after_in_parent=NO_FORK.release, after_in_child=NO_FORK.release)


def without_fork(function: Callable[..., Value]) -> Callable[..., Value]:
    """Return a function that runs `function` under `NO_FORK`."""

    def call(*arguments: Any, **keywords: Any) -> Value:
        with NO_FORK:
            return function(*arguments, **keywords)

    return call


class on_first_use(Generic[Value]):
    """Like `functools.cached_property`, whose own lock in Python 3.11 a child can inherit held."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, owner: Any, _: object = None) -> Value:
        if owner is None:
            return cast(Value, self)
        name, stored = self._compute.__name__, vars(owner)
        with NO_FORK:
            if name not in stored:
                stored[name] = self._compute(owner)
        return cast(Value, stored[name])
