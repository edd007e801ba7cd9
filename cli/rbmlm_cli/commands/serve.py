"""`rbmlm serve`."""

import logging
import signal
import threading

from rbmlm_cli.arguments import Arguments, Commands, add_cache_dir, add_command, add_threads
from rbmlm_proto.limits import DEFAULT_ADDRESS

_logger = logging.getLogger("rbmlm")


def register(commands: Commands) -> None:
    """Add the subcommand."""
    parser = add_command(commands, "serve", serve)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument(
        "--listen",
        default=DEFAULT_ADDRESS,
        metavar="HOST:PORT",
        help="or unix:PATH; port 0 takes a free one (default: %(default)s)",
    )
    add_threads(parser, "calls served at once (default: 4 for each core, and at least 32)")
    add_cache_dir(parser)


def serve(arguments: Arguments) -> None:
    """Serve a model over gRPC."""
    from rbmlm_server import Server

    stop = threading.Event()
    with Server(
        arguments.model, arguments.listen, threads=arguments.threads, cache_dir=arguments.cache_dir
    ) as server:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        _logger.info("serving %s, listening on %s", arguments.model, server.address)
        while not stop.wait(0.2):  # a signal may land on another thread, and not end a wait
            pass
