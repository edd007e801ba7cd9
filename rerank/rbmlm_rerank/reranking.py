"""Rerank a list, and say whether that helped."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rbmlm.arrays import Doubles, Longs
from rbmlm_rerank.lists.formats import SEPARATOR
from rbmlm_rerank.lists.nbest import NBestList, check_joined
from rbmlm_rerank.metrics.counting import METRICS
from rbmlm_rerank.metrics.judge import Judge
from rbmlm_rerank.weights.feature_weights import FeatureWeights
from rbmlm_rerank.weights.linear import best_choice, model_scores
from rbmlm_rerank.weights.migration import migrated


@dataclass(frozen=True)
class Comparison:
    """What reranking changed, with a paired bootstrap. `str` gives a line for people.

    Attributes:
        metric: "bleu", "chrf", "wer" or "cer".
        before: The corpus score of the decoder's own choice, in percent.
        after: The score after reranking.
        oracle: Nearly the best score that any choice from the list would get.
        interval: The 95% confidence interval of `after - before`.
        p_value: The share of bootstrap samples in which reranking does not help.
    """

    metric: str
    before: float
    after: float
    oracle: float
    interval: tuple[float, float]
    p_value: float

    def __str__(self) -> str:
        name = METRICS[self.metric]
        return (
            f"{name}: before {self.before:.2f}, after {self.after:.2f}, oracle {self.oracle:.2f}; "
            f"change {self.after - self.before:+.2f} (95% interval {self.interval[0]:+.2f} to "
            f"{self.interval[1]:+.2f}), p = {self.p_value:.3f}"
        )


@dataclass(frozen=True)
class Ranking:
    """A list with new scores, as `rerank` returns it.

    Attributes:
        nbest: The list.
        scores: The new score of each hypothesis.
        choice: For each sentence, the index of its best hypothesis in `nbest.texts`; -1 if its
            id is missing.
    """

    nbest: NBestList
    scores: Doubles
    choice: Longs

    def best(self) -> list[str]:
        """Return the best hypotheses.

        Returns:
            Plain words for each sentence; an empty string if its id is missing.
        """
        return [self.nbest.texts[pick] if pick >= 0 else "" for pick in self.choice]

    def sorted_lines(self) -> Iterator[bytes]:
        """Write the list out again, with each sentence's best hypothesis first.

        Yields:
            Each line in Moses' format and UTF-8, with its new total and a line feed.
        """
        at = self.nbest.features_at + 1
        for hypothesis in np.lexsort((-self.scores, self.nbest.owners)):
            fields = self.nbest.lines[hypothesis].rstrip(b"\r").split(SEPARATOR)
            fields[at : at + 1] = [
                b" %.6f" % self.scores[hypothesis] + b" " * (len(fields) > at + 1)
            ]
            yield SEPARATOR.join(fields) + b"\n"

    def compare(self, judge: Judge, *, samples: int = 1000, seed: int = 1) -> Comparison:
        """Compare with the decoder's own choice, which is each sentence's first hypothesis.

        Args:
            judge: The same list, with its references and metric.
            samples: The number of bootstrap samples.
            seed: The bootstrap's seed.

        Returns:
            The scores before and after, and the significance of the change.
        """
        statistics, first = judge.statistics, judge.statistics.first_choice()
        before, after = statistics.bootstrap([first, self.choice], samples, seed)
        low, high = np.percentile(np.abs(after) - np.abs(before), [2.5, 97.5]).tolist()
        p_value = (1 + np.count_nonzero(after <= before)) / (1 + samples)
        old, new, oracle = map(statistics.score, (first, self.choice, statistics.oracle()))
        return Comparison(judge.metric, old, new, oracle, (low, high), float(p_value))


def rerank(nbest: NBestList, weights: FeatureWeights) -> Ranking:
    """Score every hypothesis of a list as a weighted sum of its features.

    Args:
        nbest: The list.
        weights: From `tune`, from a file, or your own.

    Returns:
        The new scores, and each sentence's best hypothesis.

    Raises:
        InputError: If the list has a feature with no weight, lacks a weighted one, or is in
            subwords that were joined for tuning.
    """
    if weights.settings and weights.settings.subwords not in (None, "none"):
        check_joined(nbest, "the weights were tuned on words")
    scores = model_scores(nbest, migrated(weights, nbest))
    return Ranking(nbest, scores, best_choice(nbest.starts, scores))
