"""Read text in the letter case of a model whose own text had only one."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rbmlm.limits import RESERVED_WORDS
from rbmlm.text.units import WORD_START

LOWER, UPPER = "lower", "upper"

# Lower-cased corpora keep a few placeholders in capitals, such as N or -LRB-.
# client/moses/src/text.cpp has the same rule.
_RARE_SHARE = 0.01
_TOKEN = re.compile(r"\S+")
_ASCII = bytes(range(128))
_ASCII_IN_CASE = {LOWER: _ASCII.lower(), UPPER: _ASCII.upper()}


def to_lower(text: str, turkic: bool) -> str:
    """Lower-case text. With `turkic`, the dotted and the dotless I stay apart."""
    if turkic:
        text = text.replace("I\u0307", "i").replace("\u0130", "i").replace("I", "\u0131")
    return text.lower()


@dataclass(frozen=True)
class LetterCase:
    """The case of one vocabulary. The default is that of a vocabulary with both."""

    case: str = ""  # LOWER or UPPER
    turkic: bool = False
    exceptions: tuple[str, ...] = ()  # its few words in another case, which stay as they are

    @classmethod
    def of(cls, vocabulary: Sequence[str]) -> "LetterCase":
        """Find the case in which over 99% of the words are, of those that have a case at all."""
        words = vocabulary[len(RESERVED_WORDS) :]
        not_lower = [word for word in words if word != word.lower()]
        not_upper = [word for word in words if word != word.upper()]
        rare = _RARE_SHARE * len({*not_lower, *not_upper})
        for case, others, turkic_i in ((LOWER, not_lower, "\u0131"), (UPPER, not_upper, "\u0130")):
            if len(others) < rare:
                whole_words = (word.lstrip(WORD_START) for word in others)
                turkic = sum(turkic_i in word for word in words) >= rare
                return cls(case, turkic, tuple(sorted({*others, *whole_words})))
        return cls()

    def convert(self, text: str) -> str:
        """Put all of a text in this case, the exceptions too."""
        if self.case == UPPER:
            return (text.replace("i", "\u0130") if self.turkic else text).upper()
        return to_lower(text, self.turkic) if self.case else text

    def may_change(self, lines: bytes) -> bool:
        """Say whether `convert` would change UTF-8 text, at a fraction of its cost."""
        if not self.case:
            return False
        rest = lines.translate(None, _ASCII_IN_CASE[self.case]).decode()
        return self.convert(rest) != rest

    def apply(self, text: str) -> str:
        """Put a text in this case, but for the exceptions, `<unk>`, `<s>` and `</s>`."""
        if (self.case == LOWER and text.islower()) or (converted := self.convert(text)) == text:
            return text
        words = set(text.split())
        if not (kept := words.intersection(self.exceptions + RESERVED_WORDS)):
            return converted
        others = " ".join(words - kept)
        if self.convert(others) == others:
            return text
        return _replaced(text, {word: self.convert(word) for word in words - kept})


def apply_by_field(text: str, cases: Mapping[int, LetterCase]) -> str:
    """Put the fields of tokens such as `house|NN` in their cases, given by column."""

    def recased(token: str) -> str:
        fields = enumerate(token.split("|"))
        return "|".join(cases[at].apply(field) if at in cases else field for at, field in fields)

    return _replaced(text, {token: recased(token) for token in set(text.split())})


def _replaced(text: str, tokens: Mapping[str, str]) -> str:
    if all(old == new for old, new in tokens.items()):
        return text
    return _TOKEN.sub(lambda token: tokens.get(token[0], token[0]), text)
