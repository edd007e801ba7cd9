"""KenLM's files, against the `kenlm` module."""

import math
import shutil
import unicodedata

import pytest

import rbmlm
from rbmlm_client import Client
from rbmlm_server import Server
from rbmlm_training import evaluate
from support import ROOT, likelihood_model, saved, write_arpa, write_lines

NOT_NFC = "\u09b9\u09df"  # NFC takes the second of these Bengali letters apart
# `build_binary` made these from `write_arpa(path, ["a", "cat", "café"], seed)`, with seeds 0 and 1.
BINARIES = ROOT / "tests/model/mixing/binaries"


def own_scores(path, lines):
    import kenlm

    model = kenlm.Model(str(path))
    return pytest.approx([model.score(line) * math.log(10) for line in lines], abs=1e-3)


def test_the_scores_are_kenlms_own(tmp_path):
    assert unicodedata.normalize("NFC", NOT_NFC) != NOT_NFC
    write_arpa(path := tmp_path / "lm", [*"abcdefghijklm", NOT_NFC, "café", "x\xa0y"])
    lines = [f"a {NOT_NFC}", "A b", "cafe\u0301 café", "x\xa0y a", "\fa b\vc \f", "a </s> b"]
    scorer = rbmlm.load(path)
    assert scorer.score_batch(lines) == own_scores(path, lines)
    assert [each.unknown for each in scorer.full_scores(lines[0])] == [False] * 3
    rbmlm.mix([path, saved(likelihood_model(), tmp_path / "m")], tmp_path / "mix", weights=[1, 1])
    decoder = (mixture := rbmlm.load(tmp_path / "mix")).decoder()
    for line in (lines[0], lines[2]):
        score, _, unknown = decoder.step(decoder.begin(), line)
        assert (score, unknown) == (pytest.approx(mixture.score(line, eos=False), abs=1e-3), 0)


def test_text_before_an_arpa_model_gets_kenlms_error(cli, tmp_path):
    write_arpa(path := tmp_path / "lm", ["a"])
    path.write_text(f"Made on a Tuesday\n\n{path.read_text()}")
    assert "KenLM cannot read it" in cli("score", path, path, status=1).err


def test_a_model_of_pieces_refuses_raw_text(cli, tmp_path):
    write_arpa(path := tmp_path / "lm", ["▁a", "▁c", "at"])
    raw, cut = write_lines(tmp_path / "raw", ["a cat"]), write_lines(tmp_path / "cut", ["▁a ▁c at"])
    for command, *flags in (["score"], ["eval"], ["filter", "--keep", 1]):
        assert "SentencePiece" in cli(command, path, raw, *flags, status=1).err
        cli(command, path, cut, *flags)
    assert "at" in rbmlm.load(path)


def test_a_smaller_vocabulary_does_not_win(tmp_path):
    words, figures = ["a", "cat", "dog", "owl"], {}
    text = write_lines(tmp_path / "text", [" ".join(words)])
    for size in (1, 4):
        probability = write_arpa(tmp_path / str(size), words[:size])
        figures[size] = evaluate(tmp_path / str(size), text).perplexity_including_oov
        pairs = zip(["<s>", *words], [*words, "</s>"], strict=True)
        loss = -sum(math.log(probability(*pair)) for pair in pairs) + (4 - size) * math.log(1e7)
        assert figures[size] == pytest.approx(math.exp(loss / 5), 1e-4)
    assert figures[4] < figures[1]
    ours = saved(likelihood_model(), tmp_path / "ours")
    for weights, alone in [([1, 1e-30], ours), ([1e-30, 1], tmp_path / "1")]:
        rbmlm.mix([ours, tmp_path / "1"], tmp_path / "mix", weights=weights)
        expected = pytest.approx(evaluate(alone, text).perplexity_including_oov, 1e-3)
        assert evaluate(tmp_path / "mix", text).perplexity_including_oov == expected


@pytest.mark.parametrize("name", ["probing.0", "trie.1"])
def test_a_binarys_words_are_listed(tmp_path, name):
    write_arpa(tmp_path / "lm", ["a", "cat", "café"])
    listed = ["<unk>", "<s>", "</s>", "a", "café", "cat"]
    assert rbmlm.load(BINARIES / name).vocabulary() == listed
    assert rbmlm.load(tmp_path / "lm").vocabulary() == listed


@pytest.mark.parametrize("is_mixed", [False, True])
def test_copying_over_a_binary_never_changes_its_scores(tmp_path, is_mixed):
    write_arpa(tmp_path / "lm", ["a"])  # which skips without kenlm
    served = path = shutil.copyfile(BINARIES / "probing.0", tmp_path / "binary")
    if is_mixed:
        rbmlm.mix([path, tmp_path / "lm"], served := tmp_path / "mix", weights=[9, 1])
    local = rbmlm.load(served)
    with Server(served, "127.0.0.1:0", poll=0) as server, Client(server.address) as client:
        before = client.score("a cat café")
        assert before == local.score("a cat café")
        for content in (b"", (BINARIES / "trie.1").read_bytes()):
            path.write_bytes(content)
            assert client.score("a cat café") == before
            with pytest.raises(rbmlm.ModelError, match="overwritten"):
                local.score("a")
