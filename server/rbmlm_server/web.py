"""Scoring as JSON over HTTP, through the same gate, budget and threads as gRPC."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable

from aiohttp import http, web
from google.protobuf.descriptor import MethodDescriptor

from rbmlm.errors import InputError, LimitError
from rbmlm_proto.addresses import split_address, unix_path
from rbmlm_server.as_json import reply_as_json, request_from_json
from rbmlm_server.budget import Claim
from rbmlm_server.calls import Calls
from rbmlm_server.credentials import Credentials
from rbmlm_server.listening import with_port
from rbmlm_server.refusals import IdleError, Refusal, Status
from rbmlm_server.service import METHODS, claim_request

_ROUTES = {
    "Score": "/v1/score",
    "ScoreNgrams": "/v1/score-ngrams",
    "Predict": "/v1/predict",
    "GetModelInfo": "/v1/info",
}
_HTTP_STATUSES = {
    Status.INVALID_ARGUMENT: 400,
    Status.UNAUTHENTICATED: 401,
    Status.NOT_FOUND: 404,
    Status.DEADLINE_EXCEEDED: 408,
    Status.FAILED_PRECONDITION: 412,
    Status.RESOURCE_EXHAUSTED: 413,
    Status.UNAVAILABLE: 503,
}
_BUSY = 429
_FOR_EVER = 1e9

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
        routes = ", ".join([*_ROUTES.values(), "/health"])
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
    """Use it on the event loop of `calls`."""

    def __init__(self, calls: Calls, idle_seconds: float, is_serving: Callable[[], bool]) -> None:
        self._calls, self._is_serving = calls, is_serving
        self._idle_seconds = idle_seconds or _FOR_EVER
        self._silent: dict[web.RequestHandler, asyncio.TimerHandle] = {}

    async def start(self, address: str, credentials: Credentials) -> str:
        """Listen, and return the address with the port that was really taken."""
        app = web.Application()
        app.router.add_get("/health", self._health)
        for method in METHODS:
            if path := _ROUTES.get(method.name):
                app.router.add_post(path, functools.partial(self._call, method))
                if method.name == "GetModelInfo":
                    app.router.add_get(path, functools.partial(self._call, method))
        app.on_response_prepare.append(self._note_request)
        self._runner = web.AppRunner(
            app,
            handler_cancellation=True,
            shutdown_timeout=0.1,  # the gate has already waited for the calls in flight
        )
        await self._runner.setup()
        loop, tls = asyncio.get_running_loop(), credentials.for_http()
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

    async def _health(self, _: web.Request) -> web.Response:
        if self._is_serving():
            return web.json_response({"status": "SERVING"})
        return web.json_response({"status": "NOT_SERVING"}, status=503)

    async def _call(self, method: MethodDescriptor, request: web.Request) -> web.StreamResponse:
        await self._note_request(request)
        calls, started, status = self._calls, time.perf_counter(), Status.CANCELLED
        claim = Claim(calls.budget)
        try:
            with calls.service.gate.call(request.headers.get("Authorization", "")):
                body = await self._read(request, claim)
                parse = functools.partial(request_from_json, query=list(request.query.items()))
                reply = await calls.answer(method, body, claim, parse, reply_as_json)
                del body
                response = web.Response(body=reply, content_type="application/json")
                await self._send(request, response)
                status = Status.OK
        except ConnectionError:  # the caller has left
            response = web.Response(status=400)
        except Exception as error:
            refusal = calls.refuse(method, error)
            status, response = refusal.status, _error_response(refusal)
        finally:
            claim.release()
            calls.service.metrics.count_call(method.name, status, time.perf_counter() - started)
        return response

    async def _read(self, request: web.Request, claim: Claim) -> bytes:
        """Claim only what has come, so that a caller's promises take no room from others."""
        limit, body = self._calls.budget.largest_message, bytearray()
        try:
            async with asyncio.timeout(self._idle_seconds):
                while max(len(body), request.content_length or 0) <= limit:
                    if not (chunk := await request.content.readany()):
                        claim.release()
                        claim_request(content := bytes(body), claim)
                        return content
                    claim.add(2 * len(chunk))
                    body += chunk
        except TimeoutError:
            raise IdleError(f"no request came within {self._idle_seconds:g} s") from None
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


def _error_response(refusal: Refusal) -> web.Response:
    status, headers = _HTTP_STATUSES.get(refusal.status, 500), {}
    if refusal.is_busy:
        status, headers = _BUSY, {"Retry-After": "1"}
    elif refusal.status == Status.UNAUTHENTICATED:
        headers = {"WWW-Authenticate": "Bearer"}
    body = {"error": refusal.message, "code": refusal.status.name}
    return web.json_response(body, status=status, headers=headers)
