"""The marks that other tools write in the place of an unknown word."""

import re

from rbmlm.limits import NOT_WORDS, RESERVED_WORDS, UNK, UNKNOWN_SPELLINGS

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
