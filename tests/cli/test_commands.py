import functools
import json
import os
import pydoc
import re
import subprocess
import sys

import numpy as np
import pytest

import rbmlm_training
from support import ngram_scores, random_model, run, saved, started, toy_sentences, write_lines


def test_light_imports_do_not_load_numba():
    code = "import sys, rbmlm, rbmlm_client, rbmlm_rerank, rbmlm_training; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "rbmlm_client" in loaded
    assert "numba" not in loaded


def test_help_and_work_through_a_server_load_no_numba(server, tmp_path):
    text = write_lines(tmp_path / "t", ["a man"])
    nbest = write_lines(tmp_path / "n", ["0 ||| a man ||| F= 1 ||| 1"])
    for arguments in (
        ["--help"],
        ["train", "--help"],
        ["score", "--server", server.address, text],
        ["nbest", "add", "--server", server.address, nbest],
    ):
        result = run(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}, text=True)
        loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert result.returncode == 0
        assert "rbmlm_cli.main" in loaded
        assert not loaded & {"numba", "llvmlite"}


@pytest.mark.quick
def test_dir_and_help_show_exports_that_are_not_loaded_yet():
    exports = {"rbmlm": "LocalScorer", "rbmlm_training": "evaluate", "rbmlm_rerank": "NBestList"}
    code = "\n".join(
        f"import {package} as p, pydoc; assert {name!r} in dir(p); print(pydoc.render_doc(p))"
        for package, name in exports.items()
    )
    text = pydoc.plain(subprocess.check_output([sys.executable, "-c", code], text=True))
    assert all(f"{name}(" in text for name in exports.values())


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["score"],
        ["train", "x"],
        ["score", "m", "--bogus"],
        ["score", "m", "f", "--server", "h:1"],
        ["info"],
    ],
)
def test_wrong_usage_exits_with_2(cli, arguments):
    assert "usage:" in cli(*arguments, status=2).err


def test_scores_for_each_word(cli, model_path, scorer, tmp_path):
    text = write_lines(tmp_path / "t", ['<s> a "zebra" sees </s>', ""])
    first, empty = map(json.loads, cli("score", model_path, "--json", "--words", text).lines)
    assert first["words"] == ["a", '"zebra"', "sees", "</s>"]
    assert first["unknown"] == [False, True, False, False]
    ngrams = [ngram.score for ngram in scorer.full_scores('a "zebra" sees')]
    assert first["word_scores"] == pytest.approx([*ngrams[:3], sum(ngrams[3:])], abs=1e-6)
    assert empty["word_scores"] == pytest.approx([scorer.score("")], abs=1e-5)
    for flags in (["--no-bos"], ["--no-eos"], ["--no-bos", "--no-eos"], ["--free-energy"]):
        for line in cli("score", model_path, text, "--words", *flags).lines:
            total, *words = line.split("\t")
            assert sum(float(word.split(" ")[1]) for word in words) == pytest.approx(
                float(total), abs=1e-4
            )
    assert cli("score", model_path, text, "--free-energy").lines[1] == f"{-scorer.score(''):.6f}"


@pytest.mark.parametrize("served", [False, True])
def test_a_pipe_is_answered_line_by_line(model_path, server, scorer, served):
    with started(
        "score", *(["--server", server.address] if served else [model_path]), bufsize=0
    ) as process:
        for sentence in ["", "B", *toy_sentences(4)]:
            process.stdin.write(f"{sentence}\n".encode())
            assert process.stdout.readline().decode() == f"{scorer.score(sentence):.6f}\n"
        process.stdin.close()
        assert process.wait() == 0


def test_a_closed_pipe_is_not_an_error(model_path, tmp_path):
    with started(
        "score", model_path, write_lines(tmp_path / "t", toy_sentences(100) * 500)
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, b"")


@pytest.mark.parametrize("scale", [1, 30])
def test_eval_equals_brute_force(cli, tmp_path, scale):
    model = random_model(words=["a", "b", "c", "d"], classes=3, scale=scale)
    model.offsets[0][:] = 0
    sentences = ["a b <unk> c", "", "d new a", "b"]
    candidates, right, surprises = ["<unk>", "a", "b", "c", "d"], [], []
    for words in map(str.split, sentences):
        for at, word in enumerate(words):
            if word != "new":
                scores = [
                    ngram_scores(model, " ".join([*words[:at], each, *words[at + 1 :]])).sum()
                    for each in candidates
                ]
                right.append(candidates[np.argmax(scores)] == word)
                surprises.append(np.logaddexp.reduce(scores) - scores[candidates.index(word)])
    result = json.loads(
        cli(
            "eval", saved(model, tmp_path / "m"), write_lines(tmp_path / "t", sentences), "--json"
        ).out
    )
    assert result["cloze_accuracy"] == np.mean(right)
    assert result["pseudo_perplexity"] == pytest.approx(np.exp(np.mean(surprises)), rel=1e-4)
    assert result["oov_rate"] == 1 / 8


def test_the_demo(cli, tmp_path, monkeypatch):
    # One thread makes training repeatable, and other tests have compiled the kernels of order 3.
    train = functools.partial(rbmlm_training.train, order=3, hidden=32, threads=1)
    monkeypatch.setattr(rbmlm_training, "train", train)
    result = cli("demo", "--dir", tmp_path)
    output, scores = result.out, re.search(r"before (\S+), after (\S+), oracle", result.err)
    assert float(scores[2]) > float(scores[1]) + 1
    assert "simulated" in output
    wins, total = map(int, re.search(r"wins (\d+) of (\d+)", output).groups())
    assert wins > 0.9 * total > 50
    assert len(cli("score", tmp_path / "model.rbm", tmp_path / "held-out.txt").lines) == total
    assert "also an input" in cli("demo", tmp_path / "train.txt", "--dir", tmp_path, status=1).err
