"""Read a text together with its source file, and any file of alignments, line by line."""

import functools
import itertools
from collections.abc import Iterator

from rbmlm.api.sources import Sources
from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.lines import count_lines
from rbmlm.text.reader import read_lines
from rbmlm.text.streams import source_name
from rbmlm_records.opening import RecordReader


def read_with_sources(
    reader: RecordReader,
    path: PathLike,
    source: PathLike,
    alignments: PathLike | None = None,
    progress: bool = False,
) -> Iterator[tuple[bytes, Sources]]:
    """Yield blocks of the text's lines with their sources, in constant memory."""
    if reader.part or reader.skip_bad_lines:
        raise InputError("--source takes plain lines, and no --skip-bad-lines")
    others = [source] if alignments is None else [source, alignments]
    if [path, *others].count("-") > 1:
        raise InputError(
            "only one of the text, its source and its alignments can be standard input"
        )
    parallel, read = [_ParallelFile(each, path, reader.encoding) for each in others], 0
    for block in reader.open_text(path, progress=progress).blocks:
        parts = [file.lines_for(block) for file in parallel]
        place_of = functools.partial(_line_place, source_name(others[-1]), read)
        yield block, Sources(parts[0], None if alignments is None else parts[1], place_of)
        read += len(parts[0])
    for file in parallel:
        file.finish()


class _ParallelFile:
    """A file that is parallel to a text. Either may have more blank lines at its end."""

    def __init__(self, path: PathLike, text: PathLike, encoding: str) -> None:
        self._path, self._text = path, text
        self._lines, self._read = read_lines(path, encoding), 0

    def lines_for(self, block: bytes) -> list[str]:
        count = count_lines(block)
        lines = list(itertools.islice(self._lines, count))
        self._read += len(lines)
        if len(lines) < count and block.split(b"\n", len(lines))[-1].strip():
            raise unmatched_line(self._text, self._path, self._read)
        return lines + [""] * (count - len(lines))

    def finish(self) -> None:
        if any(line.strip() for line in self._lines):
            raise unmatched_line(self._path, self._text, self._read)


def unmatched_line(longer: PathLike, shorter: PathLike, lines: int) -> InputError:
    """Return the error for two parallel files, of which one has only so many lines."""
    return InputError(
        f"{source_name(longer)}, line {lines + 1}: has no partner, since {source_name(shorter)} "
        f"has only {lines:,} lines; the two must match line by line"
    )


def _line_place(name: str, before: int, index: int) -> str:
    return f"{name}, line {before + index + 1}"
