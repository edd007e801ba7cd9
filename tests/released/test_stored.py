"""Files as each released format wrote them. They must open for ever, so never write them anew."""

import shutil
import subprocess

import numpy as np
import pytest

import rbmlm
from rbmlm_rerank import FeatureWeights, TuningSettings
from rbmlm_training import train, train_ensemble
from support import ROOT, ngram_scores, word_log_probabilities

STORED = ROOT / "tests" / "stored"
SENTENCE, SCORE = "a|D man|X zebra|X", pytest.approx(-14.124765, abs=1e-4)
LOG_PROBABILITY = pytest.approx(-27.064230, abs=1e-4)
TURKIC_SCORE = pytest.approx(-1.470644, abs=1e-4)
LATER_RULES = {"turkic_case": True, "keep_tokens": True}
TRANSLATED = {"source": "A NAM", "alignment": "0-0 1-1"}
MEMBERS = {
    "default": -6.875441,
    "forward": -19.765192,
    "backward": -23.414056,
    "source": -27.857789,
}


@pytest.mark.quick
def test_model_version_1():
    assert rbmlm.load(STORED / "model-v1").score(SENTENCE) == SCORE
    assert ngram_scores(rbmlm.read_model(STORED / "model-v1"), SENTENCE).sum() == SCORE


def test_checkpoint_version_1(tmp_path):
    shutil.copy(STORED / "checkpoint-v1", tmp_path / "m.checkpoint")
    resumed = train(STORED / "corpus.txt", tmp_path / "m", resume=True, threads=1)
    first, _ = resumed.training["history"]
    assert first == rbmlm.read_model(STORED / "model-v1").training["history"][0]


def test_model_version_2():
    scorer, model = rbmlm.load(STORED / "model-v2"), rbmlm.read_model(STORED / "model-v2")
    assert scorer.info.format_version == 2
    assert scorer.score(SENTENCE) == LOG_PROBABILITY
    assert word_log_probabilities(model, SENTENCE).sum() == LOG_PROBABILITY


def assert_goes_on_to(resumed, finished):
    """The stored run finished under its release's rules, so the weights are only close."""
    assert resumed.training["history"][0] == finished.training["history"][0]
    assert len(resumed.training["history"]) == 2
    for ours, theirs in zip(resumed.sub_blocks, finished.sub_blocks, strict=True):
        assert np.corrcoef(ours.weights.ravel(), theirs.weights.ravel())[0, 1] > 0.9


def test_checkpoint_version_2(tmp_path):
    def resume(**settings):
        shutil.copy(STORED / "checkpoint-v2", tmp_path / "m.checkpoint")
        return train(STORED / "corpus.txt", tmp_path / "m", resume=True, threads=1, **settings)

    resume(epochs=1)  # which the checkpoint has finished; the score is that of release 40ad26d
    assert rbmlm.load(tmp_path / "m").score(SENTENCE) == pytest.approx(-15.391132, abs=1e-4)
    resume()
    assert_goes_on_to(*map(rbmlm.read_model, [tmp_path / "m", STORED / "model-v2"]))


def member_scores(folder):
    members = rbmlm.load_ensemble(folder).items()
    return {name: each.score(SENTENCE, **TRANSLATED) for name, each in members}


def test_model_and_rows_version_3(cpp_query):
    expected = pytest.approx(MEMBERS["source"], abs=1e-4)
    assert rbmlm.load(STORED / "model-v3").score(SENTENCE, **TRANSLATED) == expected
    model = rbmlm.read_model(STORED / "model-v3")
    assert word_log_probabilities(model, SENTENCE, **TRANSLATED).sum() == expected
    line = "{source}\t{0}\t{alignment}".format(SENTENCE, **TRANSLATED)
    output = subprocess.check_output([cpp_query, f"path={STORED}/rows-v3"], input=line, text=True)
    assert float(output) == expected


def test_model_and_rows_version_4(cpp_query):
    """They hold model-v3 in 8 bits."""
    score = rbmlm.load(STORED / "model-v4").score(SENTENCE, **TRANSLATED)
    assert score == pytest.approx(MEMBERS["source"], abs=0.05)
    model = rbmlm.read_model(STORED / "model-v4")
    assert word_log_probabilities(model, SENTENCE, **TRANSLATED).sum() == pytest.approx(
        score, abs=0.01
    )
    line = "{source}\t{0}\t{alignment}".format(SENTENCE, **TRANSLATED)
    output = subprocess.check_output([cpp_query, f"path={STORED}/rows-v4"], input=line, text=True)
    assert float(output) == pytest.approx(score, abs=1e-5)


def test_model_and_rows_version_5(cpp_query):
    """They lower-case as Turkish does, and leave accents as they are."""
    text, read = "A CHILD İS CAFE\u0301", "a ch\u0131ld is cafe\u0301"
    scorer, model = rbmlm.load(STORED / "model-v5"), rbmlm.read_model(STORED / "model-v5")
    assert (scorer.info.format_version, scorer.words_of(text)) == (5, read.split())
    assert scorer.score(text) == TURKIC_SCORE
    assert ngram_scores(model, read).sum() == TURKIC_SCORE
    output = subprocess.check_output([cpp_query, f"path={STORED}/rows-v5"], input=text.encode())
    assert float(output.split()[0]) == TURKIC_SCORE


