"""`rbmlm serve` and `rbmlm health`."""

import ctypes
import gc
import logging
import os
import platform
import queue
import re
import signal
import sys
from pathlib import Path
from typing import Any

from rbmlm.errors import RbmlmError
from rbmlm.urls import file_name
from rbmlm_cli.arguments import (
    Arguments,
    Commands,
    add_cache_dir,
    add_command,
    add_threads,
    from_environment,
    seconds,
    whole_number,
)
from rbmlm_cli.logs import FORMATTERS
from rbmlm_cli.scorers import add_connection, open_client
from rbmlm_proto.limits import (
    DEFAULT_ADDRESS,
    DEFAULT_CONNECTION_SECONDS,
    DEFAULT_GRACE_SECONDS,
    DEFAULT_IDLE_SECONDS,
    DEFAULT_MAX_CALLS,
    DEFAULT_MEMORY_BUDGET_MB,
    MIN_MEMORY_BUDGET_MB,
)

_logger = logging.getLogger("rbmlm")

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def register(commands: Commands) -> None:
    """Add the subcommands."""
    parser = add_command(commands, "serve", serve)
    parser.epilog = "Every option is also a variable, such as RBMLM_MODEL or RBMLM_MAX_CALLS."
    default, actions = " (default: %(default)s)", [parser.get_default("quiet_flag")]

    def add(name: str, **details: Any) -> None:
        actions.append(parser.add_argument(name, **details))

    add(
        "model",
        nargs="*",
        default=[],
        metavar="MODEL",
        help="a file or an ensemble's folder, or NAME=PATH; the first is the default model",
    )
    add(
        "--listen",
        default=DEFAULT_ADDRESS,
        metavar="HOST:PORT",
        help="or unix:PATH; port 0 takes a free one" + default,
    )
    add("--http-listen", metavar="HOST:PORT", help="also score JSON: POST /v1/score")
    actions.append(add_threads(parser, "threads that share large batches (default: all cores)"))
    actions.append(add_cache_dir(parser))
    add(
        "--max-calls",
        type=whole_number(1, 10_000),
        default=DEFAULT_MAX_CALLS,
        metavar="N",
        help="refuse requests beyond so many that are queued or worked on" + default,
    )
    add(
        "--memory-budget",
        type=whole_number(MIN_MEMORY_BUDGET_MB),
        default=DEFAULT_MEMORY_BUDGET_MB,
        metavar="MB",
        help="for all requests and replies; one may be an eighth of it, up to 64" + default,
    )
    for flag, value, about in (
        ("--poll", 2.0, "how often to look for changed model files; 0 waits for SIGHUP"),
        ("--grace", DEFAULT_GRACE_SECONDS, "how long a replaced model answers to its hash"),
        ("--idle-timeout", DEFAULT_IDLE_SECONDS, "how long to wait for a request; 0 is for ever"),
        ("--connection-age", DEFAULT_CONNECTION_SECONDS, "when clients connect anew; 0 is never"),
        ("--drain", 0.0, "how long to take new calls after SIGTERM"),
        ("--stop-timeout", 30.0, "how long to wait for calls in flight after that"),
    ):
        add(flag, type=seconds, default=value, metavar="SECONDS", help=about + default)
    add("--tls-cert", metavar="FILE", help="serve TLS with this PEM certificate chain")
    add("--tls-key", metavar="FILE", help="its key")
    add("--tls-client-ca", metavar="FILE", help="require client certificates from this authority")
    add("--token-file", metavar="FILE", help="require one of these bearer tokens, one on a line")
    add(
        "--no-auth",
        action="store_true",
        help="listen beyond loopback with no token or client CA, so anyone can download the model",
    )
    add("--metrics-listen", metavar="HOST:PORT", help="serve Prometheus metrics over HTTP")
    add("--log-format", choices=list(FORMATTERS), default="text")
    from_environment(parser, actions)

    parser = add_command(commands, "health", health)
    about = "default: where RBMLM_LISTEN says, or " + DEFAULT_ADDRESS
    from_environment(parser, [parser.add_argument("--server", metavar="HOST:PORT", help=about)])
    add_connection(parser, timeout=5)


def _named_models(arguments: Arguments) -> dict[str, str]:
    models: dict[str, str] = {}
    for entry in arguments.model:
        match = None if os.path.exists(entry) else re.fullmatch(r"([\w.-]+)=(.+)", entry)
        name, path = match.groups() if match else (Path(file_name(entry)).stem, entry)
        if name in models:
            arguments.parser.error(f"two models are named {name}; write NAME=FILE")
        models[name] = path
    if not models:
        arguments.parser.error("give a MODEL, or set RBMLM_MODEL")
    return models


def _log(event: str, message: str, **details: str) -> None:
    _logger.info("%s", message, extra={"event": event, **details})


def _tune_process() -> None:
    """Change process-wide settings, which a `Server` inside another program must leave alone."""
    if platform.libc_ver()[0] == "glibc":  # it would keep up to 64 MB of free memory per thread
        for setting in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(setting, 4 << 20)
    sys.setswitchinterval(0.001)  # the event loop asks for the GIL many times in each call
    gc.freeze()
    gc.set_threshold(2000)  # a replaced model must not wait long for the collector


def serve(arguments: Arguments) -> None:
    """Serve models over gRPC.

    SIGHUP reads the models, certificates and tokens again. SIGTERM finishes calls and exits.
    """
    models = _named_models(arguments)
    signals: queue.SimpleQueue[int] = queue.SimpleQueue()
    for number in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.put(number))
    from rbmlm_server import Server

    options = {name: getattr(arguments, name) for name in Server.__init__.__kwdefaults__ or ()}
    server = Server(models, arguments.listen, **options)
    signal.signal(signal.SIGINT, lambda number, _: signals.put(number))
    _tune_process()
    for name, model_hash in server.hashes.items():
        _log("loaded", f"{name} has hash {model_hash}", model=name, hash=model_hash)
    if address := server.http_address:
        scheme = "https" if arguments.tls_cert else "http"
        _log("http", f"JSON at {scheme}://{address}/v1/score", address=address)
    if address := server.metrics_address:
        _log("metrics", f"metrics at http://{address}/metrics", address=address)
    _log("listening", f"listening on {server.address}", address=server.address)
    while True:
        try:
            if signals.get(timeout=0.2) != signal.SIGHUP:
                break
            server.reload()
        except queue.Empty:  # a signal that lands on another thread does not end a wait
            continue
    _log("stopping", "shutting down")
    server.stop(arguments.stop_timeout, arguments.drain)


def health(arguments: Arguments) -> None:
    """Print SERVING, or exit with 1."""
    listen = os.environ.get("RBMLM_LISTEN") or DEFAULT_ADDRESS
    address = arguments.server or re.sub(r"^(0\.0\.0\.0|\[::\]):", "localhost:", listen)
    for each in address.split(","):
        with open_client(arguments, each) as client:
            if not client.is_serving():
                raise RbmlmError(f"{each} is NOT_SERVING")
    print("SERVING")
