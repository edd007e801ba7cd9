"""Unicode normalisation, in linear time.

`unicodedata` sorts a run of combining marks by insertion, and holds the GIL. Sorting the long runs
first changes no result, and leaves it nothing to move.
"""

import re
import unicodedata
from typing import Literal

import numpy as np

_HARMLESS_LINE = 256  # characters
# No mark is a word character, but NFKC makes marks of two that are: the half-width kana voicings.
_LONG_RUN = re.compile(r"(?:[^\x00-\u02ff\w]|[\uff9e\uff9f]){64,}+")


def in_form(form: Literal["NFC", "NFKC"], line: str) -> str:
    """Return what `unicodedata.normalize` does."""
    if len(line) > _HARMLESS_LINE:
        if unicodedata.is_normalized(form, line):
            return line
        line = _LONG_RUN.sub(lambda run: _decomposed(form, run[0]), line)
    return unicodedata.normalize(form, line)


def _decomposed(form: Literal["NFC", "NFKC"], run: str) -> str:
    """Take each character apart, and sort the marks after each base by their combining class."""
    apart: Literal["NFD", "NFKD"] = "NFD" if form == "NFC" else "NFKD"
    run = run.translate({ord(each): unicodedata.normalize(apart, each) for each in set(run)})
    classes = np.fromiter(map(unicodedata.combining, run), np.uint8, len(run))
    order = np.lexsort((classes, np.cumsum(classes == 0)))
    return np.frombuffer(run.encode("utf-32-le"), "<u4")[order].tobytes().decode("utf-32-le")
