"""Moses' tokeniser, which sacremoses provides, and what it needs to leave tokens whole."""

import functools
import html
import re

from rbmlm.forking import without_fork
from rbmlm.limits import BOS, RESERVED_WORDS, UNKNOWN_SPELLINGS
from rbmlm.text.word_cache import WordCache

_RESERVED = re.compile(r"(?<!\S)(" + "|".join(RESERVED_WORDS) + r")(?!\S)")
_MARKER = re.compile(r"(?<!\S)(" + "|".join(RESERVED_WORDS[BOS:]) + r")(?!\S)")
_MOSES_ESCAPE = re.compile(r"&(?:apos|quot|amp|lt|gt|bar|#124|#91|#93);")
_SPLIT_COMPOUND = re.compile(r" @([-/,.])@ ")
_SPLIT_CLITIC = re.compile(r" (?<=\w )(?=(?:n't|'(?:s|t|m|d|re|ve|ll))(?!\S))", re.IGNORECASE)
# The space that the tokeniser itself puts beside an apostrophe, in `O 'Brien` and `l' homme`.
_APOSTROPHE_SPACES = {
    "en": re.compile(r" (?='\w)(?<=\w )"),
    **dict.fromkeys(("fr", "it"), re.compile(r" (?<=\w' )(?=\w)")),
}
# Placeholders for the characters that the tokeniser would wrongly split off.
_SMALL_LETTER, _CAPITAL, _SYMBOL = _PLACEHOLDERS = ("\u0225", "\u0224", "\u00a4")
_PLACEHOLDER = re.compile("|".join(_PLACEHOLDERS))
# A character with its marks and joiners; or a letter, since sacremoses lacks whole scripts.
_CLUSTER = (
    r"[\p{L}\p{N}\p{S}](?:\u200d\p{So}|[\p{M}\p{Emoji_Modifier}\u200c\u200d\u2060\u180e\xad])+"
    r"|[^\P{L}\x00-\x7f]"
)

# Where a line can be cut so that its parts give the same tokens as the whole. The tokeniser looks
# across a space only after a full stop, and at an apostrophe or a comma beside it. `a-z` is
# there for speed, since it is tested before any Unicode table.
_INDEPENDENT_PARTS = re.compile(r""" (?<=[a-z\w,;:?!)"”] )(?=[a-z("“$]|[^\W_])""")
_PLAIN_WORD = re.compile(r"([A-Za-z]+(?:-+[A-Za-z]+)*|[0-9]+)([,;:?!.]?)")


def unescape(text: str) -> str:
    """Undo Moses' escapes, such as `&apos;`."""
    return _MOSES_ESCAPE.sub(
        lambda match: "|" if match[0] == "&bar;" else html.unescape(match[0]), text
    )


def tokenize(line: str, language: str, keep_tokens: bool) -> str:
    """Return a line's tokens, with spaces between them. See `TextSettings.keep_tokens`."""
    tokenizer = _tokenizer(language)
    split = tokenizer.keeping_tokens if keep_tokens else tokenizer.plainly
    if "<" not in line:
        return split(line)
    parts = (_MARKER if keep_tokens else _RESERVED).split(line)
    return " ".join(part if at % 2 else split(part) for at, part in enumerate(parts) if part)


def _by_parts(tokens_of: WordCache, text: str) -> str:
    return " ".join(map(tokens_of.__getitem__, _INDEPENDENT_PARTS.split(text)))


class _Tokenizer:
    def __init__(self, language: str) -> None:
        import regex  # these two are slow to import, and few models need them
        from sacremoses import MosesTokenizer

        self._language, self._moses = language, MosesTokenizer(language)
        # sacremoses' own versions build these large sets at each call.
        letters, small_letters = frozenset(self._moses.IsAlpha), frozenset(self._moses.IsLower)
        self._moses.isanyalpha = lambda text: not letters.isdisjoint(text)
        self._moses.islower = small_letters.issuperset
        self._abbreviations = frozenset(self._moses.NONBREAKING_PREFIXES)
        self._plain_parts = WordCache(lambda text: self._plain_word(text) or self._by_moses(text))
        self._whole_word_parts = WordCache(
            lambda text: self._plain_word(text) or self._with_placeholders(text)
        )
        self._known = frozenset(self._moses.IsAlnum).difference(_PLACEHOLDERS)
        self._fragile = regex.compile(
            "|".join([*map(regex.escape, UNKNOWN_SPELLINGS), _CLUSTER, _SYMBOL])
        )

    def _plain_word(self, text: str) -> str | None:
        """Tokenise the commonest kind of part without sacremoses, which takes 30 times as long."""
        if not (plain := _PLAIN_WORD.fullmatch(text)) or plain[1] in self._abbreviations:
            return None
        return f"{plain[1]} {plain[2]}" if plain[2] else text

    def _by_moses(self, text: str) -> str:
        return str(self._moses.tokenize(text, escape=False, return_str=True))

    def plainly(self, text: str) -> str:
        return _by_parts(self._plain_parts, text)

    def _in_whole_words(self, text: str) -> str:
        return _by_parts(self._whole_word_parts, text)

    def keeping_tokens(self, text: str) -> str:
        text = unescape(text)
        if "'" not in text and "@" not in text:  # the rest looks for these, and is slow
            return self._in_whole_words(text)
        text = _SPLIT_COMPOUND.sub(r"\1", " ".join(text.split()))
        spaces = _APOSTROPHE_SPACES.get(self._language)
        if spaces and spaces.search(text) and self._in_whole_words(spaces.sub("", text)) == text:
            return text  # the tokeniser's own output
        return self._in_whole_words(_SPLIT_CLITIC.sub("", text) if self._language == "en" else text)

    def _with_placeholders(self, text: str) -> str:
        hidden: list[str] = []

        def hide(match: re.Match[str]) -> str:
            if self._known.issuperset(part := match[0]):
                return part
            hidden.append(part)
            if part[0].islower():
                return _SMALL_LETTER
            return _CAPITAL if part[0].isalnum() or part in UNKNOWN_SPELLINGS else _SYMBOL

        tokens, parts = self._by_moses(self._fragile.sub(hide, text)), iter(hidden)
        return _PLACEHOLDER.sub(lambda _: next(parts), tokens)


_tokenizer = functools.cache(without_fork(_Tokenizer))
