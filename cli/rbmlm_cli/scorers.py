"""Open the scorer that a command's arguments name: a local model, or servers."""

from typing import TYPE_CHECKING, Any

from rbmlm_cli.arguments import Arguments, Parser, add_cache_dir, from_environment, seconds

if TYPE_CHECKING:
    from rbmlm.api.scorer import Scorer
    from rbmlm_client import Client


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


def add_model_and_file(parser: Parser) -> None:
    """Add `MODEL [FILE]`, and `--server HOST:PORT [FILE]` in its place."""
    parser.add_argument("model", nargs="?", metavar="MODEL", help="left out with --server")
    parser.add_argument("file", nargs="?", metavar="FILE", help="default: standard input")
    parser.add_argument("--server", metavar="HOST:PORT[,...]", help="work over gRPC")
    add_cache_dir(parser)
    add_connection(parser)


def scorer_and_file(arguments: Arguments) -> tuple["Scorer", str]:
    """Return what `add_model_and_file` asked for."""
    if arguments.server is None:
        return open_scorer(arguments, arguments.model, None), arguments.file or "-"
    if arguments.file is not None:
        arguments.parser.error("give a MODEL or --server, not both")
    return open_client(arguments, arguments.server), arguments.model or "-"


def open_client(arguments: Arguments, address: str, **options: Any) -> "Client":
    """Return a client with the flags of `add_connection`."""
    from rbmlm_client import Client

    same = {
        name: getattr(arguments, name)
        for name in ("model_hash", "timeout", "tls", "tls_ca", "tls_name", "token_file")
    }
    identity = {"tls_cert": arguments.tls_client_cert, "tls_key": arguments.tls_client_key}
    return Client(address, model=arguments.model_name, **same, **identity, **options)


def open_scorer(arguments: Arguments, model: str | None, server: str | None) -> "Scorer":
    """Return a client, pinned to its model, if `server` is given; and else the local model."""
    if server is not None:
        client = open_client(arguments, server)
        client.pin()
        return client
    if model is None:
        arguments.parser.error("give a MODEL, or --server HOST:PORT")
    from rbmlm.scoring.local_scorer import load

    return load(str(model), getattr(arguments, "cache_dir", None))
