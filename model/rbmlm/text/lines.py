"""Sentences as one `bytes` of lines: the form that kernels and the wire share."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from rbmlm.errors import InputError, LimitError
from rbmlm.limits import MAX_LINE_BYTES

Item = TypeVar("Item")

_WORD = re.compile(r"[^ \t\r\n]+")
_SHORT_RUN = re.compile(r"(?s:.{1,200})[^\n]*")
_BATCH_SENTENCES = 2000
_LISTED_NAMES = 12
_SHORT_TEXT = 4096  # bytes. From here on numpy counts faster, by up to ten times.


def split_words(line: str) -> list[str]:
    """Split a line as the kernels do: at ASCII blanks, without its `<s> … </s>` wrapping."""
    words = _WORD.findall(line)
    if words[:1] == ["<s>"]:
        del words[0]
    if words[-1:] == ["</s>"]:
        del words[-1]
    return words


def join_lines(sentences: list[str], first_number: int = 1) -> bytes:
    """Return one line for each sentence. A line feed inside a sentence counts as a space."""
    try:
        # One wide character would make a joined string wide, which is slower to encode.
        text = b"\n".join([*map(str.encode, sentences), b""])
    except UnicodeEncodeError as error:
        number = first_number + sentences.index(error.object)
        raise InputError(f"sentence {number}: holds a lone surrogate, which is not text") from None
    if count_lines(text) != len(sentences):
        return join_lines([sentence.replace("\n", " ") for sentence in sentences], first_number)
    return text


def count_lines(text: bytes) -> int:
    """Return the number of line feeds."""
    if len(text) < _SHORT_TEXT:
        return text.count(b"\n")
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def batch_lines(sentences: Iterable[str]) -> Iterator[bytes]:
    """Yield any number of sentences as blocks of lines."""
    if isinstance(sentences, str | bytes):
        raise TypeError("expected a list of sentences; score() takes a single one")
    remaining = iter(sentences)
    number = 1
    while batch := list(itertools.islice(remaining, _BATCH_SENTENCES)):
        yield join_lines(batch, number)
        number += len(batch)


def take(items: Iterator[Item], size: int, size_of: Callable[[Item], int]) -> list[Item]:
    """Take items from an iterator until their sizes add up to `size`."""
    taken = []
    for item in items:
        taken.append(item)
        if (size := size - size_of(item)) <= 0:
            break
    return taken


def check_lines(text: bytes) -> bytes:
    """Refuse a line over the limit, and end the last line if it is open."""
    if text and not text.endswith(b"\n"):
        text += b"\n"
    start = 0
    while len(text) - start > MAX_LINE_BYTES:
        end = text.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            raise LimitError(
                f"sentence {count_lines(text[:start]) + 1}: longer than the limit of "
                f"{MAX_LINE_BYTES >> 20} MiB for a line"
            )
        start = end + 1
    return text


def printable(text: str) -> str:
    """Escape control characters, which a terminal or a picture would interpret or reject."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def listed(names: Iterable[str], prefix: str = "") -> str:
    """Return some names from a user's file, for a message."""
    shown = itertools.islice(names, _LISTED_NAMES)
    return ", ".join(printable(f"{prefix}{name}"[:40]) for name in shown)


def by_short_runs(convert: Callable[[str], str], text: str) -> str:
    """Convert a few lines at a time, for a function that one rare character slows down."""
    return "".join(map(convert, _SHORT_RUN.findall(text)))
