"""Read a text together with its source file, and any file of alignments, line by line."""

import functools
import itertools
from collections.abc import Iterator

from rbmlm.api.sources import Sources
from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.lines import count_lines
from rbmlm.text.reader import read_blocks, read_lines
from rbmlm.text.streams import source_name


def read_with_sources(
    path: PathLike, source: PathLike, alignments: PathLike | None = None, encoding: str = "utf-8"
) -> Iterator[tuple[bytes, Sources]]:
    """Yield blocks of the text's lines with their sources, in constant memory."""
    others = [source] if alignments is None else [source, alignments]
    if [path, *others].count("-") > 1:
        raise InputError(
            "only one of the text, its source and its alignments can be standard input"
        )
    readers, read = [read_lines(each, encoding) for each in others], 0
    for block in read_blocks(path, encoding):
        count = count_lines(block)
        parts = [list(itertools.islice(reader, count)) for reader in readers]
        for other, part in zip(others, parts, strict=True):
            if len(part) < count:
                raise unmatched_line(path, other, read + len(part))
        place_of = functools.partial(_line_place, source_name(others[-1]), read)
        yield block, Sources(parts[0], None if alignments is None else parts[1], place_of)
        read += count
    for other, reader in zip(others, readers, strict=True):
        if next(reader, None) is not None:
            raise unmatched_line(other, path, read)


def unmatched_line(longer: PathLike, shorter: PathLike, lines: int) -> InputError:
    """Return the error for two parallel files, of which one has only so many lines."""
    return InputError(
        f"{source_name(longer)}, line {lines + 1}: has no partner, since {source_name(shorter)} "
        f"has only {lines:,} lines; the two must match line by line"
    )


def _line_place(name: str, before: int, index: int) -> str:
    return f"{name}, line {before + index + 1}"
