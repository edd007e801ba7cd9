"""How a channel is set up. Retries and balancing are gRPC's own."""

import json

from rbmlm.errors import InputError
from rbmlm_proto.addresses import resolve, split_address, unix_path
from rbmlm_proto.limits import MAX_MESSAGE_BYTES, SERVICE_NAME

MAX_RETRIES = 4  # gRPC's own limit


def channel_target(address: str) -> str:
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


def channel_options(retries: int) -> list[tuple[str, int | str]]:
    """Return the options of every rbmlm channel."""
    if not 0 <= retries <= MAX_RETRIES:
        raise InputError(f"retries must be from 0 to {MAX_RETRIES}")
    policy = {
        "maxAttempts": retries + 1,
        "initialBackoff": "0.2s",
        "maxBackoff": "2s",
        "backoffMultiplier": 2,
        "retryableStatusCodes": ["UNAVAILABLE"],
    }
    config = {
        "loadBalancingConfig": [{"round_robin": {}}],
        "methodConfig": [{"name": [{"service": SERVICE_NAME}], "retryPolicy": policy}]
        * bool(retries),
    }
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
