"""Word vectors, gaps and hidden features, against the formula and against gensim."""

import json

import numpy as np
import pytest

import rbmlm
from support import (
    ADJECTIVES,
    NOUNS,
    VERBS,
    WORDS,
    needs,
    ngram_scores,
    random_model,
    saved,
    write_lines,
)

KINDS = [{}, {"classes": 5}, {"embedding": 4}, {"classes": 5, "embedding": 4}]


def probabilities(model, sentence):
    """Of each word for the ___, by scoring every whole sentence."""
    words = ["<unk>", *WORDS]
    scores = np.array([ngram_scores(model, sentence.replace("___", word)).sum() for word in words])
    return dict(zip(words, np.exp(scores - np.logaddexp.reduce(scores)), strict=True))


@pytest.mark.parametrize("scale", [1, 30])
@pytest.mark.parametrize("sentence", ["___", "___ cat a", "a zebra ___ b café a", "a b ___"])
@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_fill_is_exact(tmp_path, kind, sentence, scale):
    model = random_model(4, 19, scale, **kind)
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


def test_neighbors_share_a_part_of_speech(cli, model_path):
    lines = cli("neighbors", model_path, "man", "rides", "red", "--top", 3, "--json").lines
    for line, group in zip(lines, (NOUNS, VERBS, ADJECTIVES), strict=True):
        assert {each["word"] for each in json.loads(line)["neighbors"]} < set(group)
    assert "'zebra' is not in" in cli("neighbors", model_path, "zebra", status=1).err


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_gensim_loads_the_vectors_and_finds_the_same_neighbors(cli, tmp_path, kind, binary):
    try:
        from gensim.models import KeyedVectors
    except ImportError:
        needs(False, "gensim")
    model = random_model(**kind)
    cli(
        "export", saved(model, tmp_path / "m"), "--word2vec", tmp_path / "v", *["--binary"] * binary
    )
    loaded = KeyedVectors.load_word2vec_format(tmp_path / "v", binary=binary)
    assert set(loaded.index_to_key) == set(WORDS)
    assert dict(rbmlm.WordVectors.of(model).neighbors("café", 5)) == pytest.approx(
        dict(loaded.most_similar("café", topn=5)), abs=1e-4
    )


def test_the_map_shows_words_as_text(cli, tmp_path):
    words = [*WORDS, "$x^$", "<b>&"]
    path = saved(random_model(words=words), tmp_path / "m")
    cli("plot", path, "-o", tmp_path / "map.svg")
    picture = (tmp_path / "map.svg").read_text()
    assert all(word in picture for word in ("cat", "$x^$", "&lt;b&gt;&amp;"))
    assert "must end in" in cli("plot", path, "-o", tmp_path / "map.doc", status=1).err
