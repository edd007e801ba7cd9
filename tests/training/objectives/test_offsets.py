import math
from collections import Counter

import numpy as np
import pytest

import rbmlm
from rbmlm_training import train
from support import (
    SMALL,
    toy_sentences,
    write_lines,
)


@pytest.mark.parametrize("order", [2, 3])
def test_the_score_is_centred(tmp_path, order):
    sentences = toy_sentences(500) + ["a", "the man"] * 50
    train(write_lines(tmp_path / "c", sentences), tmp_path / "m", **(SMALL | {"order": order}))
    scorer, edge = rbmlm.load(tmp_path / "m"), order - 1
    scores = [[ngram.score for ngram in scorer.full_scores(text)] for text in sentences]
    assert np.mean([score for each in scores for score in each[edge:-edge]]) == pytest.approx(
        0, abs=1e-4
    )
    np.testing.assert_allclose(
        np.mean([each[:edge] + each[-edge:] for each in scores], axis=0), 0, atol=1e-4
    )


def test_unk_pays_the_entropy_of_the_words_it_stands_for(corpus, model_path):
    singletons = sum(count == 1 for count in Counter(corpus.read_text().split()).values())
    offsets = rbmlm.read_model(model_path).offsets[0].sum(axis=1)
    assert offsets[3] - offsets[0] == pytest.approx(math.log(singletons), abs=1e-6)


@pytest.mark.parametrize("objective", ["sentence", "cd", "likelihood"])
@pytest.mark.parametrize(
    "lines",
    [
        ["the cat sat", "a dog ran home", "birds fly"],
        [" ".join(text.replace(" ", "_")) for text in toy_sentences(300)],
        [text.replace("man", "<unk>").replace("dog", "<unk>") for text in toy_sentences(1000)],
    ],
    ids=["three lines", "letters", "with unk"],
)
def test_unknown_words_score_as_rare_ones(tmp_path, lines, objective):
    train(
        write_lines(tmp_path / "c", lines), tmp_path / "m", objective=objective, order=3, threads=1
    )
    scorer = rbmlm.load(tmp_path / "m")
    losses = [
        scorer.score(text) - scorer.score(" ".join([*words[:at], "qzx", *words[at + 1 :]]))
        for text in lines[:30]
        for words in [text.split()]
        for at, word in enumerate(words)
        if word in scorer
    ]
    assert np.mean(np.greater(losses, 0)) > 0.97
