"""Users' class files and word lists."""

import dataclasses
import re
from collections.abc import Iterator, Mapping

from rbmlm.errors import InputError
from rbmlm.files import PathLike, atomic_write
from rbmlm.limits import RESERVED_WORDS
from rbmlm.text.reader import read_blocks
from rbmlm.text.settings import TextSettings
from rbmlm.text.streams import source_name

_FIELD = re.compile(r"[^ \t\r]+")
_NUMBER = re.compile(r"-?[0-9.]+")


def _read_fields(
    path: PathLike, settings: TextSettings, encoding: str
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield each line's place, its fields, and those fields as the model would spell them."""
    normalize = dataclasses.replace(settings, tokenize=None).normalize
    number = 0
    for block in read_blocks(path, encoding):
        written, spelled = (text.decode().split("\n")[:-1] for text in (block, normalize(block)))
        for line, normalized in zip(written, spelled, strict=True):
            number += 1
            if words := _FIELD.findall(normalized):
                yield f"{source_name(path)}, line {number}", _FIELD.findall(line), words


def read_word_list(path: PathLike, settings: TextSettings, encoding: str) -> dict[str, None]:
    """Read one word on each line, perhaps with a count after it, as an ordered set."""
    listed: dict[str, None] = {}
    for place, fields, words in _read_fields(path, settings, encoding):
        if len(fields) > 2 or not all(map(_NUMBER.fullmatch, fields[1:])):
            raise InputError(f"{place}: expected one word, or a word and its count")
        listed[words[0]] = None
    if not listed:
        raise InputError(f"{source_name(path)}: the word list is empty")
    return listed


def read_class_file(path: PathLike, settings: TextSettings, encoding: str) -> dict[str, str]:
    """Read `word class` lines (mkcls, word2vec), or `bits word count` lines (Brown clusters)."""
    classes: dict[str, str] = {}
    as_written: dict[str, str] = {}
    columns = 0
    for place, fields, words in _read_fields(path, settings, encoding):
        columns = columns or len(fields)
        is_brown = len(fields) == 3 and not fields[0].strip("01") and _NUMBER.fullmatch(fields[2])
        if len(fields) != columns or len(words) != columns or not (columns == 2 or is_brown):
            raise InputError(
                f"{place}: expected `word class` on every line (mkcls, word2vec), "
                "or `bits word count` on every line (Brown clusters)"
            )
        word, label = (1, 0) if is_brown else (0, 1)
        if as_written.setdefault(fields[word], fields[label]) != fields[label]:
            raise InputError(
                f"{place}: {fields[word]!r} is already in class {as_written[fields[word]]}"
            )
        if words[word] not in RESERVED_WORDS:
            classes.setdefault(words[word], fields[label])  # of `The` and `the`, the first counts
    if not classes:
        raise InputError(f"{source_name(path)}: the class file is empty")
    return classes


def write_class_file(classes: Mapping[str, int], path: PathLike) -> None:
    """Write word, tab, class, sorted by word."""
    with atomic_write(path) as file:
        file.writelines(f"{word}\t{classes[word]}\n".encode() for word in sorted(classes))
