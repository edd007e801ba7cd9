"""Run a job over a stream of items, in order, with several items in flight at once."""

import itertools
import logging
import math
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any, TypeVar

from rbmlm.errors import RbmlmError

Item = TypeVar("Item")
Result = TypeVar("Result")

SERIAL_SECONDS = 1.0  # of work before other processes start, which takes each about as long
_IDLE_SECONDS = 60  # after which a process ends, as it must if its parent was killed

_job: Callable[[Any], Any]  # of a worker process


def map_in_flight(
    pool: Executor, call: Callable[[Item], Result], items: Iterable[Item], limit: int
) -> Iterator[Result]:
    """Like `pool.map`, but at most `limit` items ahead of the consumer.

    Another thread reads `items`, since that may wait on a pipe whose writer waits for results.
    """
    room, is_wanted = threading.Semaphore(limit), True
    pending: queue.SimpleQueue[Future[Result] | BaseException | None] = queue.SimpleQueue()

    def feed() -> None:
        try:
            for item in items:
                if not (room.acquire() and is_wanted):
                    return
                pending.put(pool.submit(call, item))
            pending.put(None)
        except BaseException as error:
            pending.put(error)

    threading.Thread(target=feed, daemon=True).start()
    try:
        while (entry := pending.get()) is not None:
            if isinstance(entry, BaseException):
                raise entry
            yield entry.result()
            room.release()
    finally:
        is_wanted = False
        room.release()


def map_on_cores(
    job: Callable[[Item], Result], items: Iterable[Item], processes: int
) -> Iterator[Result]:
    """Like `map`. If the job turns out to be long, other processes take it over.

    Threads would not do, since reading records, tokenising and formatting hold the GIL. Each
    process gets one pickled copy of the job.
    """
    remaining, seconds = iter(items), 0.0
    yield from map(job, itertools.islice(remaining, 1))  # not timed, as it may compile kernels
    for item in remaining:
        if processes > 1 and seconds >= SERIAL_SECONDS:
            yield from map_in_processes(
                job, itertools.chain([item], remaining), processes, helps=True
            )
            return
        started = time.thread_time()
        result = job(item)
        seconds += time.thread_time() - started
        yield result


def map_in_processes(
    job: Callable[[Item], Result], items: Iterable[Item], processes: int, *, helps: bool = False
) -> Iterator[Result]:
    """Like `map`, in other processes. If this one `helps`, it works until they have started."""
    # Unlike those of `multiprocessing`, loky's processes do not run the caller's script again.
    from joblib.externals.loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(processes, timeout=_IDLE_SECONDS, initializer=_start, initargs=[job])
    try:
        if helps:
            yield from map(job, _until_done(pool.submit(int), items := iter(items)))
        yield from map_in_flight(pool, _run, items, 4 * processes)
    except BrokenExecutor:
        raise RbmlmError(
            "a worker process ended: memory ran out, or a model's file was replaced as it started; "
            "try again, or with fewer --threads"
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _until_done(event: Future[Any], items: Iterator[Item]) -> Iterator[Item]:
    for item in items:
        yield item
        if event.done():
            return


def _start(job: Callable[[Any], Any]) -> None:
    from joblib.externals.loky import process_executor

    global _job
    _job = job
    # Each second, loky would collect garbage, or take a mapped model's pages for a leak and replace
    # the process. It has no public setting for that.
    process_executor._MEMORY_LEAK_CHECK_DELAY = math.inf
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports Ctrl-C, and ends its workers
    logging.disable()  # the parent has given the warnings, on the first items


def _run(item: Any) -> Any:
    return _job(item)
