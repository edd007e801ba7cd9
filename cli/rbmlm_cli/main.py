"""Parse the command line, run a subcommand, and turn errors into messages and exit statuses."""

import argparse
import contextlib
import gc
import io
import logging
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import rbmlm
from rbmlm.urls import without_secrets
from rbmlm_cli.arguments import apply_environment
from rbmlm_cli.commands import (
    cache,
    demo,
    features,
    filter,
    inspect,
    mix,
    nbest,
    predict,
    quantize,
    score,
    serve,
    train,
    words,
)
from rbmlm_cli.logs import FORMATTERS, NoRepeats
from rbmlm_cli.terminal import escape_controls

_COMMANDS = (
    *(demo, train, quantize, mix, score, predict, filter, serve),
    *(nbest, inspect, words, features, cache),
)
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(escape_controls(without_secrets(message)))


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the whole command line."""
    parser = _Parser(
        prog="rbmlm",
        description="Train, serve and use restricted Boltzmann machine language models.",
        epilog="Start with `rbmlm demo`. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=f"rbmlm {rbmlm.__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for module in _COMMANDS:
        module.register(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    given = list(sys.argv[1:] if arguments is None else arguments)
    options = build_parser().parse_known_args(given)[0]
    apply_environment(options.parser)
    # Parse again within the command, which lets flags stand between its file names.
    options = options.parser.parse_intermixed_args(given[options.parser.prog.count(" ") :])
    logger, handler = logging.getLogger("rbmlm"), logging.StreamHandler()
    handler.setFormatter(FORMATTERS[getattr(options, "log_format", "text")]())
    if options.run is not serve.serve:
        handler.addFilter(NoRepeats())
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if options.quiet else logging.INFO)
    try:
        with contextlib.ExitStack() as options.until_exit:
            options.run(options)
        sys.stdout.flush()
    except rbmlm.RbmlmError as error:
        logger.error("%s", error)
    except BrokenPipeError:  # the reader, such as `head`, has all it wants
        return 0
    except OSError as error:
        logger.error("%s: %s", error.filename or "cannot write the output", error.strerror or error)
    except MemoryError:
        logger.error("out of memory; try a smaller --vocab-size, --hidden or --order")
    except KeyboardInterrupt:
        return _INTERRUPTED
    else:
        return 0
    finally:
        logger.removeHandler(handler)
    return 1


def _fill_closed_streams() -> None:
    """Reopen closed standard streams, so that no later file gets their descriptors.

    Input is opened for writing and output for reading, so that using them still fails.
    """
    for name, flags, mode in (
        ("stdin", os.O_WRONLY, "r"),
        ("stdout", os.O_RDONLY, "w"),
        ("stderr", os.O_WRONLY, "w"),
    ):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, flags)  # gets the lowest free descriptor
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, errors="backslashreplace"))


def _drop_unwritable_output() -> None:
    """Discard what cannot be flushed. Python would retry at exit, and change the exit status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def run() -> None:
    """The console script."""
    # Imports create many long-lived objects, and the collector's scans would slow a short run.
    gc.set_threshold(200_000, 20, 20)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # Exit by an exception, so that partial outputs are removed.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    _fill_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # for files' names
    try:
        status = main()
    finally:
        _drop_unwritable_output()
    gc.freeze()
    sys.exit(status)
