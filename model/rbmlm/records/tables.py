"""Find out how a TSV or CSV file is written, and split it into rows."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rbmlm.limits import MAX_LINE_BYTES

TAB = "\t"
DELIMITERS = (TAB, "|||", ",", ";", "|")  # where several fit a file, the first is taken

_COLUMN_NAME = re.compile(r"[^\W\d][\w.-]*")


class Row(NamedTuple):
    """One record of a table."""

    line: int  # where it starts, counted from 1
    cells: list[str]
    raw: str  # as the file has it, less the last line feed
    fault: str = ""  # why its quotes are broken


def has_header(rows: Sequence[Sequence[str]], index: int) -> bool:
    """Say whether the first row holds names, given the index of a column of text."""
    names = [cell.strip() for cell in rows[0]]
    are_names = names[index] and all(_COLUMN_NAME.fullmatch(name) for name in names if name)
    return bool(are_names) and not all(_COLUMN_NAME.fullmatch(row[index]) for row in rows[1:3])


def _plain(line: str) -> str:
    return line.rstrip("\r").lstrip("\ufeff")  # joined files have inner byte order marks


@dataclass(frozen=True)
class Table:
    """How a table is written.

    CSV quotes a cell that holds a delimiter, a line end or a quote. Some TSV does the same, and
    in other TSV a quote is only a character of the text. So TSV is unquoted only where the
    quotes are well formed, and do not join lines that are whole records.
    """

    delimiter: str
    width: int  # the number of columns
    # What a file's first records show. If it is neither, each TSV record is judged by itself.
    has_multiline_cells: bool = False
    has_stray_quotes: bool = False

    @classmethod
    def of(cls, sample: Sequence[str]) -> "Table":
        """Return the form that fits a file's first lines best; with none, one column."""
        fits = [cls.fit(sample, delimiter) for delimiter in DELIMITERS]
        table, share = fits[0]
        if table.width == 1 or share < 0.5:  # text is full of commas, but has few tabs
            table, share = max(fits, key=lambda fit: fit[1] * (fit[0].width > 1))
        if table.width == 1:
            table = cls(TAB, 1)
        rows = list(table.rows(sample))
        if table.width > 1 and any("\n" in cell for row in rows for cell in row.cells):
            return cls(table.delimiter, table.width, has_multiline_cells=True)
        cell = r'(?:"(?:[^"]|"")*+"|[^"\t]*+)'
        well_quoted = re.compile(rf"{cell}(?:\t{cell})*+")
        lines = (_plain(row.raw) for row in rows if "\n" not in row.raw)
        has_stray_quotes = not all(map(well_quoted.fullmatch, lines))
        return cls(table.delimiter, table.width, has_stray_quotes=has_stray_quotes)

    @classmethod
    def fit(cls, sample: Sequence[str], delimiter: str) -> tuple["Table", float]:
        """Return the table with this delimiter, and the share of records that have its width."""
        # The commonest width if quotes are text, and if they are not.
        split = Counter(line.count(delimiter) + 1 for line in sample if line.strip(" \r"))
        unquoted = Counter(len(row.cells) for row in cls(delimiter, 0).rows(sample))
        widths = [max(each, key=each.__getitem__, default=1) for each in (unquoted, split)]
        fits = []
        for width in dict.fromkeys(widths):
            has_width = [len(row.cells) == width for row in cls(delimiter, width).rows(sample)]
            fits.append((cls(delimiter, width), sum(has_width) / max(1, len(has_width))))
        return max(fits, key=lambda fit: fit[1])

    def rows(self, lines: Iterable[str], *, is_sample: bool = True) -> Iterator[Row]:
        """Yield the records in some lines, except blank ones.

        A record whose quotes are broken is its first line, split as it stands.

        Args:
            lines: The lines, without their line feeds.
            is_sample: Whether the lines may end within a record.
        """
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        numbered = enumerate(lines, 1)
        unread: list[tuple[int, str]] = []  # lines that were looked at too soon, last first

        def remaining() -> Iterator[tuple[int, str]]:
            while item := unread.pop() if unread else next(numbered, None):
                yield item

        for number, raw in remaining():
            line, fault = _plain(raw), ""
            cells = line.split(self.delimiter)
            if len(self.delimiter) == 1 and any(cell.lstrip(" ")[:1] == '"' for cell in cells):
                later: list[tuple[int, str]] = []
                try:
                    cells = self._unquoted(line, remaining(), later)
                    raw = "\n".join([raw, *(text for _, text in later)])
                except csv.Error as error:
                    if is_sample and later and "end of data" in str(error):
                        return
                    fault = str(error) if self.delimiter != TAB or self.has_multiline_cells else ""
                    unread += reversed(later)
            if line.strip(" "):
                yield Row(number, cells, raw, fault)

    def _unquoted(
        self, line: str, following: Iterator[tuple[int, str]], taken: list[tuple[int, str]]
    ) -> list[str]:
        """Read the record that starts with `line`, and note in `taken` its other lines.

        Raise `csv.Error` if its quotes are broken, or are more likely a part of the text.
        """
        tabs = line.count(TAB)
        may_be_plain = (
            self.delimiter == TAB and tabs + 1 == self.width and not self.has_multiline_cells
        )

        def record_lines() -> Iterator[str]:
            yield line.replace("\r", " ") + "\n"
            is_undecided = may_be_plain and tabs > 0
            for number, text in following:
                taken.append((number, text))
                text = _plain(text)
                if is_undecided and text.lstrip(TAB).count(TAB) == tabs:
                    raise csv.Error("the next line is a record of its own")
                is_undecided &= not text.strip()
                yield text.replace("\r", " ") + "\n"

        reader = csv.reader(
            record_lines(), delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        cells = next(reader)
        if may_be_plain and (len(cells) != self.width or self.has_stray_quotes):
            raise csv.Error("the quotes are text")
        return cells
