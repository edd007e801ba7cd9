"""Choose a file's format, and read it as batches of records."""

import importlib.util
import itertools
import logging
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from rbmlm.errors import InputError, LimitError
from rbmlm.files import PathLike
from rbmlm.limits import MAX_LINE_BYTES, MAX_SKIPPED_BYTES
from rbmlm.text.lines import join_lines, listed, split_words
from rbmlm.text.reader import BadByteError, TextFile, open_text
from rbmlm.text.streams import DamagedFileError, source_name
from rbmlm_records.formats import (
    SKIP_ADVICE,
    Batch,
    BrokenRecordError,
    Format,
    JsonLines,
    Lines,
    find_field,
    json_object,
)
from rbmlm_records.signs import check_start
from rbmlm_records.table_format import open_table

_logger = logging.getLogger("rbmlm")

Part = TypeVar("Part")

_WORDS_FROM = re.compile(r"([1-9][0-9]*)-")
_PATIENCE = 10_000  # records, of which one must have the field


@dataclass(frozen=True)
class RecordReader:
    """How to read files. With neither `field` nor `column`, each line is a record."""

    field: str | None = None  # a key of each JSON object, or `a.b` for an inner one
    column: int | str | None = None  # from 1; or a name; or `N-` for the words from the Nth on
    encoding: str = "utf-8"
    skip_bad_lines: bool = False
    as_is: bool = False  # take lines as text even if they look like records
    delimiter: str | None = None  # of a table
    header: bool | None = None  # whether a table has one, if its column is given by its number
    must_know_header: bool = False  # refuse a first row that may be a header or a record
    added_fields: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.field is not None and self.column is not None:
            raise InputError("give either --field, for JSON lines, or --column, for a table")
        if isinstance(self.column, str) and re.fullmatch(r"-?[0-9]{1,9}", self.column):
            object.__setattr__(self, "column", int(self.column))
        if isinstance(self.column, int) and self.column < 1:
            raise InputError(f"--column {self.column}: columns are counted from 1")
        if self.delimiter in ("tab", "\\t"):  # a tab is hard to type in a shell
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and not re.fullmatch(r'[^"\r\n]|\|\|\|', self.delimiter):
            raise InputError("--delimiter takes one character other than a quote, `tab` or `|||`")
        if self.header is False and self.is_table and isinstance(self.column, str):
            raise InputError(f"--column {self.column} is a name, so --no-header cannot be right")

    @property
    def is_table(self) -> bool:
        """Whether files are read as tables."""
        return self.column is not None and not _WORDS_FROM.fullmatch(str(self.column))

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
            "added_fields": self.added_fields,
        }
        if is_parquet(path):
            if not importlib.util.find_spec("pyarrow"):
                raise InputError(f'{path}: Parquet needs an extra: pip install ".[parquet]"')
            from rbmlm_records.parquet import open_parquet

            parquet, batches = open_parquet(path, self.field or self.column, progress, **common)
            return parquet, self._up_to_damage(batches)
        common["mark"], common["encoding"], _, blocks = self.open_text(
            path, progress=progress, skip_bad_bytes=skip_bad_bytes
        )
        blocks = self._up_to_damage(blocks)
        if self.field is not None:
            form = JsonLines(field=self.field, **common)
            return form, _having_field(form, _line_batches(blocks, keeps_blank=False))
        if self.column is not None and self.is_table:
            common["limit"] = MAX_SKIPPED_BYTES if self.skip_bad_lines else MAX_LINE_BYTES
            common["must_know_header"] = self.must_know_header
            return open_table(blocks, self.column, self.delimiter, self.header, **common)
        if self.added_fields:
            raise InputError("--add-field and --add-bits need records: give --field or --column")
        lines = Lines(first_word=int(str(self.column or 0).rstrip("-")), **common)
        return lines, _line_batches(blocks, keeps_blank=True)

    def open_text(self, path: PathLike, **options: Any) -> TextFile:
        """Like `rbmlm.text.reader.open_text`, but refuse a file that is in another format."""
        if is_parquet(path):
            self.open(path)  # with no field, its error lists the columns
        file = open_text(path, self.encoding, keep_bad_lines=self.skip_bad_lines, **options)
        if not self.as_is:
            check_start(file.start, source_name(path), self.field, self.column)
        return file

    def plain_blocks(self, path: PathLike, *, progress: bool = False) -> Iterator[bytes]:
        """Yield the lines of a file that must be plain text, in blocks."""
        return self._up_to_damage(self.open_text(path, progress=progress).blocks)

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

    def _up_to_damage(self, parts: Iterator[Part]) -> Iterator[Part]:
        """With --skip-bad-lines, end a file where it is cut off. Without, name that flag."""
        try:
            yield from parts
        except (BadByteError, DamagedFileError, LimitError) as error:
            if not self.skip_bad_lines:
                raise type(error)(f"{error}; {SKIP_ADVICE}") from None
            if not isinstance(error, DamagedFileError):
                raise
            _logger.warning("%s; its records from there on are left out", str(error))


def is_parquet(path: PathLike) -> bool:
    """Say whether a regular file starts as Parquet does."""
    if path == "-" or not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        start = file.read(5)
    return start[:4] == b"PAR1" and start[4:] < b" "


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
    fault, has_objects = "", False
    for batch in batches:
        held.append(batch)
        for place, line in zip(*batch, strict=True):
            try:
                fields = json_object(line.decode(errors="replace"))
                if find_field(fields, form.field)[0]:
                    yield from itertools.chain(held, batches)
                    return
                has_objects = True
                cause = f"has no field {form.field}, and nor have the lines after it"
                cause += f"; give --field one of: {listed(fields)}"
            except BrokenRecordError as error:
                cause = str(error)
            fault = fault or f"{form.name}, line {place}: {cause}"
        if sum(len(each.places) for each in held) >= _PATIENCE:
            break
    if form.skips_broken and sum(len(each.places) for each in held) == 1 and not has_objects:
        yield from held  # the file is cut off in its first record
    elif fault:
        raise InputError(fault)
