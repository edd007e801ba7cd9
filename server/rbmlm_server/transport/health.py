"""The standard health and reflection services, which need no token.

gRPC's own servicers would wait for any number of requests, of any allowed size, for ever.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from rbmlm.errors import LimitError
from rbmlm_proto.limits import SERVICE_NAME
from rbmlm_server.errors import CallError, ErrorLog, Status
from rbmlm_server.limits import Waiting
from rbmlm_server.transport.rpc import Context, pushback, write

Reply = health_pb2.HealthCheckResponse

_MAX_REQUEST_BYTES = 4096
_MAX_WATCHERS = 1024
# A request's size is known only when it has arrived. So few are read at once that even the largest,
# an eighth of the memory budget each, fit into it.
_HEALTH_READS, _REFLECTION_READS = 2, 4


class OpenServices:
    """Use it on the server's event loop."""

    def __init__(self, errors: ErrorLog, idle_seconds: float) -> None:
        self.stopping = asyncio.Event()  # set it to report NOT_SERVING
        self._errors, self._watchers = errors, Waiting(_MAX_WATCHERS, 0)
        self._health_reads = Waiting(_HEALTH_READS, idle_seconds)
        self._reflection_reads = Waiting(_REFLECTION_READS, idle_seconds)
        names = [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
        self._reflection: Any = reflection.aio.ReflectionServicer(names)

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        """Return those of both services."""
        health_methods = {"Check": self._handler(self._check), "Watch": self._handler(self._watch)}
        reflection_methods = {"ServerReflectionInfo": self._handler(self._reflect)}
        return [
            grpc.method_handlers_generic_handler(health.SERVICE_NAME, health_methods),
            grpc.method_handlers_generic_handler(reflection.SERVICE_NAME, reflection_methods),
        ]

    def _handler(self, method: Callable[[Context], Awaitable[None]]) -> Any:
        async def serve(_: object, context: Context) -> None:
            try:
                await method(context)
            except Exception as error:
                await context.abort(*self._errors.report(method.__name__, error), pushback(error))

        return grpc.stream_stream_rpc_method_handler(serve)

    async def _asks_about_us(self, context: Context) -> bool:
        if self._health_reads.is_full():  # a probe must never wait, so its request goes unread
            return True
        request = health_pb2.HealthCheckRequest.FromString(await _read(self._health_reads, context))
        return request.service in ("", SERVICE_NAME)

    async def _send_health(self, context: Context) -> None:
        status = Reply.NOT_SERVING if self.stopping.is_set() else Reply.SERVING
        await write(context, Reply(status=status).SerializeToString())

    async def _check(self, context: Context) -> None:
        if not await self._asks_about_us(context):
            raise CallError(Status.NOT_FOUND, f"this server's service is {SERVICE_NAME}")
        await self._send_health(context)

    async def _watch(self, context: Context) -> None:
        if await self._asks_about_us(context):
            if not self.stopping.is_set():
                await self._send_health(context)
                await self._watchers.wait_for(self.stopping.wait())
            await self._send_health(context)
        else:
            await write(context, Reply(status=Reply.SERVICE_UNKNOWN).SerializeToString())
        await self._watchers.wait_for(asyncio.Future())  # the protocol keeps the call open

    async def _reflect(self, context: Context) -> None:
        async def requests() -> AsyncIterator[reflection_pb2.ServerReflectionRequest]:
            while content := await _read(self._reflection_reads, context):
                yield reflection_pb2.ServerReflectionRequest.FromString(content)

        replies = self._reflection.ServerReflectionInfo(requests(), context)
        async with contextlib.aclosing(replies):
            async for reply in replies:
                await write(context, reply.SerializeToString())


async def _read(waiting: Waiting, context: Context) -> bytes:
    """Return the next request, which is empty if there is none."""
    content = await waiting.wait_for(context.read()) or b""
    if len(content) > _MAX_REQUEST_BYTES:
        raise LimitError(f"the request is over the limit of {_MAX_REQUEST_BYTES:,} bytes")
    return content
