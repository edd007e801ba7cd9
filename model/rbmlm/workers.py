"""Run a job over a stream of items, in order, with several items in flight at once.

`map_in_order` does that. The other functions only choose where it runs.
"""

import contextlib
import itertools
import logging
import math
import multiprocessing
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

from rbmlm.errors import RbmlmError

Item = TypeVar("Item")
Result = TypeVar("Result")

SERIAL_SECONDS = 0.3  # of work before other processes start
_QUEUED = 4  # items for each process

_logger = logging.getLogger("rbmlm")

# Of a worker process: its job, and what it has logged since its last result.
_job: Callable[[Any], Any]
_logged: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()


def map_in_order(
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


def map_in_threads(
    call: Callable[[Item], Result], items: Iterable[Item], threads: int, ahead: int = 2
) -> Iterator[Result]:
    """Like `map`, in new threads, each of which is at most `ahead` items ahead of the consumer."""
    pool = ThreadPoolExecutor(threads)
    try:
        yield from map_in_order(pool, call, items, ahead * threads)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def map_on_cores(
    job: Callable[[Item], Result], items: Iterable[Item], processes: int
) -> Iterator[Result]:
    """Like `map`. If the job turns out to be long, other processes share it.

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
    """Like `map`, in so many processes. If this one `helps`, it is one of them.

    The others end when this process does, and what they log is logged here.
    """
    # Unlike those of `multiprocessing`, loky's processes do not run the caller's script again.
    from joblib.externals.loky import ProcessPoolExecutor

    lifeline, own_end = multiprocessing.Pipe(duplex=False)
    others = processes - helps
    pool = ProcessPoolExecutor(others, initializer=_start, initargs=[job, lifeline])
    try:
        shared = _Sharing(pool, others, job) if helps else pool
        for result, records in map_in_order(shared, _run, items, 2 * _QUEUED * processes):
            for record in records:
                _logger.log(record.levelno, record.msg, *record.args or ())
            yield result
    except BrokenExecutor:
        raise RbmlmError(
            "a worker process ended: memory ran out, or a model's file was replaced as it started; "
            "try again, or with fewer --threads"
        ) from None
    finally:
        pool.shutdown(kill_workers=True)
        own_end.close()


class _Sharing(Executor):
    """Gives an item to a pool if that has started and has room, and otherwise works on it here."""

    def __init__(self, pool: Executor, processes: int, job: Callable[[Any], Any]) -> None:
        self._pool, self._job, self._started = pool, job, pool.submit(int)
        self._room = threading.Semaphore(_QUEUED * processes)

    def submit(self, call: Callable[..., Any], /, *item: Any, **_: Any) -> Future[Any]:
        future: Future[Any] = Future()
        if self._started.done() and self._room.acquire(blocking=False):
            future = self._pool.submit(call, *item)
            future.add_done_callback(lambda _: self._room.release())
        else:
            future.set_result((self._job(*item), []))
        return future


def _start(job: Callable[[Any], Any], lifeline: Any) -> None:
    from joblib.externals.loky import process_executor

    global _job
    _job = job
    # Each second, loky would collect garbage, or take a mapped model's pages for a leak and replace
    # the process. It has no public setting for that, and Python's own pools would run the caller's
    # script again. This changes only our worker, and if loky renames it, only speed is lost.
    process_executor._MEMORY_LEAK_CHECK_DELAY = math.inf
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent reports Ctrl-C, and ends its workers
    _logger.addFilter(_hold_for_parent)
    threading.Thread(target=_exit_with_parent, args=[lifeline], daemon=True).start()


def _hold_for_parent(record: logging.LogRecord) -> bool:
    _logged.put(record)
    return False


def _exit_with_parent(lifeline: Any) -> None:
    """Only the parent has the pipe's other end, which closes however the parent dies."""
    with contextlib.suppress(EOFError, OSError):
        lifeline.recv()
    os._exit(1)


def _run(item: Any) -> tuple[Any, list[logging.LogRecord]]:
    return _job(item), [_logged.get() for _ in range(_logged.qsize())]
