"""Find a table's delimiter and its header: from the flags, the file's name and its first row."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from rbmlm.errors import InputError, LimitError
from rbmlm.files import format_suffix
from rbmlm.limits import MAX_LINE_BYTES
from rbmlm.text.lines import listed
from rbmlm_records.tables import TAB, Row, Rows, bare

NAMED_DELIMITERS = {".csv": ",", ".tsv": TAB}

_DELIMITERS = (TAB, "|||", ",", ";", "|")
_FIRST_ROWS = 10  # in which a header may stand, after a title
_EXCELS_HINT = re.compile(r'"?sep=(.)"?')
_QUOTED = re.compile(r'"[^"]*"?')


class Layout(NamedTuple):
    """How a table is written, and where its text is."""

    delimiter: str
    column: int  # the index of the text's
    first_line: int  # of the header or the first record, after any title


def find_layout(
    first_lines: Sequence[str], name: str, column: int | str, delimiter: str | None
) -> Layout:
    """Return a table's layout, given --column and any --delimiter. Refuse an ambiguous one."""
    if not any(map(str.strip, first_lines)):
        return Layout(delimiter or TAB, 0, 1)
    hint = _EXCELS_HINT.fullmatch(bare(first_lines[0]))
    named = NAMED_DELIMITERS.get(format_suffix(name))
    certain = delimiter or (hint and hint[1])
    if isinstance(column, str):
        candidates = [certain] if certain else list(dict.fromkeys([named or TAB, *_DELIMITERS]))
        return _by_name(first_lines, name, column, candidates)
    # A name in .csv says less: where numbers have decimal commas, such a file has semicolons.
    certain = certain or (TAB if named == TAB else None)
    filled = ((n, text) for n, text in enumerate(first_lines, 1) if bare(text).strip(" "))
    line, text = next(itertools.islice(filled, bool(hint), None), (2, ""))
    delimiter = certain or _only_delimiter(text, f"{name}, line {line}", named, column)
    return Layout(delimiter, column - 1, line)


def _only_delimiter(line: str, where: str, named: str | None, column: int) -> str:
    """Return the delimiter in a table's first row. Tabs and `|||` are never punctuation."""
    outside_quotes = _QUOTED.sub("", line).replace("|||", "\0")
    found = [each for each in _DELIMITERS if each.replace("|||", "\0") in outside_quotes]
    if not named and (strong := [each for each in (TAB, "|||") if each in line]):
        return strong[0]
    if len(found) > 1 or (found and column == 1 and not named):
        raise InputError(
            f"{where}: {' or '.join(map(repr, found))} may separate columns, or be a part of the "
            "text; give --delimiter, or --column a name"
        )
    return found[0] if found else named or TAB


def _by_name(lines: Sequence[str], name: str, column: str, delimiters: list[str]) -> Layout:
    """Return the layout under which a header has the column. With one column, all are alike."""
    fits: dict[tuple[int, int], Layout] = {}
    first_rows = []
    for delimiter in delimiters:
        rows: list[Row] = []
        with contextlib.suppress(LimitError):
            rows += itertools.islice(Rows(lines, delimiter, name, MAX_LINE_BYTES), _FIRST_ROWS)
        first_rows += rows[:1]
        if found := _header_among(rows, column, name):
            header, index = found
            fits.setdefault((header.line, len(header.cells)), Layout(delimiter, index, header.line))
            if delimiter == TAB and format_suffix(name) == ".tsv":
                break
    if len(fits) == 1:
        return next(iter(fits.values()))
    if fits:
        choices = " or ".join(repr(each.delimiter) for each in fits.values())
        raise InputError(f"{name}: {choices} may separate its columns; give --delimiter")
    first = max(first_rows, key=lambda row: len(row.cells), default=Row(1, [], ""))
    raise InputError(
        f"{name}, line {first.line}: has no column named {column}; give --column a number, or one "
        f"of: {listed(map(str.strip, first.cells))}. If those are not its names, give --delimiter"
    )


def _header_among(rows: list[Row], column: str, name: str) -> tuple[Row, int] | None:
    """Return the first row with a column's name, and that column's index.

    A title fills fewer cells than the header does, so no record is taken for one.
    """
    header, widest = None, 0
    for row in rows:
        names = [cell.strip() for cell in row.cells]
        found = [at for at, each in enumerate(names) if each == column] or [
            at for at, each in enumerate(names) if each.casefold() == column.casefold()
        ]
        filled = len(list(filter(None, names)))
        if found and widest < max(filled, 2) and not row.fault:
            if found[1:]:
                raise InputError(
                    f"{name}, line {row.line}: has more than one column named {column}; give "
                    "--column a number"
                )
            if names[1:]:
                return row, found[0]
            header = header or (row, 0)  # unless it is the title of a header further down
        widest = max(widest, filled)
    return header
