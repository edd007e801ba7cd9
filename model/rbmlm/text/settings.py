"""The text settings that a model records, and applies to all that it reads."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rbmlm.errors import InputError
from rbmlm.limits import MAX_FACTORS
from rbmlm.text.case import LetterCase, apply_by_field, to_lower
from rbmlm.text.lines import by_short_runs
from rbmlm.text.normal_form import in_form
from rbmlm.text.tokenizer import tokenize
from rbmlm.text.typography import BOM, in_plain_type
from rbmlm.text.units import SENTENCEPIECE, UNITS, WORD, WORD_START, cut_lines, is_cut, uncut
from rbmlm.text.unknown_marks import with_plain_marks

_FIRST_MARK = "\u0300".encode()[0]  # any text of smaller bytes is in NFC
_DIGIT_RUN = re.compile(r"[0-9]+")


@dataclass(frozen=True)
class TextSettings:
    """How a model turns raw text into words. `Scorer.words_of` applies the settings.

    Attributes:
        lowercase: Whether text is lower-cased.
        fold_digits: Whether each run of ASCII digits becomes `#`.
        unicode_form: The Unicode normalisation: "NFC", "NFKC" or "none".
        tokenize: The language for Moses' tokeniser, if text is tokenised.
        factors: The fields of tokens such as `house|NN` that are used; none for plain text.
        turkic_case: With `lowercase`, whether the dotted and the dotless I stay apart.
        keep_tokens: With `tokenize`, whether words keep their combining marks, and text that is
            already tokenised or escaped gives the raw text's words. Every new model has it.
        units: "word"; or what words are cut into at the end, "char" or "sentencepiece".
        pieces: SentencePiece's model, in base64.
        letter_cases: The one letter case of each vocabulary, if any has only one. Files do not
            store this, since it follows from the words.
        plain_typography: Whether any space is read as a space, curly quotes as straight ones, and
            full-width forms as plain ones. It goes with `units`, and every new such model has it.
    """

    lowercase: bool = False
    fold_digits: bool = False
    unicode_form: Literal["NFC", "NFKC", "none"] = "NFC"
    tokenize: str | None = None
    factors: tuple[int, ...] = ()
    turkic_case: bool = False
    keep_tokens: bool = False
    units: str = WORD
    pieces: str = dataclasses.field(default="", repr=False)
    letter_cases: tuple[LetterCase, ...] = ()
    plain_typography: bool = False

    def __post_init__(self) -> None:
        if self.unicode_form not in ("NFC", "NFKC", "none"):
            raise InputError(f"the Unicode form must be NFC, NFKC or none, not {self.unicode_form}")
        if not isinstance(self.tokenize, str | None):
            raise InputError('tokenize takes a language code, such as "en"')
        if self.units not in UNITS or (self.units == SENTENCEPIECE) != bool(self.pieces):
            raise InputError(f"--units must be one of {', '.join(UNITS)}, not {self.units}")
        if self.factors and self.units != WORD:
            raise InputError("--units would split factored tokens; use one or the other")
        if self.plain_typography and self.units == WORD:
            raise InputError("plain_typography goes with --units")
        if self.factors and self.tokenize:
            raise InputError("--tokenize would split factored tokens; use one or the other")
        if len(set(self.factors)) != len(self.factors) or len(self.factors) > MAX_FACTORS:
            raise InputError(f"--factors takes up to {MAX_FACTORS} different numbers")
        if not all(isinstance(column, int) and 0 <= column < 1000 for column in self.factors):
            raise InputError("--factors takes field numbers, counted from 0")

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "TextSettings":
        """Invert `to_json`."""
        return cls(**{**fields, "factors": tuple(fields["factors"])})

    @classmethod
    def among(cls, settings: Mapping[str, Any]) -> "TextSettings":
        """Return the text settings that some keyword arguments give."""
        names = {field.name for field in dataclasses.fields(cls)} & set(settings)
        return cls.from_json({"factors": (), **{name: settings[name] for name in names}})

    def to_json(self) -> dict[str, Any]:
        """Return the fields that a file stores."""
        return {name: value for name, value in vars(self).items() if name != "letter_cases"}

    def for_vocabularies(self, vocabularies: Sequence[Sequence[str]]) -> "TextSettings":
        """Return the settings by which a trained model reads: in its own case, if it has one."""
        cases = () if self.lowercase else tuple(map(LetterCase.of, vocabularies))
        has_one = any(each.case for each in cases)
        return dataclasses.replace(self, letter_cases=cases if has_one else ())

    @property
    def has_whole_words(self) -> bool:
        """Whether the vocabulary is of words, and not of their parts."""
        return self.units == WORD

    @property
    def unfolded(self) -> "TextSettings":
        """The same settings without their last step, which is `fold`."""
        return dataclasses.replace(self, lowercase=False, fold_digits=False)

    @property
    def keeps_ascii(self) -> bool:
        """Whether ASCII text stays as it is, but for `recase`."""
        return not (self.lowercase or self.fold_digits or self.tokenize or self.units != WORD)

    def normalize(self, lines: bytes) -> bytes:
        """Apply the settings to UTF-8 lines. The number of lines never changes."""
        lines = self._normalize(lines)
        if self.units == WORD and any(each.may_change(lines) for each in self.letter_cases):
            text = lines.decode()
            # Most lines need no change. Factored tokens are taken apart once for the whole text.
            parts = [text] if self.factors else text.split("\n")
            return "\n".join(map(self.recase, parts)).encode()
        return lines

    def _normalize(self, lines: bytes) -> bytes:
        if self.keeps_ascii and lines.isascii():
            return lines
        text = decode_lines(lines)
        if self.plain_typography:
            text = in_plain_type(text).replace(BOM, "")
        if self.unicode_form == "none":
            text = text.replace(BOM, "")
        elif (
            self.unicode_form != "NFC"
            or np.frombuffer(lines, np.uint8).max(initial=0) >= _FIRST_MARK
        ):
            normalized = functools.partial(in_form, self.unicode_form)
            text = by_short_runs(normalized, text.replace(BOM, ""))
        elif self.keeps_ascii:
            return lines
        return self._finish(text).encode()

    def normalize_sentence(self, sentence: str) -> str:
        """Apply the settings to one sentence, in which a line feed counts as a space."""
        text = in_plain_type(sentence) if self.plain_typography else sentence
        text = text.replace("\n", " ").replace(BOM, "")
        text = self._finish(
            text if self.unicode_form == "none" else in_form(self.unicode_form, text)
        )
        return self.recase(text) if self.units == WORD else text

    def _finish(self, text: str) -> str:
        if self.units == WORD:
            return self._as_words(with_plain_marks(text) if self.keep_tokens else text)
        if WORD_START in text:
            return "\n".join(map(self._cut_once, text.split("\n")))
        return self._cut(text)

    def _as_words(self, text: str) -> str:
        if self.tokenize:
            lines = text.split("\n")
            text = "\n".join(tokenize(line, self.tokenize, self.keep_tokens) for line in lines)
        return self.fold(text)

    def _cut(self, text: str) -> str:
        return self.cut_words(self.recase(self._as_words(with_plain_marks(text))))

    def cut_words(self, text: str) -> str:
        """Apply `units` to lines that have had all the other settings."""
        return cut_lines(text, self.pieces)

    def _cut_once(self, line: str) -> str:
        """Keep a line that is in the model's own units, and join any others before cutting."""
        if is_cut(line, self.pieces) and self.recase(self.fold(line)) == line:
            return line
        return self._cut(uncut(line))

    def fold(self, text: str) -> str:
        """Apply `lowercase` and `fold_digits`, which see each word by itself."""
        if self.lowercase:
            text = to_lower(text, self.turkic_case)
        return _DIGIT_RUN.sub("#", text) if self.fold_digits else text

    def recase(self, text: str) -> str:
        """Apply `letter_cases`, which see each word by itself."""
        if not self.letter_cases:
            return text
        if self.factors:
            return apply_by_field(text, dict(zip(self.factors, self.letter_cases, strict=True)))
        return self.letter_cases[0].apply(text)


def decode_lines(lines: bytes) -> str:
    """Decode UTF-8, or name the sentence that is not."""
    try:
        return lines.decode()
    except UnicodeDecodeError as error:
        number = lines.count(b"\n", 0, error.start) + 1
        raise InputError(f"sentence {number}: is not valid UTF-8") from None
