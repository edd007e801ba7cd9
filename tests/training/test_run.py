import gzip

import pytest

import rbmlm
from rbmlm_training import evaluate, train
from support import (
    SMALL,
    SMALL_FLAGS,
    run,
    share_above_scrambled,
    toy_sentences,
    write_lines,
)


@pytest.mark.parametrize("objective", ["sentence", "cd", "pcd", "likelihood"])
@pytest.mark.parametrize(
    "kind",
    [
        {"classes": [0]},
        {"classes": [4, 6]},
        {"classes": [6], "class_only": True},
        {"classes": [0], "embedding_size": 8},
        {"classes": [6], "embedding_size": 8, "dropout": 0.2},
    ],
    ids=str,
)
def test_every_kind_learns_with_every_objective(corpus, tmp_path, objective, kind):
    train(corpus, tmp_path / "m", objective=objective, **(SMALL | kind))
    assert share_above_scrambled(rbmlm.load(tmp_path / "m"), toy_sentences(200, seed=9)) > 0.95
    assert [file.name for file in tmp_path.iterdir()] == ["m"]


@pytest.mark.parametrize("objective", ["sentence", "pcd"])
def test_a_seed_and_one_thread_give_the_same_file(cli, corpus, tmp_path, objective):
    flags = ["-o", tmp_path / "m", *SMALL_FLAGS, "--objective", objective]
    result = run("train", *flags, "--seed", 1, input=corpus.read_bytes())
    assert result.returncode == 0, result.stderr
    from_another_process = (tmp_path / "m").read_bytes()
    for seed in (1, 2):
        cli("train", corpus, *flags, "--seed", seed)
        assert ((tmp_path / "m").read_bytes() == from_another_process) == (seed == 1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--order", 17], "from 2 to 16"),
        (["--hidden", 1025], "from 1 to 1024"),
        (["--edit-weight", "nan"], "from 0 to"),
        (["--class-only", "--classes", 0], "needs --classes"),
        (["--min-count", 10**6], "no word"),
        (["--backward"], "needs --objective likelihood"),
    ],
)
def test_impossible_options(cli, corpus, tmp_path, flags, cause):
    assert cause in cli("train", corpus, "-o", tmp_path / "m", *flags, status=1).err


def test_the_output_is_checked_first(cli, corpus, tmp_path):
    assert "does not exist" in cli("train", corpus, "-o", tmp_path / "no" / "m", status=1).err
    assert "also an input" in cli("train", corpus, "-o", corpus, status=1).err


def test_ptb_reaches_its_pseudo_perplexity(data, tmp_path):
    model = train(data / "ptb/train.txt.gz", edit_weight=0, hidden=64, threads=1)  # for speed
    lines = gzip.decompress((data / "ptb/valid.txt.gz").read_bytes()).decode().splitlines()
    assert evaluate(model, write_lines(tmp_path / "valid", lines[::6])).pseudo_perplexity < 72
