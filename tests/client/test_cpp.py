"""The C++ client, built with CMake, against the Python server and scorer."""

import random
import subprocess
import threading

import numpy as np
import pytest

import rbmlm
from rbmlm_server import Server
from support import (
    WORDS,
    build_cpp,
    likelihood_model,
    random_model,
    saved,
    silent_address,
    word_log_probabilities,
)


def query(program, *options, text="", status=0):
    result = subprocess.run([program, *options], input=text.encode(), capture_output=True)
    assert result.returncode == status, result.stderr
    return (
        result.stderr.decode()
        if status
        else [list(map(float, line.split())) for line in result.stdout.splitlines()]
    )


@pytest.fixture(scope="module")
def optimised():
    """A release build with no gRPC, which is quick to compile."""
    return build_cpp(grpc=False)


def from_file_and_server(optimised, cpp_query, path, rows, text):
    """Return the release build's answers from a rows file, if a download gives the same."""
    answers = query(optimised, f"path={rows}", text=text)
    with Server(path, "127.0.0.1:0") as server:
        downloaded = query(cpp_query, f"address={server.address}", text=text)
    assert query(cpp_query, f"path={rows}", text=text) == downloaded
    np.testing.assert_allclose(np.concatenate(downloaded), np.concatenate(answers), atol=1e-3)
    return answers


ODD_SHAPES = [
    {"order": 2, "hidden": 1},
    {"order": 3, "hidden": 16, "scale": 300},
    {"order": 3, "hidden": 20, "tags": ["b", "NN"]},
]
SHAPES = [
    {"order": 3, "hidden": 32, "classes": 3, "embedding": 4},
    {"order": 5, "hidden": 33, "scale": 20},
    {"order": 5, "hidden": 1024, "scale": 50},
]


@pytest.mark.parametrize("shape", ODD_SHAPES, ids=str)
def test_odd_shapes_of_likelihood_models_give_the_formula(cli, optimised, tmp_path, shape):
    """Python's decoder would have to be compiled for each."""
    model, phrases = likelihood_model(**shape), ["a|b cat|NN", "zebra b|b a", "café"]
    cli("export", saved(model, tmp_path / "m"), "--rows", tmp_path / "rows")
    ((score, *steps),) = query(optimised, f"path={tmp_path / 'rows'}", text="\t".join(phrases))
    terms = word_log_probabilities(model, " ".join(phrases))
    expected = [terms.sum(), *np.add.reduceat(terms, [0, 2, 5, 6])]
    assert [score, *steps[1::2], steps[-1]] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("make", "shape"),
    [(random_model, x) for x in SHAPES + ODD_SHAPES] + [(likelihood_model, x) for x in SHAPES],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_any_split_sums_to_pythons_score(cli, optimised, cpp_query, tmp_path, shape, make):
    path = saved(make(**shape), tmp_path / "m")
    cli("export", path, "--rows", tmp_path / "rows")
    scorer, generator = rbmlm.load(path), random.Random(0)
    tokens = [*WORDS, "zebra", "cat|NN"]
    splits = [
        [
            " ".join(generator.choices(tokens, k=generator.randrange(10)))
            for _ in range(generator.randrange(1, 6))
        ]
        for _ in range(40)
    ]
    text = "".join("\t".join(phrases) + "\n" for phrases in splits)
    answers = from_file_and_server(optimised, cpp_query, path, tmp_path / "rows", text)
    decoder = scorer.decoder()
    for phrases, (score, *steps) in zip(splits, answers, strict=True):
        assert [score, sum(steps[1::2]) + steps[-1]] == pytest.approx(
            [scorer.score(" ".join(phrases))] * 2, rel=0, abs=1e-3
        )
        np.testing.assert_allclose(steps[:-1:2], decoder.estimate(phrases), rtol=0, atol=1e-3)
        assert steps[1] == pytest.approx(
            decoder.extend([(decoder.begin(), phrases[0])])[0].score, rel=0, abs=1e-3
        )


