"""The flags that say where a file's text is."""

from typing import TYPE_CHECKING, Any

from rbmlm_cli.arguments import Arguments, Parser, add_encoding

if TYPE_CHECKING:
    from rbmlm.records.opening import RecordReader


def add_record_flags(parser: Parser) -> None:
    """Add --field, --column, --as-is, --skip-bad-lines and --encoding."""
    within = parser.add_mutually_exclusive_group().add_argument
    within("--field", metavar="NAME", help="read this field, or a.b, of JSON lines or of Parquet")
    within(
        "--column",
        metavar="N|NAME",
        help="read this column of TSV or CSV, counted from 1 or named in the header. "
        "N- reads each line's words from the Nth on, as 2- does after an id",
    )
    add = parser.add_argument
    add("--as-is", action="store_true", help="accept text that does not look like sentences")
    add(
        "--skip-bad-lines",
        action="store_true",
        help="leave out broken records, and lines with bytes that are not text, and count them",
    )
    add_encoding(parser)


def record_reader(arguments: Arguments, **more: Any) -> "RecordReader":
    """Return the reader that those flags give."""
    from rbmlm.records.opening import RecordReader

    return RecordReader(**record_flags(arguments), **more)


def record_flags(arguments: Arguments) -> dict[str, Any]:
    """Return those flags as keyword arguments."""
    names = "field", "column", "as_is", "skip_bad_lines", "encoding"
    return {name: getattr(arguments, name) for name in names}
