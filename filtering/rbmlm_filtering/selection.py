"""Rank any number of records by their scores, exactly, in constant memory.

A file of scores holds a `ROW` for each record. Lower is better, and each group has its own cut.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rbmlm.arrays import Flags, Floats, Longs

BITS, LOG_PERPLEXITY, GROUP = "bits", "log_perplexity", "group"
ROW = np.dtype([(BITS, np.float32), (LOG_PERPLEXITY, np.float32), (GROUP, np.int32)])
BROKEN = math.inf  # the scores of a record that was skipped. One with no text has NaN.
Rows: TypeAlias = NDArray[np.void]
_SIGN = np.uint32(1 << 31)
_DIGIT_BITS, _DIGITS = 8, 256
_RUN_ROWS = 1 << 16


def has_text(rows: Rows) -> Flags:
    """Say which records have scores."""
    return np.asarray(np.isfinite(rows[BITS]))


@dataclass(frozen=True)
class Cut:
    """Keeps the records within some limits; and of those, perhaps only each group's best."""

    measure: str = BITS  # by which records are ranked
    max_bits: float = math.inf
    log_perplexities: tuple[float, float] = (-math.inf, math.inf)
    highest: tuple[float, ...] = ()  # each group's worst score that is kept
    ties: tuple[int, ...] = ()  # how many of each group's records with that score are kept

    def within_limits(self, rows: Rows) -> Flags:
        """Say which records have text, and are within the limits."""
        low, high, max_bits = map(np.float32, (*self.log_perplexities, self.max_bits))
        logs = rows[LOG_PERPLEXITY]
        within: Flags = (rows[BITS] <= max_bits) & (low <= logs) & (logs <= high)
        return has_text(rows) & within

    def apply(self, rows: Rows) -> tuple[Flags, "Cut"]:
        """Return which records are kept, and the cut for those after them."""
        kept = self.within_limits(rows)
        if not self.highest:
            return kept, self
        highest, left = np.array(self.highest, np.float32)[rows[GROUP]], list(self.ties)
        ties = np.flatnonzero(kept & (rows[self.measure] == highest))
        kept &= rows[self.measure] < highest
        for group in np.unique(groups := rows[GROUP][ties]):
            kept[own := ties[groups == group][: left[group]]] = True
            left[group] -= len(own)
        return kept, dataclasses.replace(self, ties=tuple(left))


class Selection:
    """The scores in some files, one after the other."""

    def __init__(self, files: Sequence[Path], groups: int = 1) -> None:
        self._files, self.groups = files, groups

    def runs(self) -> Iterator[Rows]:
        """Yield all the rows."""
        for path in self._files:
            with open(path, "rb") as file:
                while content := file.read(ROW.itemsize * _RUN_ROWS):
                    yield np.frombuffer(content, ROW)

    def judged(self, cut: Cut) -> Iterator[tuple[Rows, Flags]]:
        """Yield all the rows, and which of them are kept."""
        for rows in self.runs():
            kept, cut = cut.apply(rows)
            yield rows, kept

    def count(self, test: Callable[[Rows], Flags]) -> Longs:
        """Return how many rows of each group pass a test."""
        counts = (np.bincount(x[GROUP][test(x)], minlength=self.groups) for x in self.runs())
        return sum(counts, np.zeros(self.groups, np.int64))

    def best(self, share: float, limits: Cut) -> Cut:
        """Return the cut that keeps the best share of each group's records, within the limits."""
        wanted = np.rint(share * self.count(has_text)).clip(min=1).astype(np.int64)
        counts = np.minimum(wanted, self.count(limits.within_limits))
        (scores,), (ties,) = self.nth_lowest(limits.measure, [counts], limits.within_limits)
        highest = np.where(counts, scores, -math.inf).tolist()
        return dataclasses.replace(limits, highest=tuple(highest), ties=tuple(ties.tolist()))

    def nth_lowest(
        self, measure: str, ranks: ArrayLike, test: Callable[[Rows], Flags] = has_text
    ) -> tuple[Floats, Longs]:
        """Find the scores at some ranks [any number, groups], among the rows that pass a test.

        Ranks count from 1. Also return each one's rank among its equals. This is a radix
        selection, which reads the files once for each digit.
        """
        left = np.array(ranks, np.int64)
        keys = np.zeros_like(left)
        for shift in range(32 - _DIGIT_BITS, -1, -_DIGIT_BITS):
            counts = np.zeros((len(left), self.groups * _DIGITS), np.int64)
            for rows in self.runs():
                starts = _sort_keys(rows[measure][passed := test(rows)]) >> shift
                groups, earlier = rows[GROUP][passed], starts >> _DIGIT_BITS
                for own, found in zip(counts, keys, strict=True):
                    same = np.flatnonzero(earlier == found.take(groups))
                    own += np.bincount(
                        groups[same] * _DIGITS + starts[same] % _DIGITS, None, len(own)
                    )
            counts = counts.reshape(*left.shape, _DIGITS)
            are_lower = counts.cumsum(axis=2) < left[..., None]
            keys = keys * _DIGITS + are_lower.sum(axis=2)
            left -= (counts * are_lower).sum(axis=2)
        bits = keys.astype(np.uint32)
        return np.where(bits & _SIGN, bits ^ _SIGN, ~bits).view(np.float32), left

    def cuts(self, cut: Cut) -> Iterator[Cut]:
        """Yield the cut as it stands at the start of each file."""
        for path in self._files:
            yield cut
            for rows in Selection([path]).runs():
                cut = cut.apply(rows)[1]


def _sort_keys(scores: NDArray[Any]) -> NDArray[np.uint32]:
    """Return unsigned numbers that sort as the scores do. Adding 0 removes −0."""
    bits = (scores + np.float32(0)).view(np.uint32)
    return np.asarray(np.where(bits & _SIGN, ~bits, bits | _SIGN))
