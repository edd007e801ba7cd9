"""A gRPC server with the scoring service, health and reflection."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from rbmlm.errors import RbmlmError
from rbmlm.files import PathLike, usable_cores
from rbmlm.scorer import load
from rbmlm_proto.addresses import unix_path
from rbmlm_proto.limits import DEFAULT_ADDRESS, MAX_MESSAGE_BYTES, SERVICE_NAME
from rbmlm_proto.v1.scoring_pb2_grpc import add_ScoringServiceServicer_to_server
from rbmlm_server.listening import claim
from rbmlm_server.service import ScoringService


class Server:
    """Serves a model from when it is made until `stop`. Port 0 takes any free port."""

    def __init__(
        self,
        model: PathLike,
        listen: str = DEFAULT_ADDRESS,
        *,
        threads: int | None = None,
        cache_dir: PathLike | None = None,
    ) -> None:
        with contextlib.ExitStack() as held:
            claim(listen, held)
            scorer = load(model, cache_dir)
            scorer.score("")  # loads the kernels before the first call
            self._grpc = grpc.server(
                ThreadPoolExecutor(threads or max(32, 4 * usable_cores())),
                options=[
                    ("grpc.so_reuseport", 0),
                    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
                    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
                ],
            )
            add_ScoringServiceServicer_to_server(
                ScoringService(Path(model).stem, scorer), self._grpc
            )
            self._health = health.HealthServicer()
            self._health.set(SERVICE_NAME, health_pb2.HealthCheckResponse.SERVING)
            health_pb2_grpc.add_HealthServicer_to_server(self._health, self._grpc)
            names = [SERVICE_NAME, health.SERVICE_NAME, reflection.SERVICE_NAME]
            reflection.enable_server_reflection(names, self._grpc)
            try:
                port = self._grpc.add_insecure_port(listen)
            except RuntimeError:
                raise RbmlmError(f"cannot listen on {listen}") from None
            self.address = listen if unix_path(listen) else f"{listen.rpartition(':')[0]}:{port}"
            self._grpc.start()
            self._held = held.pop_all()

    def stop(self, grace: float = 30.0) -> None:
        """Refuse new calls, and give those in flight `grace` seconds to finish."""
        self._health.enter_graceful_shutdown()
        self._grpc.stop(grace).wait()
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
