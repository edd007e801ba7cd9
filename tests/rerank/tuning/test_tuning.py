import itertools
import re

import numpy as np
import pytest
import sacrebleu

import rbmlm
from rbmlm_rerank import FeatureWeights, Judge, NBestList, rerank, tune
from rbmlm_rerank.tuning.expected import Expectation
from rbmlm_rerank.tuning.mert import line_search
from rbmlm_rerank.tuning.problem import TuningProblem
from rbmlm_rerank.weights.linear import best_choice
from support import toy_sentences, write_lines

DECODER = {"Good0": [0.1], "Noise0": [1.0, -0.5]}


def make_list(folder, sentences=40, size=8, seed=0, missing=(), decoder=DECODER):
    """`Good0` knows the errors. A hidden penalty, as Moses has for unknown words, marks `XX`."""
    generator = np.random.default_rng(seed)
    references, lines = toy_sentences(sentences, seed), []
    for number, reference in enumerate(references):
        entries = []
        for _ in range(size * (number not in missing)):
            errors = generator.integers(4)
            words = [word for word in reference.split() if generator.random() > 0.05]
            for at in generator.choice(len(words), errors):
                words[at] = "oops"
            hidden = generator.random() < 0.1
            values = np.round([-errors, *generator.normal(size=2)], 3)
            total = values @ [*decoder["Good0"], *decoder["Noise0"]] - 100 * hidden
            entries.append((total, " ".join(words + ["XX"] * hidden), values))
        for total, text, values in sorted(entries, key=lambda entry: -entry[0]):
            lines.append(
                "{} ||| {} ||| Good0= {} Noise0= {} {} ||| {:.6f}".format(
                    number, text, *values, total
                )
            )
    return write_lines(folder / f"nbest{seed}", lines), write_lines(
        folder / f"ref{seed}", references
    )


def edit_distance(left, right):
    row = list(range(len(right) + 1))
    for i, word in enumerate(left, 1):
        previous, row = row, [i]
        for j, other in enumerate(right, 1):
            row.append(min(row[-1] + 1, previous[j] + 1, previous[j - 1] + (word != other)))
    return row[-1]


@pytest.mark.parametrize("sentences", [1, 30])
@pytest.mark.quick
def test_metrics_equal_sacrebleu_and_plain_edit_distance(tmp_path, sentences):
    path, first = make_list(tmp_path, sentences, missing=[3])
    second = write_lines(
        tmp_path / "second", [f"so {text.partition(' ')[2]}" for text in toy_sentences(sentences)]
    )
    nbest, references = (
        NBestList.read(path),
        [each.read_text().splitlines() for each in (first, second)],
    )
    judges = [
        Judge(nbest, [first, second], "bleu"),
        Judge(nbest, [first, second], "chrf"),
        Judge(nbest, first, "wer"),
    ]
    for seed in range(10):
        choice = best_choice(nbest.starts, np.random.default_rng(seed).random(len(nbest.texts)))
        output = [nbest.texts[pick] if pick >= 0 else "" for pick in choice]
        edits = sum(
            edit_distance(a.split(), b.split()) for a, b in zip(output, references[0], strict=True)
        )
        expected = [
            sacrebleu.corpus_bleu(output, references, tokenize="none").score,
            sacrebleu.corpus_chrf(output, references).score,
            100 * edits / len(first.read_text().split()),
        ]
        assert [judge.statistics.score(choice) for judge in judges] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(6))
def test_line_search_equals_trying_every_interval(tmp_path, seed):
    path, references = make_list(tmp_path, 8, 6, seed, missing=[2])
    judge = Judge(NBestList.read(path), references)
    starts, generator = judge.nbest.starts, np.random.default_rng(seed)
    scores, slopes = generator.normal(size=(2, starts[-1]))
    slopes = slopes.round() if seed % 2 else slopes  # parallel lines
    crossings = np.unique(
        [
            (scores[a] - scores[b]) / (slopes[b] - slopes[a])
            for a, b in itertools.combinations(range(starts[-1]), 2)
            if slopes[a] != slopes[b]
        ]
    )
    steps = [crossings[0] - 1, *(crossings[1:] + crossings[:-1]) / 2, crossings[-1] + 1]
    best = max(
        judge.statistics.quality(best_choice(starts, scores + step * slopes)) for step in steps
    )
    step, quality = line_search(judge.statistics, scores, slopes)
    assert quality == pytest.approx(best)
    assert judge.statistics.quality(best_choice(starts, scores + step * slopes)) == pytest.approx(
        best
    )


