"""Files as each released format wrote them. They must open for ever, so never write them anew."""

import shutil
import subprocess

import pytest

import rbmlm
from rbmlm_rerank import FeatureWeights
from rbmlm_training import train
from support import ROOT, ngram_scores

STORED = ROOT / "tests" / "stored"
SENTENCE, SCORE = "a|D man|X zebra|X", pytest.approx(-14.124765, abs=1e-4)


@pytest.mark.quick
def test_model_version_1():
    assert rbmlm.load(STORED / "model-v1").score(SENTENCE) == SCORE
    assert ngram_scores(rbmlm.read_model(STORED / "model-v1"), SENTENCE).sum() == SCORE


@pytest.mark.quick
def test_checkpoint_version_1(tmp_path):
    shutil.copy(STORED / "checkpoint-v1", tmp_path / "m.checkpoint")
    resumed = train(STORED / "corpus.txt", tmp_path / "m", resume=True, threads=1)
    first, _ = resumed.training["history"]
    assert first == rbmlm.read_model(STORED / "model-v1").training["history"][0]


def test_weights_version_1():
    weights = FeatureWeights.read(STORED / "weights-v1")
    assert weights.values == {"LM0": [0.5, -0.25], "RBMLM0": [0.125]}
    assert weights.decoder == {"LM0": [1, 2]}


def test_rows_version_1(cpp_query):
    output = subprocess.check_output(
        [cpp_query, f"path={STORED}/rows-v1"], input=SENTENCE, text=True
    )
    assert float(output.split()[0]) == SCORE
