"""From a corpus's file to its sentences: take the text out of any records, and check it."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.records.opening import Record, RecordReader, is_parquet
from rbmlm.text.lines import take
from rbmlm.text.reader import BLOCK_BYTES, BadByteError, read_blocks
from rbmlm.text.streams import source_name
from rbmlm_training.data.corpus_check import SAMPLE_BYTES, check_sentences


@dataclass(frozen=True)
class CorpusFormat:
    """What a corpus's files hold. By default, a sentence on each line."""

    reader: RecordReader = dataclasses.field(default_factory=RecordReader)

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
        name, part = source_name(path), self.reader.part
        try:
            if part or self.reader.skip_bad_lines or is_parquet(path):
                reader = dataclasses.replace(self.reader, encoding=encoding, as_is=True)
                records = _records(reader, path, skip_bad_bytes)
                lines = _lines_of(
                    records, is_parallel, name, Counter() if dropped is None else dropped
                )
                sample = take(lines, SAMPLE_BYTES, _line_size)
                blocks = _as_blocks(itertools.chain(sample, lines), block_bytes)
            else:
                flags = {"skip_bad_bytes": skip_bad_bytes, "cut_long_lines": not is_parallel}
                blocks = read_blocks(path, encoding, block_bytes, **flags)
                head = take(blocks, SAMPLE_BYTES, len)
                texts = b"".join(head)[:SAMPLE_BYTES].decode(errors="ignore").split("\n")
                sample = list(itertools.starmap(Record, enumerate(texts, 1)))
                blocks = itertools.chain(head, blocks)
            if not self.reader.as_is:
                check_sentences(sample, name, needs_spaces, part)
            yield from blocks
        except BadByteError as error:
            raise InputError(f"{error}; or, if few are broken, pass --skip-bad-bytes") from None


def _records(reader: RecordReader, path: PathLike, skip_bad_bytes: bool) -> Iterator[Record]:
    """A record that is skipped has no text, so that parallel files stay in step."""
    form, batches = reader.open(path, skip_bad_bytes=skip_bad_bytes)
    for batch in batches:
        yield from map(Record, batch.places, (text or "" for text in form.texts(batch)))


def _lines_of(
    records: Iterator[Record], is_parallel: bool, name: str, dropped: Counter[str]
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


def _line_size(line: Record) -> int:
    return len(line.text) + 1


def _as_blocks(lines: Iterator[Record], size: int) -> Iterator[bytes]:
    while taken := take(lines, size, _line_size):
        yield "".join(f"{text}\n" for _, text in taken).encode()
