"""Arguments that several commands share."""

import argparse
import os
from collections.abc import Callable, Iterable
from configparser import ConfigParser
from typing import Any, TypeAlias

Parser: TypeAlias = argparse.ArgumentParser
Arguments: TypeAlias = argparse.Namespace
Commands: TypeAlias = "argparse._SubParsersAction[Parser]"

TEXT_SETTINGS = ("lowercase", "fold_digits", "unicode_form", "tokenize", "factors")
_MAX_THREADS = 1024


def add_command(commands: Commands, name: str, run: Callable[[Arguments], None]) -> Parser:
    """Add a subcommand, described by its function's docstring."""
    about = run.__doc__ or ""
    parser = commands.add_parser(
        name, help=about.partition("\n")[0], description=about, allow_abbrev=False
    )
    quiet = parser.add_argument(
        "-q", "--quiet", action="store_true", help="print only warnings and errors"
    )
    parser.set_defaults(run=run, parser=parser, quiet_flag=quiet)
    return parser


def whole_number(low: int, high: int = 2**31 - 1) -> Callable[[str], int]:
    """Return an argument type for a closed range."""

    def number(text: str) -> int:
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low} to {high}")
        return int(text)

    return number


def numbers(text: str) -> list[float]:
    """Parse a list of weights, as an argument type."""
    try:
        return list(map(float, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError("write a number for each, such as 5,1") from None


def add_encoding(parser: Parser) -> None:
    """Add --encoding."""
    parser.add_argument(
        "--encoding",
        default="utf-8",
        metavar="NAME",
        help="of the input files (default: UTF-8, or as a byte order mark says)",
    )


def add_output(parser: Parser) -> None:
    """Add --output, for a text that goes to standard output by default."""
    about = "compressed if it ends in .gz, .bz2, .xz or .zst (default: standard output)"
    parser.add_argument("-o", "--output", metavar="FILE", help=about)


def add_threads(parser: Parser, about: str = "default: all cores") -> argparse.Action:
    """Add --threads."""
    return parser.add_argument(
        "--threads", type=whole_number(1, _MAX_THREADS), metavar="T", help=about
    )


def add_cache_dir(parser: Parser) -> argparse.Action:
    """Add --cache-dir."""
    return parser.add_argument(
        "--cache-dir", metavar="DIR", help="default: $RBMLM_CACHE_DIR, or ~/.cache/rbmlm"
    )


def _columns(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, text.split(",")))
    except ValueError:
        raise argparse.ArgumentTypeError("write field numbers, such as 0,1") from None


def add_text_settings(parser: Parser) -> None:
    """Add the flags of `TextSettings`. Those not given stay out of the parsed arguments."""
    group = parser.add_argument_group(
        "text settings, which a model remembers", argument_default=argparse.SUPPRESS
    )
    group.add_argument("--lowercase", action="store_true", help="lower-case the text")
    group.add_argument("--fold-digits", action="store_true", help="replace each run of digits by #")
    group.add_argument("--unicode-form", choices=["NFC", "NFKC", "none"], help="default: NFC")
    group.add_argument("--tokenize", action="store_true", help="run Moses' tokeniser on raw text")
    group.add_argument(
        "--language",
        metavar="CODE",
        help="for --tokenize and --lowercase, such as de or tr (default: en)",
    )
    group.add_argument(
        "--factors", type=_columns, metavar="0,1", help="read house|NN, and use these fields"
    )


def text_settings(arguments: Arguments) -> dict[str, Any]:
    """Return the text settings that were given."""
    given = {name: getattr(arguments, name) for name in TEXT_SETTINGS if name in arguments}
    if getattr(arguments, "language", None) == "":
        arguments.parser.error("--language needs a code, such as en")
    if "tokenize" in given:
        given["tokenize"] = getattr(arguments, "language", "en")
    elif "language" in arguments:
        if "lowercase" not in given:
            arguments.parser.error("--language goes with --tokenize or --lowercase")
        given["language"] = arguments.language
    return given


def seconds(text: str) -> float:
    """Parse a duration, as an argument type."""
    if not 0 <= float(text) < 1e9:
        raise argparse.ArgumentTypeError("must be a number of seconds, from 0 on")
    return float(text)


def from_environment(parser: Parser, actions: Iterable[argparse.Action]) -> None:
    """Let `RBMLM_SOME_FLAG` stand in for `--some-flag`. `apply_environment` reads them."""
    parser.set_defaults(
        from_environment=[*(parser.get_default("from_environment") or []), *actions]
    )


def apply_environment(parser: Parser) -> None:
    """Take defaults from the variables that are set. The command line overrides them."""
    for action in parser.get_default("from_environment") or []:
        name = f"RBMLM_{action.dest.upper()}"
        # An empty variable counts as unset, unless it names a certificate or token file. Ignoring
        # that would turn security off, so it is passed on and refused later.
        if (text := os.environ.get(name)) is None or (not text and action.metavar != "FILE"):
            continue
        try:
            if action.nargs == 0:
                action.default = ConfigParser.BOOLEAN_STATES[text.lower()]
            elif action.nargs == "*":
                action.default = text.split(",")
            else:
                action.default = action.type(text) if callable(action.type) else text
        except (KeyError, ValueError, argparse.ArgumentTypeError):
            parser.error(f"{name}={text} is not a valid value")
        if action.choices and action.default not in action.choices:
            parser.error(f"{name} must be one of {', '.join(action.choices)}")
