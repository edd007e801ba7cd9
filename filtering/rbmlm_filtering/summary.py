"""Report what a filter kept, in words and as a histogram."""

import math

import numpy as np

from rbmlm.api.documents import MAX_LOG_PERPLEXITY
from rbmlm.files import PathLike
from rbmlm.plotting import new_figure, save_figure
from rbmlm_filtering.selection import BROKEN, Cut, Selection

_PERCENTILES = (10, 25, 50, 75, 90)
_BINS = 80


def scored_count(selection: Selection) -> int:
    """Return the number of records that have text."""
    return selection.count(np.isfinite)


class Summary:
    """`measure` is "perplexity" or "perplexity ratio"; or None, if scores are no probabilities."""

    def __init__(self, selection: Selection, cut: Cut, measure: str | None) -> None:
        self._selection, self._cut, self._measure = selection, cut, measure
        self._scored, self._kept = scored_count(selection), 0
        for scores in selection.runs():
            kept, cut = cut.apply(scores)
            self._kept += int(kept.sum())
        self._label = measure or "score for each word"
        self._edges = [each for each in (cut.low, cut.high) if each not in (Cut.low, Cut.high)]

    def _percentile(self, percent: float) -> float:
        return self._selection.best(max(1, math.ceil(percent * self._scored / 100)), Cut()).high

    def _shown(self, score: float) -> float:
        return math.exp(min(score, MAX_LOG_PERPLEXITY)) if self._measure else -score

    def lines(self) -> list[str]:
        """Return the counts, and the percentiles from the best record on."""
        counts = f"kept {self._kept:,} of {self._scored:,} records"
        if empty := self._selection.count(np.isnan):
            counts += f"; dropped {empty:,} more with no text"
        if broken := self._selection.count(lambda scores: scores == BROKEN):
            counts += f"; skipped {broken:,} that could not be read"
        if not self._scored:
            return [counts]
        values = (f"{each}% {self._shown(self._percentile(each)):.5g}" for each in _PERCENTILES)
        cuts = " and ".join(f"{self._shown(each):.6g}" for each in self._edges)
        return [counts, f"{self._label}: {', '.join(values)}{f'; cut at {cuts}' * bool(cuts)}"]

    def draw(self, path: PathLike) -> None:
        """Draw the histogram and the cut. The outer bars also hold all that lies beyond them."""
        ends = [self._percentile(0.1), self._percentile(99.9)] if self._scored else [0.0]
        low, high = min(ends + self._edges) - 0.01, max(ends + self._edges) + 0.01
        edges, counts, cut = np.linspace(low, high, _BINS + 1), np.zeros((2, _BINS)), self._cut
        for scores in self._selection.runs():
            kept, cut = cut.apply(scores)
            for row, chosen in zip(counts, (np.isfinite(scores), kept), strict=True):
                row += np.histogram(scores[chosen].astype(np.float64).clip(low, high), edges)[0]
        axes = (figure := new_figure(6, 4)).subplots()
        for row, label, color in zip(counts, ("dropped", "kept"), ("0.75", "C0"), strict=True):
            axes.stairs(row, list(map(self._shown, edges)), fill=True, label=label, color=color)
        for edge in map(self._shown, self._edges):
            axes.axvline(edge, color="C3", label=f"cut at {edge:.4g}")
        axes.set(xlabel=self._label, ylabel="records", xscale="log" if self._measure else "linear")
        axes.legend()
        save_figure(figure, path)
