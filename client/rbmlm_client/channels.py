"""A gRPC channel for each address, and the retries that gRPC cannot do.

gRPC looks names up, balances over their servers, reconnects, and finds frozen servers by pings. Its
health checking is off, because it would shut out a lone server that is draining; a server that
takes no more calls closes its connections instead. Two things are left to this module. A channel
takes one name, so a list of addresses is rotated here. And gRPC gives up after five attempts, but
a busy server has to be waited for until the timeout.
"""

import itertools
import json
import os
import random
import time
from typing import Any

import grpc
from grpc_health.v1.health_pb2_grpc import HealthStub

from rbmlm.errors import InputError, LimitError
from rbmlm_client.connection import Connection
from rbmlm_client.failures import Failure, ServerError, classify, explain, pushback
from rbmlm_proto import secrets
from rbmlm_proto.addresses import split_address, unix_path
from rbmlm_proto.limits import MAX_MESSAGE_BYTES, SERVICE_NAME
from rbmlm_proto.v1.scoring_pb2_grpc import ScoringServiceStub

_FIRST_RETRY_SECONDS = 0.2
_BUSY_SECONDS = 0.1  # if the server does not say how long to wait
_PING_SECONDS = 5.0  # between pings, for their answers, and to connect
# Another server behind the same name may have the model, as during an update.
_RETRY_POLICY = {
    "retryableStatusCodes": ["FAILED_PRECONDITION", "NOT_FOUND", "UNIMPLEMENTED"],
    "maxAttempts": 5,
    "initialBackoff": "0.002s",
    "backoffMultiplier": 3,
    "maxBackoff": "1s",
}
_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [{"name": [{"service": SERVICE_NAME}], "retryPolicy": _RETRY_POLICY}],
}
_OPTIONS = {
    "grpc.service_config": json.dumps(_SERVICE_CONFIG),
    "grpc.service_config_disable_resolution": 1,
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    "grpc.max_send_message_length": MAX_MESSAGE_BYTES,
    "grpc.per_rpc_retry_buffer_size": MAX_MESSAGE_BYTES,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.dns_min_time_between_resolutions_ms": 500,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.use_local_subchannel_pool": 1,
    # Otherwise http_proxy would capture calls to a server on this very machine.
    "grpc.enable_http_proxy": 0,
}
_PING_OPTIONS = (
    "grpc.keepalive_time_ms",
    "grpc.keepalive_timeout_ms",
    "grpc.http2.ping_timeout_ms",
    "grpc.min_reconnect_backoff_ms",  # despite its name, the time allowed for connecting
)


def _host(address: str) -> str:
    if unix_path(address):
        return "localhost"
    return split_address(address.rpartition("/")[2] if address.startswith("dns:") else address)[0]


class Channels:
    """Checks the addresses and reads the secrets at once, but connects only at the first call."""

    def __init__(self, connection: Connection) -> None:
        addresses = [part.strip() for part in connection.address.split(",")]
        authority, identity = connection.tls_ca, (connection.tls_cert, connection.tls_key)
        token, credentials = connection.token_file, None
        try:
            hosts = list(map(_host, addresses))
            self.metadata = (
                [("authorization", secrets.read_authorizations(token)[0])] if token else None
            )
            if connection.tls or authority or any(identity):
                credentials = grpc.ssl_channel_credentials(
                    secrets.read_authority(authority) if authority else None,
                    *(secrets.read_identity(*identity) if any(identity) else ()),
                )
        except ValueError as error:
            raise InputError(str(error)) from None
        ping_ms = int(1000 * max(1, min(_PING_SECONDS, connection.timeout / 4)))
        options = [*_OPTIONS.items(), *((name, ping_ms) for name in _PING_OPTIONS)]
        tls_name = "grpc.ssl_target_name_override", connection.tls_name or hosts[0]
        self._channels = [
            grpc.secure_channel(each, credentials, [*options, tls_name])
            if credentials
            else grpc.insecure_channel(each, options)
            for each in addresses
        ]
        self.stubs: list[Any] = list(map(ScoringServiceStub, self._channels))
        self.health_stubs: list[Any] = list(map(HealthStub, self._channels))
        self.turns = itertools.count(random.randrange(len(addresses)))
        self._process, self._is_closed = os.getpid(), False

    def check_usable(self) -> None:
        """Raise if the client is closed, or belongs to another process."""
        if os.getpid() != self._process:
            raise ServerError("gRPC does not survive fork; use multiprocessing's spawn method")
        if self._is_closed:
            raise InputError("the client is closed")

    def close(self) -> None:
        """Close every channel, which ends its calls. A forked child leaves its parent's alone."""
        self._is_closed = True
        for channel in self._channels if os.getpid() == self._process else ():
            channel.close()


class Attempts:
    """One call's attempts. A round tries each address once; its errors decide what follows."""

    def __init__(self, channels: Channels, connection: Connection) -> None:
        self._channels, self._connection = channels, connection
        self._deadline = time.monotonic() + connection.timeout
        self._first, self._failed, self._retries = next(channels.turns), 0, 0
        self._errors: dict[Failure, grpc.RpcError] = {}  # of this round

    def next(self, method: str) -> tuple[Any, dict[str, Any]]:
        """Return the method on the next address's stub, and the keywords to call it with."""
        self._channels.check_usable()
        stub = self._channels.stubs[(self._first + self._failed) % len(self._channels.stubs)]
        timeout = self._deadline - time.monotonic()
        return getattr(stub, method), {"timeout": timeout, "metadata": self._channels.metadata}

    def pause_after(self, error: grpc.RpcError, request: Any) -> float:
        """Return the seconds to wait before the next attempt, or raise the call's error."""
        self._channels.check_usable()
        failure, time_left = classify(error), self._deadline - time.monotonic()
        if failure is Failure.BUSY and (size := request.ByteSize()) > MAX_MESSAGE_BYTES:
            limit = MAX_MESSAGE_BYTES >> 20
            raise LimitError(
                f"a request of {size:,} bytes is over the limit of {limit} MiB"
            ) from None
        if failure is Failure.FINAL or time_left <= 0:
            raise explain(error, self._connection) from None
        self._errors[failure] = error
        self._failed += 1
        if self._failed % len(self._channels.stubs):
            return 0.0
        errors, self._errors, pause = self._errors, {}, time_left
        if busy := errors.get(Failure.BUSY):
            pause = pushback(busy) or _BUSY_SECONDS
        elif Failure.UNREACHABLE in errors and self._retries < self._connection.retries:
            pause = _FIRST_RETRY_SECONDS * 2**self._retries
            self._retries += 1
        if not self._connection.retries or pause >= time_left:
            raise explain(errors[min(errors)], self._connection) from None
        return pause * random.uniform(0.8, 1.2)  # so that refused clients do not return together
