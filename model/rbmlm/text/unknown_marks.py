"""The marks that other tools write in the place of an unknown word."""

import re

from rbmlm.limits import NOT_WORDS, RESERVED_WORDS, UNK, UNKNOWN_SPELLINGS
from rbmlm.text.lines import by_short_runs

BARE_MARK = "UNK"  # among subwords it is none, but the end of TRUNK
MARKS = (
    *UNKNOWN_SPELLINGS,
    BARE_MARK,
    "<<unk>>",  # fairseq's references
    "_UNK",  # TensorFlow's tutorials
    "@@UNKNOWN@@",  # AllenNLP
    "&lt;unk&gt;",  # `<unk>` after Moses' tokeniser
    "\N{DOUBLE QUESTION MARK}",  # SentencePiece
    "\N{REPLACEMENT CHARACTER}",
)

# In raw text, punctuation may touch a mark.
_PUNCTUATION = r"""[.,;:!?'"()\u2018\u2019\u201c\u201d\u2026\u2013\u2014]{0,4}"""
_MARK = "|".join([r"[\u2047\ufffd]+", *map(re.escape, MARKS)])
_MARK_AS_WORD = re.compile(rf"(?<!\S)(\u2581|{_PUNCTUATION})({_MARK})({_PUNCTUATION})(?!\S)")


def is_unknown_mark(token: str) -> bool:
    """Say whether a word between blanks, or a field of a factored token, is a mark."""
    return _MARK_AS_WORD.fullmatch(token) is not None


def with_plain_marks(text: str) -> str:
    """Write each mark in some lines as `<unk>`, which tokenising and cutting leave whole."""
    return by_short_runs(_replace_marks, text) if _may_have_mark(text) else text


def _replace_marks(text: str) -> str:
    return _MARK_AS_WORD.sub(_plain_mark, text) if _may_have_mark(text) else text


def _plain_mark(match: re.Match[str]) -> str:
    before, mark, after = match.groups()
    plain = mark if mark in NOT_WORDS else RESERVED_WORDS[UNK]
    return " ".join(filter(None, (before, plain, after)))


def _may_have_mark(text: str) -> bool:
    """Rule out most text, many times faster than the pattern does."""
    return any(map(text.__contains__, ("unk", "UNK", "Unk", "oov", "OOV", "\u2047", "\ufffd")))
