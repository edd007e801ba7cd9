"""Split the lines of a TSV or CSV file into rows."""

import csv
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rbmlm.errors import LimitError
from rbmlm.limits import MAX_SKIPPED_BYTES
from rbmlm_records.formats import SKIP_ADVICE

TAB = "\t"

_NumberedLine = tuple[int, str]


class Row(NamedTuple):
    """One record of a table."""

    line: int  # where it starts, counted from 1
    cells: list[str]
    raw: str  # as the file has it, less the last line feed
    fault: str = ""  # why its quotes are broken


def bare(line: str) -> str:
    """Return a line without its CR, and without the byte order mark that joined files leave."""
    return line.rstrip("\r").lstrip("\ufeff")


class Rows:
    """Iterates over a table's rows, except blank ones.

    `csv` reads each row that has a quote. But much TSV is written with no quoting, so that a quote
    is only a character of the text. A line of TSV that has all columns is therefore taken as it
    stands if `csv` cannot read it, or would join it to lines that have all columns too. The first
    such line, or the first cell of several lines, settles that for the rest of the file.

    Attributes:
        width: The number of columns, once the caller knows it. Until then, each line has its own.
    """

    def __init__(
        self, lines: Iterable[str], delimiter: str, name: str, limit: int, first_line: int = 1
    ) -> None:
        """`lines` have no line feeds. A row of over `limit` characters raises LimitError."""
        self.width = 0
        self._numbered, self._delimiter = enumerate(lines, first_line), delimiter
        self._name, self._limit = name, limit
        self._unread: list[_NumberedLine] = []  # lines that were looked at too soon, last first
        self._has_quoting: bool | None = None if delimiter == TAB else True
        # A cell may be a whole document. `csv` has this limit only as a setting of the process.
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_SKIPPED_BYTES))

    def __iter__(self) -> Iterator[Row]:
        for number, raw in self._remaining():
            row = Row(number, (line := bare(raw)).split(self._delimiter), raw)
            is_plain = self._has_quoting is False and len(row.cells) == self.width
            if '"' in line and len(self._delimiter) == 1 and not is_plain:
                yield from self._unquoted(row)
            elif line.strip(" "):
                yield row

    def _remaining(self) -> Iterator[_NumberedLine]:
        while item := self._unread.pop() if self._unread else next(self._numbered, None):
            yield item

    def _unquoted(self, first: Row) -> Iterator[Row]:
        """Yield the row that starts with a line; or a broken one for each line that it spoils."""
        later: list[_NumberedLine] = []
        texts = itertools.chain([first.raw], self._following(len(first.raw), later))
        lines = (bare(text).replace("\r", " ") + "\n" for text in texts)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True, strict=True)
        try:
            cells, fault = next(reader), ""
        except csv.Error as error:
            cells, fault = first.cells, str(error)
        width, raw = self.width or len(first.cells), "\n".join([first.raw, *dict(later).values()])
        # The quote at which `csv` has failed may be the start of a sound row's cell.
        within = later[:-1] if fault and later and '"' in later[-1][1] else later
        are_rows = width > 1 and all(
            text.lstrip(TAB).count(self._delimiter) == width - 1 or not text.strip()
            for _, text in within
        )
        may_be_plain = not self._has_quoting and len(first.cells) == width
        if len(raw) > self._limit and not (may_be_plain and are_rows):
            raise LimitError(
                f"{self._name}, line {first.line}: the record is longer than the limit of "
                f"{self._limit >> 20} MiB, or has a quote that is never closed"
                + (f"; {SKIP_ADVICE}" if self._limit < MAX_SKIPPED_BYTES else "")
            )
        is_unlikely = (later and are_rows) if len(cells) == width else self.width
        if may_be_plain and (fault or is_unlikely):
            self._has_quoting = False
            self._unread += reversed(later)
            yield first
        elif fault:
            spoiled = [] if are_rows else within
            self._unread += reversed(later[len(spoiled) :])
            yield first._replace(fault=fault)
            yield from (Row(number, [], text, fault) for number, text in spoiled if text.strip())
        else:
            self._has_quoting = True if later else self._has_quoting
            yield Row(first.line, cells, raw)

    def _following(self, size: int, taken: list[_NumberedLine]) -> Iterator[str]:
        """Yield the next lines until a row of `size` has passed the limit, and note them."""
        remaining = self._remaining()
        while size <= self._limit and (item := next(remaining, None)):
            taken.append(item)
            size += len(item[1]) + 1
            yield item[1]
