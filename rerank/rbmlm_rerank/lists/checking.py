"""Check that every line of a list has the layout of its first."""

import re

from rbmlm_rerank.features import Features, is_finite, is_number, parse_features
from rbmlm_rerank.lists.dialects.kaldi import RANK
from rbmlm_rerank.lists.formats import NAME_MARK, SEPARATOR

EXPECTED = "expected `id ||| words ||| features ||| total`"
_STRAY_SEPARATOR = "a hypothesis must not hold `|||`"
# What Marian may put before the features: hard or soft alignments, and `WordScores=`.
_MARIANS_FIELD = re.compile(
    rb"\s*(?:Word\w+=.*|(?:\d+-\d+\s*)*+|(?:[\d.e+-]++(?:,[\d.e+-]++)++\s*)*+)"
)
_KALDIS_RANK = re.compile(rb"\s*%s= (\S+)" % RANK.encode())
_PLAIN_NUMBER = rb"-?\d{1,40}+(?:\.\d++)?+(?:e-\d\d)?+"


class Layout:
    """The fields and features of a list's first line. Its checks raise ValueError."""

    def __init__(self, first: list[bytes], ids: str | None, *, has_ids: bool) -> None:
        # The features stand before the total.
        at = next((at for at in range(2, len(first) - 1) if is_number(first[at + 1])), 2)
        self.features_at, self.fields = at, _field_count(first)
        self.ids = (ids or _kind_of_ids(first)) if has_ids else None
        self._first: Features | None = None
        self._has_total = len(first) > at + 1 and bool(first[at + 1].strip())
        self._first = self._check_fully(first)
        tokens = [_token_pattern(token) for token in first[at].split()]
        key = rb"\d++" if self.ids == "numbers" else rb"[^\s|]++" if self.ids else b""
        parts = [key, b" ++".join(tokens), *[_PLAIN_NUMBER] * self._has_total]
        self._matches_first = re.compile(rb" *+%s *+\r?" % rb" *+\|\|\| *+".join(parts)).fullmatch
        self._fast_path_fields = len(first) if at == 2 else -1

    def check(self, row: list[bytes]) -> None:
        """Check a line that is not blank."""
        # The fast path: matching a pattern made from the first line is far quicker than parsing.
        if len(row) != self._fast_path_fields or not self._matches_first(
            SEPARATOR.join([row[0], *row[2:4]])
        ):
            self._check_fully(row)

    def check_last(self, row: list[bytes]) -> None:
        """Check that the last line is whole."""
        if _field_count(row) < self.fields:
            raise ValueError("has fewer fields than the first line, so the file was cut short")

    def _check_fully(self, row: list[bytes]) -> Features:
        at, key = self.features_at, row[0].strip()
        if len(row) <= at:
            raise ValueError(EXPECTED)
        if not all(map(_MARIANS_FIELD.fullmatch, row[2:at])):
            raise ValueError(f"has text between the words and the features; {_STRAY_SEPARATOR}")
        if self.ids and not key:
            raise ValueError("has no id")
        if self.ids == "numbers" and not key.isdigit():
            raise ValueError(
                f"the id {key.decode()[:40]!r} is not a whole number; if the ids are names, "
                "give --ids names"
            )
        longer = f"has more fields than the first line; {_STRAY_SEPARATOR}"
        try:
            features = self._check_scores(row)
        except ValueError:
            if _field_count(row) > self.fields:
                raise ValueError(longer) from None
            raise
        if _field_count(row) > self.fields and not re.search(rb"[=:]", row[at]):
            raise ValueError(longer)  # bare numbers may be the end of the hypothesis
        return features

    def _check_scores(self, row: list[bytes]) -> Features:
        features = parse_features(row[self.features_at].decode())
        if self._first and features.shape != self._first.shape:
            raise ValueError(_shape_change(self._first, features))
        total = b"".join(row[self.features_at + 1 : self.features_at + 2]).strip()
        if (total or self._has_total) and not is_finite(total):
            raise ValueError("the total after the features is missing or not a finite number")
        return features


class IdOrder:
    """Notices an id that comes back after others, as it does where two lists were joined."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()
        self._current = b""
        self._count = 0  # all ids below this were seen; they leave the set, to save memory

    def check(self, row: list[bytes], features_at: int) -> None:
        """Check a line whose id may differ from the last line's. Raises ValueError."""
        key = row[0].strip()
        if key == self._current:
            return
        # Kaldi's lines may come in any order, since the id and the rank together name each.
        rank = _KALDIS_RANK.match(row[features_at])
        entry = key + b" " + rank[1] if rank else key
        is_line_number = re.fullmatch(rb"0|[1-9]\d{0,17}", entry)
        if entry in self._seen or (is_line_number and int(entry) < self._count):
            raise ValueError(
                f"the id {key.decode()[:40]} comes back after others. If two lists of different "
                "sentences were joined, give each sentence an id of its own; if these are more "
                "hypotheses for the same sentence, give --merge"
            )
        self._seen.add(entry)
        self._current = key
        while (lowest := b"%d" % self._count) in self._seen:
            self._seen.remove(lowest)
            self._count += 1


def _field_count(row: list[bytes]) -> int:
    return len(row) - (row[-1].strip() == NAME_MARK)


def _kind_of_ids(first: list[bytes]) -> str:
    """Guess from the first line: an id with leading zeros is a name, unless it is all zeros.

    A negative number is a misplaced score. It counts as "numbers", so that the check refuses it.
    """
    is_numbered = re.fullmatch(rb"0+|[1-9]\d*|-\d[\d.e+-]*", first[0].strip())
    return "numbers" if is_numbered and first[-1].strip() != NAME_MARK else "names"


def _token_pattern(token: bytes) -> bytes:
    label, sign, value = token.rpartition(b"=")
    return re.escape(label + sign) + _PLAIN_NUMBER if is_number(value) else re.escape(token)


def _shape_change(first: Features, found: Features) -> str:
    before, now = dict(first.shape), dict(found.shape)
    for name in before | now:
        if before.get(name) != now.get(name):
            here, there = now.get(name, 0), before.get(name, 0)
            return f"the feature {name} has {here} values, but {there} on the first line"
    return "the features are in another order than on the first line"
