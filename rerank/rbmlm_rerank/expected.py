"""Tune for the expected score: each sentence's hypotheses count by a softmax of their scores.

That is smooth in the weights, so L-BFGS finds its maximum with no restarts and no seed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from rbmlm.arrays import Doubles
from rbmlm_rerank.linear import unit
from rbmlm_rerank.metrics import Judge
from rbmlm_rerank.progress import Progress

_MAX_ITERATIONS = 300
_NUDGE = 1e-3  # of a summed statistic, to find the metric's slope


@dataclass
class Expectation:
    """Scores are weights @ features + |weights| × offsets, so the length only sharpens them."""

    judge: Judge
    features: Doubles  # [weights, hypotheses]
    offsets: Doubles

    def __post_init__(self) -> None:
        nbest, choice = self.judge.nbest, self.judge.first_choice()
        self._firsts = choice[choice >= 0]
        self._sizes = np.diff(nbest.starts)[choice >= 0]
        self._statistics = self.judge.statistics[: len(nbest.texts)].T.astype(np.float64, order="C")
        self._of_missing = self.judge.rows(choice)[choice < 0].sum(axis=0)

    def _by_sentence(self, reduction: np.ufunc, values: Doubles) -> Doubles:
        return np.repeat(reduction.reduceat(values, self._firsts), self._sizes)

    def quality(self, weights: Doubles) -> tuple[float, Doubles]:
        """Return the metric of the expected statistics, and its gradient."""
        # `@` would start threads, and the result would depend on their number.
        scores = np.einsum("f,fh->h", weights, self.features)
        scores += np.linalg.norm(weights) * self.offsets
        shares = np.exp(scores - self._by_sentence(np.maximum, scores))
        shares /= self._by_sentence(np.add, shares)
        sums = np.einsum("sh,h->s", self._statistics, shares) + self._of_missing
        nudges = np.diag(np.minimum(_NUDGE, sums / 2))
        values = self.judge.qualities(np.vstack([sums, sums + nudges, sums - nudges]))
        slopes = np.subtract(*np.split(values[1:], 2)) / (2 * nudges.diagonal() + 1e-300)
        gains = np.einsum("s,sh->h", slopes, self._statistics)
        by_score = shares * (gains - self._by_sentence(np.add, shares * gains))
        gradient = np.einsum("fh,h->f", self.features, by_score)
        return float(values[0]), gradient + np.einsum("h,h", self.offsets, by_score) * unit(weights)

    def maximize(self, start: Doubles, pulls: Sequence[float], progress: Progress) -> list[Doubles]:
        """Return the best weights, with length 1, under each pull toward `start`.

        A pull is the strength of an L2 penalty, in points of the metric for one sentence. Each
        search goes on from the one before, so give the strongest first.
        """
        if not len(start):
            return [start] * len(pulls)
        centre = start / (np.einsum("f,fh->h", start, self.features).std() or 1.0)

        def loss(weights: Doubles, pull: float) -> tuple[float, Doubles]:
            quality, gradient = self.quality(weights)
            progress.advance(f"expected score {abs(quality):.2f}")
            away = weights - centre
            return pull / 2 * float(away @ away) - quality, pull * away - gradient

        path, options = [centre], {"maxiter": _MAX_ITERATIONS}
        for pull in pulls:
            scaled = (pull / len(self._firsts),)
            found = minimize(loss, path[-1], scaled, jac=True, method="L-BFGS-B", options=options)
            path.append(found.x)
        return list(map(unit, path[1:]))