def test_model_and_rows_version_6(cpp_query):
    """They hold model-v3 in saturating bytes."""
    score = rbmlm.load(STORED / "model-v6").score(SENTENCE, **TRANSLATED)
    assert score == pytest.approx(-27.859277, abs=1e-4)
    line = "{source}\t{0}\t{alignment}".format(SENTENCE, **TRANSLATED)
    output = subprocess.check_output([cpp_query, f"path={STORED}/rows-v6"], input=line, text=True)
    assert float(output) == pytest.approx(score, abs=1e-5)


def test_model_version_7():
    """It has plain typography, which earlier models of units lack."""
    scorer, model = rbmlm.load(STORED / "model-v7"), rbmlm.read_model(STORED / "model-v7")
    assert scorer.info.format_version == 7
    assert scorer.score("a\u00a0\uff4dan") == pytest.approx(-7.139677, abs=1e-4)
    assert ngram_scores(model, "▁ a ▁ m a n").sum() == pytest.approx(-7.139677, abs=1e-4)


def test_checkpoint_version_4(tmp_path):
    shutil.copy(STORED / "checkpoint-v4", tmp_path / "m.checkpoint")
    resumed = train(STORED / "corpus.txt", tmp_path / "m", resume=True, threads=1)
    assert resumed.text == rbmlm.TextSettings(True, tokenize="tr", **LATER_RULES)
    assert resumed.training["history"][0]["train_loss"] == pytest.approx(3.72183432)


def test_checkpoint_version_4_of_pieces(tmp_path):
    """Its corpus has a run of unseen characters, which that version cut differently."""
    shutil.copy(STORED / "checkpoint-v4-pieces", tmp_path / "m.checkpoint")
    resumed = train(STORED / "unseen.txt", tmp_path / "m", resume=True, threads=1)
    first, _ = resumed.training["history"]
    assert first["train_loss"] == pytest.approx(4.26434049)
    assert "\u00a0" in rbmlm.load(tmp_path / "m").words_of("a\u00a0man")


def test_checkpoint_version_5(tmp_path):
    shutil.copy(STORED / "checkpoint-v5", tmp_path / "m.checkpoint")
    corpus, base = STORED / "corpus.txt", STORED / "model-v2"
    first, _ = train(corpus, tmp_path / "m", init=base, resume=True, threads=1).training["history"]
    assert first["train_loss"] == pytest.approx(6.24633333)


def test_checkpoint_version_6(tmp_path):
    shutil.copy(STORED / "checkpoint-v6", tmp_path / "m.checkpoint")
    first, _ = train(STORED / "corpus.txt", tmp_path / "m", resume=True).training["history"]
    assert first["train_loss"] == pytest.approx(3.77418273)


@pytest.mark.parametrize("version", [2, 3])
def test_an_ensembles_run(tmp_path, version):
    (tmp_path / "unfinished").mkdir()
    shutil.copy(STORED / f"ensemble-run-v{version}", tmp_path / "unfinished/run.json")
    members = train_ensemble(STORED / "corpus.txt", tmp_path, resume=True, threads=1)
    assert [rbmlm.load(path).info.hidden for path in members.values()] == [4, 4, 4]


def test_ensemble_version_1():
    assert member_scores(STORED / "ensemble-v1") == pytest.approx(MEMBERS, abs=1e-4)


def test_checkpoint_version_3_in_an_ensembles_run(tmp_path):
    (tmp_path / "unfinished").mkdir()
    shutil.copy(STORED / "ensemble-run-v1", tmp_path / "unfinished/run.json")
    shutil.copy(STORED / "checkpoint-v3", tmp_path / "unfinished/source.rbm.checkpoint")
    source = STORED / "source.txt"
    train_ensemble(STORED / "corpus.txt", tmp_path, source=source, resume=True, threads=1)
    scores = member_scores(tmp_path)
    assert scores.keys() == MEMBERS.keys()
    assert scores["default"] == pytest.approx(MEMBERS["default"], abs=0.01)
    assert_goes_on_to(*map(rbmlm.read_model, [tmp_path / "source.rbm", STORED / "model-v3"]))


def test_weights_version_1():
    weights = FeatureWeights.read(STORED / "weights-v1")
    assert weights.values == {"LM0": [0.5, -0.25], "RBMLM0": [0.125]}
    assert weights.decoder == {"LM0": [1, 2]}


def test_weights_version_2():
    weights = FeatureWeights.read(STORED / "weights-v2")
    assert weights.values == {"LM0": [0.5, -0.25], "RBMLM0": [0.125]}
    assert (weights.decoder, weights.untuned) == ({"LM0": [1, 2]}, ["Distortion0"])
    assert weights.settings == TuningSettings("bleu", "13a", True, "bpe", 1, "names")


def test_weights_version_3():
    weights = FeatureWeights.read(STORED / "weights-v3")
    assert weights.values == {"LM0": [0.5, -0.25], "my_lm": [0.125], "WT_a~b": [2]}
    assert weights.required == ["LM0", "my_lm"]
    assert weights.settings == TuningSettings("wer", subwords="wordpiece")


def test_weights_version_4():
    weights = FeatureWeights.read(STORED / "weights-v4")
    assert weights.values == {"Model0": [1], "RBMLM0": [0.125]}
    assert weights.settings == TuningSettings("wer", normalize="speech")


@pytest.mark.parametrize(("name", "score"), [("rows-v1", SCORE), ("rows-v2", LOG_PROBABILITY)])
def test_rows(cpp_query, name, score):
    output = subprocess.check_output(
        [cpp_query, f"path={STORED}/{name}"], input=SENTENCE, text=True
    )
    assert float(output.split()[0]) == score
