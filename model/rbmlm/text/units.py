"""Cut words into smaller units. Each word's first unit has a mark, so that no space is lost."""

import base64
import functools
import re
from collections.abc import Callable

from rbmlm.errors import InputError
from rbmlm.forking import without_fork
from rbmlm.limits import NOT_WORDS

WORD, CHAR, SENTENCEPIECE = UNITS = ("word", "char", "sentencepiece")
WORD_START = "\u2581"

_BLANKS = re.compile(r"[ \t\r]+")
_KEPT_WHOLE = re.compile(
    rf"(?<![^ \t\r])({'|'.join(map(re.escape, sorted(NOT_WORDS)))})(?![^ \t\r])"
)


def cut_lines(text: str, pieces: str) -> str:
    """Cut by a SentencePiece model, given in base64, or with none into characters."""
    cut = _piece_cutter(pieces) if pieces else _characters

    def cut_line(line: str) -> str:
        parts = _KEPT_WHOLE.split(line) if "<" in line or "[" in line else [line]
        parts[::2] = (cut(_BLANKS.sub(" ", part).strip(" ")) for part in parts[::2])
        return " ".join(filter(None, parts))

    return "\n".join(map(cut_line, text.split("\n")))


def _characters(words: str) -> str:
    return " ".join(WORD_START + words.replace(" ", WORD_START)) if words else ""


@functools.lru_cache(16)
@without_fork
def _piece_cutter(pieces: str) -> Callable[[str], str]:
    import sentencepiece  # few models need it

    try:
        model = sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(pieces))
    except (ValueError, RuntimeError):
        raise InputError("the model's SentencePiece units cannot be read") from None
    return lambda words: " ".join(model.encode(words, out_type=str))
