"""Stream any n-best list as blocks of checked lines in Moses' form."""

import codecs
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.reader import open_text
from rbmlm.text.streams import source_name
from rbmlm_rerank.lists.checking import EXPECTED, IdOrder, Layout
from rbmlm_rerank.lists.dialects.base import Dialect
from rbmlm_rerank.lists.dialects.fairseq import DetokenizedFairseq, Fairseq
from rbmlm_rerank.lists.dialects.json_lines import JsonLines
from rbmlm_rerank.lists.dialects.kaldi import Kaldi
from rbmlm_rerank.lists.dialects.short_lines import CTranslate2, Nemo, NoIds, Text, TwoFields
from rbmlm_rerank.lists.formats import SEPARATOR, Block, ListFormat
from rbmlm_rerank.lists.records.documents import is_document, records_in
from rbmlm_rerank.lists.records.espnet_folder import records_under

# In the order in which they are tried.
_RECOGNIZED: dict[str, type[Dialect]] = {
    "json": JsonLines,
    "no-ids": NoIds,
    "ctranslate2": CTranslate2,
    "two-fields": TwoFields,
    "moses": Dialect,
    "fairseq": Fairseq,
    "nemo": Nemo,
    "kaldi": Kaldi,
}
_DIALECTS = _RECOGNIZED | {"fairseq-detok": DetokenizedFairseq, "text": Text}
DIALECTS = ("auto", *sorted(_DIALECTS))
_SNIFF_BYTES = 1 << 20  # fairseq's log can be long
_SNIFF_LINES = 50
_BLOCK_RECORDS = 1000


class Encoding(NamedTuple):
    """How a list's text was stored, so that the output can be stored the same way."""

    name: str = "utf-8"
    mark: bytes = b""

    def encode(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        """Yield blocks of UTF-8 lines in this encoding."""
        encoder, mark = codecs.getincrementalencoder(self.name)(), self.mark
        for block in blocks:
            try:
                yield mark + (block if self.name == "utf-8" else encoder.encode(block.decode()))
            except UnicodeEncodeError as error:  # JSON's escapes can spell any character
                character = error.object[error.start]
                raise InputError(f"{self.name}, the list's encoding, lacks {character!r}") from None
            mark = b""


class ListReader:
    """Iterates over one list's blocks, converted to Moses' format and checked."""

    def __init__(self, path: PathLike, form: ListFormat, progress: bool = False) -> None:
        self.name, self._form = source_name(path), form
        self._line = 0  # the number of the line at hand, for messages
        if form.dialect not in DIALECTS:
            raise InputError(f"the dialect must be one of {', '.join(DIALECTS)}")
        self._records: Iterator[tuple[int, Any]] | None = None  # if it is not read by the line
        if os.path.isdir(path):
            self.dialect, self.encoding = "json", Encoding(form.encoding)
            self._records = records_under(path, form.encoding)
        else:
            self._open(path, form, progress)
        if form.kaldi_costs and self.dialect != "kaldi":
            raise InputError(f"{self.name}: is not a Kaldi list, so it takes no --kaldi-cost")

    def _open(self, path: PathLike, form: ListFormat, progress: bool) -> None:
        mark, encoding, _, blocks = open_text(path, form.encoding, progress=progress)
        head, dialect = b"", None if form.dialect == "auto" else form.dialect
        for block in blocks:
            head += block
            if head.count(b"\n") > _SNIFF_LINES:
                dialect = dialect or _recognize(head)
            if dialect or len(head) >= _SNIFF_BYTES:
                break
        if not dialect and not head.strip():
            raise InputError(f"{self.name}: the n-best list has no hypotheses")
        self.dialect = dialect or _recognize(head) or ""
        if not self.dialect:
            raise InputError(
                f"{self.name}, line 1: {EXPECTED}, or another known form; name one with --format. "
                "For nothing but hypotheses, that is `--format text --per-sentence N`"
            )
        # Moses' tools refuse UTF-8's byte order mark, so keep it only if it overruled --encoding.
        self.encoding = Encoding(encoding, b"" if encoding == form.encoding == "utf-8" else mark)
        self._blocks = itertools.chain([head], blocks)
        if self.dialect == "json" and is_document(head):
            self._records = records_in(b"".join(self._blocks).decode(), self.name)

    def __iter__(self) -> Iterator[Block]:
        try:
            yield from self._checked(_DIALECTS[self.dialect](self._form))
        except InputError:
            raise
        except ValueError as error:  # from a dialect or a check, which do not know the line
            raise InputError(f"{self.name}, line {self._line}: {error}") from None

    def _checked(self, dialect: Dialect) -> Iterator[Block]:
        layout, order, last, last_number = None, IdOrder(), [b""], 0
        converted = self._of_records(self._records) if self._records else self._converted(dialect)
        for block, lines, numbers in converted:
            rows = [line.split(SEPARATOR) for line in lines]
            entries, entry_numbers = [], []
            for self._line, row in zip(numbers, rows, strict=True):
                if len(row) > 1 or row[0].strip():
                    previous, last, last_number = last, row, self._line
                    layout = layout or Layout(row, self._form.ids, has_ids=dialect.has_ids)
                    layout.check(row)
                    if row[0] != previous[0] and not self._form.merge:
                        order.check(row, layout.features_at)
                    entries.append(row)
                    entry_numbers.append(self._line)
            at, ids = (layout.features_at, layout.ids) if layout else (0, None)
            yield Block(rows, entries, entry_numbers, at, dialect.sources(block), ids)
        if not layout:
            raise InputError(f"{self.name}: the n-best list has no hypotheses")
        self._line = last_number
        layout.check_last(last)

    def _converted(self, dialect: Dialect) -> Iterator[tuple[bytes, list[bytes], Sequence[int]]]:
        """Yield each block, its lines in Moses' format, and their line numbers in the file."""
        read = 0
        for block in self._blocks:
            # Concatenated files have byte order marks at the start of inner lines.
            lines = (b"\n" + block).replace(b"\n" + codecs.BOM_UTF8, b"\n").split(b"\n")[1:-1]
            first, read = read + 1, read + len(lines)
            if type(dialect) is Dialect:
                yield block, lines, range(first, read + 1)
                continue
            converted: list[bytes] = []
            numbers: list[int] = []
            for self._line, line in enumerate(lines, first):
                converted += dialect.convert(line)
                numbers += [self._line] * (len(converted) - len(numbers))
            yield block, converted, numbers
        self._line = read
        converted = dialect.finish()
        yield b"", converted, [read] * len(converted)

    def _of_records(
        self, records: Iterator[tuple[int, Any]]
    ) -> Iterator[tuple[bytes, list[bytes], Sequence[int]]]:
        """Like `_converted`. A hypothesis has the number of its record's first line."""
        dialect = JsonLines(self._form)
        while some := list(itertools.islice(records, _BLOCK_RECORDS)):
            converted: list[bytes] = []
            numbers: list[int] = []
            for self._line, record in some:
                converted += dialect.convert_record(record)
                numbers += [self._line] * (len(converted) - len(numbers))
            yield b"", converted, numbers


def _recognize(head: bytes) -> str | None:
    if is_document(head):
        return "json"
    lines = [line for line in head.split(b"\n") if line.strip()]
    for name, dialect in _RECOGNIZED.items() if lines else ():
        if dialect.recognizes(lines if dialect is Fairseq else lines[:_SNIFF_LINES]):
            return name
    return None
