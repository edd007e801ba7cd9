"""Och's exact line search: along a direction, each sentence's winner changes at a few points."""

import numpy as np

from rbmlm.arrays import Doubles, Ints, Longs
from rbmlm.kernels.compiler.jit import kernel
from rbmlm_rerank.kernels.metrics import quality

_MIN_INTERVAL = 1e-7  # a narrower interval between two changes is only a rounding error


@kernel
def pick_best(starts: Longs, scores: Doubles, picks: Longs) -> None:
    """Write each sentence's first best hypothesis, or -1 if it has none."""
    for sentence in range(len(picks)):
        best = -1
        for hypothesis in range(starts[sentence], starts[sentence + 1]):
            if best < 0 or scores[hypothesis] > scores[best]:
                best = hypothesis
        picks[sentence] = best


@kernel
def find_changes(
    starts: Longs,
    scores: Doubles,
    slopes: Doubles,
    leftmost: Longs,
    steps: Doubles,
    swaps: Ints,
    rivals: Ints,
) -> int:
    """Trace the upper envelope of score + step × slope for each sentence.

    Write the winners at step −∞, and for each change its step and the old and new winner.
    Return the number of changes. `rivals` is scratch space.
    """
    changes = 0
    for sentence in range(len(leftmost)):
        first, count = starts[sentence], starts[sentence + 1] - starts[sentence]
        winner = first if count else -1
        for position in range(count):
            rivals[position] = rival = first + position
            if slopes[rival] < slopes[winner] or (
                slopes[rival] == slopes[winner] and scores[rival] > scores[winner]
            ):
                winner = rival
        leftmost[sentence] = winner
        reached = -np.inf
        while count:
            # Only steeper lines can take over, so the rivals thin out quickly.
            slope, score = slopes[winner], scores[winner]
            kept = 0
            for position in range(count):
                rivals[np.uint64(kept)] = rival = rivals[position]
                kept += slopes[np.uint64(rival)] > slope
            count, soonest, successor = kept, np.inf, winner
            for position in range(count):
                index = np.uint64(rivals[position])
                crossing = (score - scores[index]) / (slopes[index] - slope)
                if crossing < soonest:
                    soonest, successor = crossing, rivals[position]
            if successor == winner:
                break
            reached = max(reached, soonest)
            steps[changes], swaps[changes, 0], swaps[changes, 1] = reached, winner, successor
            changes += 1
            winner = successor
    return changes


@kernel
def best_step(
    metric: int, statistics: Ints, sums: Longs, steps: Doubles, swaps: Ints, order: Longs
) -> tuple[float, float]:
    """Sweep the changes in `order`, from the sums at −∞. Return the best step and its quality."""
    best, chosen = -np.inf, 0.0
    for number in range(len(order) + 1):
        low = steps[order[number - 1]] if number else steps[order[0]] - 0.2
        high = steps[order[number]] if number < len(order) else low + 0.2
        if high - low > _MIN_INTERVAL * (1 + abs(low)) or number in (0, len(order)):
            value, middle = quality(metric, sums), (low + high) / 2
            if value > best or (value == best and abs(middle) < abs(chosen)):
                best, chosen = value, middle
        if number < len(order):
            old, new = swaps[order[number], 0], swaps[order[number], 1]
            for column in range(len(sums)):
                sums[column] += statistics[new, column] - statistics[old, column]
    return chosen, best
