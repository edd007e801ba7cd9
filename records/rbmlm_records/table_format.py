"""The rows of a TSV or CSV file as records."""

import csv
import dataclasses
import io
import itertools
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from rbmlm.errors import InputError
from rbmlm.files import format_suffix
from rbmlm.text.lines import listed, take
from rbmlm.text.reader import BLOCK_BYTES
from rbmlm_records.formats import Batch, BrokenRecordError, Format, Lines, taken_name
from rbmlm_records.table_layout import NAMED_DELIMITERS, find_layout
from rbmlm_records.tables import TAB, Row, Rows

_logger = logging.getLogger("rbmlm")


@dataclass(kw_only=True)
class Table(Lines):
    """A record is a `Row`, and its text is in the column at `index`."""

    delimiter: str
    index: int
    width: int  # the number of columns in the header, or else in the first row
    names: list[str]  # of the columns, if there is a header

    def _text_of(self, record: Row) -> str:
        cells = record.cells
        self._check_size(self._raw(record))  # which fails on bytes that the reader marked as bad
        if record.fault:
            raise BrokenRecordError(
                f"its quotes are broken ({record.fault}); close each quoted cell, and write a "
                'quote within it as ""'
            )
        if self.index >= len(cells):
            raise BrokenRecordError(
                f"has no column {self.index + 1}, as it has only {len(cells)}; check --delimiter. "
                "If spaces separate ids from the text, --column 2- takes the words from the second"
            )
        # Spreadsheets leave out empty cells at a row's end. Only a header shows that they did.
        if "".join(cells[self.width :]).strip() or not (self.names or cells[self.width - 1 :]):
            first = "header" if self.names else "first row"
            raise BrokenRecordError(
                f"has {len(cells)} columns, and the {first} has {self.width}; put quotes around "
                f"text that holds {self.delimiter!r}, or give another --delimiter"
            )
        return cells[self.index]

    def check_output(self, name: str) -> None:
        super().check_output(name)
        suffix = format_suffix(name)
        is_renamed = suffix in NAMED_DELIMITERS and suffix != format_suffix(self.name)
        if is_renamed and (NAMED_DELIMITERS[suffix] == TAB) != (self.delimiter == TAB):
            raise InputError(f"{name}: an output has its input's delimiter, {self.delimiter!r}")

    def _raw(self, record: Row) -> bytes:
        return record.raw.encode()

    def reading(self, field: str) -> Format:
        numbers = [str(number + 1) for number in range(self.width)]
        if self.width and field not in self.names + numbers:
            choices = listed(self.names or numbers)
            raise InputError(f"{self.name}: has no column {field} to group by; it has: {choices}")
        names = self.names if field in self.names else numbers
        return dataclasses.replace(self, index=names.index(field) if self.width else 0)

    def _with_values(self, record: Row, *values: float | None) -> bytes:
        cells = ("" if each is None else repr(each) for each in values)
        return self.with_cell(record, self.delimiter.join(cells))

    def with_cell(self, row: Row, cell: str) -> bytes:
        """Return a row with one more cell, which stands after the table's last column."""
        delimiter, start = self.delimiter, row.raw.rstrip("\r")
        missing = self.width - len(row.cells)
        cells = start.rsplit(delimiter, -missing)[0] if missing < 0 else start + delimiter * missing
        return f"{cells}{delimiter}{cell}{row.raw[len(start) :]}".encode()


def open_table(
    blocks: Iterable[bytes],
    column: int | str,
    delimiter: str | None,
    header: bool | None,
    *,
    limit: int,
    must_know_header: bool,
    **common: Any,
) -> tuple[Table, Iterator[Batch]]:
    """Read a table's first lines, and return its format and its batches.

    Args:
        blocks: The file's lines.
        column: The text's column: its name, or its number from 1.
        delimiter: --delimiter, if it was given.
        header: --header or --no-header, if either was.
        limit: The size of the longest row that is read.
        must_know_header: Whether to refuse a first row that may be either a header or a record.
        **common: The fields of `Lines`.
    """
    name = common["name"]
    lines = (
        line for block in blocks for line in block.decode(errors="surrogatepass").split("\n")[:-1]
    )
    head = take(lines, BLOCK_BYTES, lambda line: len(line) + 1)
    layout = find_layout(head, name, column, delimiter)
    title, head = head[: layout.first_line - 1], head[layout.first_line - 1 :]
    reader = Rows(itertools.chain(head, lines), layout.delimiter, name, limit, layout.first_line)
    rows: Iterator[Row] = iter(reader)
    first = next(rows, None)
    reader.width = len(first.cells) if first else 0
    if isinstance(column, str):
        header = True
    elif header is None and must_know_header and first and not _starts_with_a_number(first):
        raise InputError(
            f"{name}, line {first.line}: may be a header or a record; give --header or "
            "--no-header, or --column a name"
        )
    form = Table(
        delimiter=layout.delimiter,
        index=layout.column,
        width=reader.width,
        names=[cell.strip() for cell in first.cells] if first and header else [],
        **common,
    )
    is_delimiter_known = delimiter or form.width != 1 or format_suffix(name) in NAMED_DELIMITERS
    if form.added_fields and not is_delimiter_known:
        raise InputError(f"{name}: has one column; give --delimiter for the one that is added")
    if any(map(str.strip, title)):
        _logger.warning("%s: its table starts in line %d, after a title", name, layout.first_line)
        form.header = "".join(f"{line}\n" for line in title).encode(errors="replace")
    if first and header:
        form.header += _header_line(form, first) + b"\n"
        rows = _without_repeats(rows, first, name) if form.width > 1 else rows
    elif first:
        rows = itertools.chain([first], rows)
    parts = iter(lambda: take(rows, BLOCK_BYTES, lambda row: len(row.raw) + 1), [])
    return form, (Batch([row.line for row in part], part) for part in parts)


def _starts_with_a_number(row: Row) -> bool:
    """A row that is numbered is a record, unless all is numbers, as in pandas' default header."""
    return row.cells[0].isdecimal() and not all(map(str.isdecimal, row.cells))


def _without_repeats(rows: Iterator[Row], header: Row, name: str) -> Iterator[Row]:
    """Files that were joined have the header several times."""
    repeats = 0
    for row in rows:
        if row.cells == header.cells:
            repeats += 1
        else:
            yield row
    if repeats:
        _logger.warning("%s: left out %d of the rows, which repeat the header", name, repeats)


def _header_line(form: Table, header: Row) -> bytes:
    header = header._replace(raw=header.raw.encode(errors="replace").decode())
    if header.fault:
        raise InputError(f"{form.name}, line {header.line}: the header's quotes are broken")
    if not form.added_fields:
        return header.raw.encode()
    return form.with_cell(
        header, form.delimiter.join(_new_name(form, x) for x in form.added_fields)
    )


def _new_name(form: Table, name: str) -> str:
    if name in form.names:
        raise InputError(f"{form.name}: {taken_name(name)}")
    quoted = io.StringIO()
    csv.writer(quoted, delimiter=form.delimiter[0]).writerow([name])
    return quoted.getvalue().removesuffix("\r\n")
