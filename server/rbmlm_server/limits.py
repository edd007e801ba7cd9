"""Fixed bounds on memory and on waiting. Only the server's event loop uses them, so none locks."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

from rbmlm.api.batches import BATCH_BYTES
from rbmlm.api.values import ModelInfo
from rbmlm.errors import LimitError
from rbmlm_proto.limits import MAX_MESSAGE_BYTES
from rbmlm_server.errors import BusyError, CallError, Status

Result = TypeVar("Result")

LARGE_REQUEST = 2 * BATCH_BYTES  # more than the Python client sends at once
# A message is on the wire, parsed, as Python's bytes, and as ids or scores, all at one moment.
COPIES = 6
MAX_WAITING_CALLS = 4096  # for a request; gRPC tells its size only when all of it has arrived

_BYTES_PER_DOCUMENT, _BYTES_PER_SENTENCE = 300, 60
_LARGE_RESERVATION = 2 << 20
_LARGE_REPLY = 64 << 10  # beyond HTTP/2's first window, a reply waits for its reader


class Budget:
    """The memory for requests and replies. Large ones leave an eighth of it to ordinary calls."""

    def __init__(self, total: int) -> None:
        self.total, self.used = total, 0
        self.largest_message = min(MAX_MESSAGE_BYTES, total // 8)


class Reservation:
    """One call's part of a budget. Growing it raises BusyError if there is no room."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._size = budget, 0

    def add(self, size: int) -> None:
        """Reserve more, up to a ceiling at which an idle server still answers any request."""
        size = min(self._size + size, self._budget.total // 8 * COPIES)
        self._resize(size, size > _LARGE_RESERVATION)

    def add_request(self, size: int) -> None:
        """Reserve room for a request. Most small ones only wait in a queue, and are not copied."""
        self.add(size * (COPIES if size > LARGE_REQUEST else 1))

    def keep_reply(self, size: int) -> None:
        """Keep room for only a finished reply, of which gRPC holds a copy until it is read."""
        self._resize(2 * size, size > _LARGE_REPLY)

    def release(self) -> None:
        """Give all back."""
        self._resize(0, False)

    def _resize(self, size: int, is_large: bool) -> None:
        budget, growth = self._budget, size - self._size
        if growth > 0 and budget.used + growth > budget.total // 8 * (7 if is_large else 8):
            raise BusyError(f"the server's memory budget of {budget.total >> 20} MB is in use")
        budget.used += growth
        self._size = size


def reply_too_large(limit: int) -> LimitError:
    """Return the error for a request whose reply could not be sent."""
    return LimitError(f"the reply would be over the limit of {limit >> 20} MiB; send less at once")


def reply_memory(method: str, request: Any, size: int, info: ModelInfo) -> int:
    """Estimate the memory to build a reply that can be much larger than its request of `size`."""
    words = size // 2  # at most, since a word and its space take two bytes
    if method == "GetHiddenFeatures":
        return COPIES * 4 * (info.hidden or 0) * words
    if method == "Predict":
        return 256 * min(int(request.top), sum(info.vocabulary_sizes))
    if method in ("GetVocabulary", "GetRows"):  # all words as strings, and one reply of 1 MiB
        return 80 * sum(info.vocabulary_sizes) + (COPIES << 20)
    # However short a text is, it has its own objects and its own part of the reply.
    texts = _BYTES_PER_DOCUMENT * len(getattr(request, "texts", ()))
    texts += _BYTES_PER_SENTENCE * len(getattr(request, "sentences", ()))
    if getattr(request, "want_words", False):  # each word is a string, and then a number
        return texts + 200 * words
    return texts + (COPIES * 9 * words if getattr(request, "want_ngrams", False) else 0)


class Waiting:
    """Calls that wait, each for at most `seconds` (0: for ever). If full, the oldest is ended.

    One timer serves all of them, since an `asyncio.timeout` for each would slow small calls.
    """

    def __init__(self, capacity: int, seconds: float) -> None:
        self._capacity, self._seconds = capacity, seconds
        self._starts: dict[Any, float] = {}  # each task's, the oldest first
        self._errors: dict[Any, CallError] = {}  # for the tasks that are being ended
        self._timer: asyncio.TimerHandle | None = None

    def is_full(self) -> bool:
        """Say whether another wait would end the oldest."""
        return len(self._starts) >= self._capacity

    async def wait_for(self, event: Awaitable[Result]) -> Result:
        """Return the event's result, or raise CallError if the wait is ended."""
        if self.is_full():
            self._end(
                next(iter(self._starts)), BusyError(f"over {self._capacity:,} calls are waiting")
            )
        task: Any = asyncio.current_task()
        self._starts[task] = task.get_loop().time()
        if self._seconds and not self._timer:
            self._end_overdue()
        try:
            return await event
        except asyncio.CancelledError:
            if task in self._errors and not task.uncancel():
                raise self._errors[task] from None
            raise
        finally:
            self._starts.pop(task, None)
            self._errors.pop(task, None)

    def _end(self, task: Any, error: CallError) -> None:
        del self._starts[task]
        self._errors[task] = error
        task.cancel()

    def _end_overdue(self) -> None:
        loop, self._timer = asyncio.get_running_loop(), None
        for task, start in list(self._starts.items()):
            if loop.time() < start + self._seconds:
                self._timer = loop.call_at(start + self._seconds, self._end_overdue)
                return
            message = f"no request came within {self._seconds:g} s"
            self._end(task, CallError(Status.DEADLINE_EXCEEDED, message))
