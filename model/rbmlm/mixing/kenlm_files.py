"""Recognise and open KenLM's files, and list their words, which the `kenlm` module cannot."""

import contextlib
import itertools
import mmap
import os
import re
from collections.abc import Iterator
from typing import Any

from rbmlm.errors import InputError, ModelError
from rbmlm.files import PathLike
from rbmlm.text.reader import open_text
from rbmlm.text.streams import read_chunks

_BINARY_START = b"mmap lm "
_ARPA_START = re.compile(rb"[^\0]*?\\data\\\s")  # an rbmlm model has NUL in its first bytes


def is_kenlm(path: PathLike) -> bool:
    """Say whether a file is a KenLM binary, or an ARPA file that may be compressed."""
    with contextlib.suppress(InputError):  # opening it as a model gives the better message
        if os.path.isfile(path):
            start = next(read_chunks(os.path.abspath(path), 1 << 14), b"")
            return start.startswith(_BINARY_START) or bool(_ARPA_START.match(start))
    return False


def is_binary(path: PathLike) -> bool:
    """Say whether one of KenLM's files is a binary."""
    with open(path, "rb") as file:
        return file.peek().startswith(_BINARY_START)


def open_kenlm(path: PathLike, *, may_map: bool) -> Any:
    """Return a `kenlm.Model`. Unless it `may_map` a binary, it no longer depends on the file."""
    try:
        import kenlm
    except ImportError:
        raise ModelError(
            f'{path}: is a KenLM model, which needs an extra: pip install ".[kenlm]"'
        ) from None
    config = kenlm.Config()
    config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
    if not may_map:
        config.load_method = kenlm.LoadMethod.READ
    try:
        return kenlm.Model(os.fsencode(path), config)
    except (OSError, UnicodeError, MemoryError) as error:
        # KenLM's message starts with a place in its own source.
        cause = re.sub(
            r"(?s)^.* threw [\w:]+( because `.*?')?\.?", "", str(error.__cause__ or error)
        )
        raise ModelError(f"{path}: KenLM cannot read it: {' '.join(cause.split())}") from None


def stored_words(path: PathLike, model: Any) -> Iterator[str]:
    """Yield the words of a file that `model` was opened from. `build_binary -v` stores none."""
    words = _binary_words(path, model) if is_binary(path) else _arpa_words(path)
    for word in words:
        with contextlib.suppress(UnicodeDecodeError):  # no text has such a word
            yield word.decode()


def _binary_words(path: PathLike, model: Any) -> Iterator[bytes]:
    """A binary ends with its words, each with a NUL after it. The first is `<unk>`."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        end = len(content) - 1
        while (word := content[(start := content.rfind(b"\0", 0, end)) + 1 : end]) in model:
            yield word
            end = start


def _arpa_words(path: PathLike) -> Iterator[bytes]:
    blocks = open_text(os.path.abspath(path), keep_bad_lines=True).blocks
    lines = (line.split() for block in blocks for line in block.split(b"\n"))
    section = itertools.dropwhile(lambda cells: cells != [b"\\1-grams:"], filter(None, lines))
    for cells in itertools.islice(section, 1, None):
        if len(cells) < 2:  # the next section's name
            return
        yield cells[1]
