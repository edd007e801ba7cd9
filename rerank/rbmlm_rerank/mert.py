"""Minimum error rate training on a matrix of features."""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from rbmlm.arrays import Doubles, Flags, Longs
from rbmlm_rerank.kernels.search import best_step, find_changes, pick_best
from rbmlm_rerank.linear import unit
from rbmlm_rerank.metrics import Judge
from rbmlm_rerank.progress import Progress

_MAX_SWEEPS = 30
_TOLERANCE = 1e-6
_KICK = 0.25
_FIRST_NUDGE, _NUDGE_DECAY = 0.15, 0.2
_WAVE = 2  # nudges at a time, whatever the threads, so that a seed gives one result


def best_choice(starts: Longs, scores: Doubles) -> Longs:
    """Return each sentence's best hypothesis; -1 where it has none."""
    choice = np.empty(len(starts) - 1, np.int64)
    pick_best(starts, scores, choice)
    return choice


@dataclass
class Search:
    """Scores are weights @ features + offsets. Weights have length 1, and features unit spread."""

    judge: Judge
    features: Doubles  # [weights, hypotheses]
    offsets: Doubles

    def _project(self, vector: Doubles) -> Doubles:
        projected: Doubles = np.einsum("f,fh->h", vector, self.features)  # `@` would start threads
        return projected

    def select(self, sentences: Flags) -> "Search":
        """Return the search over the sentences whose flag is set."""
        kept = sentences[self.judge.nbest.owners]
        features = np.ascontiguousarray(self.features[:, kept])
        return Search(self.judge.select(sentences), features, self.offsets[kept])

    def choice(self, weights: Doubles) -> Longs:
        """Return each sentence's best hypothesis under these weights."""
        return best_choice(self.judge.nbest.starts, self._project(weights) + self.offsets)

    def quality(self, weights: Doubles) -> float:
        """Return the corpus score that these weights give, negated if lower is better."""
        return self.judge.quality(self.choice(weights))

    def line_search(self, scores: Doubles, slopes: Doubles) -> tuple[float, float]:
        """Return the step that gives scores + step × slopes the best quality, and that quality."""
        judge, size = self.judge, len(scores)
        leftmost, steps = np.empty(judge.nbest.sentences, np.int64), np.empty(size)
        swaps, rivals = np.empty((size, 2), np.int32), np.empty(size, np.int32)
        changes = find_changes(judge.nbest.starts, scores, slopes, leftmost, steps, swaps, rivals)
        if not changes:
            return 0.0, judge.quality(leftmost)
        sums = judge.rows(leftmost).sum(axis=0)
        return best_step(
            judge.code, judge.statistics, sums, steps, swaps, np.argsort(steps[:changes])
        )

    def climb(self, weights: Doubles, generator: np.random.Generator) -> tuple[float, Doubles]:
        """Search along each axis and as many random directions, until none helps."""
        size = len(weights)
        best = self.quality(weights), weights
        for _ in range(_MAX_SWEEPS):
            reached, weights = best
            scores = self._project(weights) + self.offsets
            random = generator.standard_normal((size, size)) / size**0.5
            for number in generator.permutation(2 * size):
                direction = np.eye(size)[number] if number < size else random[number - size]
                slopes = self.features[number] if number < size else self._project(direction)
                step, value = self.line_search(scores, slopes)
                if value > reached + _TOLERANCE:
                    reached, weights = value, weights + step * direction
                    scores += step * slopes
            weights = unit(weights)
            if (value := self.quality(weights)) <= best[0] + _TOLERANCE:
                break
            best = value, weights
        return best

    def restarts(
        self,
        start: Doubles,
        count: int,
        seed: int,
        threads: int,
        progress: Progress,
        *,
        refine: bool,
    ) -> list[tuple[float, Doubles]]:
        """Return each restart's quality and weights, best first.

        Half of them start far from `start`; the others start near the best of those. To `refine`
        the winner, it is then nudged ever less, which leaves the rest varied enough to average.
        """

        def restart(number: int, centre: Doubles, spread: float) -> tuple[float, Doubles]:
            generator = np.random.default_rng((seed, number))
            kick = unit(generator.standard_normal(len(centre))) * spread * (number > 0)
            result = self.climb(unit(centre + kick), generator)
            progress.advance(f"score {abs(result[0]):.2f}")
            return result

        half = (count + 1) // 2
        with ThreadPoolExecutor(threads) as pool:
            found = list(pool.map(lambda number: restart(number, start, 1.0), range(half)))
            found.sort(key=lambda result: -result[0])
            leaders = [weights for _, weights in found[: (half + 2) // 3]]
            found += pool.map(
                lambda n: restart(n, leaders[n % len(leaders)], _KICK), range(half, count)
            )
            found.sort(key=lambda result: -result[0])
            for first in range(count, 2 * count - _WAVE + 1, _WAVE) if refine else ():
                spread = _FIRST_NUDGE * _NUDGE_DECAY ** ((first - count) / count)
                nudge = functools.partial(restart, centre=found[0][1], spread=spread)
                tries = [found[0], *pool.map(nudge, range(first, first + _WAVE))]
                found[0] = max(tries, key=lambda result: result[0])
        return found
