"""Notice text that was prepared differently from the model's, and say how."""

import logging
import re
from collections.abc import Callable

from rbmlm.text.subwords import join_subwords, subwords_in
from rbmlm.text.tokenizer import unescape

_logger = logging.getLogger("rbmlm")

_SAMPLE_BYTES = 1 << 15
_FIRST_CHECK_WORDS = 200
_SUSPICIOUS_RATE = 0.08
_HOPELESS_RATE = 0.4
_ESCAPED = "Moses' escapes, such as &apos;, which the model's text did not have"
_UNESCAPED = "quotes that the model's text had escaped for Moses, as &apos; and &quot;"
_REPAIRS: dict[str, Callable[[str], str]] = {
    _ESCAPED: unescape,
    _UNESCAPED: lambda text: text.replace("'", "&apos;").replace('"', "&quot;"),
    "BPE or SentencePiece subwords": lambda text: join_subwords(
        text.encode(), subwords_in(text.split("\n"))
    ).decode(),
    "factored tokens, such as house|NN": lambda text: re.sub(r"\|\S*", "", text),
    "capitals that the model's text did not have (train with --lowercase)": str.lower,
    "untokenised punctuation (tokenise it, or train with --tokenize)": lambda text: re.sub(
        r"(?<=\w)([.,;:!?]+)(?!\S)", r" \1", text
    ),
}


class MismatchWatch:
    """Warns once. `count` returns the words and the unknown words in some lines."""

    def __init__(self, what: str = "words") -> None:
        self._what = what
        self.words = 0  # for a line with no unknown word, a caller may just add to this
        self._unknown = 0
        self._sample = b""
        self._next_check: float = _FIRST_CHECK_WORDS

    def is_due(self, lines: bytes, words: int, unknown: int) -> bool:
        """Note some scored lines, and say whether to `check` now."""
        self.words += words
        self._unknown += unknown
        if len(self._sample) < _SAMPLE_BYTES:
            self._sample += lines[:_SAMPLE_BYTES]
        return self.words >= self._next_check

    def check(self, count: Callable[[bytes], tuple[int, int]]) -> None:
        """Warn if the text so far calls for it."""
        sample, self._sample = self._sample.decode(errors="ignore"), b""
        if not sample or not self._unknown or self._next_check == float("inf"):
            self._next_check = max(self._next_check, 4 * self.words)
            return
        self._next_check = 4 * self.words  # checks grow rarer, so that they cost next to nothing
        rate = self._unknown / self.words
        if causes := _causes(sample, rate, count):
            self._next_check = float("inf")
            _logger.warning(
                "%.1f%% of the %s are unknown to the model; likely cause: %s",
                100 * rate,
                self._what,
                "; and ".join(causes),
            )


def _causes(sample: str, rate: float, count: Callable[[bytes], tuple[int, int]]) -> list[str]:
    """Try each repair on the sample, and name those that make unknown words known."""
    names = list(_REPAIRS) if rate >= _SUSPICIOUS_RATE else [_ESCAPED, _UNESCAPED]
    causes = []
    before = None
    for name in names:
        repaired = _REPAIRS[name](sample)
        if repaired == sample:
            continue
        before = before or count(sample.encode())
        after = count(repaired.encode())
        # Known words must grow too: joining or cutting tokens alone lowers the unknown count.
        gained = (after[0] - after[1]) - (before[0] - before[1])
        needed = 1 if name in (_ESCAPED, _UNESCAPED) else max(1, 0.2 * before[1])
        if before[1] - after[1] >= needed and gained > 0:
            causes.append(name)
            sample, before = repaired, after
    if not causes and rate >= _HOPELESS_RATE:
        return ["another language or domain than the model's text"]
    return causes
