import numpy as np
import pytest

import rbmlm
from support import (
    WORDS,
    random_model,
    saved,
    write_lines,
)


@pytest.mark.parametrize("scale", [1, 50])
@pytest.mark.parametrize("order", [2, 3, 4])
def test_hidden_features_are_of_the_centred_window(tmp_path, order, scale):
    model, sentences = random_model(order, 19, scale), ["a cat zebra b", "", "b"]
    features = rbmlm.load(saved(model, tmp_path / "m")).hidden_features(sentences)
    weights, index = (
        model.sub_blocks[0].weights.astype(float),
        {w: n for n, w in enumerate(WORDS, 3)},
    )
    for sentence, actual in zip(sentences, features, strict=True):
        ids = [1] * (order // 2) + [index.get(word, 0) for word in sentence.split()] + [2] * order
        x = [
            model.hidden_bias + sum(weights[ids[at + k], k] for k in range(order))
            for at in range(len(sentence.split()))
        ]
        np.testing.assert_allclose(actual, 1 / (1 + np.exp(-np.reshape(x, (-1, 19)))), atol=1e-5)


def test_features_by_command_and_by_call(cli, model_path, scorer, server, tmp_path):
    sentences = ["a man: sees\\", "", "."] * 3000
    text, expected = (
        write_lines(tmp_path / "t", sentences),
        np.concatenate(scorer.hidden_features(sentences)),
    )
    for source in ([model_path], ["--server", server.address]):
        cli("features", *source, text, "--npy", tmp_path / "f.npy")
        np.testing.assert_array_equal(np.load(tmp_path / "f.npy"), expected)
    items = [
        line.split("\t") for line in cli("features", model_path, text, "--scale", 0.1).lines[:7]
    ]
    assert [item[0] for item in items] == ["a", "man\\:", "sees\\\\", "", "", ".", ""]
    attributes = {name: float(value) for name, value in (each.split(":") for each in items[5][1:])}
    assert attributes == pytest.approx(
        {f"h{n}": 0.1 * x for n, x in enumerate(expected[3])}, rel=1e-4
    )
