import gzip
import json
import pickle

import numpy as np
import pytest
import safetensors.numpy

import rbmlm
from rbmlm.storage.container import Container
from rbmlm.storage.model_file import MODEL_FILE, describe_model, model_tensors
from support import ngram_scores, random_model, saved


@pytest.mark.quick
def test_a_model_comes_back_whole(tmp_path):
    model = random_model(classes=4, embedding=3, words=["a", "b\u2028c"], tags=["NN"])
    model.training = {"note": "é"}
    again = rbmlm.read_model(saved(model, tmp_path / "m"))
    assert describe_model(again) == describe_model(model)
    assert again.vocabularies == model.vocabularies
    np.testing.assert_equal(model_tensors(again), model_tensors(model))
    np.testing.assert_equal(safetensors.numpy.load_file(tmp_path / "m"), model_tensors(model))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n\\data\\\nngram 1=3\n", "ARPA"),
        (gzip.compress(b"\\data\\"), "gzip"),
        (b"mmap lm http://kheafield.com/code format version 5", "KenLM"),
        (pickle.dumps({"W": 1}), "not an rbmlm model"),
        (safetensors.numpy.save({"x": np.zeros(2)}), "another program's"),
    ],
    ids=range(6),
)
def test_foreign_files(cli, tmp_path, content, cause):
    (tmp_path / "m").write_bytes(content)
    error = cli("quantize", tmp_path / "m", "-o", tmp_path / "o", status=1).err
    assert cause in error
    assert str(tmp_path / "m") in error


@pytest.mark.quick
def test_any_damage_is_noticed(tmp_path):
    whole = saved(random_model(), tmp_path / "m").read_bytes()
    rbmlm.load(tmp_path / "m")  # a warm cache must not hide it
    for at in range(0, len(whole), 13):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]):
            (tmp_path / "m").write_bytes(damaged)
            with pytest.raises(rbmlm.ModelError):
                rbmlm.load(tmp_path / "m")


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    Container("model", MODEL_FILE.version + 1).write(tmp_path / "m", {}, {"x": np.zeros(1)})
    with pytest.raises(rbmlm.ModelError, match=r"newer.*upgrade"):
        rbmlm.load(tmp_path / "m")


@pytest.mark.parametrize(
    "change",
    [
        {"block.0.units": np.full(15, 99, np.int32)},
        {"block.0.weights": np.zeros((15, 3, 4), np.float32)},
        {"hidden_bias": np.full(5, np.nan, np.float32)},
        {"factor.0.words": np.zeros(3, np.uint8)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_parts_that_do_not_fit_are_refused_despite_a_good_hash(tmp_path, change):
    model = random_model()
    MODEL_FILE.write(tmp_path / "m", describe_model(model), model_tensors(model) | change)
    with pytest.raises(rbmlm.ModelError, match="damaged"):
        rbmlm.load(tmp_path / "m")


def test_a_warm_cache_does_not_vouch_for_a_forged_description(tmp_path):
    model = random_model()
    MODEL_FILE.write(
        tmp_path / "m", describe_model(model) | {"vocabulary_sizes": [10**6]}, model_tensors(model)
    )
    for _ in range(2):
        with pytest.raises(rbmlm.ModelError, match="misstated"):
            rbmlm.load(tmp_path / "m")


def test_nan_is_never_written(tmp_path):
    model = random_model()
    model.hidden_bias[0] = np.nan
    with pytest.raises(rbmlm.ModelError, match="NaN"):
        saved(model, tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_the_export_gives_the_same_scores(cli, model_path, tmp_path):
    cli("export", model_path, "--npz", tmp_path / "folded")
    with np.load(tmp_path / "folded", allow_pickle=False) as folded:
        words, weights, a, b = list(folded["words"]), folded["W"], folded["a"], folded["b"]
    ids = [words.index(word) for word in ("<s>", "a", "café")]
    score = (
        a[ids, range(3)].sum()
        + np.logaddexp(0, b + weights[ids, range(3)].sum(axis=0, dtype=float)).sum()
    )
    assert score == pytest.approx(ngram_scores(rbmlm.read_model(model_path), "a café")[1], abs=1e-4)


def test_info(cli, model_path, server):
    info = json.loads(cli("info", model_path, "--json").out)
    assert (info["order"], info["hidden"]) == (3, 20)
    assert info["training"]["options"]["objective"] == "sentence"
    assert info["hash"] in cli("info", model_path).out
    assert json.loads(cli("info", "--server", server.address, "--json").out) == info
