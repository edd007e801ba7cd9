"""Cut words into smaller units. Each word's first unit has a mark, so that no space is lost."""

import base64
import functools
import re

from rbmlm.errors import InputError
from rbmlm.forking import without_fork
from rbmlm.limits import NOT_WORDS
from rbmlm.text.word_cache import WordCache

WORD, CHAR, SENTENCEPIECE = UNITS = ("word", "char", "sentencepiece")
WORD_START = "\u2581"

_BLANKS = re.compile(r"[ \t\r]+")
_KEPT_WHOLE = re.compile(
    rf"(?<![^ \t\r])({'|'.join(map(re.escape, sorted(NOT_WORDS)))})(?![^ \t\r])"
)


def cut_lines(text: str, pieces: str) -> str:
    """Cut by a SentencePiece model, given in base64, or with none into characters.

    SentencePiece makes one piece of a run of unseen characters, however long it is, and the run
    would cost as much as one of them. So each becomes a unit.
    """
    units_of = _word_cache(pieces).__getitem__
    lines = text.replace("\t", " ").replace("\r", " ").split("\n")
    return "\n".join([" ".join(filter(None, map(units_of, line.split(" ")))) for line in lines])


@functools.lru_cache(8)
def _word_cache(pieces: str) -> WordCache:
    cut = _piece_model(pieces).cut if pieces else _characters
    return WordCache(lambda word: word if not word or word in NOT_WORDS else cut(word))


def is_cut(line: str, pieces: str) -> bool:
    """Say whether a line is already in the units that `cut_lines` makes."""
    units = _units_of(line)
    return any(unit[0] == WORD_START for unit in units) and all(
        is_unit(unit, pieces) for unit in units
    )


def is_unit(token: str, pieces: str) -> bool:
    """Say whether a token is a character, or one of a SentencePiece model's pieces."""
    return len(token) == 1 or (bool(pieces) and token in _piece_model(pieces).pieces)


def uncut(line: str) -> str:
    """Return the words of a line that starts with a marked unit, and any other line as it is."""
    if not "".join(_units_of(line)[:1]).startswith(WORD_START):
        return line
    parts = _KEPT_WHOLE.split(line)
    parts[::2] = (_BLANKS.sub("", part).replace(WORD_START, " ") for part in parts[::2])
    return " ".join(parts)


def _units_of(line: str) -> list[str]:
    return [token for token in _BLANKS.split(line) if token and token not in NOT_WORDS]


def _characters(word: str) -> str:
    return " ".join(WORD_START + word)


class _PieceModel:
    def __init__(self, pieces: str) -> None:
        import sentencepiece  # few models need it

        try:
            model = sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(pieces))
        except (ValueError, RuntimeError):
            raise InputError("the model's SentencePiece units cannot be read") from None
        self._model = model
        self.pieces = frozenset(map(model.id_to_piece, range(model.get_piece_size())))
        alphabet = re.escape("".join(piece for piece in self.pieces if len(piece) == 1))
        self._all_seen = re.compile(f"[ {alphabet}]*+")
        self._unseen_run = re.compile(f"[^ {alphabet}]{{2,}}")

    def cut(self, word: str) -> str:
        units = " ".join(self._model.encode(word, out_type=str))
        if self._all_seen.fullmatch(word):
            return units
        return self._unseen_run.sub(lambda run: " ".join(run[0]), units)


_piece_model = functools.lru_cache(16)(without_fork(_PieceModel))
