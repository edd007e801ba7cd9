"""Fixed bounds on memory and on waiting. Only the server's event loop uses them, so none locks."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

from rbmlm.api.batches import BATCH_BYTES
from rbmlm.api.values import ModelInfo
from rbmlm_proto.limits import MAX_MESSAGE_BYTES
from rbmlm_server.errors import BusyError, CallError, Status

Result = TypeVar("Result")

LARGE_REQUEST = 2 * BATCH_BYTES  # more than the Python client sends at once
# A message is on the wire, parsed, as Python's bytes, and as ids or scores, all at one moment.
COPIES = 6
MAX_WAITING_CALLS = 4096  # each takes some 30 kB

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


def reply_memory(method: str, request: Any, size: int, info: ModelInfo) -> int:
    """Estimate the memory to build a reply that can be much larger than its request of `size`."""
    words = size // 2  # at most, since a word and its space take two bytes
    if method == "GetHiddenFeatures":
        return COPIES * 4 * info.hidden * words
    if method == "Predict":
        return 256 * min(int(request.top), info.vocabulary_sizes[0])
    if method in ("GetVocabulary", "GetRows"):  # all words as strings, and one reply of 1 MiB
        return 80 * sum(info.vocabulary_sizes) + (COPIES << 20)
    return COPIES * 9 * words if getattr(request, "want_ngrams", False) else 0


class Waiting:
    """Calls that wait, each for at most `seconds` (0: for ever). If full, the oldest is ended."""

    def __init__(self, capacity: int, seconds: float) -> None:
        self._capacity, self._seconds = capacity, seconds
        self._timeouts: dict[asyncio.Timeout, None] = {}  # the oldest first

    def is_full(self) -> bool:
        """Say whether another wait would end the oldest."""
        return len(self._timeouts) >= self._capacity

    async def wait_for(self, event: Awaitable[Result]) -> Result:
        """Return the event's result, or raise CallError if the wait is ended."""
        if self.is_full():
            del self._timeouts[oldest := next(iter(self._timeouts))]
            if not oldest.expired():
                oldest.reschedule(0)
        timeout = asyncio.timeout(self._seconds or None)
        try:
            async with timeout:
                self._timeouts[timeout] = None
                return await event
        except TimeoutError:
            if timeout not in self._timeouts:
                raise BusyError(f"over {self._capacity:,} such calls are waiting") from None
            message = f"no request came within {self._seconds:g} s"
            raise CallError(Status.DEADLINE_EXCEEDED, message) from None
        finally:
            self._timeouts.pop(timeout, None)
