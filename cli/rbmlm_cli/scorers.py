"""Open the scorer that a command's arguments name: a local model, or servers."""

import logging
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import rbmlm
from rbmlm.errors import InputError
from rbmlm_cli.arguments import (
    Arguments,
    Parser,
    add_cache_dir,
    add_threads,
    from_environment,
    seconds,
)

if TYPE_CHECKING:
    from rbmlm_client import Client

_logger = logging.getLogger("rbmlm")


class Members(NamedTuple):
    """An ensemble's scorers and their names; or one model's scorer, with no names."""

    scorers: list["rbmlm.Scorer"]
    names: Sequence[str] = ()


def by_name(names: Sequence[str], values: Sequence[Any]) -> Any:
    """Return a value for each of an ensemble's members as a dict, and one model's value alone."""
    return dict(zip(names, values, strict=True)) if names else values[0]


def add_connection(parser: Parser, timeout: float = 60) -> None:
    """Add the flags that go with --server."""
    add = parser.add_argument_group("with --server; each is also an RBMLM_* variable").add_argument
    actions = [
        add("--model-name", default="", metavar="NAME", help="the model's name on the server"),
        add("--model-hash", default="", metavar="HASH", help="fail unless the model has this hash"),
        add(
            "--timeout",
            type=seconds,
            default=timeout,
            metavar="SECONDS",
            help="for each call (default: %(default)s)",
        ),
        add("--tls", action="store_true", help="use TLS, trusting the public authorities"),
        add("--tls-ca", metavar="FILE", help="use TLS, trusting this authority"),
        add("--tls-name", metavar="HOST", help="the name in the server's certificate"),
        add("--tls-client-cert", metavar="FILE", help="for mutual TLS"),
        add("--tls-client-key", metavar="FILE", help="for mutual TLS"),
        add("--token-file", metavar="FILE", help="holds the bearer token"),
    ]
    from_environment(parser, actions)


def add_model_and_file(
    parser: Parser, metavar: str = "FILE", about: str = "default: standard input"
) -> None:
    """Add `MODEL [FILE]`, and its alternative `--server HOST:PORT [FILE]`."""
    parser.add_argument("model", nargs="?", metavar="MODEL", help="left out with --server")
    parser.add_argument("file", nargs="?", metavar=metavar, help=about)
    parser.add_argument("--server", metavar="HOST:PORT[,...]", help="work over gRPC")
    add_cache_dir(parser)
    add_connection(parser)


def model_and_file(arguments: Arguments) -> tuple[str | None, str]:
    """Return MODEL and FILE. With --server, argparse has parsed FILE as MODEL."""
    if arguments.server is None:
        return arguments.model, arguments.file or "-"
    if arguments.file is not None:
        arguments.parser.error("give a MODEL or --server, not both")
    return None, arguments.model or "-"


def add_source(parser: Parser) -> None:
    """Add --source and --alignments, which name files with a line for each line of the text."""
    parser.add_argument(
        "--source",
        metavar="FILE",
        help="what each line translates, for a model trained with --source",
    )
    parser.add_argument(
        "--alignments",
        metavar="FILE",
        help="each line's alignment links, as `0-0 1-2` (default: the model aligns)",
    )


def needs_source(arguments: Arguments, scorers: Iterable["rbmlm.Scorer"]) -> bool:
    """Say whether any of the models reads the source. Warn if none does, but --source was given."""
    needed = any(scorer.info.source for scorer in scorers)
    if arguments.source and not needed:
        _logger.warning("--source has no effect: no model here was trained with one")
    return needed


def add_cores(parser: Parser) -> None:
    """Add --threads, for a command that scores large input."""
    add_threads(parser, "how many cores score large input with local models (default: all)")


def processes_for(arguments: Arguments, scorers: Iterable["rbmlm.Scorer"]) -> int:
    """Return how many processes may score."""
    return min(scorer.processes(arguments.threads) for scorer in scorers)


def shows_progress(arguments: Arguments) -> bool:
    """Say whether to draw a progress bar: only on a terminal, and never among the results."""
    prints_there = not getattr(arguments, "output", None) and sys.stdout.isatty()
    return sys.stderr.isatty() and not (arguments.quiet or prints_there)


def _refuse_empty_credentials(arguments: Arguments) -> None:
    """An unset shell variable gives an empty value, which must not mean no TLS or no token."""
    for name in ("tls", "tls_ca", "tls_client_cert", "tls_client_key", "token_file"):
        value, variable = getattr(arguments, name), f"RBMLM_{name.upper()}"
        if not value and os.environ.get(variable) == "":
            raise InputError(f"{variable} is empty; give it a value, or unset it")
        if value == "":
            raise InputError(f"--{name.replace('_', '-')} is empty; name a file, or leave it out")


def open_client(arguments: Arguments, address: str, **options: Any) -> "Client":
    """Return a client with the flags of `add_connection`."""
    from rbmlm_client import Client

    _refuse_empty_credentials(arguments)
    same = {
        name: getattr(arguments, name)
        for name in ("model_hash", "timeout", "tls", "tls_ca", "tls_name", "token_file")
    }
    identity = {"tls_cert": arguments.tls_client_cert, "tls_key": arguments.tls_client_key}
    return Client(address, model=arguments.model_name, **same, **identity, **options)


def _named(arguments: Arguments, model: str | None) -> str:
    return model or arguments.parser.error("give a MODEL, or --server HOST:PORT")


def open_rbm(arguments: Arguments, model: str | None) -> "rbmlm.RbmScorer":
    """Return a client that is pinned to its server's present model, or else a local rbmlm model."""
    if arguments.server is not None:
        return open_client(arguments, arguments.server).pinned()
    return rbmlm.LocalScorer(_named(arguments, model), arguments.cache_dir)


def open_members(arguments: Arguments, model: str | None, server: str | None) -> Members:
    """Open an ensemble, or any one model. Clients are pinned."""
    members: Mapping[str, rbmlm.Scorer]
    if server is not None:
        client = open_client(arguments, server)
        if not (members := client.members(pinned=True)):
            return Members([client.pinned()])
    elif os.path.isdir(model := _named(arguments, model)):
        members = rbmlm.load_ensemble(model, arguments.cache_dir)
    else:
        return Members([rbmlm.load(model, arguments.cache_dir)])
    return Members(list(members.values()), list(members))
