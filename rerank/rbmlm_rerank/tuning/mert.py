"""Minimum error rate training (Och, 2003), regularised by averaging and shrinking."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from rbmlm.arrays import Doubles
from rbmlm_rerank.kernels.metrics import METRIC_CODES
from rbmlm_rerank.kernels.search import best_step, find_changes
from rbmlm_rerank.metrics.statistics import Statistics
from rbmlm_rerank.tuning.problem import TuningProblem, unit

# How far to go from the start toward MERT's weights, the most regularised first.
_INTERPOLATIONS = (0.25, 0.5, 1.0)
_MAX_SWEEPS = 30
_TOLERANCE = 1e-6
_NEAR_RADIUS = 0.25  # the distance from a good result at which a later restart begins
_REFINING_RADIUS, _REFINING_DECAY = 0.15, 0.2
_REFINING_BATCH = 2  # fixed, so that the result does not depend on the number of threads

Result = tuple[float, Doubles]  # a quality, and the weights that reach it


def line_search(statistics: Statistics, scores: Doubles, slopes: Doubles) -> tuple[float, float]:
    """Return the step that gives scores + step × slopes the best quality, and that quality."""
    size, metric = len(scores), METRIC_CODES[statistics.metric]
    leftmost, steps = np.empty(len(statistics.starts) - 1, np.int64), np.empty(size)
    swaps, rivals = np.empty((size, 2), np.int32), np.empty(size, np.int32)
    changes = find_changes(statistics.starts, scores, slopes, leftmost, steps, swaps, rivals)
    if not changes:
        return 0.0, statistics.quality(leftmost)
    sums = statistics.rows(leftmost).sum(axis=0)
    return best_step(metric, statistics.counts, sums, steps, swaps, np.argsort(steps[:changes]))


def _hill_climb(problem: TuningProblem, weights: Doubles, generator: np.random.Generator) -> Result:
    """Search along each axis and as many random directions, until none helps."""
    size = len(weights)
    best = problem.quality(weights), weights
    for _ in range(_MAX_SWEEPS):
        reached, weights = best
        scores = problem.project(weights) + problem.offsets
        random = generator.standard_normal((size, size)) / size**0.5
        for number in generator.permutation(2 * size):
            direction = np.eye(size)[number] if number < size else random[number - size]
            slopes = problem.features[number] if number < size else problem.project(direction)
            step, value = line_search(problem.statistics, scores, slopes)
            if value > reached + _TOLERANCE:
                reached, weights = value, weights + step * direction
                scores += step * slopes
        weights = unit(weights)
        if (value := problem.quality(weights)) <= best[0] + _TOLERANCE:
            break
        best = value, weights
    return best


@dataclass
class MertTuner:
    """Averages the best of several restarts, and shrinks the result toward the start."""

    restarts: int
    average: int  # how many of the best restarts are averaged
    seed: int
    threads: int
    advance: Callable[[], object]  # is called after each search

    def fit_fold(self, problem: TuningProblem) -> list[Doubles]:
        """Return the weights for each strength of regularisation, from half as many restarts."""
        found = self._search(problem, (self.restarts + 1) // 2, threads=1, refine=False)
        return _shrunk_means(found[: (self.average + 1) // 2], problem.start)

    def fit(self, problem: TuningProblem, strength: int) -> tuple[Doubles, float | None]:
        """Return the weights for one strength, and the score of the best restart."""
        found = self._search(problem, self.restarts, self.threads, refine=True)
        return _shrunk_means(found[: self.average], problem.start)[strength], abs(found[0][0])

    def _search(
        self, problem: TuningProblem, count: int, threads: int, refine: bool
    ) -> list[Result]:
        """Return the results of `count` restarts, best first.

        Half of them begin far from the start, and the others near the best of those. With
        `refine`, more searches begin ever closer to the winner and can replace only it, so that
        the rest stay varied enough to average.
        """

        def restart(number: int, centre: Doubles, radius: float) -> Result:
            generator = np.random.default_rng((self.seed, number))
            shift = unit(generator.standard_normal(len(centre))) * radius * (number > 0)
            result = _hill_climb(problem, unit(centre + shift), generator)
            self.advance()
            return result

        half = (count + 1) // 2
        with ThreadPoolExecutor(threads) as pool:
            found = list(pool.map(lambda number: restart(number, problem.start, 1.0), range(half)))
            found.sort(key=lambda result: -result[0])
            leaders = [weights for _, weights in found[: (half + 2) // 3]]
            found += pool.map(
                lambda n: restart(n, leaders[n % len(leaders)], _NEAR_RADIUS), range(half, count)
            )
            found.sort(key=lambda result: -result[0])
            batches = range(count, 2 * count - _REFINING_BATCH + 1, _REFINING_BATCH)
            for first in batches if refine else ():
                radius = _REFINING_RADIUS * _REFINING_DECAY ** ((first - count) / count)
                near_best = functools.partial(restart, centre=found[0][1], radius=radius)
                tries = [found[0], *pool.map(near_best, range(first, first + _REFINING_BATCH))]
                found[0] = max(tries, key=lambda result: result[0])
        return found


def _shrunk_means(results: list[Result], start: Doubles) -> list[Doubles]:
    mean = unit(np.mean([weights for _, weights in results], axis=0))
    return [unit(share * mean + (1 - share) * start) for share in _INTERPOLATIONS]
