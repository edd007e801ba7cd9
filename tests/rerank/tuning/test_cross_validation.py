"""Tuning reports a gain only where it holds on other sentences."""

import re

import numpy as np
import pytest

import rbmlm
from benchmarks.reranking.tuners import select
from rbmlm_rerank import FeatureWeights, Judge, NBestList, References, rerank, tune
from rbmlm_rerank.tuning.cross_validation import cross_validate
from rbmlm_rerank.tuning.problem import TuningProblem
from support import toy_sentences, write_lines

methods = pytest.mark.parametrize("method", ["expected", "mert"])


def judged(sentences, seed, *, useful=False, metric="bleu"):
    """The decoder's score tells of the errors. Ten features are noise, unless one is useful."""
    generator, references = np.random.default_rng(seed), toy_sentences(sentences, seed)
    errors = generator.integers(4, size=(sentences, 10))
    scores = generator.normal(-errors, 1.5)
    order = np.argsort(-scores)
    errors, scores = np.take_along_axis(errors, order, 1), np.take_along_axis(scores, order, 1)
    hypotheses = [
        [" ".join(["oops"] * count + text.split()[count:]) for count in counts]
        for text, counts in zip(references, errors, strict=True)
    ]
    features = {f"Noise{n}": generator.normal(size=errors.shape) for n in range(10)}
    if useful:
        features["Noise0"] -= errors
    nbest = NBestList.from_hypotheses(hypotheses, scores, features=features)
    return Judge(nbest, References(references), metric)


def gain_on(judge, weights):
    return judge.statistics.quality(rerank(judge.nbest, weights).choice) - judge.statistics.quality(
        judge.statistics.first_choice()
    )


@methods
@pytest.mark.parametrize("sentences", [1, 10, 50])
def test_noise_leaves_the_decoders_choice(method, sentences):
    test = judged(100, 99)
    for seed in range(3):
        tuning = tune(judged(sentences, seed), method=method)
        assert (tuning.gain, tuning.score) == (0, tuning.before)
        assert (
            rerank(test.nbest, tuning.weights).choice.tolist()
            == test.statistics.first_choice().tolist()
        )


@methods
@pytest.mark.parametrize("metric", ["bleu", "wer"])
def test_the_reported_gain_is_about_that_on_other_sentences(method, metric):
    tuning = tune(judged(300, 0, useful=True, metric=metric), method=method)
    gain = gain_on(judged(600, 1, useful=True, metric=metric), tuning.weights)
    assert gain > 3
    assert tuning.gain == pytest.approx(gain, rel=0.35)


def test_each_sentence_is_ranked_by_weights_that_did_not_see_it():
    """Each sentence has a feature of its own, which marks its right hypothesis."""
    nbest = NBestList.from_hypotheses([[f"{n} no", f"{n} yes"] for n in range(20)])
    judge = Judge(nbest, References(f"{n} yes" for n in range(20)), "wer")
    problem = TuningProblem(
        judge.statistics, np.kron(np.eye(20), [0.0, 1.0]), np.zeros(40), np.zeros(20)
    )

    def memorised(part):
        return part.features.sum(axis=1)

    assert problem.quality(memorised(problem)) == 0
    assert cross_validate(problem, lambda part: [memorised(part)], 1) is None
    half = np.arange(20.0) % 2
    settings = [half, np.ones(20), memorised]
    found = cross_validate(problem, lambda part: [*settings[:2], memorised(part)], 2)
    assert found == (1, 50)
    assert cross_validate(problem, lambda _: [np.ones(20), half], 1) == (0, 50)
    assert cross_validate(problem, lambda _: [np.ones(20), np.arange(20.0)], 1) == (1, 47.5)


@pytest.mark.parametrize(
    "fields",
    [
        ["F= 2 LM0= 0 ||| 2", "F= 1 LM0= 5 ||| 1"],
        ["F= 2 LM0= 0 ||| 1", "F= 1 LM0= 5 ||| 7"],
        ["F= 2 LM0= 0", "F= 3 LM0= 5"],
    ],
    ids=["scores", "costs", "no totals"],
)
def test_the_command_says_that_it_kept_the_decoders_choice(cli, tmp_path, fields):
    nbest = write_lines(tmp_path / "n", map("0 ||| {} ||| {}".format, ["a men", "a man"], fields))
    command = ["nbest", "tune", nbest, "--ref", write_lines(tmp_path / "ref", ["a man"])]
    result = cli(*command, "--metric", "wer", "-o", tmp_path / "w")
    assert re.search("before 50.00; .*no gain.* keeps the decoder's choice", result.err)
    assert cli("nbest", "rerank", nbest, "--weights", tmp_path / "w").lines == ["a men"]


def test_with_no_gain_the_decoders_own_weights_stay():
    tuning = tune(judged(10, 0), FeatureWeights({"Model0": [1.0]}))
    assert tuning.weights.values == {"Model0": [1]} | {f"Noise{n}": [0] for n in range(10)}


def test_bleu_that_is_always_0_cannot_guide():
    judge = Judge(NBestList.from_hypotheses([["a men", "a man"]]), References(["a man"]))
    with pytest.raises(rbmlm.InputError, match=r"BLEU is 0.*--metric chrf"):
        tune(judge)


def test_a_part_of_a_list_equals_the_list_of_that_part(tmp_path):
    lines = [f"{key} ||| {key}{n} ||| F= {n} x_{key}= {n} ||| {n}" for key in "abc" for n in (2, 1)]
    judge = Judge(
        NBestList.read(write_lines(tmp_path / "n", lines)), References(["a1", "b", "c2"]), "wer"
    )
    part = select(judge, np.array([True, False, True]))
    nbest = NBestList.read(write_lines(tmp_path / "n", lines[:2] + lines[4:]))
    expected = Judge(nbest, References(["a1", "c2"]), "wer").statistics
    np.testing.assert_equal(vars(part.statistics), vars(expected))
    for name in ("keys", "starts", "texts", "dense", "optional", "totals", "lines"):
        np.testing.assert_equal(getattr(part.nbest, name), getattr(nbest, name))
