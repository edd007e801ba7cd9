"""Tune for the expected score, under a softmax over each sentence's hypotheses.

That is smooth in the weights, so L-BFGS finds its maximum with no restarts and no seed.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize

from rbmlm.arrays import Doubles
from rbmlm_rerank.tuning.problem import TuningProblem, unit

# Strengths of the L2 penalty on the distance from the start, in points of the metric for one
# sentence. The strongest is first.
_PENALTIES = (300.0, 30.0, 3.0)
_MAX_ITERATIONS = 300
_EPSILON = 1e-3  # the step in a summed count, for the metric's numerical derivative


class Expectation:
    """The metric of the expected counts, as a function of the weights.

    Scores are weights @ features + |weights| × offsets. So the weights' length changes no ranking,
    and acts as the softmax's inverse temperature.
    """

    def __init__(self, problem: TuningProblem) -> None:
        statistics, choice = problem.statistics, problem.statistics.first_choice()
        self._problem, self._firsts = problem, choice[choice >= 0]
        self._sizes = np.diff(statistics.starts)[choice >= 0]
        self._counts = statistics.counts[: statistics.starts[-1]].T.astype(np.float64, order="C")
        self._of_missing = statistics.rows(choice)[choice < 0].sum(axis=0)

    def _by_sentence(self, reduction: np.ufunc, values: Doubles) -> Doubles:
        """Reduce each sentence's values, and repeat the result for each of its hypotheses."""
        return np.repeat(reduction.reduceat(values, self._firsts), self._sizes)

    def quality(self, weights: Doubles) -> tuple[float, Doubles]:
        """Return the expected quality, and its gradient."""
        problem, offsets = self._problem, self._problem.offsets
        scores = problem.project(weights) + np.linalg.norm(weights) * offsets
        posteriors = np.exp(scores - self._by_sentence(np.maximum, scores))
        posteriors /= self._by_sentence(np.add, posteriors)
        sums = np.einsum("sh,h->s", self._counts, posteriors) + self._of_missing
        steps = np.diag(np.minimum(_EPSILON, sums / 2))
        values = problem.statistics.qualities(np.vstack([sums, sums + steps, sums - steps]))
        slopes = np.subtract(*np.split(values[1:], 2)) / (2 * steps.diagonal() + 1e-300)
        gains = np.einsum("s,sh->h", slopes, self._counts)
        by_score = posteriors * (gains - self._by_sentence(np.add, posteriors * gains))
        gradient = np.einsum("fh,h->f", problem.features, by_score)
        return float(values[0]), gradient + np.einsum("h,h", offsets, by_score) * unit(weights)


class ExpectedTuner:
    """Maximises the expected score, with an L2 penalty on the distance from the start."""

    def __init__(self, advance: Callable[[], object]) -> None:
        self._advance = advance

    def fit(self, problem: TuningProblem, strength: int) -> tuple[Doubles, float | None]:
        """Return the weights for one strength of regularisation. There is no best restart."""
        return self.fit_fold(problem, [_PENALTIES[strength]])[0], None

    def fit_fold(
        self, problem: TuningProblem, penalties: Sequence[float] = _PENALTIES
    ) -> list[Doubles]:
        """Return the weights for each penalty. Each search begins where the one before ended."""
        if not len(start := problem.start):
            return [start] * len(penalties)
        expectation, centre = Expectation(problem), start / (problem.project(start).std() or 1.0)
        sentences = np.count_nonzero(np.diff(problem.statistics.starts))

        def loss(weights: Doubles, penalty: float) -> tuple[float, Doubles]:
            quality, gradient = expectation.quality(weights)
            self._advance()
            away = weights - centre
            return penalty / 2 * float(away @ away) - quality, penalty * away - gradient

        path, options = [centre], {"maxiter": _MAX_ITERATIONS}
        for penalty in penalties:
            scaled = (penalty / sentences,)
            found = minimize(loss, path[-1], scaled, jac=True, method="L-BFGS-B", options=options)
            path.append(found.x)
        return list(map(unit, path[1:]))
