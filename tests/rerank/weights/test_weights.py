"""A moses.ini gives Moses' own choice, and a weights file remembers how it was tuned."""

import numpy as np
import pytest

import rbmlm
from rbmlm_rerank import FeatureWeights, Judge, NBestList, References, rerank, tune
from rbmlm_rerank.lists.nbest import differences
from support import toy_sentences, write_lines

FEATURES = ["[feature]", "KENLM name=LM0", "PhraseDictionaryMemory name=TM0 num-features=2"]
WEIGHTS = ["[weight]", "LM0= 0.5", "TM0= 0.25 -1", "Distortion0= 2"]


def moses_list(path, listed, sentences=30, weights=(0.5, 0.25, -1, 2)):
    """Write what Moses would: totals of all four values, but only the `listed` ones."""
    generator, lines = np.random.default_rng(0), []
    for number in range(sentences):
        values = generator.normal(size=(4, 4)).round(3)
        for place, row in enumerate(values[np.argsort(-values @ weights)]):
            total = row @ weights
            lines.append(f"{number} ||| h{place} ||| {listed.format(*row)} ||| {total:.6g}")
    return NBestList.read(write_lines(path, lines))


ALL = "LM0= {0} TM0= {1} {2} Distortion0= {3}"


@pytest.mark.parametrize("sentences", [1, 30])
@pytest.mark.parametrize(
    ("ini", "listed"),
    [
        ([*FEATURES, "Distortion tuneable=false", *WEIGHTS], "LM0= {0} TM0= {1} {2}"),
        ([*FEATURES, "Distortion tuneable=N # fixed", *WEIGHTS], "LM0= {0} TM0= {1} {2}"),
        (
            [*FEATURES[:2], FEATURES[2] + " tuneable-components=1,0", "Distortion", *WEIGHTS],
            "LM0= {0} TM0= {1} Distortion0= {3}",
        ),
        ([*FEATURES, "Distortion", "UnknownWordPenalty name=Oov", *WEIGHTS, "Oov= 1"], ALL),
        ([*WEIGHTS, "UnknownWordPenalty0= 1", "WT_a~b= 2", "Off0= 0"], ALL),
        (["[weight]", "LM0= -9", *WEIGHTS], ALL),
        (["[weight] # tuned", "LM0= 0.5#a", "TM0= 0.25 -1\t# 3", " # LM0= 7", WEIGHTS[3]], ALL),
        (["[weight-overwrite]", "TM0= x -1 LM0= 0.5", "[weight]", "TM0= .25 9", WEIGHTS[3]], ALL),
        (["[weight-add]", "LM0= 0.5", "TM0= 7 7", "[weight]", *WEIGHTS[2:]], ALL),
        (
            ["[weight-file]", "sparse", *WEIGHTS[:3], "WT_#~b= 0"],
            "LM0= {0} TM0= {1} {2} WT_a~b= {3} WT_#~b= {0}",
        ),
    ],
)
def test_an_ini_gives_moses_own_order(tmp_path, ini, listed, sentences):
    write_lines(tmp_path / "sparse", ["# comment", "WT_a~b -5", "WT_a~b 2", "WT_#~b 9", "LM0 9"])
    nbest = moses_list(tmp_path / "n", listed, sentences)
    ranking = rerank(nbest, FeatureWeights.read(write_lines(tmp_path / "moses.ini", ini)))
    assert differences(nbest, ranking.scores) == pytest.approx(
        differences(nbest, nbest.totals), abs=1e-4
    )


def test_an_untuned_feature_still_counts_after_tuning(tmp_path):
    nbest = moses_list(tmp_path / "n", "LM0= {0} TM0= {1} {2}")
    ini = write_lines(tmp_path / "ini", [*FEATURES, "Distortion tuneable=false", *WEIGHTS])
    judge = Judge(nbest, References(["h0"] * 30), "wer")
    tune(judge, FeatureWeights.read(ini), restarts=2).weights.write(tmp_path / "w")
    assert rerank(nbest, FeatureWeights.read(tmp_path / "w")).best() == ["h0"] * 30


def test_weights_that_were_changed_after_decoding_count(tmp_path):
    nbest = moses_list(tmp_path / "n", "LM0= {0} TM0= {1} {2}", weights=(-3, 1, 1, 0))
    ini = write_lines(tmp_path / "ini", [*FEATURES, "Distortion tuneable=false", *WEIGHTS])
    expected = np.hstack(list(nbest.dense.values())) @ [0.5, 0.25, -1]
    assert rerank(nbest, FeatureWeights.read(ini)).scores == pytest.approx(expected)


@pytest.mark.parametrize(
    ("ini", "cause"),
    [
        (["[weight-l]", "0.5"], "convert-moses-ini-to-v2.perl"),
        (["[weight-file]", "gone", *WEIGHTS], "line 2: the weight file gone is neither"),
        (["[feature]", "X tuneable=maybe", *WEIGHTS], "line 2: 'maybe' is neither"),
        (['# settings: {"metric": 3}', *WEIGHTS], "line 1: the settings are damaged"),
    ],
)
def test_an_ini_that_cannot_be_followed(cli, tmp_path, ini, cause):
    moses_list(tmp_path / "n", ALL)
    weights = write_lines(tmp_path / "w", ini)
    assert cause in cli("nbest", "rerank", tmp_path / "n", "--weights", weights, status=1).err


