"""Filling gaps, against scoring every whole sentence."""

import json

import numpy as np
import pytest

import rbmlm
from support import (
    KINDS,
    NOUNS,
    VERBS,
    WORDS,
    ngram_scores,
    random_model,
    saved,
)


def probabilities(model, sentence):
    """Of each word for the ___, by scoring every whole sentence."""
    words = ["<unk>", *WORDS]
    scores = np.array([ngram_scores(model, sentence.replace("___", word)).sum() for word in words])
    return dict(zip(words, np.exp(scores - np.logaddexp.reduce(scores)), strict=True))


@pytest.mark.parametrize("scale", [1, 30])
@pytest.mark.parametrize("sentence", ["___", "___ cat a", "a zebra ___ b café a", "a b ___"])
@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_fill_is_exact(tmp_path, kind, sentence, scale):
    model = random_model(3, 19, scale, **kind)
    guesses = rbmlm.load(saved(model, tmp_path / "m")).fill(sentence, 100)
    expected = probabilities(model, sentence)
    del expected["<unk>"]
    assert dict(guesses) == pytest.approx(expected, rel=1e-2, abs=1e-30)
    assert guesses == sorted(guesses, key=lambda guess: -guess.probability)


def test_explain_is_exact(tmp_path):
    model, words = random_model(), ["a", "zebra", "cat"]
    fits = rbmlm.load(saved(model, tmp_path / "m")).explain(" ".join(words), 100)
    assert [(fit.word, fit.unknown) for fit in fits] == [
        ("a", False),
        ("zebra", True),
        ("cat", False),
    ]
    for at, fit in enumerate(fits):
        expected = probabilities(model, " ".join([*words[:at], "___", *words[at + 1 :]]))
        own = expected["<unk>" if fit.unknown else fit.word]
        better = {word for word in WORDS if expected[word] > own}
        assert fit.probability == pytest.approx(own, rel=1e-4)
        assert ({guess.word for guess in fit.better}, fit.rank) == (better, 1 + len(better))


def test_the_fill_and_explain_commands(cli, model_path):
    lines = cli("fill", model_path, "a man ___ a horse .", "--top", 4).lines
    assert {line.split("\t")[0] for line in lines} == set(VERBS)
    for wrong in ("a man", "___ ___", "a___"):
        assert "mark one whole word" in cli("fill", model_path, wrong, status=1).err
    sentence = "a man sees a rides ."
    words = json.loads(cli("explain", model_path, sentence, "--json").out)["words"]
    assert min(words, key=lambda word: word["probability"]) == words[4]
    assert words[4]["better"][0]["word"] in NOUNS
    assert "\x1b[31mrides" in cli("explain", model_path, sentence, "--color", "always").out
    assert "\x1b" not in cli("explain", model_path, "a \x1b[2J man").out
