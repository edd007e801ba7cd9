"""Tell the words of a sentence from the ids, values, tags and markup of other kinds of line."""

import re

from rbmlm.text.lines import split_words
from rbmlm.text.unknown_marks import is_unknown_mark

_LONGEST = 200  # characters of a token that are looked at
_SUBWORD_MARKS = re.compile(r"(?<!\S)(?:\u2581|##)(?=\S)|(?<=\S)(?:@@|</w>)(?!\S)")
_PUNCTUATION = "\"'()[].,;:!?\u2018\u2019\u201c\u201d"
_LETTER = re.compile(r"[^\W\d_]")
# Tokens such as <s>, <2en> and <sos/eos>, which count as words.
SPECIAL_TOKEN = re.compile(r"</[sS]>|<[^\s<>=/!?][^\s<>=]*(?<!/)>(?:'s)?")
# Symbols that prose does not attach to words; quotes that end a key or an item; exact times.
SYNTAX = re.compile(r"""[<>{}=]|(?<!\S)\\\w|\[["']|["']\]|\w":|[0-9]:[0-9]{2}[.,][0-9]{2}""")
_VALUE = re.compile(r"[(\[]?[-+]?[0-9]+(?:[.,:/-][0-9]+)+(?:e[-+]?[0-9]+)?[)\],:]?")
_GROUPED_NUMBER = re.compile(r"[1-9][0-9]{0,2}(?:,[0-9]{3})+")
_SCORE = re.compile(r"-[0-9.]+|[0-9]*\.[0-9]{3,}|[0-9.]+e[-+][0-9]+")
# A digit after a letter (unlike 1990s, 3rd and 10-year), an inner underscore, or a path.
_CODE = re.compile(r"[A-Za-z][-_.:#]?[0-9]|[^\W_]_+[^\W_]|\w/\w.*[./]\w")
_LONG_NUMBER = re.compile(r"[(\[]?(?:0[0-9]{2,}|[0-9]{8,}|[0-9]+(?:-[0-9]+){2,})[)\]]?")
_TAG = re.compile(r"[A-Z][-+$A-Za-z]*[A-Z$]|[A-Z]|[A-Z]-\w+")


def plain_tokens(line: str) -> list[str]:
    """Return a line's tokens, without subword marks or the later fields of factored text."""
    tokens = split_words(_SUBWORD_MARKS.sub("", line))
    if len(tokens) > 1 and all("|" in token[1:] for token in tokens):
        return [token[: token.index("|", 1)] for token in tokens]
    return tokens


def is_markup(token: str) -> bool:
    """Say whether a token has a format's syntax in it, as `<p>The` and `"id":` do."""
    if not SYNTAX.search(token):
        return False
    bare = token.strip(_PUNCTUATION)
    is_operator = not bare.strip("<>=")  # x = 3
    return not (is_operator or SPECIAL_TOKEN.fullmatch(bare) or is_unknown_mark(bare))


def is_id(token: str) -> bool:
    """Say whether a token is an identifier, such as `utt12` or `0042`."""
    token = token[:_LONGEST]
    is_code = (
        (token.isascii() or "_" in token)
        and _CODE.search(token)
        and not SPECIAL_TOKEN.fullmatch(token)
    )
    return bool(is_code or _LONG_NUMBER.fullmatch(token))


def is_score(token: str) -> bool:
    """Say whether a token is a number of a kind that prose rarely has, such as `-3.21`."""
    return bool(_SCORE.fullmatch(token[:_LONGEST]))


def is_datum(token: str) -> bool:
    """Say whether a token is an id, a time or a decimal, rather than a word or a whole number."""
    return is_id(token) or bool(_VALUE.fullmatch(token) and not _GROUPED_NUMBER.fullmatch(token))


def is_word(token: str) -> bool:
    """Say whether a token has letters, and is not an id."""
    return bool(_LETTER.search(token)) and not is_id(token)


def is_annotation(token: str) -> bool:
    """Say whether a token could annotate a word: a tag such as `B-NP`, or one with no letter."""
    return bool(_TAG.fullmatch(token[:_LONGEST])) or not _LETTER.search(token)
