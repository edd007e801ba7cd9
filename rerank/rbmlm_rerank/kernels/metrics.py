"""Corpus scores from summed sentence statistics, equal to sacrebleu's. Higher is always better."""

import math

from rbmlm.arrays import Doubles, Longs
from rbmlm.kernels.compiler.jit import inlined, kernel

BLEU, CHRF, WER = range(3)
METRIC_CODES = {"bleu": BLEU, "chrf": CHRF, "wer": WER, "cer": WER}
_BLEU_ORDER = 4
_CHRF_ORDER = 6
_CHRF_RECALL_WEIGHT = 4.0  # β²


@inlined
def _bleu(sums: Longs | Doubles) -> float:
    """The sums are the two lengths, the matches of each order, and the n-grams of each order."""
    if sums[2] == 0 or sums[1 + 2 * _BLEU_ORDER] == 0:
        return 0.0
    precisions = smoothing = 1.0
    for order in range(_BLEU_ORDER):
        matches = sums[2 + order]
        smoothing /= 1 if matches else 2
        precisions *= (matches if matches else smoothing) / sums[2 + _BLEU_ORDER + order]
    brevity = math.exp(1 - sums[1] / sums[0]) if sums[0] < sums[1] else 1.0
    return 100 * brevity * math.sqrt(math.sqrt(precisions))


@inlined
def _chrf(sums: Longs | Doubles) -> float:
    """For each order, the sums are the hypothesis's n-grams, the reference's, and the matches."""
    precision = recall = 0.0
    orders = 0
    for at in range(0, 3 * _CHRF_ORDER, 3):
        if sums[at] and sums[at + 1]:
            precision += sums[at + 2] / sums[at]
            recall += sums[at + 2] / sums[at + 1]
            orders += 1
    if precision == 0:
        return 0.0
    balance = _CHRF_RECALL_WEIGHT * precision + recall
    return 100 * (1 + _CHRF_RECALL_WEIGHT) * precision * recall / balance / orders


@inlined
def quality(metric: int, sums: Longs | Doubles) -> float:
    """Return the score; for WER, whose sums are edits and reference words, its negative."""
    if metric == BLEU:
        return _bleu(sums)
    return _chrf(sums) if metric == CHRF else float(-100 * sums[0] / max(sums[1], 1))


@kernel
def qualities(metric: int, sums: Longs | Doubles, scores: Doubles) -> None:
    """Score each row of sums."""
    for row in range(len(sums)):
        scores[row] = quality(metric, sums[row])
