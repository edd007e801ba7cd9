"""Tune a list's weights."""

from dataclasses import dataclass

from rbmlm.cores import usable_cores
from rbmlm.errors import InputError
from rbmlm.progress import progress_bar
from rbmlm_rerank.metrics.judge import Judge
from rbmlm_rerank.tuning.cross_validation import cross_validate
from rbmlm_rerank.tuning.expected import ExpectedTuner
from rbmlm_rerank.tuning.mert import MertTuner
from rbmlm_rerank.tuning.preparation import decoders_weights, prepare
from rbmlm_rerank.weights import linear
from rbmlm_rerank.weights.feature_weights import FeatureWeights, TuningSettings
from rbmlm_rerank.weights.migration import migrated

METHODS = ("expected", "mert")
DEFAULT_RESTARTS = 20


@dataclass(frozen=True)
class Tuning:
    """Tuned weights and their scores. Only `gain` says what to expect on other sentences.

    Attributes:
        weights: The weights, for `rerank`.
        score: The metric's score with those weights, on the list that they were tuned on.
        before: The score of the decoder's own choice on that list.
        gain: The cross-validated improvement, in points of the metric. It is 0 if no gain was
            large enough to trust, and then the weights keep the decoder's choice.
        best_restart: If the weights are MERT's, the score of its best restart before averaging.
    """

    weights: FeatureWeights
    score: float
    before: float
    gain: float
    best_restart: float | None


def tune(
    judge: Judge,
    init: FeatureWeights | None = None,
    *,
    restarts: int | None = None,
    average: int | None = None,
    seed: int = 1,
    threads: int | None = None,
    method: str | None = None,
) -> Tuning:
    """Tune a list's weights, as far from the decoder's as cross-validation supports.

    Args:
        judge: The dev list, with its references and metric.
        init: The weights to start from. By default the decoder's, as the list's totals show them.
        restarts: How often MERT searches; by default, 20 times. Giving it chooses MERT.
        average: How many of its best restarts MERT averages; by default, half. Giving it
            chooses MERT.
        seed: The seed of MERT's random directions.
        threads: By default, one for each core. The result does not depend on it.
        method: "expected", which maximises the expected score and is the default, or "mert".

    Returns:
        The weights, and their cross-validated gain. With no gain, they keep the decoder's choice.

    Raises:
        InputError: If the options conflict, `init` does not fit the list, or BLEU is always 0.
    """
    asks_for_mert = restarts is not None or average is not None
    method = method or ("mert" if asks_for_mert else "expected")
    if method not in METHODS or (asks_for_mert and method != "mert"):
        raise InputError("--method is expected or mert; --restarts and --average go with mert")
    restarts = DEFAULT_RESTARTS if restarts is None else restarts
    average = (restarts + 1) // 2 if average is None else average
    if not 1 <= average <= restarts:
        raise InputError("--average must be from 1 to the number of --restarts")
    nbest, statistics, threads = judge.nbest, judge.statistics, threads or usable_cores()
    if judge.metric == "bleu" and not statistics.score(statistics.oracle()):
        raise InputError(
            f"{nbest.name}: BLEU is 0 for every choice of hypotheses, so it cannot guide the "
            "weights; give --metric chrf or --metric wer"
        )
    init = init and migrated(init, nbest)
    problem, named = prepare(judge, init)
    with progress_bar(None, " steps", about="tuning") as bar:
        mert = MertTuner(restarts, average, seed, threads, bar.update)
        tuner = mert if method == "mert" else ExpectedTuner(bar.update)
        if validated := cross_validate(problem, tuner.fit_fold, threads):
            strength, gain = validated
            vector, best_restart = tuner.fit(problem, strength)
            weights = named(vector)
        else:
            weights, gain, best_restart = decoders_weights(nbest, init), 0.0, None
    weights.required, form = linear.on_every_line(nbest), nbest.form
    weights.settings = TuningSettings(
        judge.metric,
        judge.tokenize,
        judge.lowercase,
        form.subwords,
        form.factor,
        form.ids,
        form.normalize,
    )
    score = statistics.score(linear.best_choice(nbest.starts, linear.model_scores(nbest, weights)))
    return Tuning(weights, score, statistics.score(statistics.first_choice()), gain, best_restart)
