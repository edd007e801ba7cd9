"""Lists that lack Moses' ids, its features, or both."""

import collections
import re
from collections.abc import Sequence

from rbmlm.errors import InputError
from rbmlm_rerank.features import is_number, parse_features
from rbmlm_rerank.lists.dialects.base import Dialect, moses_line
from rbmlm_rerank.lists.formats import SEPARATOR, ListFormat


def _ranked_line(key: bytes, words: bytes, rank: int) -> bytes:
    """In a list with no scores, the negated rank serves as the decoder's score."""
    return moses_line(key, words, b"Place0= %d" % -rank, b"%d" % -rank)


class TwoFields(Dialect):
    """`id ||| words`."""

    def __init__(self, form: ListFormat) -> None:
        self._counts: collections.Counter[bytes] = collections.Counter()

    @staticmethod
    def recognizes(lines: Sequence[bytes]) -> bool:
        counts = [line.count(SEPARATOR) for line in lines]
        return counts[0] == 1 and 2 * counts.count(1) > len(counts)

    def _convert_hypothesis(self, line: bytes) -> bytes:
        key, separator, words = line.partition(SEPARATOR)
        if not separator or len(key.split()) != 1:
            raise ValueError("expected `id ||| words`")
        self._counts[key.strip()] += 1
        return _ranked_line(key.strip(), words, self._counts[key.strip()])


class _Counted(Dialect):
    """A list with no ids, but `per_sentence` lines for each. Without that, the ids stay empty."""

    def __init__(self, form: ListFormat) -> None:
        self._size, self._count = form.per_sentence or 0, 0
        self.has_ids = bool(self._size)

    def _next_key(self) -> bytes:
        self._count += 1
        return b"%d" % ((self._count - 1) // self._size) if self._size else b""

    def finish(self) -> list[bytes]:
        if self._size and self._count % self._size:
            raise ValueError(
                f"the list ends after {self._count:,} hypotheses, which is no multiple of "
                f"--per-sentence {self._size}"
            )
        return []


class NoIds(_Counted):
    """`words ||| features ||| total`, as Joshua can write."""

    @staticmethod
    def recognizes(lines: Sequence[bytes]) -> bool:
        rows = [line.split(SEPARATOR) for line in lines]
        if len(rows[0]) not in (2, 3):
            return False
        fitting = [row for row in rows if len(row) > 1 and _is_features(row[1])]
        # Bare numbers are not enough: `7 ||| 4 2 ||| -1` may be an id and recognised digits.
        plain = any(b"=" in row[1] or len(row[0].split()) > 1 for row in fitting)
        return plain and 2 * len(fitting) > len(rows)

    def _convert_hypothesis(self, line: bytes) -> bytes:
        key = self._next_key()
        return (key + b" ||| " if key else SEPARATOR) + line


def _is_features(field: bytes) -> bool:
    try:
        return any(parse_features(field.decode()))
    except ValueError:
        return False


class Nemo(_Counted):
    """`words<TAB>score`, as NeMo's beam search writes."""

    @staticmethod
    def recognizes(lines: Sequence[bytes]) -> bool:
        rows = [line.rstrip().split(b"\t") for line in lines]
        fitting = [row for row in rows if len(row) == 2 and is_number(row[1])]
        is_kaldi = all(re.fullmatch(rb"\S+-\d+", row[0]) for row in fitting)
        return 2 * len(fitting) > len(rows) and not is_kaldi

    def _convert_hypothesis(self, line: bytes) -> bytes:
        fields = line.rstrip().split(b"\t")
        if len(fields) != 2 or not is_number(fields[1]):
            raise ValueError("expected the words, a tab and a score")
        score = fields[1].strip()
        return moses_line(self._next_key(), fields[0], b"Model0= " + score, score)


class CTranslate2(_Counted):
    """`score ||| words`, as CTranslate2 writes with its scores."""

    @staticmethod
    def recognizes(lines: Sequence[bytes]) -> bool:
        keys = [line.partition(SEPARATOR)[0].strip() for line in lines]
        numbers = [key for key in keys if is_number(key) and not re.fullmatch(rb"[\d_]+", key)]
        # Unlike a score, an id such as `3.1` is never negative, and repeats from line to line.
        are_scores = any(float(each) < 0 for each in numbers) or 2 * len({*numbers}) > len(keys)
        return TwoFields.recognizes(lines) and are_scores

    def _convert_hypothesis(self, line: bytes) -> bytes:
        score, separator, words = map(bytes.strip, line.partition(SEPARATOR))
        if not separator or not is_number(score):
            raise ValueError("expected `score ||| words`; for another form, give --format")
        return moses_line(self._next_key(), words, b"Model0= " + score, score)


class Text(_Counted):
    """Nothing but the words, as OpenNMT writes. A blank line is an empty hypothesis."""

    def __init__(self, form: ListFormat) -> None:
        super().__init__(form)
        if not self._size:
            raise InputError("--format text needs --per-sentence N")
        self._blanks = 0  # held back, because blank lines at the file's end may be mere padding

    def convert(self, line: bytes) -> list[bytes]:
        if not line.strip():
            self._blanks += 1
            return []
        texts, self._blanks = [b""] * self._blanks + [line], 0
        return list(map(self._line, texts))

    def finish(self) -> list[bytes]:
        lines = [self._line(b"") for _ in range(min(self._blanks, -self._count % self._size))]
        return lines + super().finish()

    def _line(self, words: bytes) -> bytes:
        rank = self._count % self._size + 1
        return _ranked_line(self._next_key(), words, rank)