@pytest.mark.parametrize("metric", ["bleu", "chrf", "wer"])
@pytest.mark.quick
@pytest.mark.parametrize("method", ["expected", "mert"])
def test_tuning_carries_over_to_another_list(cli, tmp_path, metric, method):
    dev, dev_references = make_list(tmp_path)
    test, references = make_list(
        tmp_path, 60, seed=1, missing=[0, 7], decoder={"Good0": [0.0], "Noise0": [-1.0, 2.0]}
    )
    for threads in (1, 2):
        cli(
            "nbest",
            "tune",
            dev,
            "--ref",
            dev_references,
            "-o",
            tmp_path / f"w{threads}",
            "--metric",
            metric,
            "--method",
            method,
            "--threads",
            threads,
        )
    assert (tmp_path / "w1").read_text() == (tmp_path / "w2").read_text()
    assert {"WordCount0", "Remainder0"} < FeatureWeights.read(tmp_path / "w1").values.keys()
    result = cli(
        "nbest",
        "rerank",
        test,
        "--weights",
        tmp_path / "w1",
        "--ref",
        references,
        "--metric",
        metric,
    )
    assert len(result.lines) == 60
    assert result.lines[0] == result.lines[7] == ""
    assert "XX" not in result.out
    before, after, oracle = (
        float(x) * (-1 if metric == "wer" else 1)
        for x in re.findall(r"[a-z]{5} (\d+\.\d+)", result.err)
    )
    assert before + 10 < after <= oracle
    assert "p = 0.001" in result.err


@pytest.mark.parametrize("metric", ["bleu", "chrf", "wer"])
def test_the_expected_score_and_its_gradient(tmp_path, metric):
    path, references = make_list(tmp_path, 12, missing=[0, 5])
    judge, generator = Judge(NBestList.read(path), references, metric), np.random.default_rng(0)
    features = generator.normal(size=(4, len(judge.nbest.texts)))
    weights = generator.normal(size=3)
    expectation = Expectation(TuningProblem(judge.statistics, features[:3], features[3], weights))
    slopes = [
        (expectation.quality(weights + step)[0] - expectation.quality(weights - step)[0]) / 2e-5
        for step in 1e-5 * np.eye(3)
    ]
    np.testing.assert_allclose(expectation.quality(weights)[1], slopes, rtol=1e-4)
    scores = weights @ features[:3] + np.linalg.norm(weights) * features[3]
    sharp = judge.statistics.quality(best_choice(judge.nbest.starts, scores))
    assert expectation.quality(1e6 * weights)[0] == pytest.approx(sharp)


def test_restarts_ask_for_mert_and_long_tunings_show_progress(cli, tmp_path, monkeypatch):
    path, references = make_list(tmp_path)
    command = ["nbest", "tune", path, "--ref", references, "-o", tmp_path / "w"]
    assert len(cli(*command).err.splitlines()) == 1
    monkeypatch.setattr("rbmlm.progress._DELAY_SECONDS", 0)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    assert re.search(r"(?s)judging.*tuning", cli(*command).err)
    assert "best restart" in cli(*command, "--restarts", 20).err
    assert "go with mert" in cli(*command, "--method", "expected", "--average", 2, status=1).err