@pytest.mark.parametrize(
    ("make", "bits"), [(random_model, 8), (likelihood_model, 8), (random_model, 16)]
)
@pytest.mark.parametrize(("hidden", "scale"), [(70, 1), (33, 3), (20, 17), (1024, 1)])
def test_a_quantised_model_gives_pythons_integers(
    cli, optimised, cpp_query, tmp_path, monkeypatch, make, bits, hidden, scale
):
    path = saved(rbmlm.quantize(make(3, hidden, scale), bits), tmp_path / "m")
    cli("export", path, "--rows", tmp_path / "rows")
    lines = [" ".join(random.Random(n).choices(WORDS, k=n * n)) for n in range(12)]
    text = "\n".join([*lines, ""])
    answers = from_file_and_server(optimised, cpp_query, path, tmp_path / "rows", text)
    scores = rbmlm.load(path).score_batch(lines)
    np.testing.assert_allclose([each[0] for each in answers], scores, rtol=1e-8, atol=1e-4)
    for narrower in ("128", "256"):
        monkeypatch.setenv("RBMLM_VECTOR_BITS", narrower)
        answers = query(optimised, f"path={tmp_path / 'rows'}", text=text)
        np.testing.assert_allclose([each[0] for each in answers], scores, rtol=1e-8, atol=1e-4)


def test_a_backward_model_scores_whole_sentences(cli, cpp_query, tmp_path):
    path = saved(likelihood_model(3, 20, backward=True, tags=["b", "NN"]), tmp_path / "m")
    cli("export", path, "--rows", tmp_path / "rows")
    sentences = ["a|b cat|NN\tzebra|b b|b a|NN cat|NN", ""]
    scores = query(cpp_query, f"path={tmp_path / 'rows'}", text="\n".join([*sentences, ""]))
    assert np.ravel(scores) == pytest.approx(rbmlm.load(path).score_batch(sentences), abs=1e-4)


def test_text_settings_are_applied_or_refused(cli, cpp_query, tmp_path):
    model = random_model(words=["école", "οδος", "i̇", "#.#", "a#", "cat"])
    text = "E\u0301COLE ΟΔΟΣ İ 3.14 A007 \ufeffCat"
    for settings, refusal in [
        ({}, None),
        ({"tokenize": "en"}, "--tokenize"),
        ({"unicode_form": "NFKC"}, "NFKC"),
    ]:
        model.text = rbmlm.TextSettings(lowercase=True, fold_digits=True, **settings)
        cli("export", saved(model, tmp_path / "m"), "--rows", tmp_path / "rows")
        answer = query(cpp_query, f"path={tmp_path / 'rows'}", text=text, status=int(bool(refusal)))
        if refusal:
            assert refusal in answer
        else:
            assert answer[0][0] == pytest.approx(
                rbmlm.load(tmp_path / "m").score(" ".join(model.vocabularies[0][3:])), abs=1e-4
            )


def test_a_damaged_rows_file_is_refused(cli, optimised, model_path, tmp_path):
    rows = tmp_path / "rows"
    cli("export", model_path, "--rows", rows)
    whole = rows.read_bytes()
    for at in [*range(0, 32, 3), *range(250, 272, 2), *range(300, len(whole), 900)]:
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :]):
            rows.write_bytes(damaged)
            assert str(rows) in query(optimised, f"path={rows}", status=1)
    assert "rbmlm export" in query(optimised, f"path={model_path}", status=1)


def test_remote_scoring_failover_and_pins(cpp_query, server, scorer):
    with silent_address() as dead:
        scores = query(cpp_query, f"address={dead},{server.address}", "remote=1", text="a man\n\n")
        assert "cannot reach an rbmlm server" in query(
            cpp_query, f"address={dead}", "wait=0.3", status=1
        )
    assert np.ravel(scores) == pytest.approx(scorer.score_batch(["a man", ""]), abs=1e-6)
    assert "pinned" in query(cpp_query, f"address={server.address}", "model-hash=0", status=1)


def test_a_late_server_is_waited_for(cpp_query, model_path, scorer, tmp_path):
    address, servers = f"unix:{tmp_path}/s", []
    starter = threading.Timer(1, lambda: servers.append(Server(model_path, address)))
    starter.start()
    assert query(cpp_query, f"address={address}", "wait=600", text="a\n")[0][0] == pytest.approx(
        scorer.score("a"), abs=1e-4
    )
    starter.join()
    servers[0].stop()


def test_a_build_with_no_grpc(cli, optimised, model_path, scorer, tmp_path):
    cli("export", model_path, "--rows", tmp_path / "rows")
    assert query(optimised, f"path={tmp_path / 'rows'}", text="a\n")[0][0] == pytest.approx(
        scorer.score("a"), abs=1e-4
    )
    assert "no gRPC" in query(optimised, "address=localhost:1", status=1)
