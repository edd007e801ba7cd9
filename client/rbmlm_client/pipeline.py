"""Keep several calls in flight, and give their results in order as soon as they are there."""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_flight(
    call: Callable[[Item], Result], items: Iterator[Item], limit: int
) -> Iterator[Result]:
    """Like `map`, at most `limit` items ahead of the consumer.

    Another thread reads `items`, since that may wait on a pipe whose writer waits for results.
    """
    pool = ThreadPoolExecutor(limit)
    room = threading.Semaphore(limit)
    pending: queue.SimpleQueue[Future[Result] | BaseException | None] = queue.SimpleQueue()

    def feed() -> None:
        try:
            for item in items:
                room.acquire()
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
        pool.shutdown(wait=False, cancel_futures=True)
        room.release()  # the feeder's next submit fails, which ends it
