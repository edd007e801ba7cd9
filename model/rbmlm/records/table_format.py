"""The rows of a TSV or CSV file as records."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from rbmlm.errors import InputError
from rbmlm.records.formats import Batch, BrokenRecordError, Lines, listed, taken_name
from rbmlm.records.tables import Row, Table, has_header
from rbmlm.text.lines import take
from rbmlm.text.reader import BLOCK_BYTES

_FIRST_ROWS = 10  # in which a header may stand, after a title or Excel's `sep=;`


@dataclass(kw_only=True)
class TableFormat(Lines):
    """A record is a `Row`, and its text is in the column at `index`."""

    table: Table
    index: int

    def _text_of(self, record: Row) -> str:
        cells, table = record.cells, self.table
        self._raw(record)  # fails on bytes that the reader has marked as bad
        if record.fault:
            raise BrokenRecordError(
                f"its quotes are broken ({record.fault}); close each quoted cell, and write a "
                'quote within it as ""'
            )
        if self.index >= len(cells):
            raise BrokenRecordError(
                f"has no column {self.index + 1}, as it has only {len(cells)}. If spaces separate "
                "ids from the text, --column 2- takes the words from the second"
            )
        if "".join(cells[table.width :]).strip():
            raise BrokenRecordError(
                f"has {len(cells)} columns, and most lines have {table.width}; put quotes around "
                f"text that holds {table.delimiter!r}"
            )
        return cells[self.index]

    def _raw(self, record: Row) -> bytes:
        return record.raw.encode()

    def _with_value(self, record: Row, value: float) -> bytes:
        return self.with_cell(record, repr(value))

    def with_cell(self, row: Row, cell: str) -> bytes:
        """Return a row with one more cell, which stands after the table's last column."""
        delimiter, start = self.table.delimiter, row.raw.rstrip("\r")
        missing = self.table.width - len(row.cells)
        cells = start.rsplit(delimiter, -missing)[0] if missing < 0 else start + delimiter * missing
        return f"{cells}{delimiter}{cell}{row.raw[len(start) :]}".encode()


def open_table(
    blocks: Iterable[bytes], column: int | str, finds_header: bool, **common: Any
) -> tuple[TableFormat, Iterator[Batch]]:
    """Read a table's first lines, and return its format and its batches.

    A named column needs a header. With a numbered one, a header is looked for if `finds_header`.
    """
    lines = (
        line for block in blocks for line in block.decode(errors="surrogatepass").split("\n")[:-1]
    )
    sample = take(lines, BLOCK_BYTES, lambda line: len(line) + 1)
    table = Table.of(sample)
    rows = table.rows(itertools.chain(sample, lines), is_sample=False)
    first, size = list(itertools.islice(rows, _FIRST_ROWS)), 0  # of the header, with any title
    if isinstance(column, str):
        size, index = _find(column, first, common["name"]) if first else (0, 0)
    else:
        index, cells = column - 1, [row.cells for row in first[:3]]
        if finds_header and min(map(len, cells), default=0) > index and has_header(cells, index):
            size = 1
    form = TableFormat(table=table, index=index, **common)
    rows = itertools.chain(first[size:], rows)
    if size:
        *title, header = (row._replace(raw=_as_text(row.raw)) for row in first[:size])
        lines_before = (row.raw.encode() for row in title)
        form.header = b"\n".join([*lines_before, _header_line(form, header), b""])
        rows = (row for row in rows if row.cells != header.cells)  # joined files repeat it
    parts = iter(lambda: take(rows, BLOCK_BYTES, lambda row: len(row.raw) + 1), [])
    return form, (Batch([row.line for row in part], part) for part in parts)


def _find(column: str, rows: list[Row], name: str) -> tuple[int, int]:
    """Return the number of the first row that has a column's name, and the column's index."""
    for number, row in enumerate(rows, 1):
        names = [cell.strip() for cell in row.cells]
        found = [at for at, each in enumerate(names) if each == column] or [
            at for at, each in enumerate(names) if each.casefold() == column.casefold()
        ]
        if len(found) == 1:
            return number, found[0]
        if found:
            break
    raise InputError(
        f"{name}, line {rows[0].line}: has {'more than one' if found else 'no'} column named "
        f"{column}; give --column a number, or one of: {listed(map(str.strip, rows[0].cells))}"
    )


def _as_text(line: str) -> str:
    return line.encode(errors="replace").decode()


def _header_line(form: TableFormat, header: Row) -> bytes:
    if form.added_field is None:
        return header.raw.encode()
    if form.added_field in map(str.strip, header.cells):
        raise InputError(f"{form.name}: {taken_name(form.added_field)}")
    quoted = io.StringIO()
    csv.writer(quoted, delimiter=form.table.delimiter[0]).writerow([form.added_field])
    return form.with_cell(header, quoted.getvalue().removesuffix("\r\n"))
