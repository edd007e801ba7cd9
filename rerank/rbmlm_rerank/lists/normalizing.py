"""Normalise transcripts, with Whisper's normalisers from the package whisper-normalizer."""

import functools
import importlib.util
import re
import unicodedata
from collections.abc import Callable

from rbmlm.errors import InputError

_INNER_APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")
_LETTER_APOSTROPHE = "\N{MODIFIER LETTER APOSTROPHE}"  # a letter to Unicode, so it is not removed


@functools.cache
def normalizer(name: str) -> Callable[[str], str]:
    """Return Whisper's English normaliser for "speech", and else the one for other languages."""
    if not importlib.util.find_spec("whisper_normalizer"):
        raise InputError(
            '--normalize needs an extra: run pip install ".[speech]" in the rbmlm checkout'
        )
    from whisper_normalizer.basic import BasicTextNormalizer
    from whisper_normalizer.english import EnglishTextNormalizer

    # Without its marks, a word of Hindi or Thai would fall into pieces.
    rules = (
        EnglishTextNormalizer() if name == "speech" else BasicTextNormalizer(preserve_marks=True)
    )

    def normalize(text: str) -> str:
        try:
            return " ".join(rules(unicodedata.normalize("NFC", text).replace("’", "'")).split())
        except AssertionError:  # its answer to a number of thousands of digits
            raise InputError(f"--normalize {name} cannot read a number in {text[:80]!r}") from None

    return normalize


def plain_words(lines: bytes) -> bytes:
    """Return lines as a model of plain words knows them: in lower case, with no punctuation.

    The metric's normal form would not do. The English one writes `2` for `two` and `man is` for
    `man's`, and the basic one writes `man s`.
    """
    text = _INNER_APOSTROPHE.sub(_LETTER_APOSTROPHE, lines.decode())
    text = "\n".join(map(normalizer("basic"), text.split("\n")))
    return text.replace(_LETTER_APOSTROPHE, "'").encode()
