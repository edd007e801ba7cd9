"""Stream any n-best list as blocks of checked lines in Moses' form."""

import codecs
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.reader import open_text
from rbmlm.text.streams import source_name
from rbmlm_rerank.formats import SEPARATOR, Block, ListFormat
from rbmlm_rerank.lists.checking import EXPECTED, IdOrder, Layout
from rbmlm_rerank.lists.dialect import Dialect
from rbmlm_rerank.lists.fairseq import DetokenizedFairseq, Fairseq
from rbmlm_rerank.lists.json_lines import JsonLines
from rbmlm_rerank.lists.kaldi import Kaldi
from rbmlm_rerank.lists.short_lines import CTranslate2, Nemo, NoIds, Text, TwoFields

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
_SNIFF_BYTES = 1 << 20  # fairseq's log can be long
_SNIFF_LINES = 50


class Encoding(NamedTuple):
    """How a list's text was stored, so that a new version of it can be stored alike."""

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
    """One list's blocks. All but Moses' own dialect are converted."""

    def __init__(self, path: PathLike, form: ListFormat) -> None:
        self.name, self._form = source_name(path), form
        mark, encoding, blocks = open_text(path, form.encoding)
        head, dialect = b"", None if form.dialect == "auto" else form.dialect
        for block in blocks:
            head += block
            if len(head) >= _SNIFF_BYTES or head.count(b"\n") > _SNIFF_LINES:
                dialect = dialect or _recognize(head)
            if dialect or len(head) >= _SNIFF_BYTES:
                break
        self.dialect = dialect or _recognize(head) or self._refuse(head)
        if form.kaldi_costs and self.dialect != "kaldi":
            raise InputError(f"{self.name}: is not a Kaldi list, so it takes no --kaldi-cost")
        # Moses' tools refuse UTF-8's mark, so it stays only where it overrules --encoding.
        self.encoding = Encoding(encoding, b"" if encoding == form.encoding == "utf-8" else mark)
        self._blocks = itertools.chain([head], blocks)

    def _refuse(self, head: bytes) -> str:
        if not head.strip():
            raise InputError(f"{self.name}: the n-best list has no hypotheses")
        raise InputError(
            f"{self.name}, line 1: {EXPECTED}, or another known form; name one with --format. "
            "For nothing but hypotheses, that is `--format text --per-sentence N`"
        )

    def __iter__(self) -> Iterator[Block]:
        dialect = _DIALECTS[self.dialect](self._form)
        layout, last, last_number = None, [b""], 0
        order = IdOrder()
        for block, lines, numbers in self._converted(dialect):
            rows = [line.split(SEPARATOR) for line in lines]
            try:
                for number, row in zip(numbers, rows, strict=True):
                    if len(row) > 1 or row[0].strip():
                        previous, last, last_number = last, row, number
                        layout = layout or Layout(row, self._form.ids, has_ids=dialect.has_ids)
                        layout.check(row)
                        if row[0] != previous[0] and not self._form.merge:
                            order.check(row, layout.features_at)
            except ValueError as error:
                raise self._error(last_number, error) from None
            at, ids = (layout.features_at, layout.ids) if layout else (0, None)
            yield Block(rows, numbers, at, dialect.sources(block), ids)
        if not layout:
            raise InputError(f"{self.name}: the n-best list has no hypotheses")
        try:
            layout.check_last(last)
        except ValueError as error:
            raise self._error(last_number, error) from None

    def _converted(self, dialect: Dialect) -> Iterator[tuple[bytes, list[bytes], Sequence[int]]]:
        """Yield each block, its lines in Moses' form, and the line numbers of those."""
        read = 0
        for block in self._blocks:
            # Joined files leave byte order marks at the start of inner lines.
            lines = (b"\n" + block).replace(b"\n" + codecs.BOM_UTF8, b"\n").split(b"\n")[1:-1]
            first, read = read + 1, read + len(lines)
            if type(dialect) is Dialect:
                yield block, lines, range(first, read + 1)
                continue
            converted: list[bytes] = []
            numbers: list[int] = []
            for number, line in enumerate(lines, first):
                try:
                    converted += dialect.convert(line)
                except ValueError as error:
                    raise self._error(number, error) from None
                numbers += [number] * (len(converted) - len(numbers))
            yield block, converted, numbers
        try:
            converted = dialect.finish()
        except ValueError as error:
            raise self._error(read, error) from None
        yield b"", converted, [read] * len(converted)

    def _error(self, number: int, cause: ValueError) -> InputError:
        return InputError(f"{self.name}, line {number}: {cause}")


def read_list(path: PathLike, form: ListFormat) -> Iterator[Block]:
    """Yield a list's lines in blocks, without holding them all."""
    yield from ListReader(path, form)


def _recognize(head: bytes) -> str | None:
    lines = [line for line in head.split(b"\n") if line.strip()]
    for name, dialect in _RECOGNIZED.items() if lines else ():
        if dialect.recognizes(lines if dialect is Fairseq else lines[:_SNIFF_LINES]):
            return name
    return None