def test_a_moses_ini_gives_the_decoders_own_ranking(cli, tmp_path):
    path, references = make_list(tmp_path)
    ini = write_lines(
        tmp_path / "moses.ini",
        [
            "[feature]",
            "KENLM name=LM0",
            "",
            "[weight]",
            "# dense",
            "UnknownWordPenalty0= 1",
            "Good0= 0.1",
            "Noise0= 1 -0.5",
            "[threads]",
            "4",
        ],
    )
    result = cli("nbest", "rerank", path, "--weights", ini, "--sort", "--ref", references)
    assert [line.rpartition("|||")[0] for line in result.lines] == [
        line.rpartition("|||")[0] for line in path.read_text().splitlines()
    ]
    assert "change +0.00" in result.err
    assert "p = 1.000" in result.err
    tuning = tune(Judge(NBestList.read(path), references), FeatureWeights.read(ini), restarts=1)
    assert tuning.weights.values["UnknownWordPenalty0"] == [1]
    assert tuning.score == pytest.approx(tuning.best_restart)
    assert tuning.score > tuning.before


def test_the_decoders_weights_are_recovered_from_the_totals(tmp_path):
    path, references = make_list(tmp_path)
    decoder = tune(Judge(NBestList.read(path), references), restarts=1).weights.decoder
    assert decoder == {name: pytest.approx(values, abs=1e-4) for name, values in DECODER.items()}


def test_sparse_features_keep_their_weights(tmp_path):
    nbest = NBestList.read(
        write_lines(
            tmp_path / "n", ["0 ||| a ||| w= 1 x_a= 1 ||| 1", "0 ||| b ||| w= 0 x_b= 2 ||| 0"]
        )
    )
    assert rerank(nbest, FeatureWeights({"w": [1]})).best() == ["a"]
    assert rerank(nbest, FeatureWeights({"w": [1], "x_b": [0.6]})).best() == ["b"]


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (["Good0= 1"], "line 1: the feature Noise0 has no weight"),
        (["Good0= 1", "Noise0= 1"], "1 weights for its 2 values"),
        (["Good0= 1", "Noise0= 1 x"], "line 2: 'x'"),
        (["Good0= 1", "Good0= 2"], "line 2: Good0 has a weight already"),
        (["# rbmlm weights, format 99", "Good0= 1"], "upgrade"),
        ([], "no weights"),
    ],
)
def test_weights_that_do_not_fit(cli, tmp_path, weights, cause):
    assert (
        cause
        in cli(
            "nbest",
            "rerank",
            make_list(tmp_path)[0],
            "--weights",
            write_lines(tmp_path / "w", weights),
            status=1,
        ).err
    )


def test_references_that_do_not_fit(tmp_path):
    path, _ = make_list(tmp_path, 10)
    with pytest.raises(rbmlm.InputError, match="line 73: id 9 has no reference"):
        Judge(NBestList.read(path), write_lines(tmp_path / "short", ["a"] * 9))
    with pytest.raises(rbmlm.InputError, match="--sentences 12"):
        Judge(NBestList.read(path), write_lines(tmp_path / "long", ["a"] * 12))
    longer = write_lines(tmp_path / "long", toy_sentences(12))
    assert Judge(NBestList.read(path, sentences=12), longer).statistics.first_choice()[-1] == -1


def test_real_translations_get_better(cli, data, tmp_path):
    """Well under the measured gain."""
    folder = data / "multi30k"
    cli("train", folder / "train.en", "-o", tmp_path / "m", "--threads", 1)
    for part in ("dev", "test"):
        cli(
            "nbest",
            "add",
            folder / f"nbest/general.{part}.nbest.xz",
            "--model",
            tmp_path / "m",
            "-o",
            tmp_path / part,
        )
    cli(
        "nbest",
        "tune",
        tmp_path / "dev",
        "--ref",
        folder / "dev.en",
        "-o",
        tmp_path / "w",
        "--init",
        folder / "moses/general.ini",
    )
    output = cli("nbest", "rerank", tmp_path / "test", "--weights", tmp_path / "w").lines
    references = (folder / "test.en").read_text().splitlines()
    assert (
        sacrebleu.corpus_bleu(output, [references], tokenize="none", force=True).score > 37.58 + 2
    )
