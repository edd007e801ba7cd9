"""What every scoring call goes through, over gRPC or HTTP: token, limits, threads and metrics."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server.errors import BusyError, CallError, ErrorLog, Status
from rbmlm_server.handlers import HANDLERS
from rbmlm_server.handlers.work import Shared, Work
from rbmlm_server.limits import LARGE_REQUEST, Budget, Reservation, reply_memory
from rbmlm_server.metrics import Metrics
from rbmlm_server.transport.credentials import Credentials

Result = TypeVar("Result")

_TINY_BYTES = 1024  # handing so little to a thread would cost more than the work
_DEFAULT_MODEL = pb.ModelSpec()
_NEVER_TINY = ("Predict", "GetVocabulary", "GetRows")  # their work grows with the vocabulary


class Service:
    """What the calls of one server share. Use it on the server's event loop.

    Large requests have threads of their own, so that small ones never queue behind them.
    """

    def __init__(
        self, shared: Shared, budget: Budget, credentials: Credentials, max_calls: int
    ) -> None:
        self.shared, self.budget, self.credentials = shared, budget, credentials
        self.metrics, self.errors = Metrics(shared.models, budget), ErrorLog()
        self.small_pool = ThreadPoolExecutor(shared.threads + 2, "small")
        self.large_pool = ThreadPoolExecutor(shared.threads + 2, "large")
        self.max_calls, self.working = max_calls, 0
        self.is_open = True


class Call:
    """One call, from `admit` to `close`."""

    status = Status.CANCELLED  # unless it ends in another way
    _work: Work | None = None
    _size = 0  # of the latest request

    def __init__(self, service: Service, method: str, authorization: str) -> None:
        self._service, self._method, self._authorization = service, method, authorization
        self.memory = Reservation(service.budget)
        self._started = time.perf_counter()
        service.metrics.in_flight += 1

    def admit(self) -> None:
        """Raise CallError unless the call may go on. Nothing of its request has been read."""
        self._service.credentials.check_token(self._authorization)
        if not self._service.is_open:
            raise CallError(Status.UNAVAILABLE, "the server is shutting down")

    def receive(self, size: int) -> None:
        """Reserve memory for a request that has arrived, before it is parsed."""
        service = self._service
        service.credentials.check_token(self._authorization)  # it may have been withdrawn
        # Only requests that are queued or worked on count, so idle callers crowd out nobody.
        if service.working >= service.max_calls:
            raise BusyError(f"the server is at its limit of {service.max_calls} calls in flight")
        self.memory.add_request(size)
        self._size = size

    async def answer(self, request: Any) -> Any:
        """Return what the request's handler does: a reply, or an iterator of replies."""
        fields = request.batch if self._method == "ScoreStream" else request
        self._work = work = Work(self._service.shared, getattr(fields, "model", _DEFAULT_MODEL))
        if self._size <= _TINY_BYTES and self._method not in _NEVER_TINY:
            reply = HANDLERS[self._method](work, request)
        else:
            self.memory.add(reply_memory(self._method, fields, self._size, work.scorer.info))
            reply = await self.in_thread(HANDLERS[self._method], work, request)
        metrics, self._work = self._service.metrics, None  # an idle stream must not hold a model
        metrics.ngrams[work.name] += work.ngrams
        metrics.words[work.name] += work.words
        metrics.unknown_words[work.name] += work.unknown_words
        return reply

    async def convert(self, size: int, function: Callable[..., Result], *arguments: Any) -> Result:
        """Convert a message of `size` bytes to another form, in a thread unless it is tiny."""
        if size <= _TINY_BYTES:
            return function(*arguments)
        return await self.in_thread(function, *arguments)

    async def in_thread(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Run part of the call in a thread, so that the event loop goes on."""
        service = self._service
        pool = service.large_pool if self._size > LARGE_REQUEST else service.small_pool
        running = asyncio.wrap_future(queued := pool.submit(function, *arguments))
        service.working += 1
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            queued.cancel()
            if self._work:
                self._work.is_cancelled = True
            await asyncio.gather(running, return_exceptions=True)  # its memory is still in use
            raise
        finally:
            service.working -= 1

    def fail(self, error: Exception) -> str:
        """Set the status that an error calls for, and return the message for the caller."""
        self.status, message = self._service.errors.report(self._method, error)
        return message

    def count(self) -> None:
        """Note the call's status and latency in the metrics."""
        seconds = time.perf_counter() - self._started
        self._service.metrics.count_call(self._method, self.status, seconds)

    def close(self, _: object = None) -> None:
        """Free the call's memory, once its last reply has left."""
        self.memory.release()
        self._service.metrics.in_flight -= 1
