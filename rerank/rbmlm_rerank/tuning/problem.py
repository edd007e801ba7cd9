"""What a tuner sees: a matrix of features, and the metric's counts."""

from dataclasses import dataclass

import numpy as np

from rbmlm.arrays import Doubles, Flags, Longs
from rbmlm_rerank.metrics.statistics import Statistics
from rbmlm_rerank.weights.linear import best_choice


@dataclass(frozen=True)
class TuningProblem:
    """Hypotheses score weights @ features + offsets. A tuner seeks the best weights of length 1."""

    statistics: Statistics
    features: Doubles  # [tuned weights, hypotheses], each row with a standard deviation of 1
    offsets: Doubles  # [hypotheses]: what the weights that are not tuned add
    start: Doubles  # the weights to start from, and to regularise toward

    def project(self, vector: Doubles) -> Doubles:
        """Return vector @ features. With `@`, the rounding would depend on BLAS's threads."""
        projected: Doubles = np.einsum("f,fh->h", vector, self.features)
        return projected

    def select(self, sentences: Flags) -> "TuningProblem":
        """Return the problem of the sentences whose flag is set."""
        kept = np.repeat(sentences, np.diff(self.statistics.starts))
        features, offsets = np.ascontiguousarray(self.features[:, kept]), self.offsets[kept]
        return TuningProblem(self.statistics.select(sentences), features, offsets, self.start)

    def choice(self, weights: Doubles) -> Longs:
        """Return each sentence's best hypothesis under these weights."""
        return best_choice(self.statistics.starts, self.project(weights) + self.offsets)

    def quality(self, weights: Doubles) -> float:
        """Return the corpus score that these weights give, negated if lower is better."""
        return self.statistics.quality(self.choice(weights))


def unit(vector: Doubles) -> Doubles:
    """Scale a vector to length 1, unless it is zero."""
    return vector / (float(np.linalg.norm(vector)) or 1.0)
