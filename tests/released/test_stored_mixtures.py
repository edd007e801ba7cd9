"""A mixture as each released format wrote it. It must open for ever, so never write it anew."""

import numpy as np
import pytest

import rbmlm
from support import ROOT, word_log_probabilities


def test_version_1():
    folder, sentence = ROOT / "tests/stored/mixture-v1", "a man dog zebra"
    first, second = (
        np.exp(word_log_probabilities(rbmlm.read_model(folder / name), sentence))
        for name in ("0.rbm", "1.rbm")
    )
    expected = np.log(0.75 * first * [1, 1, 0, 1, 1] + 0.25 * second * [1, 0, 1, 1, 1]).sum()
    assert rbmlm.load(folder / "mix.json").score(sentence) == pytest.approx(expected, abs=1e-4)
