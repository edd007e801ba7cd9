"""Choose a file's format, and read it as batches of records."""

import contextlib
import importlib.util
import itertools
import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.records.formats import (
    SKIP_ADVICE,
    Batch,
    BrokenRecordError,
    Format,
    JsonLines,
    Lines,
    json_object,
    listed,
)
from rbmlm.records.table_format import open_table
from rbmlm.text.lines import join_lines, split_words
from rbmlm.text.reader import BadByteError, open_text
from rbmlm.text.streams import source_name

_logger = logging.getLogger("rbmlm")

_WORDS_FROM = re.compile(r"([1-9][0-9]*)-")
_TABLE_NAME = re.compile(r"\.[ct]sv(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
_PATIENCE = 10_000  # records, of which one must have the field


class Record(NamedTuple):
    """One record's text."""

    line: int  # where it starts, counted from 1
    text: str  # may hold several lines, or none


@dataclass(frozen=True)
class RecordReader:
    """How to read files. With neither `field` nor `column`, each line is a record."""

    field: str | None = None  # a key of each JSON object, or `a.b` for an inner one
    column: int | str | None = None  # from 1; or a name; or `N-` for the words from the Nth on
    encoding: str = "utf-8"
    skip_bad_lines: bool = False
    as_is: bool = False  # take lines as text even if they look like records
    added_field: str | None = None
    finds_header: bool = False  # of a table whose column is given by its number

    def __post_init__(self) -> None:
        if self.field is not None and self.column is not None:
            raise InputError("give either --field, for JSON lines, or --column, for a table")
        if isinstance(self.column, str) and re.fullmatch(r"-?[0-9]{1,9}", self.column):
            object.__setattr__(self, "column", int(self.column))
        if isinstance(self.column, int) and self.column < 1:
            raise InputError(f"--column {self.column}: columns are counted from 1")

    @property
    def part(self) -> str | None:
        """What a message calls the part of a record that is read, unless that is all of it."""
        if self.field is not None:
            return f"field {self.field}"
        return None if self.column is None else f"column {self.column}"

    def open(
        self, path: PathLike, *, progress: bool = False, skip_bad_bytes: bool = False
    ) -> tuple[Format, Iterator[Batch]]:
        """Return a file's format and its batches. Blank lines are records only in plain text."""
        common: dict[str, Any] = {
            "name": source_name(path),
            "skips_broken": self.skip_bad_lines,
            "added_field": self.added_field,
        }
        if is_parquet(path):
            if not importlib.util.find_spec("pyarrow"):
                raise InputError(f'{path}: Parquet needs an extra: pip install ".[parquet]"')
            from rbmlm.records.parquet import open_parquet

            return open_parquet(path, self.field or self.column, progress, **common)
        marks = self.skip_bad_lines and not skip_bad_bytes
        common["mark"], common["encoding"], blocks = open_text(
            path, self.encoding, skip_bad_bytes=skip_bad_bytes, progress=progress, mark=marks
        )
        blocks = self._checked(blocks, common["name"])
        if self.field is not None:
            form = JsonLines(field=self.field, **common)
            return form, _having_field(form, _line_batches(blocks, keeps_blank=False))
        words_from = _WORDS_FROM.fullmatch(str(self.column))
        if self.column is not None and not words_from:
            return open_table(blocks, self.column, self.finds_header, **common)
        if self.added_field is not None:
            raise InputError("--add-field needs records: give --field or --column")
        lines = Lines(first_word=int(words_from[1]) if words_from else 0, **common)
        return lines, _line_batches(blocks, keeps_blank=True)

    def plain_blocks(self, path: PathLike, *, progress: bool = False) -> Iterator[bytes]:
        """Yield the lines of a file that must be plain text, as `read_blocks` does."""
        if is_parquet(path):
            self.open(path)  # its error lists the columns
        blocks = open_text(path, self.encoding, progress=progress)[2]
        return self._checked(blocks, source_name(path))

    def sentence_blocks(self, path: PathLike) -> Iterator[bytes]:
        """Yield all sentences of all records, as blocks of lines. Log the records with none."""
        if not (self.part or self.skip_bad_lines):
            yield from self.plain_blocks(path)
            return
        (form, batches), dropped = self.open(path), 0
        for texts in map(form.texts, batches):
            dropped += sum(not (text or "").strip() for text in texts)
            lines = (line for text in filter(None, texts) for line in text.split("\n"))
            yield join_lines(list(filter(split_words, lines)))
        if dropped:
            _logger.warning(
                "%s: dropped %s of the records, with no text to read", form.name, dropped
            )

    def _checked(self, blocks: Iterator[bytes], name: str) -> Iterator[bytes]:
        try:
            for first in itertools.islice(blocks, 1):
                if not (self.part or self.as_is):
                    _refuse_records(first, name)
                yield first
            yield from blocks
        except BadByteError as error:
            raise BadByteError(f"{error}; or, {SKIP_ADVICE}") from None


def is_parquet(path: PathLike) -> bool:
    """Say whether a regular file starts as Parquet does."""
    if path == "-" or not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        start = file.read(5)
    return start[:4] == b"PAR1" and start[4:] < b" "


def _refuse_records(first_block: bytes, name: str) -> None:
    """Refuse JSON lines and tables that would be scored with their keys and ids."""
    as_text = "To take its lines as text, pass --as-is"
    if _TABLE_NAME.search(name):
        raise InputError(f"{name}: is a table; name its column of text with --column. {as_text}")
    line = first_block.lstrip().partition(b"\n")[0].decode(errors="replace")
    with contextlib.suppress(BrokenRecordError):
        if fields := json_object(line):
            raise InputError(
                f"{name}: its lines are JSON; give --field one of: {listed(fields)}. {as_text}"
            )


def _line_batches(blocks: Iterable[bytes], keeps_blank: bool) -> Iterator[Batch]:
    start = 1
    for block in blocks:
        lines = block.split(b"\n")[:-1]
        batch = Batch(range(start, start := start + len(lines)), lines)
        if not (keeps_blank or all(filled := list(map(bytes.strip, lines)))):
            batch = Batch(*(list(itertools.compress(each, filled)) for each in batch))
        if batch.places:
            yield batch


def _having_field(form: JsonLines, batches: Iterator[Batch]) -> Iterator[Batch]:
    """Pass the batches on, once one shows that the field's name is right."""
    held: list[Batch] = []
    fault = ""
    for batch in batches:
        held.append(batch)
        for place, line in zip(*batch, strict=True):
            try:
                fields = json_object(line.decode(errors="replace"))
                if form.find(fields)[0]:
                    yield from itertools.chain(held, batches)
                    return
                cause = f"has no field {form.field}, and nor have the lines after it"
                cause += f"; give --field one of: {listed(fields)}"
            except BrokenRecordError as error:
                cause = str(error)
            fault = fault or f"{form.name}, line {place}: {cause}"
        if sum(len(each.places) for each in held) >= _PATIENCE:
            break
    if fault:
        raise InputError(fault)
