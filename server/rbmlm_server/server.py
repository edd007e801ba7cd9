"""A gRPC server with the scoring service, health, reflection and metrics."""

import asyncio
import contextlib
import importlib.util
import os
import threading
import time
from collections.abc import Coroutine, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import grpc
import prometheus_client

from rbmlm.cores import usable_cores
from rbmlm.errors import InputError, RbmlmError
from rbmlm.files import PathLike
from rbmlm_proto.addresses import split_address, unix_path
from rbmlm_proto.limits import (
    DEFAULT_ADDRESS,
    DEFAULT_CONNECTION_SECONDS,
    DEFAULT_GRACE_SECONDS,
    DEFAULT_IDLE_SECONDS,
    DEFAULT_MAX_CALLS,
    DEFAULT_MEMORY_BUDGET_MB,
    MIN_MEMORY_BUDGET_MB,
)
from rbmlm_server.admission import Gate
from rbmlm_server.arrivals import Arrivals
from rbmlm_server.budget import Budget
from rbmlm_server.calls import Calls
from rbmlm_server.credentials import Credentials
from rbmlm_server.listening import claim, is_local, with_port
from rbmlm_server.metrics import Metrics
from rbmlm_server.open_services import OpenServices
from rbmlm_server.registry import Registry
from rbmlm_server.service import ScoringService
from rbmlm_server.work import Cores

if TYPE_CHECKING:
    from rbmlm_server.web import Web

Result = TypeVar("Result")

_LAST_WORDS_SECONDS = 0.3  # for NOT_SERVING to reach health watchers, whose calls never end
_NEVER = 2**31 - 1
_OPTIONS = {
    "grpc.so_reuseport": 0,
    # With the probe, gRPC takes in whole requests that nobody has asked for, token or no token.
    "grpc.http2.bdp_probe": 0,
    # Beyond its default of 1,000, gRPC would cancel the calls of a burst at random.
    "grpc.server.max_pending_requests": 20_000,
    "grpc.server.max_pending_requests_hard_limit": 20_000,
    "grpc.server_handshake_timeout_ms": 20_000,
    # Our pings free the calls of callers that froze or vanished.
    "grpc.keepalive_time_ms": 60_000,
    # Theirs tell them that we did.
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.min_ping_interval_without_data_ms": 500,
}


