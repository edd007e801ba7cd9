"""Scoring as JSON over HTTP, with the same token, limits and threads as gRPC."""

import asyncio
import functools
import importlib.resources
import json
import logging

from aiohttp import http, web
from google.protobuf.descriptor import MethodDescriptor

import rbmlm
from rbmlm.errors import InputError, LimitError
from rbmlm_proto.addresses import split_address, unix_path
from rbmlm_server.errors import BusyError, Status
from rbmlm_server.limits import COPIES, MAX_WAITING_CALLS, Waiting
from rbmlm_server.transport.as_json import parsing_memory, reply_as_json, request_from_json
from rbmlm_server.transport.calls import Call, Service
from rbmlm_server.transport.listening import with_port
from rbmlm_server.transport.rpc import METHODS

_HTTP_STATUSES = {
    Status.INVALID_ARGUMENT: 400,
    Status.UNAUTHENTICATED: 401,
    Status.NOT_FOUND: 404,
    Status.DEADLINE_EXCEEDED: 408,
    Status.FAILED_PRECONDITION: 412,
    Status.RESOURCE_EXHAUSTED: 413,
    Status.UNAVAILABLE: 503,
}
_FOR_EVER = 1e9
_OPENAPI = json.loads(
    importlib.resources.files("rbmlm_proto.v1").joinpath("openapi.json").read_bytes()
)
_OPENAPI["info"]["version"] = rbmlm.__version__

# aiohttp would log a malformed request with its text.
_silence = logging.Logger("aiohttp", logging.CRITICAL + 1)


class _Connection(web.RequestHandler):
    """Gives aiohttp's own errors, as for a wrong route or malformed HTTP, the form of ours."""

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        if resp.status >= 400 and resp.content_type != "application/json":
            resp = _as_json_error(resp)
        return await super().finish_response(request, resp, start_time)


def _as_json_error(plain: web.StreamResponse) -> web.Response:
    status, message, headers = Status.INVALID_ARGUMENT, f"malformed HTTP: {plain.reason}", {}
    if plain.status == 404:
        routes = ", ".join([*_OPENAPI["paths"], "/openapi.json"])
        status, message = Status.UNIMPLEMENTED, f"there is no such route; this server has {routes}"
    elif allowed := plain.headers.get("Allow"):
        status, message = Status.UNIMPLEMENTED, f"this route takes only {allowed}"
        headers["Allow"] = allowed
    elif plain.status >= 500:
        status, message = Status.INTERNAL, plain.reason
    body = {"error": message, "code": status.name}
    response = web.json_response(body, status=plain.status, headers=headers)
    if plain.keep_alive is False:
        response.force_close()
    return response


