"""How a client reaches its servers. Balancing, health checks and retries are gRPC's own."""

import json
from dataclasses import dataclass
from typing import Any

import grpc

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm_proto import secrets
from rbmlm_proto.addresses import resolve, split_address, unix_path
from rbmlm_proto.limits import MAX_MESSAGE_BYTES, SERVICE_NAME

MAX_RETRIES = 4  # gRPC's own limit


@dataclass(frozen=True)
class Connection:
    """The options of `Client` and `AsyncClient`."""

    address: str  # HOST:PORT or unix:PATH; or several, with commas between them
    model: str = ""  # its name on the server; empty for the default
    model_hash: str = ""  # if set, no other model is accepted
    timeout: float = 60.0  # seconds for each call
    retries: int = MAX_RETRIES  # while the server is unavailable or busy
    in_flight: int = 4  # how many of a job's batches are sent before their replies come
    tls: bool = False  # implied by the next three, which name PEM files
    tls_ca: PathLike | None = None
    tls_cert: PathLike | None = None
    tls_key: PathLike | None = None
    tls_name: str | None = None  # the name in the server's certificate, if not the first host's
    token_file: PathLike | None = None

    def __post_init__(self) -> None:
        if not (0 < self.timeout < 1e9 and self.in_flight >= 1):
            raise InputError("timeout and in_flight must be positive")
        if not 0 <= self.retries <= MAX_RETRIES:
            raise InputError(f"retries must be from 0 to {MAX_RETRIES}")

    def open(self, channels: Any) -> tuple[Any, dict[str, Any]]:
        """Return a channel from `grpc` or `grpc.aio`, and the keywords of every call on it."""
        target, options = _target(self.address), self._options()
        try:
            token = (
                [("authorization", secrets.read_authorization(self.token_file))]
                if self.token_file
                else []
            )
            keywords = {"timeout": self.timeout, "metadata": tuple(token) or None}
            if not (self.tls or self.tls_ca or self.tls_cert or self.tls_key):
                return channels.insecure_channel(target, options), keywords
            authority = secrets.read_authority(self.tls_ca) if self.tls_ca else None
            identity = (
                secrets.read_identity(self.tls_cert, self.tls_key)
                if self.tls_cert or self.tls_key
                else ()
            )
        except ValueError as error:
            raise InputError(str(error)) from None
        first = self.address.split(",")[0]
        name = self.tls_name or ("localhost" if unix_path(first) else split_address(first)[0])
        options.append(("grpc.ssl_target_name_override", name))
        return channels.secure_channel(
            target, grpc.ssl_channel_credentials(authority, *identity), options
        ), keywords

    def _options(self) -> list[tuple[str, int | str]]:
        # Among several servers, another may have the pinned model.
        codes = ["UNAVAILABLE", "RESOURCE_EXHAUSTED"] + ["FAILED_PRECONDITION"] * (
            "," in self.address
        )
        policy = {
            "maxAttempts": self.retries + 1,
            "initialBackoff": "0.2s",
            "maxBackoff": "2s",
            "backoffMultiplier": 2,
            "retryableStatusCodes": codes,
        }
        config: dict[str, Any] = {"loadBalancingConfig": [{"round_robin": {}}]}
        if self.retries:
            config["methodConfig"] = [{"name": [{"service": SERVICE_NAME}], "retryPolicy": policy}]
        if "," in self.address:
            config["healthCheckConfig"] = {"serviceName": SERVICE_NAME}
        return [
            ("grpc.service_config", json.dumps(config)),
            ("grpc.service_config_disable_resolution", 1),
            ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
            ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
            ("grpc.per_rpc_retry_buffer_size", MAX_MESSAGE_BYTES),
            ("grpc.initial_reconnect_backoff_ms", 100),
            ("grpc.max_reconnect_backoff_ms", 1000),
            ("grpc.use_local_subchannel_pool", 1),
            # Otherwise http_proxy would capture calls to a server on this very machine.
            ("grpc.enable_http_proxy", 0),
        ]


def _target(address: str) -> str:
    """Return gRPC's name for one address, or for several with commas between them."""
    parts = [part.strip() for part in address.split(",")]
    paths = [path for part in parts if (path := unix_path(part))]
    if len(paths) == len(parts):
        return "unix:" + ",".join(paths)
    if paths:
        raise InputError(f"{address}: cannot mix Unix sockets with network addresses")
    try:
        hosts = [split_address(part) for part in parts]
        if len(parts) == 1:
            return f"dns:///{parts[0]}"
        # gRPC takes a list only as IP addresses of one family.
        ips = [(resolve(host)[0], port) for host, port in hosts]
    except ValueError as error:
        raise InputError(str(error)) from None
    if not any(":" in ip for ip, _ in ips):
        return "ipv4:" + ",".join(f"{ip}:{port}" for ip, port in ips)
    return "ipv6:" + ",".join(f"[{'' if ':' in ip else '::ffff:'}{ip}]:{port}" for ip, port in ips)
