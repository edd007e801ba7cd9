"""From a corpus's file to its sentences: take the text out of any records, and check it."""

import dataclasses
import itertools
import logging
from collections import Counter
from collections.abc import Iterator

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.lines import take
from rbmlm.text.reader import BLOCK_BYTES, BadByteError
from rbmlm.text.streams import DamagedFileError, source_name
from rbmlm_records.opening import RecordReader

_logger = logging.getLogger("rbmlm")

_SAMPLE_BYTES = 1 << 16
_UNSPACED_BYTES = 40  # for each word. Text with spaces has about 6 in English, and 25 in Tamil.
_LISTED_TERMS = 10  # so many different lines, mostly of one word, may be a list of terms
_LISTED_WORDS = 40  # so many different lines of one word each are a list of words


class CorpusFormat(RecordReader):
    """What a corpus's files hold. By default, a sentence on each line."""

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
            encoding: As for `open_text`.
            block_bytes: The rough size of a block.
            skip_bad_bytes: As for `open_text`.
            needs_spaces: Whether to refuse text with no spaces between its words.
            is_parallel: Whether to yield exactly one line for each line or record.
            dropped: Counts, under the file's name, the records that have no text.

        Raises:
            InputError: If the file cannot be read, has a broken record, or is in another format.
        """
        reader, name = dataclasses.replace(self, encoding=encoding), source_name(path)
        try:
            if reader.part or reader.skip_bad_lines:
                counts = Counter[str]() if dropped is None else dropped
                lines = _sentences(reader, path, skip_bad_bytes, is_parallel, counts)
                parts = iter(lambda: take(lines, block_bytes, len), [])
                blocks: Iterator[bytes] = ("".join(part).encode() for part in parts)
            else:
                flags = {"skip_bad_bytes": skip_bad_bytes, "cut_long_lines": not is_parallel}
                blocks = reader.open_text(path, block_bytes=block_bytes, **flags).blocks
            head = take(blocks, _SAMPLE_BYTES, len)
            if not reader.as_is:
                _check_words(b"".join(head)[:_SAMPLE_BYTES], name, needs_spaces, bool(reader.part))
            yield from itertools.chain(head, blocks)
        except BadByteError as error:
            raise InputError(f"{error}; or, if few are broken, pass --skip-bad-bytes") from None


def _sentences(
    reader: RecordReader,
    path: PathLike,
    skip_bad_bytes: bool,
    is_parallel: bool,
    dropped: Counter[str],
) -> Iterator[str]:
    """Yield each line of each document, or for parallel text each document as one line.

    A record that is skipped gives an empty line, so that parallel files stay in step.
    """
    try:
        (form, batches), empty = reader.open(path, skip_bad_bytes=skip_bad_bytes), 0
    except DamagedFileError as error:
        if not reader.skip_bad_lines:
            raise
        _logger.warning("%s; the file is left out", str(error))
        return
    for text in (text or "" for batch in batches for text in form.texts(batch)):
        empty += not text.strip()
        lines = [text.replace("\n", " ")] if is_parallel else text.split("\n")
        yield from (f"{line}\n" for line in lines)
    if empty:
        dropped[form.name] = empty


def _check_words(sample: bytes, name: str, needs_spaces: bool, is_of_records: bool) -> None:
    """Refuse text whose whole lines a model would learn as words, and warn of a list of terms."""
    lines = [words for words in map(bytes.split, sample.split(b"\n")) if words]
    distinct, words_in_all = len(set(map(tuple, lines))), sum(map(len, lines))
    unspaced = [words for words in lines if sum(map(len, words)) > _UNSPACED_BYTES * len(words)]
    is_unspaced = len(unspaced) > len(lines) / 2
    is_list = not is_unspaced and distinct >= _LISTED_TERMS and words_in_all < 2 * len(lines)
    terms = (
        "To have Whisper spell a list of terms, train nothing, and pass the list as "
        "LogitsProcessor(None, tokenizer, terms=...)"
    )
    if needs_spaces and (is_unspaced or (words_in_all == len(lines) and distinct >= _LISTED_WORDS)):
        cause = (
            f"{name}: its lines have no spaces between words; to learn from their parts, "
            f"pass --units sentencepiece or --units char{f'. {terms}' if is_list else ''}"
        )
        if not is_of_records:
            raise InputError(f"{cause}. To train on it as it is, pass --as-is")
        _logger.warning("%s", cause)
    elif needs_spaces and is_list:
        _logger.warning("%s: most of its lines are single words. %s", name, terms)
