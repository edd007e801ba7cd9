"""Tune a list's weights."""

from dataclasses import dataclass

import numpy as np

from rbmlm.arrays import Doubles
from rbmlm.cores import usable_cores
from rbmlm.errors import InputError
from rbmlm_rerank import linear
from rbmlm_rerank.cross_validation import cross_validate
from rbmlm_rerank.expected import Expectation
from rbmlm_rerank.linear import unit
from rbmlm_rerank.mert import Search, best_choice
from rbmlm_rerank.metrics import Judge
from rbmlm_rerank.preparation import decoders_weights, prepare
from rbmlm_rerank.progress import Progress
from rbmlm_rerank.weights import FeatureWeights, TuningSettings

METHODS = ("expected", "mert")
DEFAULT_RESTARTS = 20
# Each method's strengths of regularisation, the strongest first.
_PULLS = (300.0, 30.0, 3.0)  # see `Expectation.maximize`
_SHARES = (0.25, 0.5, 1.0)  # of the way from the start to MERT's weights


@dataclass(frozen=True)
class Tuning:
    """Tuned weights and their scores. Only `gain` says what to expect on other sentences."""

    weights: FeatureWeights
    score: float  # with those weights, on the list that they were tuned on
    before: float  # of the decoder's own choice
    best_restart: float  # before MERT averages its restarts; otherwise the same as `score`
    method: str = "mert"
    # Cross-validated, in points of the metric; for an error rate, its fall. It is 0 if no gain
    # was large enough to trust, and then the weights keep the decoder's choice.
    gain: float = 0.0


def tune(
    judge: Judge,
    init: FeatureWeights | None = None,
    *,
    restarts: int = DEFAULT_RESTARTS,
    average: int | None = None,
    seed: int = 1,
    threads: int | None = None,
    method: str | None = None,
) -> Tuning:
    """Tune a list's weights, as far from the decoder's as cross-validation supports.

    Args:
        judge: The dev list, with its references and metric.
        init: The weights to start from. By default the decoder's, as the list's totals show them.
        restarts: How often MERT searches. Another number than the default chooses MERT.
        average: How many of its best restarts MERT averages; by default, half. Chooses MERT.
        seed: For MERT's random directions.
        threads: By default, one for each core. The result does not depend on it.
        method: "expected", for the best expected score, or "mert".

    Returns:
        The weights, and their cross-validated gain. With no gain, they keep the decoder's choice.

    Raises:
        InputError: If the options conflict, `init` does not fit the list, or BLEU is always 0.
    """
    asks_for_mert = restarts != DEFAULT_RESTARTS or average is not None
    method = method or ("mert" if asks_for_mert else "expected")
    if method not in METHODS or (asks_for_mert and method != "mert"):
        raise InputError("--method is expected or mert; --restarts and --average go with mert")
    average = (restarts + 1) // 2 if average is None else average
    if not 1 <= average <= restarts:
        raise InputError("--average must be from 1 to the number of --restarts")
    if judge.metric == "bleu" and not judge.score(judge.oracle()):
        raise InputError(
            f"{judge.nbest.name}: BLEU is 0 for every choice of hypotheses, so it cannot guide the "
            "weights; give --metric chrf or --metric wer"
        )
    nbest, threads = judge.nbest, threads or usable_cores()
    problem = prepare(nbest, init)
    search = Search(judge, problem.features, problem.offsets)
    tuner = (
        _Mert(problem.start, restarts, average, seed, threads)
        if method == "mert"
        else _Expected(problem.start)
    )
    best_restart = None
    if validated := cross_validate(search, tuner.fit_fold, threads):
        vector, best_restart = tuner.fit(search, validated.setting)
        weights = problem.named(vector)
    else:
        weights = decoders_weights(nbest, init)
    weights.required, form = linear.on_every_line(nbest), nbest.form
    weights.settings = TuningSettings(
        judge.metric, judge.tokenize, judge.lowercase, form.subwords, form.factor, form.ids
    )
    score = judge.score(best_choice(nbest.starts, linear.model_scores(nbest, weights)))
    return Tuning(
        weights,
        score,
        judge.score(judge.first_choice()),
        score if best_restart is None else best_restart,
        method,
        validated.gain if validated else 0.0,
    )


class _Expected:
    """Maximises the expected score, with an L2 penalty on the distance from the start."""

    def __init__(self, start: Doubles) -> None:
        self._start, self._progress = start, Progress("tuning, step")

    def fit_fold(self, search: Search) -> list[Doubles]:
        """Return the weights for each strength of regularisation."""
        expectation = Expectation(search.judge, search.features, search.offsets)
        return expectation.maximize(self._start, _PULLS, self._progress)

    def fit(self, search: Search, strength: int) -> tuple[Doubles, float | None]:
        """Return the weights for one strength. There is no best restart."""
        expectation = Expectation(search.judge, search.features, search.offsets)
        return expectation.maximize(self._start, [_PULLS[strength]], self._progress)[0], None


class _Mert:
    """Averages MERT's best restarts, and shrinks the result toward the start."""

    def __init__(
        self, start: Doubles, restarts: int, average: int, seed: int, threads: int
    ) -> None:
        self._start, self._restarts, self._average = start, restarts, average
        self._seed, self._threads = seed, threads
        self._progress = Progress("tuning, search")

    def _path(self, best: list[tuple[float, Doubles]]) -> list[Doubles]:
        mean = unit(np.mean([vector for _, vector in best], axis=0))
        return [unit(share * mean + (1 - share) * self._start) for share in _SHARES]

    def fit_fold(self, search: Search) -> list[Doubles]:
        """Return the weights for each strength. To save time, there are half the restarts."""
        restarts, average = (self._restarts + 1) // 2, (self._average + 1) // 2
        found = search.restarts(self._start, restarts, self._seed, 1, self._progress, refine=False)
        return self._path(found[:average])

    def fit(self, search: Search, strength: int) -> tuple[Doubles, float | None]:
        """Return the weights for one strength, and the score of the best restart."""
        found = search.restarts(
            self._start, self._restarts, self._seed, self._threads, self._progress, refine=True
        )
        return self._path(found[: self._average])[strength], abs(found[0][0])
