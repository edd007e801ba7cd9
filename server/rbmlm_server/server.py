"""A gRPC server with the scoring service, health, reflection and metrics."""

import asyncio
import contextlib
import importlib.util
import os
import threading
import time
from collections.abc import Coroutine, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import grpc
import prometheus_client

from rbmlm.api.batches import BATCH_BYTES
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
from rbmlm_server.handlers.work import Shared
from rbmlm_server.limits import Budget
from rbmlm_server.metrics import Metrics
from rbmlm_server.models import Models
from rbmlm_server.transport.calls import Service
from rbmlm_server.transport.credentials import Credentials
from rbmlm_server.transport.health import OpenServices
from rbmlm_server.transport.listening import is_local, reserve, with_port
from rbmlm_server.transport.rpc import scoring_handler

Result = TypeVar("Result")

_FLUSH_SECONDS = 0.3  # for NOT_SERVING to reach health watchers, whose calls never end
_NEVER = 2**31 - 1
_OPTIONS = {
    "grpc.so_reuseport": 0,
    # With this probe on, gRPC buffers whole requests before their token has been checked.
    "grpc.http2.bdp_probe": 0,
    # Lets a batch of the Python client's arrive without waiting for flow control.
    "grpc.http2.lookahead_bytes": BATCH_BYTES,
    # Beyond its default of 1,000, gRPC would cancel the calls of a burst at random.
    "grpc.server.max_pending_requests": 20_000,
    "grpc.server.max_pending_requests_hard_limit": 20_000,
    "grpc.server_handshake_timeout_ms": 20_000,
    # The server's pings end the calls of clients that froze or vanished.
    "grpc.keepalive_time_ms": 60_000,
    # Clients may ping often, to find out whether the server has.
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.min_ping_interval_without_data_ms": 500,
}


class Server:
    """A gRPC server that runs in background threads, from its creation until `stop`.

    It is also a context manager. The arguments are the options of `rbmlm serve`.

    Args:
        models: A model file or an ensemble's folder, which is named after its stem; or names with
            their paths, of which the first is the default model.
        listen: `HOST:PORT` or `unix:PATH`. Port 0 takes a free port.
        threads: How many threads share large requests. By default, one for each core.
        cache_dir: The folder for the models' caches. By default, the user's cache folder.
        max_calls: How many requests may be queued or worked on. Further ones are told to retry.
        poll: Seconds between checks for changed model files. With 0, only `reload` reads them.
        grace: Seconds for which a replaced model still answers calls that pin its hash.
        tls_cert: A PEM certificate chain, which turns TLS on.
        tls_key: The PEM key of that certificate.
        tls_client_ca: A PEM authority, whose certificate every client must then present.
        token_file: A file of bearer tokens, one on a line. Every scoring call then needs one.
        metrics_listen: `HOST:PORT` at which to serve Prometheus metrics.
        memory_budget: Megabytes for all requests and replies. One may take an eighth, up to 64.
        idle_timeout: Seconds to wait for a call's next request. 0 waits for ever.
        connection_age: Seconds after which a client is asked to connect anew. 0 never asks.
        http_listen: An address at which to also score JSON over HTTP. It needs aiohttp.
        no_auth: Allow an address beyond loopback with no `token_file` or `tls_client_ca`.

    Attributes:
        address: Where gRPC is served, with the port that was really taken.
        http_address: The same for HTTP, or None.
        metrics_address: The same for the metrics, or None.

    Raises:
        InputError: An option or a TLS or token file is invalid, or an address is beyond loopback
            and has no `token_file`, `tls_client_ca` or `no_auth`.
        ModelError: A model cannot be read.
        RbmlmError: An address is in use.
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
        if http_listen and not importlib.util.find_spec("aiohttp"):
            raise RbmlmError('--http-listen needs aiohttp: install it, or the extra "http"')
        budget = Budget(memory_budget << 20)
        credentials = Credentials(tls_cert, tls_key, tls_client_ca, token_file)
        credentials.load()
        with contextlib.ExitStack() as held:
            for address in [listen, http_listen] if http_listen else [listen]:
                reserve(address, held)
                if not is_local(address):
                    credentials.check_exposed(address, no_auth)
            self._models = Models(models, cache_dir, grace, poll)
            held.callback(self._models.close)
            shared = Shared(self._models, threads or usable_cores(), budget.largest_message)
            self._service = service = Service(shared, budget, credentials, max_calls)
            for pool in (shared.pool, service.small_pool, service.large_pool):
                held.enter_context(pool)
            self.metrics_address = (
                _serve_metrics(service.metrics, metrics_listen, held) if metrics_listen else None
            )
            self._loop = _start_loop(held)
            self._health = OpenServices(service.errors, idle_timeout)
            handlers = [scoring_handler(service, idle_timeout), *self._health.handlers()]
            options = _OPTIONS | {
                "grpc.max_receive_message_length": budget.largest_message,
                "grpc.max_send_message_length": budget.largest_message,
                # Calls in flight go on, but the client looks our name up again for its next.
                "grpc.max_connection_age_ms": min(int(1000 * connection_age) or _NEVER, _NEVER),
            }
            self.http_address = None
            if http_listen:
                from rbmlm_server.transport.web import Web

                web = Web(service, idle_timeout, self._health.stopping)
                self.http_address = self._wait_for(web.start(http_listen))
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
                if (tls := self._service.credentials.for_grpc())
                else self._grpc.add_insecure_port(address)
            )
        except RuntimeError:
            raise RbmlmError(f"cannot listen on {address}") from None
        await self._grpc.start()
        return with_port(address, port)

    @property
    def hashes(self) -> dict[str, str]:
        """Each model's current hash, by name."""
        return self._models.hashes()

    def reload(self) -> None:
        """Read the certificates and tokens again, and in the background the model files.

        A file that cannot be used is logged, and what it would replace stays in force.
        """
        self._service.credentials.reload()
        self._models.reload()

    def stop(self, timeout: float = 30.0, drain: float = 0.0) -> None:
        """Report NOT_SERVING, finish the calls in flight, and close. A second call does nothing.

        Args:
            timeout: Seconds to wait for calls in flight, before they are cancelled.
            drain: Seconds for which new calls are still taken, before that wait begins.
        """
        if not self._loop.is_closed():
            self._wait_for(self._stop(timeout, drain))
            self._held.close()

    async def _stop(self, timeout: float, drain: float) -> None:
        self._health.stopping.set()
        await asyncio.sleep(drain)
        self._service.is_open, deadline = False, time.monotonic() + timeout
        # This sends clients elsewhere. Alone, it would also wait for health watchers.
        closing = asyncio.create_task(self._grpc.stop(timeout + _FLUSH_SECONDS))
        while self._service.metrics.in_flight and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        await asyncio.gather(closing, self._grpc.stop(_FLUSH_SECONDS))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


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
    reserve(address, held)
    host, port = split_address(address)
    registry = prometheus_client.CollectorRegistry()
    prometheus_client.ProcessCollector(registry=registry)
    registry.register(metrics)
    server, _ = prometheus_client.start_http_server(port, host, registry)
    held.callback(server.server_close)
    held.callback(server.shutdown)
    return with_port(address, server.server_port)
