"""From a corpus's file to its sentences: take the text out of any records, and check it."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.reader import BLOCK_BYTES, BadByteError, read_blocks
from rbmlm.text.records import Record, TextSelector
from rbmlm.text.streams import source_name
from rbmlm_training.data.corpus_check import SAMPLE_BYTES, check_sentences

Item = TypeVar("Item")


@dataclass(frozen=True)
class CorpusFormat:
    """What a corpus's files hold. By default, a sentence on each line."""

    selector: TextSelector | None = None  # for files of records
    as_is: bool = False  # do not check that the text is sentences

    @classmethod
    def of(cls, field: str | None, column: int | str | None, as_is: bool) -> "CorpusFormat":
        """Return the format that `--field`, `--column` and `--as-is` give."""
        return cls(None if field is None and column is None else TextSelector(field, column), as_is)

    def read(
        self,
        path: PathLike,
        encoding: str,
        block_bytes: int = BLOCK_BYTES,
        *,
        skip_bad_bytes: bool = False,
        needs_spaces: bool = True,
        is_parallel: bool = False,
        dropped: Counter[str] | None = None,
    ) -> Iterator[bytes]:
        """Yield a file's sentences, as blocks of UTF-8 lines.

        Args:
            path: The file, or `-`.
            encoding: As for `read_blocks`.
            block_bytes: The rough size of a block.
            skip_bad_bytes: As for `read_blocks`.
            needs_spaces: Whether to refuse text with no spaces between its words.
            is_parallel: Whether to yield exactly one line for each line or record.
            dropped: Counts, under the file's name, the records that have no text.

        Raises:
            InputError: If the file cannot be read, has a broken record, or is not sentences.
        """
        name = source_name(path)
        may_cut = not (is_parallel or self.selector)
        blocks = read_blocks(
            path, encoding, block_bytes, skip_bad_bytes=skip_bad_bytes, cut_long_lines=may_cut
        )
        try:
            if self.selector:
                records = self.selector.records(blocks, name)
                lines = _lines_of(
                    records, is_parallel, name, Counter() if dropped is None else dropped
                )
                sample = _take(lines, SAMPLE_BYTES, _line_size)
                blocks = _as_blocks(itertools.chain(sample, lines), block_bytes)
            else:
                head = _take(blocks, SAMPLE_BYTES, len)
                texts = b"".join(head)[:SAMPLE_BYTES].decode(errors="ignore").split("\n")
                sample = list(itertools.starmap(Record, enumerate(texts, 1)))
                blocks = itertools.chain(head, blocks)
            if not self.as_is:
                check_sentences(sample, name, needs_spaces, self.selector)
            yield from blocks
        except BadByteError as error:
            raise InputError(f"{error}; or, if few are broken, pass --skip-bad-bytes") from None


def _lines_of(
    records: Iterable[Record], is_parallel: bool, name: str, dropped: Counter[str]
) -> Iterator[Record]:
    """Yield each line of each document, or for parallel text each document as one line."""
    empty = 0
    for record in records:
        empty += not record.text.strip()
        if "\n" not in record.text:
            yield record
        elif is_parallel:
            yield Record(record.line, record.text.replace("\n", " "))
        else:
            yield from (Record(record.line, text) for text in record.text.split("\n"))
    if empty:
        dropped[name] = empty


def _take(items: Iterator[Item], size: int, size_of: Callable[[Item], int]) -> list[Item]:
    """Take items from an iterator until their sizes add up to `size`."""
    taken = []
    while size > 0 and (item := next(items, None)):
        taken.append(item)
        size -= size_of(item)
    return taken


def _line_size(line: Record) -> int:
    return len(line.text) + 1


def _as_blocks(lines: Iterator[Record], size: int) -> Iterator[bytes]:
    while taken := _take(lines, size, _line_size):
        yield "".join(f"{text}\n" for _, text in taken).encode()