def test_two_weight_files_of_one_name_are_ambiguous(tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    monkeypatch.chdir(tmp_path / "run")
    ini = write_lines(tmp_path / "ini", ["[weight-file]", "sparse", *WEIGHTS])
    for folder in (tmp_path, tmp_path / "run"):
        write_lines(folder / "sparse", ["WT_a~b 1"])
    assert FeatureWeights.read(ini).values["WT_a~b"] == [1]
    write_lines(tmp_path / "sparse", ["WT_a~b 2"])
    with pytest.raises(rbmlm.InputError, match=r"line 2: .*the two differ"):
        FeatureWeights.read(ini)


CDEC, MOSES = ("lm_0=1 wt_a=1", "lm_0=0"), ("lm_0= 1 F= 1", "lm_0= 0 F= 1")


def reranked_with(tmp_path, features, name):
    lines = map("0 ||| {} ||| {} ||| {}".format, "ab", features, "10")
    weights = FeatureWeights({"lm_0": [-1], "F": [0], name: [1], "Unused0": [0]})
    return rerank(NBestList.read(write_lines(tmp_path / "n", lines)), weights).best()


@pytest.mark.parametrize(
    ("features", "name"),
    [(CDEC, "RBMLM0"), (CDEC, "lm_1"), (MOSES, "Gpt"), (MOSES, "lm_1"), (["lm_0=1"] * 2, "my_lm")],
)
def test_a_list_that_lacks_a_weighted_feature_is_refused(tmp_path, features, name):
    with pytest.raises(rbmlm.InputError, match=f"line 1: has no {name}, .*set its weight to 0"):
        reranked_with(tmp_path, features, name)


@pytest.mark.parametrize(
    ("features", "name"),
    [(CDEC, "wt_c"), (CDEC, "PassThrough"), (MOSES, "WT_a~b"), (MOSES, "Remainder0")],
)
def test_a_sparse_feature_may_be_absent(tmp_path, features, name):
    assert reranked_with(tmp_path, features, name) == ["b"]


def test_tuning_records_which_features_are_not_sparse(tmp_path):
    def read(*features):
        lines = (
            f"{n} ||| {word} ||| {each} ||| 0"
            for n in range(9)
            for word, each in zip("ab", features, strict=True)
        )
        return NBestList.read(write_lines(tmp_path / "n", lines))

    dev = read("F= 0 my_lm= 0", "F= 0 my_lm= 1 arity_2= 1")
    tune(Judge(dev, References(["b"] * 9), "wer")).weights.write(tmp_path / "w")
    weights = FeatureWeights.read(tmp_path / "w")
    assert weights.values["arity_2"][0] > 0
    assert rerank(read("F= 0 my_lm= 0", "F= 0 my_lm= 1"), weights).best() == ["b"] * 9
    with pytest.raises(rbmlm.InputError, match="has no my_lm"):
        rerank(read("F= 0", "F= 1"), weights)
    with pytest.raises(rbmlm.InputError, match="has no my_lm"):
        tune(Judge(read("F= 0", "F= 1"), References(["b"] * 9), "wer"), weights)


def test_no_dense_feature_is_dropped_among_many(tmp_path):
    generator, references = np.random.default_rng(0), toy_sentences(40)
    lines = [
        f"{number} ||| {text} ||| "
        + " ".join(f"tm_{n}={value:.2f}" for n, value in enumerate(generator.normal(size=40)))
        + f" Ours={100 * good}"
        for number, reference in enumerate(references)
        for good, text in enumerate([" ".join(reference.split()[::-1]), reference])
    ]
    nbest = NBestList.read(write_lines(tmp_path / "n", lines))
    tuning = tune(Judge(nbest, References(references)))
    assert tuning.score == pytest.approx(100)
    assert tuning.weights.values["Ours"][0] > 0


@pytest.mark.parametrize("method", ["expected", "mert"])
def test_an_empty_hypothesis_wins_only_if_the_decoder_chose_it(method):
    hypotheses = [["a x", "a b", "</s>"]] * 9 + [["", "a"]]
    scores = [[-1, -2, -3]] * 9 + [[-1, -2]]
    fluency = [[-9, -5, 0]] * 9 + [[0, -5]]
    nbest = NBestList.from_hypotheses(hypotheses, scores, features={"LM0": fluency})
    ranking = rerank(nbest, FeatureWeights({"Model0": [0], "LM0": [1]}))
    assert ranking.best() == ["a b"] * 9 + [""]
    assert b"</s>" in list(ranking.sorted_lines())[2]
    tuning = tune(Judge(nbest, References(["a b"] * 9 + [""]), "wer"), method=method)
    assert (tuning.score, tuning.best_restart) == (0, 0 if method == "mert" else None)


def test_rerank_recalls_how_the_weights_were_tuned(cli, tmp_path):
    lines = ["0 ||| The m@@ an sees a dog. ||| F= 1 ||| 1", "0 ||| no ||| F= 0 ||| 0"]
    nbest, weights = write_lines(tmp_path / "n", lines), tmp_path / "w"
    judged = nbest, "--ref", write_lines(tmp_path / "ref", ["the man sees a dog ."])
    cli("nbest", "tune", *judged, "--undo=bpe", "--tokenize=13a", "--lowercase", "-o", weights)
    command = ["nbest", "rerank", *judged, "--weights", weights]
    result = cli(*command)
    assert result.lines == ["The man sees a dog."]
    assert "as in tuning: --undo bpe --lowercase --tokenize 13a" in result.err
    assert "BLEU: before 100.00" in result.err
    for flag in ("--undo=none", "--tokenize=none", "--no-lowercase"):
        assert "before 100.00" not in cli(*command, flag).err
    with pytest.raises(rbmlm.InputError, match="tuned on words; to join them, give --undo bpe"):
        rerank(NBestList.read(nbest), FeatureWeights.read(weights))
    cli("nbest", "tune", *judged, "--metric", "cer", "--undo=none", "-o", weights)
    assert "CER: before" in cli(*command).err
    assert "BLEU: before" in cli(*command, "--metric", "bleu").err
