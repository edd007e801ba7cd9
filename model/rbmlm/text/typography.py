"""Read characters that differ only in how they are set as their plain forms.

NFKC does much of this, but it is slow on Chinese and Thai, and it changes meanings, as in x².
"""

import functools
import unicodedata

import numpy as np
from numpy.typing import NDArray

BOM = "\ufeff"  # joined files leave byte order marks at the start of inner lines
_SHORT_TEXT = 1000  # characters. On less, numpy's calls take longer than its work.
_LAST_SPACE = 0x3000
_FORMS = range(0xFB50, 0xFFF0)  # full and half widths, Arabic letters' shapes, and the like
_PLAIN = {
    "'": "\u2018\u2019\u201a\u201b",
    '"': "\u201c\u201d\u201e\u201f",
    "-": "\u2010\u2011",
    BOM: "\u00ad\u200b\u200e\u200f\u2060",  # invisible: hints for line breaks and for direction
}


@functools.cache
def _table() -> NDArray[np.uint16]:
    """Return the plain form of each UTF-16 code unit."""
    table = np.arange(1 << 16, dtype="<u2")
    table[[code for code in range(_LAST_SPACE + 1) if chr(code).isspace()]] = ord(" ")
    table[ord("\n")] = ord("\n")
    for code in _FORMS:
        if len(plain := unicodedata.normalize("NFKC", chr(code))) == 1:
            table[code] = ord(plain)
    for plain, forms in _PLAIN.items():
        table[list(map(ord, forms))] = ord(plain)
    return table


def in_plain_type(text: str) -> str:
    """Return a text with plain spaces, quotes and widths. Invisible characters become `BOM`."""
    if len(text) < _SHORT_TEXT and text.isascii() and text.isprintable():
        return text
    codes = np.frombuffer(text.encode("utf-16-le"), "<u2")
    return _table().take(codes).tobytes().decode("utf-16-le").replace("\u2026", "...")
