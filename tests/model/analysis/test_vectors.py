"""Word vectors, against gensim."""

import json

import numpy as np
import pytest

import rbmlm
from rbmlm_training import train
from support import (
    ADJECTIVES,
    KINDS,
    NOUNS,
    SMALL,
    VERBS,
    WORDS,
    needs,
    random_model,
    saved,
    toy_sentences,
    write_lines,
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


@pytest.mark.parametrize("factors", [(), (1, 0), (0, 1)])
def test_a_model_of_classes_alone_has_a_vector_for_every_word(tmp_path, factors):
    lines = [
        " ".join(f"{word}|{len(word) % 3}" for word in text.split()) for text in toy_sentences(300)
    ]
    corpus = write_lines(tmp_path / "c", lines)
    model = train(corpus, class_only=True, classes=[4], factors=factors, **SMALL)
    vectors = rbmlm.WordVectors.of(model)
    assert sorted(vectors.words) == sorted(model.vocabularies[0][3:])
    rows = model.folded_weights()[list(map(model.vocabularies[0].index, vectors.words))]
    np.testing.assert_allclose(vectors.vectors, (rows - rows.mean(axis=0)).reshape(len(rows), -1))
