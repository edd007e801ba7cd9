"""Bits for each new character, against a plain count."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rbmlm
from rbmlm.scoring import new_characters as counting
from rbmlm_client import Client
from rbmlm_server import Server
from support import bits_of, likelihood_model, new_text, saved, write_arpa

VOCABULARY = ["<unk>", "<s>", "</s>", "a", "café", "...", "x1"]
DOCUMENTS = st.lists(st.lists(st.sampled_from([0, 3, 3, 3, 4, 5, 6]), max_size=70), max_size=4)


@given(DOCUMENTS, st.integers(1, 3), st.integers(3, 9), st.integers(4, 6), st.integers(9, 40))
def test_the_kernel_counts_as_a_plain_search_does(documents, run, window, long_run, long_window):
    sizes = counting.unit_sizes(VOCABULARY, are_words=True)
    units = np.array([unit for each in documents for unit in each], np.int32)
    with pytest.MonkeyPatch.context() as patch:
        names = "SHORT_RUN", "SHORT_WINDOW", "LONG_RUN", "LONG_WINDOW"
        for name, value in zip(names, (run, window, long_run, long_window), strict=True):
            patch.setattr(counting, name, value)
        counts = counting.new_characters(units, np.array([*map(len, documents)], np.int64), sizes)
    assert list(map(tuple, counts.T.tolist())) == [
        new_text(
            [VOCABULARY[x] for x in each], "<unk>".__ne__, (run, window), (long_run, long_window)
        )
        for each in documents
    ]


@pytest.mark.parametrize(
    ("text", "counts"),
    [("ab ab", (6, 4, 2)), ("a . . b", (8, 2, 2)), ("猫猫?", (4, 2, 2)), ("का", (3, 2, 1))],
)
def test_characters_as_units(tmp_path, text, counts):
    model = likelihood_model(words=["▁", "a", "b", ".", "猫", "क", "ा"])
    model.text = rbmlm.TextSettings(units="char")
    scores = rbmlm.load(saved(model, tmp_path / "m")).score_documents([text])
    assert tuple(np.ravel(scores[1:])) == counts


@pytest.mark.parametrize("kind", ["kenlm", "mixture"])
def test_kenlm_files_and_mixtures_here_and_on_a_server(documents, tmp_path, kind):
    write_arpa(path := tmp_path / "arpa", ["a", "cat", "dog"])
    if kind == "mixture":
        rbmlm.mix([path, documents.model], path := tmp_path / "mix", weights=[1, 1])
    scorer = rbmlm.load(path)
    texts = [*documents.texts, "a cat dog " * 60, "http://a.long/address " * 3]
    totals = [sum(map(scorer.score, filter(None, text.split("\n")))) for text in texts]
    pairs = zip(totals, texts, strict=True)
    expected = pytest.approx([bits_of(x, y.split(), scorer.__contains__) for x, y in pairs], 1e-4)
    assert rbmlm.DocumentScorer(scorer).bits(texts) == expected
    with Server(path, "127.0.0.1:0") as server, Client(server.address) as client:
        assert rbmlm.DocumentScorer(client).bits(texts) == expected


@pytest.mark.parametrize("weight", [0.5, 1])
def test_a_share_of_the_other_models_bits_is_subtracted(documents, tmp_path, weight):
    other = rbmlm.load(saved(likelihood_model(seed=1), tmp_path / "other"))
    scorer = rbmlm.DocumentScorer(documents.model, other, against_weight=weight)
    known = rbmlm.load(documents.model).__contains__
    for text, own, bits in zip(
        documents.texts, documents.bits, scorer.bits(documents.texts), strict=True
    ):
        total = sum(map(other.score, filter(None, text.split("\n"))))
        others = -total / math.log(2) / new_text(text.split(), known)[0]
        assert bits == pytest.approx(own - weight * others, abs=1e-3)
