"""The flags that say where a file's text is."""

import argparse
from typing import TYPE_CHECKING, Any

from rbmlm_cli.arguments import Arguments, Parser, add_encoding

if TYPE_CHECKING:
    from rbmlm_records.opening import RecordReader


def add_record_flags(parser: Parser) -> None:
    """Add the flags that `record_flags` returns."""
    within = parser.add_mutually_exclusive_group().add_argument
    within("--field", metavar="NAME", help="read this field, or a.b, of JSON lines or of Parquet")
    within(
        "--column",
        metavar="N|NAME",
        help="read this column of TSV or CSV, counted from 1 or named in the header. "
        "N- reads each line's words from the Nth on, as 2- does after an id",
    )
    add = parser.add_argument
    add(
        "--delimiter",
        metavar="C",
        help="between a table's columns, such as ';' or tab (default: by its name and first row)",
    )
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="with --column N: whether the first row holds the columns' names",
    )
    add("--as-is", action="store_true", help="read lines as text, whatever format they seem")
    add(
        "--skip-bad-lines",
        action="store_true",
        help="leave out records that are broken, too long or cut off, and count them",
    )
    add_encoding(parser)


def record_reader(arguments: Arguments, **more: Any) -> "RecordReader":
    """Return the reader that those flags give."""
    from rbmlm_records.opening import RecordReader

    return RecordReader(**record_flags(arguments), **more)


def record_flags(arguments: Arguments) -> dict[str, Any]:
    """Return those flags as keyword arguments."""
    columns = arguments.column, getattr(arguments, "source_column", None)
    has_table = any(each and not each.endswith("-") for each in columns)
    if not has_table and (arguments.delimiter, arguments.header) != (None, None):
        arguments.parser.error("--delimiter, --header and --no-header go with --column N or NAME")
    names = "field", "column", "delimiter", "header", "as_is", "skip_bad_lines", "encoding"
    return {name: getattr(arguments, name) for name in names}
