"""A job and its peer, and how the two are timed."""

import contextlib
import resource
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.common.harness import one_core

Timer = Callable[[], float]  # does some work, and returns the seconds that count
_ROUNDS, _SECONDS = (3, 101), 4  # so many rounds, as far as they fit in this time


class Job(NamedTuple):
    """`timers` takes whether the input is large, and returns ours and the peer's."""

    name: str
    peer: str
    timers: Callable[[bool], tuple[Timer, Timer]]
    has_all_cores: bool = False


def cpu_timer(call: Callable[..., Any], *arguments: Any, server: int = 0, **keywords: Any) -> Timer:
    """Count the CPU time of this process, of those that it waits for, and of a server."""

    def used() -> float:
        # Linux's id for the CPU clock of another process, as from clock_getcpuclockid(3).
        served = time.clock_gettime(~server << 3 | 2) if server else 0
        return time.process_time() + served + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    def timer() -> float:
        before = used()
        call(*arguments, **keywords)
        return used() - before

    return timer


def speed(job: Job, is_large: bool) -> tuple[float, float]:
    """Return the peer's median time over ours, and ours. The two take turns.

    The first round only warms up, unless it is so long that this could not matter.
    """
    timers, rounds = job.timers(is_large), []
    with contextlib.nullcontext() if job.has_all_cores else one_core():
        if min(first := [timer() for timer in timers]) > _SECONDS:
            rounds.append(first)
        end = time.monotonic() + _SECONDS
        while len(rounds) < _ROUNDS[time.monotonic() < end]:
            rounds.append([timer() for timer in timers])
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    return theirs / ours, ours
