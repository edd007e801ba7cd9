"""Recognise and join the subwords that other tools have cut: each kind has a marker of its own."""

import re
from collections.abc import Collection

from rbmlm.text.units import WORD_START
from rbmlm.text.unspaced import is_mostly_unspaced

STRAY_MARKERS = 0.02  # up to this share of lines may hold `@@` or `##` as ordinary text

_JOINER = "\N{HALFWIDTH BLACK SQUARE}"  # OpenNMT puts it on either side of a cut, or in between
_JOIN_MARKERS = {
    "bpe": re.compile(rb"@@(?:[ \t\r]+|$)", re.MULTILINE),
    "opennmt": re.compile(rb"[ \t]*%s[ \t]*" % _JOINER.encode()),
    "wordpiece": re.compile(rb"[ \t]+##(?=[^\s#])"),
}
_MARKED_WORDS = 0.01  # the same, for the words of a vocabulary
_SAMPLE_BYTES = 4096


def join_subwords(text: bytes, subwords: str | None) -> bytes:
    """Join one kind of subwords into words. Text that is not in subwords stays as it is."""
    if subwords in _JOIN_MARKERS:
        return _JOIN_MARKERS[subwords].sub(b"", text)
    mark = WORD_START.encode()
    # In a script with no spaces, SentencePiece's pieces may have no word-start mark at all.
    if subwords == "sentencepiece" and (
        mark in text or is_mostly_unspaced(text[:_SAMPLE_BYTES].decode(errors="ignore"))
    ):
        return text.replace(b" ", b"").replace(mark, b" ")
    return text


def subwords_in(lines: list[str], share: float = 0.0) -> str | None:
    """Return the kind of subwords that some lines are in, if more than `share` of them show it."""

    def count(pattern: str) -> int:
        return sum(bool(re.search(pattern, line)) for line in lines)

    if 2 * count(WORD_START) > count("."):
        return "sentencepiece"
    if count(rf"\S{_JOINER} \S|\S {_JOINER} ?\S") > share * len(lines):
        return "opennmt"
    if count(r"[^\s@]@@ \S") > share * len(lines):
        return "bpe"
    # Text with masked digits also has `##th`. Its `##` and `#.##` tell it from WordPiece.
    if count(r"\S ##\w") > max(share * len(lines), count(r"##(?![^\s#.,-])")):
        return "wordpiece"
    return None


def are_pieces(vocabulary: Collection[str]) -> bool:
    """Say whether a model's words are SentencePiece's. In Chinese, few have the word-start mark."""
    return sum(word.startswith(WORD_START) for word in vocabulary) > _MARKED_WORDS * len(vocabulary)


def subwords_among(vocabulary: Collection[str]) -> str | None:
    """Like `subwords_in`, for a model's words."""
    if are_pieces(vocabulary):
        return "sentencepiece"
    return subwords_in([f"a {word} a" for word in vocabulary], _MARKED_WORDS)
