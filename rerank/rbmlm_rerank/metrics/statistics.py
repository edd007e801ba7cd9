"""Corpus scores of any choice of hypotheses, from counts that are made once for each."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rbmlm.arrays import Doubles, Flags, Ints, Longs
from rbmlm_rerank.kernels.metrics import METRIC_CODES, qualities

_ORACLE_PASSES = 3


@dataclass(frozen=True)
class Statistics:
    """The sufficient statistics of one metric, for every hypothesis of a list.

    A *choice* is an array with one hypothesis for each sentence, in which -1 means empty output.
    A *quality* is a score in percent, negated for error rates so that higher is always better.
    """

    metric: str
    starts: Longs  # as in `NBestList`
    counts: Ints  # a row for each hypothesis, and then one for each sentence's empty output

    def select(self, sentences: Flags) -> "Statistics":
        """Return the statistics of the sentences whose flag is set."""
        sizes = np.diff(self.starts)
        counts = self.counts[np.concatenate([np.repeat(sentences, sizes), sentences])]
        return Statistics(self.metric, np.append(0, np.cumsum(sizes[sentences])), counts)

    def rows(self, choice: Longs) -> Longs:
        """Return the counts of a choice, [sentences, counts]."""
        empty_outputs = self.starts[-1] + np.arange(len(choice))
        return self.counts[np.where(choice < 0, empty_outputs, choice)].astype(np.int64)

    def qualities(self, sums: Longs | Doubles) -> Doubles:
        """Return the quality of each row of summed counts."""
        scores = np.empty(len(sums))
        qualities(METRIC_CODES[self.metric], sums, scores)
        return scores

    def quality(self, choice: Longs) -> float:
        """Return the quality of a choice."""
        return float(self.qualities(self.rows(choice).sum(axis=0, keepdims=True))[0])

    def score(self, choice: Longs) -> float:
        """Return the corpus score of a choice, in percent."""
        return abs(self.quality(choice))

    def first_choice(self) -> Longs:
        """Return the decoder's own choice: each sentence's first hypothesis."""
        return np.where(np.diff(self.starts) > 0, self.starts[:-1], -1)

    def oracle(self) -> Longs:
        """Return nearly the best possible choice, by improving one sentence at a time."""
        choice = self.first_choice()
        sums = self.rows(choice).sum(axis=0)
        for sentence in np.tile(np.flatnonzero(choice >= 0), _ORACLE_PASSES):
            start, end = self.starts[sentence : sentence + 2]
            options = sums - self.counts[choice[sentence]] + self.counts[start:end]
            best = self.qualities(options).argmax()
            choice[sentence], sums = start + best, options[best]
        return choice

    def bootstrap(self, choices: Sequence[Longs], samples: int = 1000, seed: int = 1) -> Doubles:
        """Return each choice's quality on the same resampled sentences, [choices, samples]."""
        generator, size = np.random.default_rng(seed), len(self.starts) - 1
        rows = np.stack([self.rows(choice) for choice in choices])
        sums = [
            np.bincount(generator.integers(size, size=size), minlength=size) @ rows
            for _ in range(samples)
        ]
        return self.qualities(np.concatenate(sums)).reshape(samples, len(choices)).T
