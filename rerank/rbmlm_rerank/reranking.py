"""Rerank a list, and say whether that helped."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rbmlm.arrays import Doubles, Longs
from rbmlm_rerank.counting import METRICS
from rbmlm_rerank.formats import SEPARATOR
from rbmlm_rerank.linear import model_scores
from rbmlm_rerank.mert import best_choice
from rbmlm_rerank.metrics import Judge
from rbmlm_rerank.nbest import NBestList
from rbmlm_rerank.weights import FeatureWeights


@dataclass(frozen=True)
class Comparison:
    """Corpus scores in percent, and a paired bootstrap of the change."""

    metric: str
    before: float
    after: float
    oracle: float
    interval: tuple[float, float]  # 95%, of after − before
    p_value: float  # the share of resamples in which reranking does not help

    def __str__(self) -> str:
        name = METRICS.get(self.metric, self.metric)
        return (
            f"{name}: before {self.before:.2f}, after {self.after:.2f}, oracle {self.oracle:.2f}; "
            f"change {self.after - self.before:+.2f} (95% interval {self.interval[0]:+.2f} to "
            f"{self.interval[1]:+.2f}), p = {self.p_value:.3f}"
        )


@dataclass(frozen=True)
class Ranking:
    """A list with new scores."""

    nbest: NBestList
    scores: Doubles  # for each hypothesis
    choice: Longs  # each sentence's best hypothesis; -1 for a missing id

    def best(self) -> list[str]:
        """Return one line of plain words for each id; an empty one for a missing id."""
        return [self.nbest.texts[pick] if pick >= 0 else "" for pick in self.choice]

    def sorted_lines(self) -> Iterator[bytes]:
        """Yield the list's lines, each sentence's best first, with their new totals."""
        at = self.nbest.features_at + 1
        for hypothesis in np.lexsort((-self.scores, self.nbest.owners)):
            fields = self.nbest.lines[hypothesis].rstrip(b"\r").split(SEPARATOR)
            fields[at : at + 1] = [
                b" %.6f" % self.scores[hypothesis] + b" " * (len(fields) > at + 1)
            ]
            yield SEPARATOR.join(fields) + b"\n"

    def compare(self, judge: Judge, *, samples: int = 1000, seed: int = 1) -> Comparison:
        """Compare with the decoder's own choice: each sentence's first hypothesis."""
        first = judge.first_choice()
        before, after = judge.bootstrap([first, self.choice], samples, seed)
        low, high = np.percentile(np.abs(after) - np.abs(before), [2.5, 97.5]).tolist()
        p_value = (1 + np.count_nonzero(after <= before)) / (1 + samples)
        scores = judge.score(first), judge.score(self.choice), judge.score(judge.oracle())
        return Comparison(judge.metric, *scores, (low, high), float(p_value))


def rerank(nbest: NBestList, weights: FeatureWeights) -> Ranking:
    """Score every hypothesis of `nbest` with `weights`, and return the ranking.

    Raises InputError if the list has a feature with no weight, lacks a weighted one, or is in
    subwords that were joined for tuning.
    """
    if weights.settings and weights.settings.subwords not in (None, "none"):
        nbest.check_joined("the weights were tuned on words")
    scores = model_scores(nbest, weights)
    return Ranking(nbest, scores, best_choice(nbest.starts, scores))