class Web:
    """Use it on the server's event loop."""

    def __init__(self, service: Service, idle_seconds: float, stopping: asyncio.Event) -> None:
        self._service, self._stopping = service, stopping
        self._idle_seconds = idle_seconds or _FOR_EVER
        self._waiting = Waiting(MAX_WAITING_CALLS, idle_seconds)
        self._silent: dict[web.RequestHandler, asyncio.TimerHandle] = {}

    async def start(self, address: str) -> str:
        """Listen, and return the address with the port that was really taken."""
        app = web.Application()
        app.router.add_get("/health", self._health)
        app.router.add_get("/openapi.json", self._openapi)
        for route, operations in _OPENAPI["paths"].items():
            for verb, operation in operations.items():
                if method := METHODS.get(operation["operationId"].removeprefix(verb)):
                    call = functools.partial(self._call, method)
                    app.add_routes([web.route(verb.upper(), route, call)])
        app.on_response_prepare.append(self._note_request)
        # By the time that it stops, the server has already waited for the calls in flight.
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        loop, tls = asyncio.get_running_loop(), self._service.credentials.http_tls
        if (path := unix_path(address)) is not None:
            self._listener = await loop.create_unix_server(self._connect, path, ssl=tls)
            return address
        self._listener = await loop.create_server(self._connect, *split_address(address), ssl=tls)
        return with_port(address, self._listener.sockets[0].getsockname()[1])

    async def stop(self) -> None:
        """Close every connection."""
        self._listener.close()
        await self._runner.cleanup()

    def _connect(self) -> web.RequestHandler:
        """aiohttp's own time limit starts only after a connection's first request."""
        assert self._runner.server
        loop = asyncio.get_running_loop()
        connection = _Connection(
            self._runner.server,
            loop=loop,
            access_log=_silence,
            logger=_silence,
            auto_decompress=False,
            keepalive_timeout=self._idle_seconds,
        )
        if self._idle_seconds < _FOR_EVER:
            self._silent[connection] = loop.call_later(self._idle_seconds, self._drop, connection)
        return connection

    def _drop(self, connection: web.RequestHandler) -> None:
        del self._silent[connection]
        connection.force_close()

    async def _note_request(self, request: web.Request, _: object = None) -> None:
        if timer := self._silent.pop(request.protocol, None):
            timer.cancel()

    async def _openapi(self, _: web.Request) -> web.Response:
        return web.json_response(_OPENAPI)

    async def _health(self, _: web.Request) -> web.Response:
        if not self._stopping.is_set():
            return web.json_response({"status": "SERVING"})
        return web.json_response({"status": "NOT_SERVING"}, status=503)

    async def _call(self, method: MethodDescriptor, request: web.Request) -> web.StreamResponse:
        await self._note_request(request)
        call = Call(self._service, method.name, request.headers.get("Authorization", ""))
        try:
            call.admit()
            response = web.Response(
                body=await self._answer(call, method, request), content_type="application/json"
            )
            await self._send(request, response)
            call.status = Status.OK
            return response
        except ConnectionError:  # the caller has left
            return web.Response(status=400)
        except Exception as error:
            return _error_response(error, call.fail(error), call.status)
        finally:
            call.count()
            call.close()

    async def _answer(self, call: Call, method: MethodDescriptor, request: web.Request) -> bytes:
        body = await self._waiting.wait_for(self._read(call, request))
        call.memory.release()
        call.receive(len(body))
        call.memory.add(parsing_memory(body))
        query = list(request.query.items())
        parsed = await call.convert(len(body), request_from_json, method, body, query)
        reply, limit = await call.answer(parsed), self._service.budget.largest_message
        call.memory.add(2 * COPIES * reply.ByteSize())  # numbers double in size as digits
        content = await call.convert(reply.ByteSize(), reply_as_json, reply, limit)
        call.memory.keep_reply(len(content))
        return content

    async def _read(self, call: Call, request: web.Request) -> bytes:
        """Reserve memory only for what has arrived, whatever Content-Length announces."""
        limit, body = self._service.budget.largest_message, bytearray()
        try:
            while max(len(body), request.content_length or 0) <= limit:
                if not (chunk := await request.content.readany()):
                    return bytes(body)
                call.memory.add(2 * len(chunk))
                body += chunk
        except (web.RequestPayloadError, http.HttpProcessingError):
            raise InputError("malformed HTTP: the body's chunks cannot be read") from None
        raise LimitError(f"the body is over the limit of {limit >> 20} MiB")

    async def _send(self, request: web.Request, response: web.Response) -> None:
        try:
            async with asyncio.timeout(self._idle_seconds):
                await response.prepare(request)
                await response.write_eof()
        except TimeoutError:
            if request.transport:
                request.transport.abort()
            raise ConnectionError from None


def _error_response(error: Exception, message: str, code: Status) -> web.Response:
    status, headers = _HTTP_STATUSES.get(code, 500), {}
    if isinstance(error, BusyError):
        status, headers = 429, {"Retry-After": "1"}
    elif code == Status.UNAUTHENTICATED:
        headers = {"WWW-Authenticate": "Bearer"}
    return web.json_response({"error": message, "code": code.name}, status=status, headers=headers)
