"""Rank any number of records by their scores, exactly, in constant memory.

A file of scores holds a float32 log perplexity for each record. Lower is better.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rbmlm.arrays import Flags, Floats

BROKEN = math.inf  # the score of a record that was skipped. One with no text has NaN.

_HALF = 16  # bits
_LOWER_HALF = np.uint32((1 << _HALF) - 1)
_SIGN = np.uint32(1 << 31)
_RUN_SCORES = 1 << 16


@dataclass(frozen=True)
class Cut:
    """Keeps the scores from `low` to `high`. Of those equal to `high`, only the first `ties`."""

    low: float = -math.inf
    high: float = float(np.finfo(np.float32).max)
    ties: float = math.inf

    def apply(self, scores: Floats) -> tuple[Flags, "Cut"]:
        """Return which records are kept, and the cut for those after them."""
        high = np.float32(self.high)
        ties = scores == high
        kept = (scores < high) | (ties & (np.cumsum(ties) <= self.ties))
        rest = dataclasses.replace(self, ties=self.ties - int(ties.sum()))
        return kept & (scores >= np.float32(self.low)), rest


class Selection:
    """The scores in some files, one after the other."""

    def __init__(self, files: Sequence[Path]) -> None:
        self._files = files

    def runs(self) -> Iterator[Floats]:
        """Yield all the scores."""
        for path in self._files:
            with open(path, "rb") as file:
                while content := file.read(4 * _RUN_SCORES):
                    yield np.frombuffer(content, np.float32)

    def count(self, test: Callable[[Floats], Flags]) -> int:
        """Return how many scores pass a test."""
        return sum(int(test(scores).sum()) for scores in self.runs())

    def best(self, count: int, limits: Cut) -> Cut:
        """Return the cut that keeps at most `count` records within the limits: the lowest."""

        def keys() -> Iterator[NDArray[np.uint32]]:
            """Yield unsigned numbers that sort as the scores do. Adding 0 removes −0."""
            for scores in self.runs():
                bits = (scores[limits.apply(scores)[0]] + np.float32(0)).view(np.uint32)
                yield np.where(bits & _SIGN, ~bits, bits | _SIGN)

        if not (upper := _nth_digit((each >> np.uint32(_HALF) for each in keys()), count)):
            return limits
        same = (each[each >> _HALF == upper[0]] & _LOWER_HALF for each in keys())
        lower, ties = _nth_digit(same, upper[1]) or (0, 0)
        key = np.uint32(upper[0] << _HALF | lower)
        return Cut(limits.low, float((key ^ _SIGN if key & _SIGN else ~key).view(np.float32)), ties)

    def cuts(self, cut: Cut) -> Iterator[Cut]:
        """Yield the cut as it stands at the start of each file."""
        for path in self._files:
            yield cut
            for scores in Selection([path]).runs():
                cut = cut.apply(scores)[1]


def _nth_digit(runs: Iterable[NDArray[np.uint32]], count: int) -> tuple[int, int] | None:
    """Return the `count`th lowest digit, if any, and how many equal to it that includes."""
    counts = np.zeros(1 << _HALF, np.int64)
    for digits in runs:
        counts += np.bincount(digits, minlength=len(counts))
    at_most = np.cumsum(counts)
    if at_most[-1] < count:
        return None
    digit = int(np.searchsorted(at_most, count))
    return digit, count - int(at_most[digit] - counts[digit])
