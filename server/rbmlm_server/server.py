"""A gRPC server with the scoring service, health, reflection and metrics."""

import contextlib
import logging
import os
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import grpc
import prometheus_client
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rbmlm.cores import usable_cores
from rbmlm.errors import InputError, RbmlmError
from rbmlm.files import PathLike
from rbmlm_proto import secrets
from rbmlm_proto.addresses import split_address, unix_path
from rbmlm_proto.limits import (
    DEFAULT_ADDRESS,
    DEFAULT_GRACE_SECONDS,
    DEFAULT_MAX_CALLS,
    MAX_MESSAGE_BYTES,
    SERVICE_NAME,
)
from rbmlm_server.admission import Gate
from rbmlm_server.listening import claim, is_local, with_port
from rbmlm_server.metrics import Metrics
from rbmlm_server.registry import Registry
from rbmlm_server.service import ScoringService
from rbmlm_server.work import Cores

_logger = logging.getLogger("rbmlm")

_SPARE_THREADS = 32  # for health checks and refusals, when every call's thread is taken
_LAST_WORDS_SECONDS = 0.3  # for NOT_SERVING to reach health watchers, whose calls never end
_OPTIONS = [
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    # Frees the streams of callers that vanished.
    ("grpc.keepalive_time_ms", 300_000),
]


class Server:
    """Serves from when it is made until `stop`. The arguments are those of `rbmlm serve`.

    `models` is one file or ensemble's folder, named after its stem, or names with their paths. The
    first is the default.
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
    ) -> None:
        if isinstance(models, str | os.PathLike):
            models = {Path(models).stem: models}
        if not models:
            raise InputError("there is no model to serve")
        try:
            credentials = _credentials(tls_cert, tls_key, tls_client_ca)
            self._gate = Gate(
                max_calls, secrets.read_authorization(token_file) if token_file else None
            )
        except ValueError as error:
            raise InputError(str(error)) from None
        with contextlib.ExitStack() as held:
            claim(listen, held)
            if not credentials and not is_local(listen):
                risk = (
                    "the token and all text travel in the clear"
                    if token_file
                    else "anyone who can reach it can call it"
                )
                _logger.warning(
                    "%s is beyond loopback and has no TLS: %s",
                    listen,
                    risk,
                    extra={"event": "insecure"},
                )
            self._models = Registry(models, cache_dir, grace, poll)
            held.callback(self._models.close)
            metrics, cores = Metrics(self._models, self._gate), Cores(threads or usable_cores())
            held.enter_context(cores.pool)
            self.metrics_address = (
                _serve_metrics(metrics, metrics_listen, held) if metrics_listen else None
            )

            pool = ThreadPoolExecutor(max_calls + _SPARE_THREADS, "call")
            handler = ScoringService(self._models, self._gate, cores, metrics).handler()
            self._grpc = grpc.server(pool, [handler], options=_OPTIONS)
            self._health = health.HealthServicer()
            self._health.set(SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
            health_pb2_grpc.add_HealthServicer_to_server(self._health, self._grpc)
            reflection.enable_server_reflection(
                [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME], self._grpc
            )
            try:
                port = (
                    self._grpc.add_secure_port(listen, credentials)
                    if credentials
                    else self._grpc.add_insecure_port(listen)
                )
            except RuntimeError:
                raise RbmlmError(f"cannot listen on {listen}") from None
            self.address = with_port(listen, port)
            self._grpc.start()
            self._held = held.pop_all()

    @property
    def hashes(self) -> dict[str, str]:
        """Each model's current hash, by name."""
        return {name: model_hash for name, model_hash, _ in self._models.describe()}

    def reload(self) -> None:
        """Read the model files again, in the background."""
        self._models.reload()

    def stop(self, timeout: float = 30.0, drain: float = 0.0) -> None:
        """Report NOT_SERVING, take calls for `drain` more seconds, and finish those in flight."""
        self._health.enter_graceful_shutdown()
        time.sleep(drain)
        self._gate.close(timeout)
        self._grpc.stop(_LAST_WORDS_SECONDS).wait()
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


def _credentials(
    certificate: PathLike | None, key: PathLike | None, client_ca: PathLike | None
) -> grpc.ServerCredentials | None:
    if not (certificate or key or client_ca):
        return None
    authority = secrets.read_authority(client_ca) if client_ca else None
    return grpc.ssl_server_credentials(
        [secrets.read_identity(certificate, key)], authority, bool(authority)
    )


def _serve_metrics(metrics: Metrics, address: str, held: contextlib.ExitStack) -> str:
    if unix_path(address) is not None:
        raise InputError("--metrics-listen takes HOST:PORT")
    claim(address, held)
    host, port = split_address(address)
    server, _ = prometheus_client.start_http_server(port, host, metrics.registry)
    held.callback(server.server_close)
    held.callback(server.shutdown)
    return with_port(address, server.server_port)
