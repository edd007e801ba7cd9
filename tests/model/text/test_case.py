"""A model whose text had one letter case reads any case as its own."""

import json
import subprocess

import pytest

import rbmlm
from rbmlm_adapters import kenlm
from rbmlm_client import Client
from rbmlm_server import Server
from rbmlm_training import evaluate, train
from support import (
    ROOT,
    SMALL,
    likelihood_model,
    random_model,
    saved,
    source_model,
    toy_sentences,
    word_log_probabilities,
    write_lines,
)

FILLER = [f"w{number}" for number in range(200)]
# A vocabulary, a text in other cases, and how the model must read it.
CASES = {
    "lower": (["a", "café", "οδος"], "A Café ΟΔΟΣ CAFE\u0301 Zebra", "a café οδος café zebra"),
    "upper": (["A", "CAFÉ", "STRASSE"], "a Café straße <unk> A", "A CAFÉ STRASSE <unk> A"),
    "placeholders": ([*FILLER, "n", "N", "-LRB-"], "W1 N n -LRB- W2", "w1 N n -LRB- w2"),
    "turkish lower": (["ırmak", "iki"], "IRMAK İKİ", "ırmak iki"),
    "turkish upper": (["IRMAK", "İKİ"], "ırmak iki", "IRMAK İKİ"),
    "one loanword": ([*FILLER, "is", "kırık"], "IS", "is"),
    "both": (["The", "the", "cat"], "THE The Cat", "THE The Cat"),
    "no letters": (["日本", "12"], "日本 A a", "日本 A a"),
}


@pytest.mark.parametrize(("words", "text", "read"), CASES.values(), ids=CASES)
def test_every_scorer_reads_the_models_case(cli, cpp_query, tmp_path, words, text, read):
    model = likelihood_model(words=words)
    path, terms = saved(model, tmp_path / "m"), word_log_probabilities(model, read)
    expected, local = pytest.approx(terms.sum(), abs=1e-4), rbmlm.load(path)
    cli("export", path, "--rows", tmp_path / "rows")
    with Server(path, "127.0.0.1:0") as server, Client(server.address) as client:
        assert client.info == local.info
        for scorer in (local, client):
            assert scorer.words_of(text) == read.split()
            assert scorer.score(text) == expected
            assert scorer.score_batch([f"<s> {text} </s>"]) == [expected]
            decoder = scorer.decoder()
            step = decoder.step(decoder.begin(), text)[0]
            assert step == pytest.approx(terms[:-1].sum(), abs=1e-4)
            assert [word in scorer for word in text.split()] == [w in words for w in read.split()]
        for source in (f"path={tmp_path}/rows", f"address={server.address}"):
            output = subprocess.check_output([cpp_query, source], input=text.encode(), timeout=120)
            assert float(output.split()[0]) == expected
    by_word = [score / kenlm.LOG10_E for score, _, _ in kenlm.Model(path).full_scores(text)]
    assert by_word == pytest.approx(terms, abs=1e-4)
    file = write_lines(tmp_path / "text", [text])
    assert json.loads(cli("score", path, file, "--json").out)["score"] == expected


def test_each_factor_has_its_own_case(cpp_query):
    """A stored model, of lower-case words and upper-case tags."""
    scorer, stored = rbmlm.load(ROOT / "tests/stored/model-v1"), ROOT / "tests/stored/rows-v1"
    expected = pytest.approx(scorer.score("a|D man|X"), abs=1e-4)
    assert scorer.score_batch(["A|d Man|x", "a|d man|X"]) == [expected] * 2
    assert scorer.score("a|d man|x") == expected
    assert scorer.score("a|zz man|X") != expected
    output = subprocess.check_output([cpp_query, f"path={stored}"], input=b"A|d Man|x", timeout=120)
    assert float(output.split()[0]) == expected


def test_a_source_has_its_own_case(tmp_path):
    scorer = rbmlm.load(saved(source_model(), tmp_path / "m"))
    assert scorer.score("A Cat", source="EINS Zwei") == scorer.score("a cat", source="eins zwei")


def test_gaps_vectors_and_evaluation(tmp_path):
    model = random_model(words=["A", "B", "CAT"])
    scorer = rbmlm.load(saved(model, tmp_path / "m"))
    assert scorer.fill("a ___ cat") == scorer.fill("A ___ CAT")
    vectors = rbmlm.WordVectors.of(model)
    assert vectors.neighbors("cat") == vectors.neighbors("CAT")
    small = evaluate(model, write_lines(tmp_path / "small", ["a b <unk> cat"]))
    assert small == evaluate(model, write_lines(tmp_path / "capital", ["A B <unk> CAT"]))
    assert small.oov_rate == 0


@pytest.mark.parametrize("units", ["char", "sentencepiece"])
def test_the_case_is_changed_before_words_are_cut(units):
    model = train(sentences=toy_sentences(600), units=units, **SMALL)
    own = model.scorer.words_of("the café sees a horse")
    assert model.scorer.words_of("The CAFÉ Sees a HORSE") == own
    assert model.scorer.words_of(" ".join(own).upper()) == own
    assert model.score_batch(["THE MAN"]) == model.score_batch(["the man"])
