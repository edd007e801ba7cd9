"""Take the text out of records: a field of JSON lines, or a column of TSV or CSV."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rbmlm.errors import InputError
from rbmlm.limits import MAX_LINE_BYTES
from rbmlm.text.lines import printable

TAB = "\t"
DELIMITERS = (TAB, "|||", ",", ";", "|")  # where several fit a file, the first is taken

_SAMPLE_CHARACTERS = 1 << 18
_WORDS_FROM = re.compile(r"([1-9][0-9]*)-")
_BLANKS = re.compile(r"[ \t]+")
_LISTED_NAMES = 12


class Record(NamedTuple):
    """One record of a file."""

    line: int  # where it starts, counted from 1
    text: str  # may hold several lines, or none


class Row(NamedTuple):
    """One record of a table."""

    line: int  # where it starts, counted from 1
    cells: list[str]


@dataclass(frozen=True)
class TextSelector:
    """Where the text is in each record. Give one of the two.

    Attributes:
        field: A key of each JSON object, or `a.b` for an inner one.
        column: A column's number, counted from 1; or its name in the header; or `N-` for the
            words of a line from the Nth on.

    Raises:
        InputError: If both or neither are given, or the column's number is below 1.
    """

    field: str | None = None
    column: int | str | None = None

    def __post_init__(self) -> None:
        if (self.field is None) == (self.column is None):
            raise InputError("give either --field, for JSON lines, or --column, for a table")
        if isinstance(self.column, str) and re.fullmatch(r"-?[0-9]{1,9}", self.column):
            object.__setattr__(self, "column", int(self.column))
        if isinstance(self.column, int) and self.column < 1:
            raise InputError(f"--column {self.column}: columns are counted from 1")

    def __str__(self) -> str:
        return f"column {self.column}" if self.field is None else f"field {self.field}"

    def records(self, blocks: Iterable[bytes], name: str) -> Iterator[Record]:
        """Yield the text of each record.

        A named column's header is no record. Nor is a blank line, except under `N-`.

        Args:
            blocks: The file's lines, as `rbmlm.text.reader.read_blocks` gives them.
            name: What errors call the file.

        Raises:
            InputError: For a broken record, with its line; or if no record has the field.
        """
        lines = (
            line.rstrip("\r").lstrip("\ufeff")  # joined files have inner byte order marks
            for block in blocks
            for line in block.decode().split("\n")[:-1]
        )
        if self.field is not None:
            return _json_records(lines, self.field, name)
        if match := _WORDS_FROM.fullmatch(str(self.column)):
            return _last_words(lines, int(match[1]))
        return _table_records(lines, self.column or "", name)


def json_text(line: str, field: str, place: str) -> str | None:
    """Return a field of a JSON object: its text, "" if it is null, or None if it is absent.

    Args:
        line: The object.
        field: A key, or `a.b` for an inner one.
        place: The file and line, for errors.

    Raises:
        InputError: If the line is not a JSON object, or the field holds something else than text.
    """
    try:
        value: Any = json.loads(line.lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise _not_an_object(place, getattr(error, "msg", "too large or too deep")) from None
    if not isinstance(value, dict):
        raise _not_an_object(place, "it does not start with {")
    for key in [field] if field in value else field.split("."):
        if not (isinstance(value, dict) and key in value):
            return None
        value = value[key]
    if not isinstance(value, str | None):
        cause = f"{place}: has no field {field} that holds text"
        if isinstance(value, dict):
            raise InputError(f"{cause}; give --field one of: {_listed(value, field + '.')}")
        raise InputError(f"{cause}; its value must be a string or null")
    return (value or "").encode(errors="replace").decode()  # JSON can spell half a character


def _not_an_object(place: str, cause: str) -> InputError:
    return InputError(
        f"{place}: is not JSON with an object on each line ({cause}), which --field needs; "
        "`jq -c '.[]'` makes that from an array"
    )


def _listed(names: Iterable[str], prefix: str = "") -> str:
    shown = itertools.islice(names, _LISTED_NAMES)
    return ", ".join(printable(f"{prefix}{name}"[:40]) for name in shown)


def _json_records(lines: Iterable[str], field: str, name: str) -> Iterator[Record]:
    first, is_found = None, False
    for number, line in enumerate(lines, 1):
        if line.strip():
            text = json_text(line, field, f"{name}, line {number}")
            first, is_found = first or (number, line), is_found or text is not None
            yield Record(number, text or "")
    if first and not is_found:
        raise InputError(
            f"{name}, line {first[0]}: has no field {field}, and nor has any other line; give "
            f"--field one of: {_listed(json.loads(first[1]))}"
        )


def _last_words(lines: Iterable[str], first: int) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        yield Record(number, " ".join(_BLANKS.split(line.strip(" \t"))[first - 1 :]))


def _table_records(lines: Iterator[str], column: int | str, name: str) -> Iterator[Record]:
    sample, size = [], 0
    while size < _SAMPLE_CHARACTERS and (text := next(lines, None)) is not None:
        sample.append(text)
        size += len(text) + 1
    table = Table.of(sample)
    rows, header = table.rows(itertools.chain(sample, lines), name), None
    if isinstance(column, int):
        index = column - 1
    elif first := next(rows, None):
        header = first.cells
        names = [cell.strip() for cell in header]
        found = [at for at, each in enumerate(names) if each == column] or [
            at for at, each in enumerate(names) if each.casefold() == column.casefold()
        ]
        if len(found) != 1:
            raise InputError(
                f"{name}, line {first.line}: has {'more than one' if found else 'no'} "
                f"column named {column}; give --column a number, or one of: {_listed(names)}"
            )
        index = found[0]
    for line, cells in rows:
        if index >= len(cells):
            raise InputError(
                f"{name}, line {line}: has no column {column}, as it has only {len(cells)}. "
                "If spaces separate ids from the text, --column 2- takes the words from the second"
            )
        if "".join(cells[table.width :]).strip():
            raise InputError(
                f"{name}, line {line}: has {len(cells)} columns, and most lines have "
                f"{table.width}; put quotes around text that holds {table.delimiter!r}"
            )
        if cells != header:  # joined files repeat it
            yield Record(line, cells[index])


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
        lines = (sample[row.line - 1] for row in rows if "\n" not in "".join(row.cells))
        has_stray_quotes = not all(map(well_quoted.fullmatch, lines))
        return cls(table.delimiter, table.width, has_stray_quotes=has_stray_quotes)

    @classmethod
    def fit(cls, sample: Sequence[str], delimiter: str) -> tuple["Table", float]:
        """Return the table with this delimiter, and the share of records that have its width."""
        # The commonest width if quotes are text, and if they are not.
        split = Counter(line.count(delimiter) + 1 for line in sample if line.strip(" "))
        unquoted = Counter(len(row.cells) for row in cls(delimiter, 0).rows(sample))
        widths = [max(each, key=each.__getitem__, default=1) for each in (unquoted, split)]
        fits = []
        for width in dict.fromkeys(widths):
            has_width = [len(row.cells) == width for row in cls(delimiter, width).rows(sample)]
            fits.append((cls(delimiter, width), sum(has_width) / max(1, len(has_width))))
        return max(fits, key=lambda fit: fit[1])

    def rows(self, lines: Iterable[str], name: str | None = None) -> Iterator[Row]:
        """Yield the records in some lines, except blank ones.

        Args:
            lines: The lines, without their ends.
            name: What errors call the file. With none, the lines are a sample, and a broken
                record is split as it stands.

        Raises:
            InputError: If a record's quotes are broken, in a table that is known to quote.
        """
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        numbered = enumerate(lines, 1)
        unread: list[tuple[int, str]] = []  # lines that were looked at too soon, last first

        def remaining() -> Iterator[tuple[int, str]]:
            while item := unread.pop() if unread else next(numbered, None):
                yield item

        for number, line in remaining():
            cells = line.split(self.delimiter)
            if len(self.delimiter) == 1 and any(cell.lstrip(" ")[:1] == '"' for cell in cells):
                later: list[tuple[int, str]] = []
                try:
                    cells = self._unquoted(line, remaining(), later)
                except csv.Error as error:
                    if name and (self.delimiter != TAB or self.has_multiline_cells):
                        raise InputError(
                            f"{name}, line {number}: its quotes are broken ({error}); close each "
                            'quoted cell, and write a quote within it as ""'
                        ) from None
                    if not name and later and "end of data" in str(error):
                        return  # a sample ends within this record
                    unread += reversed(later)
            if line.strip(" "):
                yield Row(number, cells)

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