class Server:
    """Serves from when it is made until `stop`. The arguments are those of `rbmlm serve`.

    `models` is one file or ensemble's folder, named after its stem, or names with their paths. The
    first is the default.

    Raises InputError for an address beyond loopback, unless there is a `token_file`, a
    `tls_client_ca` or `no_auth`.
    """

    def __init__(
        self,
        models: PathLike | Mapping[str, PathLike],
        listen: str = DEFAULT_ADDRESS,
        *,
        threads: int | None = None,
        cache_dir: PathLike | None = None,
        max_calls: int = DEFAULT_MAX_CALLS,
        poll: float = 2.0,
        grace: float = DEFAULT_GRACE_SECONDS,
        tls_cert: PathLike | None = None,
        tls_key: PathLike | None = None,
        tls_client_ca: PathLike | None = None,
        token_file: PathLike | None = None,
        metrics_listen: str | None = None,
        memory_budget: int = DEFAULT_MEMORY_BUDGET_MB,
        idle_timeout: float = DEFAULT_IDLE_SECONDS,
        connection_age: float = DEFAULT_CONNECTION_SECONDS,
        http_listen: str | None = None,
        no_auth: bool = False,
    ) -> None:
        if isinstance(models, str | os.PathLike):
            models = {Path(models).stem: models}
        if not models:
            raise InputError("there is no model to serve")
        if memory_budget < MIN_MEMORY_BUDGET_MB:
            raise InputError(f"the memory budget must be at least {MIN_MEMORY_BUDGET_MB} MB")
        self._gate, budget = Gate(max_calls, None), Budget(memory_budget << 20)
        self._credentials = Credentials(tls_cert, tls_key, tls_client_ca, token_file)
        self._credentials.load(self._gate)
        threads, web_class = threads or usable_cores(), _web_class() if http_listen else None
        with contextlib.ExitStack() as held:
            for address in [listen, http_listen] if http_listen else [listen]:
                claim(address, held)
                if not is_local(address):
                    self._credentials.check_exposed(address, no_auth)
            self._models = Registry(models, cache_dir, grace, poll)
            held.callback(self._models.close)
            metrics, cores = Metrics(self._models, self._gate, budget), Cores(threads)
            held.enter_context(cores.pool)
            self.metrics_address = (
                _serve_metrics(metrics, metrics_listen, held) if metrics_listen else None
            )
            self._loop = _start_loop(held)
            arrivals = Arrivals(budget, idle_timeout, lambda: self._models.loading_bytes)
            service = ScoringService(self._models, self._gate, cores, metrics)
            calls = Calls(service, budget, arrivals, threads)
            held.callback(calls.close)
            self._open_services = OpenServices(arrivals)
            handlers = [calls.handler(), *self._open_services.handlers()]
            options = _OPTIONS | {
                "grpc.max_receive_message_length": budget.largest_message,
                "grpc.max_send_message_length": budget.largest_message,
                # Calls in flight go on, but the client looks our name up again for its next.
                "grpc.max_connection_age_ms": min(int(1000 * connection_age) or _NEVER, _NEVER),
            }
            self.http_address = None
            if http_listen and web_class:
                web = web_class(calls, idle_timeout, self._open_services.is_serving)
                self.http_address = self._wait_for(web.start(http_listen, self._credentials))
                held.callback(lambda: self._wait_for(web.stop()))
            self.address = self._wait_for(self._listen(listen, handlers, options))
            self._held = held.pop_all()

    def _wait_for(self, job: Coroutine[Any, Any, Result]) -> Result:
        return asyncio.run_coroutine_threadsafe(job, self._loop).result()

    async def _listen(
        self, address: str, handlers: list[grpc.GenericRpcHandler], options: dict[str, int]
    ) -> str:
        self._grpc = grpc.aio.server(handlers=handlers, options=list(options.items()))
        try:
            port = (
                self._grpc.add_secure_port(address, tls)
                if (tls := self._credentials.for_grpc())
                else self._grpc.add_insecure_port(address)
            )
        except RuntimeError:
            raise RbmlmError(f"cannot listen on {address}") from None
        await self._grpc.start()
        return with_port(address, port)

    @property
    def hashes(self) -> dict[str, str]:
        """Each model's current hash, by name."""
        return {name: model_hash for name, model_hash, _ in self._models.describe()}

    def reload(self) -> None:
        """Read the certificates and tokens again, and in the background the model files."""
        self._credentials.reload(self._gate)
        self._models.reload()

    def stop(self, timeout: float = 30.0, drain: float = 0.0) -> None:
        """Report NOT_SERVING, take calls for `drain` more seconds, and finish those in flight."""
        if self._loop.is_closed():
            return
        self._loop.call_soon_threadsafe(self._open_services.report_stopping)
        time.sleep(drain)
        self._gate.close(timeout)
        self._wait_for(self._grpc.stop(_LAST_WORDS_SECONDS))
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def _web_class() -> "type[Web]":
    if not importlib.util.find_spec("aiohttp"):
        raise RbmlmError('--http-listen needs aiohttp: pip install aiohttp, or the extra "http"')
    from rbmlm_server.web import Web

    return Web


def _start_loop(held: contextlib.ExitStack) -> asyncio.AbstractEventLoop:
    """Run an event loop in a thread of its own, until `held` closes."""
    loop = asyncio.new_event_loop()

    def run() -> None:
        with asyncio.Runner(loop_factory=lambda: loop):  # which ends the tasks that are left
            loop.run_forever()

    thread = threading.Thread(target=run, name="calls", daemon=True)
    thread.start()
    held.callback(thread.join)
    held.callback(loop.call_soon_threadsafe, loop.stop)
    return loop


def _serve_metrics(metrics: Metrics, address: str, held: contextlib.ExitStack) -> str:
    if unix_path(address) is not None:
        raise InputError("--metrics-listen takes HOST:PORT")
    claim(address, held)
    host, port = split_address(address)
    server, _ = prometheus_client.start_http_server(port, host, metrics.registry)
    held.callback(server.server_close)
    held.callback(server.shutdown)
    return with_port(address, server.server_port)
