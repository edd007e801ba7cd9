"""Report what a filter kept, in words and as a histogram."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rbmlm.api.documents import MAX_LOG_PERPLEXITY
from rbmlm.files import PathLike
from rbmlm.plotting import new_figure, save_figure
from rbmlm.text.lines import printable
from rbmlm_filtering.examples import find_examples
from rbmlm_filtering.selection import BITS, BROKEN, GROUP, LOG_PERPLEXITY, Cut, Selection, has_text
from rbmlm_filtering.shards import Filter, Shard

_PERCENTILES = (10, 25, 50, 75, 90)
_BINS = 80
_PANELS_ACROSS = 3


class Summary:
    """What a cut did to each group of a finished run."""

    def __init__(self, job: Filter, shards: Sequence[Shard], cut: Cut) -> None:
        self._job, self._shards, self._cut = job, shards, cut
        self._names = list(map(printable, job.scorers[0].groups)) or [""]
        self._selection = selection = Selection([x.scores for x in shards], len(self._names))
        self._scored, self._kept = selection.count(has_text), np.zeros(selection.groups, np.int64)
        for rows, kept in selection.judged(cut):
            self._kept += np.bincount(rows[GROUP][kept], minlength=selection.groups)
        self._groups = np.flatnonzero(self._scored).tolist()

    def _label(self, measure: str) -> str:
        if measure == BITS:
            return "bits for each new character"
        if not self._job.gives_probabilities:
            return "score for each word"
        return "perplexity" + " ratio" * any(each.is_against for each in self._job.scorers)

    def _shown(self, measure: str, score: float) -> float:
        if measure == BITS:
            return score
        return math.exp(min(score, MAX_LOG_PERPLEXITY)) if self._job.gives_probabilities else -score

    def _percentiles(self, measure: str, percents: Sequence[float]) -> list[list[float]]:
        """Return each group's scores at some percentiles."""
        ranks = np.ceil(np.outer(percents, self._scored) / 100)
        return list(self._selection.nth_lowest(measure, ranks)[0].T.tolist())

    def _edges(self, measure: str, group: int) -> list[float]:
        low, high = (
            (-math.inf, self._cut.max_bits) if measure == BITS else self._cut.log_perplexities
        )
        if measure == self._cut.measure and self._cut.highest:
            high = self._cut.highest[group]
        return list(filter(math.isfinite, (low, high)))

    def lines(self, measures: Sequence[str], examples: int = 0) -> Iterator[str]:
        """Yield the counts; and for each group, percentiles from the best on, and some examples."""
        counts = f"kept {self._kept.sum():,} of {self._scored.sum():,} records"
        if empty := self._selection.count(lambda rows: np.isnan(rows[BITS])).sum():
            counts += f"; dropped {empty:,} more with no text"
        if broken := self._selection.count(lambda rows: rows[BITS] == BROKEN).sum():
            counts += f"; skipped {broken:,} that could not be read"
        yield counts
        percentiles = {measure: self._percentiles(measure, _PERCENTILES) for measure in measures}
        found = examples and find_examples(
            self._job.reader, self._shards, self._selection, self._cut, examples
        )
        for group in self._groups:
            if name := self._names[group]:
                yield f"{name}: kept {self._kept[group]:,} of {self._scored[group]:,} records"
            indent = "  " * bool(name)
            for measure, scores in percentiles.items():
                pairs = zip(_PERCENTILES, scores[group], strict=True)
                values = ", ".join(f"{x}% {self._shown(measure, score):.5g}" for x, score in pairs)
                edges = (f"{self._shown(measure, x):.6g}" for x in self._edges(measure, group))
                cuts = " and ".join(edges)
                yield f"{indent}{self._label(measure)}: {values}{f'; cut at {cuts}' * bool(cuts)}"
            for kind, own in found[group].items() if found else ():
                yield f"{indent}{kind}:"
                for score, text in own:
                    yield f"{indent}  {self._shown(self._cut.measure, score):.4g}  {text}"

    def draw(self, path: PathLike) -> None:
        """Draw each group's histogram and cut. The outer bars also hold all that lies beyond."""
        measure, groups = self._cut.measure, self._groups or [0]
        is_logarithmic = measure == LOG_PERPLEXITY and self._job.gives_probabilities
        # Junk has bits without bound, and would squeeze all else into one bar.
        ends = self._percentiles(measure, (0.1, 97 if measure == BITS else 99.9))
        across = min(len(groups), _PANELS_ACROSS)
        down = math.ceil(len(groups) / across)
        figure = new_figure(6 * across, 4 * down)
        for number, group in enumerate(groups, 1):
            axes = figure.add_subplot(down, across, number)
            self._draw_group(axes, group, ends[group] if self._groups else [0.0])
            axes.set(xlabel=self._label(measure), xscale="log" if is_logarithmic else "linear")
            axes.set_title(self._names[group], parse_math=False)
        save_figure(figure, path)

    def _draw_group(self, axes: Any, group: int, ends: list[float]) -> None:
        measure = self._cut.measure
        cuts = self._edges(measure, group)
        low, high = min(ends + cuts) - 0.01, max(ends + cuts) + 0.01
        edges, counts = np.linspace(low, high, _BINS + 1), np.zeros((2, _BINS))
        for rows, kept in self._selection.judged(self._cut):
            for row, chosen in zip(counts, (has_text(rows), kept), strict=True):
                scores = rows[measure][chosen & (rows[GROUP] == group)].astype(np.float64)
                row += np.histogram(scores.clip(low, high), edges)[0]
        shown = [self._shown(measure, each) for each in edges]
        for row, label, color in zip(counts, ("dropped", "kept"), ("0.75", "C0"), strict=True):
            axes.stairs(row, shown, fill=True, label=label, color=color)
        for edge in (self._shown(measure, each) for each in cuts):
            axes.axvline(edge, color="C3", label=f"cut at {edge:.4g}")
        axes.set_ylabel("records")
        axes.legend()
