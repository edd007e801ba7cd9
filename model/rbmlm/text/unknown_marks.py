"""Recognise the marks that other tools write in the place of an unknown word.

A mark is a name of the unknown word, in any case, between any symbols: `<unk>`, `<<unk>>`,
`[UNK]`, `_UNK`, `<OOV>`, `@@UNKNOWN@@`. A name that is no word of any language needs no symbols:
`UNK`, `UNKNOWN_TOKEN`. SentencePiece's double question mark and Unicode's replacement character
are marks too.
"""

import re

from rbmlm.limits import NOT_WORDS, RESERVED_WORDS, UNK

_ESCAPE = r"&(?:lt|gt|#91|#93|#124);"  # as Moses' tokeniser writes < > [ ] and |
_PUNCTUATION = r""".,;:!?'"()\u2018\u2019\u201c\u201d\u2026\u2013\u2014"""
_SYMBOL = rf"(?:{_ESCAPE}|_|[^\w\s{_PUNCTUATION}\u2581])"
_NAME = r"(?:u{1,3}nk{1,3}|xxunk|(?:unk|unknown|oov)[-_]?(?:token|word)[a-z]{0,5})"
_MARK = (
    rf"{_SYMBOL}{{1,4}}(?:{_NAME}|oov|unknown)(?:[-_]?[0-9]{{1,4}})?{_SYMBOL}{{1,4}}"
    rf"|{_SYMBOL}{{0,4}}{_NAME}|[\u2047\ufffd]+"
)
# In raw text, punctuation may touch a mark.
_MARK_AS_WORD = re.compile(
    rf"(?<!\S)(\u2581|[{_PUNCTUATION}]{{0,4}})({_MARK})([{_PUNCTUATION}]{{0,4}})(?!\S)", re.I
)
# Among subwords, this is the end of `trunk` or the start of `unkind`.
_SUBWORD = re.compile(r"(?:\u2581|##)?[a-z]+", re.I)


def is_unknown_mark(token: str, *, among_subwords: bool = False) -> bool:
    """Say whether a token stands for an unknown word.

    Args:
        token: A word between blanks, or one field of a factored token.
        among_subwords: Whether the text is cut into subwords, of which a bare `unk` may be one.
    """
    if among_subwords and _SUBWORD.fullmatch(token):
        return False
    return _MARK_AS_WORD.fullmatch(token) is not None


def with_plain_marks(text: str) -> str:
    """Write each mark in some lines as `<unk>`, which tokenising and cutting leave whole."""

    def replace(match: re.Match[str]) -> str:
        before, mark, after = match.groups()
        plain = mark if mark in NOT_WORDS else RESERVED_WORDS[UNK]
        return " ".join(filter(None, (before, plain, after)))

    lines = text.split("\n")
    return "\n".join([_MARK_AS_WORD.sub(replace, x) if _may_have_mark(x) else x for x in lines])


def _may_have_mark(line: str) -> bool:
    """Rule out most lines, many times faster than the pattern does."""
    line = line.lower()
    return "unk" in line or "oov" in line or "\u2047" in line or "\ufffd" in line
