import json
import re
import signal

import numpy as np
import pytest

import rbmlm
from rbmlm_training import train
from support import (
    SMALL,
    SMALL_FLAGS,
    started,
    toy_sentences,
    write_lines,
)


def test_early_stopping_keeps_the_best_epoch(cli, tmp_path):
    corpus = write_lines(tmp_path / "c", toy_sentences(300))
    valid = write_lines(
        tmp_path / "v", [" ".join(text.split()[::-1]) for text in toy_sentences(50)]
    )
    flags = ["--order", 3, "--hidden", 16, "--threads", 1, "--valid", valid]
    cli(
        "train",
        corpus,
        "-o",
        tmp_path / "m",
        *flags,
        "--epochs",
        30,
        "--log",
        tmp_path / "log",
        "--plot",
        tmp_path / "p.png",
    )
    losses = [
        json.loads(line)["valid_loss"] for line in (tmp_path / "log").read_text().splitlines()
    ]
    best = np.argmin(losses) + 1
    assert len(losses) == best + 2 < 30
    cli("train", corpus, "-o", tmp_path / "best", *flags, "--epochs", best)
    assert rbmlm.load(tmp_path / "m").score("a man") == rbmlm.load(tmp_path / "best").score("a man")
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("stop", "objective"),
    [
        (signal.SIGINT, "sentence"),
        (signal.SIGKILL, "sentence"),
        (signal.SIGTERM, "pcd"),
        (signal.SIGTERM, "likelihood"),
    ],
)
def test_a_stopped_run_resumes_to_the_very_same_model(cli, tmp_path, stop, objective):
    corpus = write_lines(tmp_path / "c", toy_sentences(3000))
    flags = [*SMALL_FLAGS, "--epochs", 3, "--patience", 0, "--objective", objective]
    cli("train", corpus, "-o", tmp_path / "whole", *flags)
    with started("train", corpus, "-o", tmp_path / "m", *flags, pause_at="epoch 2:") as process:
        assert process.stdout.readline() == b"paused\n"
        process.send_signal(stop)
        process.stdin.close()
        assert process.wait() != 0
        assert b"Traceback" not in process.stderr.read()
    assert not (tmp_path / "m").exists()
    resume = ["-o", tmp_path / "m", "--resume", "--threads", 1]
    assert "--hidden cannot change" in cli("train", corpus, *resume, "--hidden", 8, status=1).err
    assert "other text" in cli("train", corpus, corpus, *resume, status=1).err
    assert "is an rbmlm checkpoint" in cli("info", tmp_path / "m.checkpoint", status=1).err
    assert "epoch 1:" not in cli("train", corpus, *resume).err
    assert (tmp_path / "m").read_bytes() == (tmp_path / "whole").read_bytes()
    assert "no checkpoint" in cli("train", corpus, *resume, status=1).err


@pytest.mark.parametrize(
    "flags",
    [
        ["--optimizer", "sgd"],
        ["--objective", "cd"],
        ["--embedding-size", 4],
        ["--objective", "likelihood"],
    ],
    ids=str,
)
def test_a_diverged_run_gives_advice_and_no_model(cli, corpus, tmp_path, flags):
    error = cli(
        "train",
        corpus,
        "-o",
        tmp_path / "m",
        *SMALL_FLAGS,
        "--learning-rate",
        1e6,
        *flags,
        status=1,
    ).err
    assert "diverged" in error
    assert "--learning-rate" in error
    assert not (tmp_path / "m").exists()


@pytest.mark.quick
def test_the_progress_bar_has_rate_and_time_left(corpus, capsys, monkeypatch):
    monkeypatch.setattr("rbmlm.progress._DELAY_SECONDS", 0)
    train(corpus, progress=True, **SMALL)
    assert re.search(r"epoch 2/2: +\d+%.*<.*words/s", capsys.readouterr().err)
