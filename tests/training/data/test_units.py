"""Models of characters and of SentencePiece's pieces, and long windows."""

import base64
import subprocess

import pytest
import sentencepiece

import rbmlm
from rbmlm_adapters import kenlm
from rbmlm_client import Client
from rbmlm_server import Server
from rbmlm_training import train
from support import (
    SMALL,
    SMALL_FLAGS,
    ngram_scores,
    run,
    share_above_scrambled,
    toy_sentences,
    write_lines,
)

RAW = [line.capitalize().replace(" .", ".") for line in toy_sentences(600)]
UNSPACED = [f"{who}は{what}を見た。" for who in ("猫", "男の子") for what in ("馬", "赤い犬")] * 20


def test_characters():
    text = rbmlm.TextSettings(units="char", lowercase=True)
    lines = "<s> Hi,  猫e\u0301\t<unk> x</s> </s>\r\n\n".encode()
    assert text.normalize(lines).decode() == "<s> ▁ h i , ▁ 猫 é <unk> ▁ x < / s > </s>\n\n"


@pytest.mark.parametrize("units", ["char", "sentencepiece"])
def test_raw_text_needs_no_preparation_on_any_route(cli, tmp_path, units):
    corpus, path = write_lines(tmp_path / "text", UNSPACED * 3 + RAW), tmp_path / "m"
    flags = ["--units", units, "--objective", "likelihood", *SMALL_FLAGS]
    assert "warning" not in cli("train", corpus, "-o", path, *flags).err
    assert f"units={units}" in cli("info", path).out
    assert len(cli("info", path).out) < 1000
    scorer, sentence = rbmlm.load(path), "The old café rides 猫は馬を見た。"
    assert "".join(scorer.words_of(sentence)).replace("▁", " ") == f" {sentence}"
    assert scorer.score("猫は馬を見た。") > scorer.score("見。を馬は猫た") + 3
    assert ("horse" in scorer, "ZZ" in scorer) == (True, False)
    expected = pytest.approx(scorer.score_batch([sentence])[0], abs=1e-4)
    assert scorer.score(sentence) == expected
    by_word = list(kenlm.Model(path).full_scores(sentence))
    assert (len(by_word), sum(each[0] for each in by_word) / kenlm.LOG10_E) == (6, expected)
    with Server(path, "127.0.0.1:0") as server, Client(server.address) as client:
        assert (client.score(sentence), client.info) == (expected, scorer.info)
    assert "--units" in cli("export", path, "--rows", tmp_path / "rows", status=1).err
    cli(
        "train", corpus, "-o", tmp_path / "adapted", "--init", path, "--units", units, "--epochs", 1
    )
    assert rbmlm.load(tmp_path / "adapted").info.text == scorer.info.text


@pytest.mark.quick
def test_pieces_are_sentencepieces_own():
    text = train(sentences=RAW, units="sentencepiece", piece_count=40, **SMALL).text
    own = sentencepiece.SentencePieceProcessor(model_proto=base64.b64decode(text.pieces))
    assert own.get_piece_size() <= 40
    assert text.normalize_sentence(RAW[0]).split() == own.encode(RAW[0], out_type=str)


def test_what_units_cannot_do_is_refused(cli, tmp_path):
    corpus = write_lines(tmp_path / "text", RAW)
    for flags, cause in [
        (["--units", "sentencepiece", "--piece-count", 10], "raise --piece-count"),
        (["--piece-count", 100], "goes with --units"),
        (["--units", "char", "--factors", "0,1"], "factored"),
        (["--units", "char", "--vocab", corpus], "need --units word"),
    ]:
        assert cause in cli("train", corpus, "-o", tmp_path / "m", *flags, status=1).err
    piped = run("train", "-o", tmp_path / "m", "--units", "sentencepiece", input=b"a\n")
    assert b"not a pipe" in piped.stderr


def test_a_window_of_16(cli, cpp_query, corpus, tmp_path):
    path, sentence = tmp_path / "m", " ".join(toy_sentences(3, seed=9))
    model = train(corpus, path, **SMALL | {"order": 16})
    scorer, expected = (
        rbmlm.load(path),
        pytest.approx(ngram_scores(model, sentence).sum(), abs=1e-3),
    )
    assert scorer.score_batch([sentence]) == [expected]
    assert share_above_scrambled(scorer, toy_sentences(100, seed=9)) > 0.9
    cli("export", path, "--rows", tmp_path / "rows")
    output = subprocess.check_output(
        [cpp_query, f"path={tmp_path}/rows"], input=sentence, text=True
    )
    assert float(output.split()[0]) == expected


@pytest.mark.parametrize("units", ["char", "sentencepiece"])
def test_typography_moves_no_score(tmp_path, units):
    plain = 'The man\'s "dog" rides (a horse), 10 times...'
    fancy = [
        "The\u00a0man\u2019s \u201cdog\u201d\u2009rides\u3000(a\u2028horse), 10\u202ftimes\u2026",
        "The man's \u201edog\" ri\u00addes \uff08a horse\uff09\uff0c \uff11\uff10 times...",
    ]
    corpus = write_lines(tmp_path / "text", RAW + fancy * 5)
    train(corpus, tmp_path / "m", units=units, objective="likelihood", **SMALL)
    scorer = rbmlm.load(tmp_path / "m")
    assert scorer.count_words(plain.encode())[1] == 0  # it learned the plain forms
    expected = pytest.approx([scorer.score(plain)] * 2, abs=1e-4)
    assert (scorer.score_batch(fancy), list(map(scorer.score, fancy))) == (expected, expected)
    assert len(set(rbmlm.DocumentScorer(scorer).bits([plain, *fancy]))) == 1
    assert scorer.words_of("x²") != scorer.words_of("x2")


def test_the_count_of_pieces_grows_with_the_alphabet(tmp_path):
    alphabet = "".join(map(chr, range(0x4E00, 0x4E00 + 9000))) * 2
    corpus = write_lines(tmp_path / "text", [alphabet[at : at + 30] for at in range(0, 18000, 30)])
    train(corpus, tmp_path / "m", units="sentencepiece", **SMALL)
    assert rbmlm.load(tmp_path / "m").count_words(alphabet[:9000].encode())[1] < 50
