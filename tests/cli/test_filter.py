"""`rbmlm filter`, against sorting the scores by hand."""

import errno
import gzip
import json
import os
import random

import numpy as np
import pytest

import rbmlm
from rbmlm_server import Server
from support import bits_of, likelihood_model, random_model, run, saved, toy_sentences, write_lines

LINES = [
    " ".join(random.Random(number).sample(words := line.split(), len(words)))
    if number % 3
    else line
    for number, line in enumerate(toy_sentences(300, seed=5))
]


def best(scores, count, lines=LINES):
    positions = np.argsort(-np.array(scores, np.float32), kind="stable")[:count]
    return [lines[at] for at in sorted(positions)]


def per_word(scorer, lines=LINES, **given):
    return np.array(scorer.score_batch(lines, **given)) / [len(line.split()) + 1 for line in lines]


@pytest.fixture
def text(tmp_path):
    return write_lines(tmp_path / "text", LINES)


def test_the_best_share_stays_in_order(cli, model_path, scorer, server, text):
    kept = cli("filter", model_path, text, "--keep", "0.2").lines
    assert kept == best(per_word(scorer), 60)
    assert len(set(kept) - set(LINES[::3])) < 6
    spaced = write_lines(text.with_name("spaced"), [f"{line}\n" for line in LINES])
    assert cli("filter", model_path, spaced, "--keep", "0.2").lines == kept
    assert cli("filter", "--server", server.address, text, "--keep", "20%").lines == kept
    piped = run("filter", model_path, "--keep", 0.2, input=gzip.compress(text.read_bytes()))
    assert piped.stdout.decode().splitlines() == kept


def test_moore_lewis_on_both_sides(cli, model_path, scorer, text, tmp_path):
    general = saved(random_model(words=scorer.vocabulary()[3:]), tmp_path / "general")
    other = write_lines(tmp_path / "other", [*LINES[::-1], ""])
    unknown = [
        sum(word not in scorer for word in line.split()) / len(f"{line} </s>".split())
        for line in LINES
    ]
    difference = per_word(scorer) - per_word(rbmlm.load(general)) * (1 - 2 * np.square(unknown))
    command = ["filter", model_path, text, "--keep", 0.5, "--against", general]
    assert cli(*command).lines == best(difference, 150)
    command += ["--source", other, "--source-output", tmp_path / "out"]
    both = difference + difference[::-1]
    kept = cli(*command, "--source-model", model_path, "--source-against", general).lines
    assert kept == best(both, 150)
    assert (tmp_path / "out").read_text().splitlines() == best(both, 150, LINES[::-1])
    cli(*command, "--rejected", tmp_path / "a", "--source-rejected", tmp_path / "b")
    dropped = [(tmp_path / name).read_text().splitlines() for name in "ab"]
    assert len(dropped[0]) == 150
    assert set(zip(*dropped, strict=True)) <= set(zip(LINES, LINES[::-1], strict=True))


def test_a_source_model_judges_the_pair(cli, ensemble, parallel, tmp_path):
    lines, sources = (path.read_text().splitlines() for path in (parallel.target, parallel.source))
    flags = ["--keep", 0.1, "--source", parallel.source, "--source-output", tmp_path / "out"]
    scorer = rbmlm.load(ensemble / "source.rbm")
    totals = zip(scorer.score_batch(lines, sources=sources), lines, strict=True)
    scores = [-bits_of(total, line.split(), scorer.__contains__) for total, line in totals]
    kept = cli("filter", ensemble / "source.rbm", parallel.target, *flags).lines
    assert kept == best(scores, 300, lines)
    with Server(ensemble / "source.rbm", "127.0.0.1:0") as server:
        assert cli("filter", "--server", server.address, parallel.target, *flags).lines == kept
    target = write_lines(tmp_path / "target", [kept[0]] * 3 + ["zebra zebra"])
    flags[1], flags[3] = 1, write_lines(tmp_path / "source", ["", " ", kept[0].title(), "ARBEZ"])
    result = cli("filter", ensemble / "source.rbm", target, *flags)
    assert (result.lines, (tmp_path / "out").read_text()) == (["zebra zebra"], "ARBEZ\n")
    assert "dropped 3 more" in result.err


@pytest.mark.parametrize(
    ("flags", "form"),
    [
        (["--field", "a.b"], lambda line: json.dumps({"x": "\ud800", "a": {"b": line}})),
        (["--column", 2, "--no-header"], "an id\t{}\tmore".format),
        (["--column", 2], "7\t{}".format),
    ],
)
def test_a_part_is_scored_and_the_whole_line_kept(cli, model_path, scorer, tmp_path, flags, form):
    path = write_lines(tmp_path / "text", ["", *map(form, LINES)])
    kept = cli("filter", model_path, path, "--keep", 0.1, *flags).lines
    assert kept == list(map(form, best(per_word(scorer), 30)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "latin-1"])
def test_the_lines_keep_their_bytes(cli, model_path, tmp_path, encoding):
    (path := tmp_path / "text").write_bytes("a  café\r\nthe man\r\n".encode(encoding))
    flags = ["--encoding", encoding] if encoding == "latin-1" else []
    cli("filter", model_path, path, "--keep", 1, "-o", tmp_path / "out", *flags)
    assert (tmp_path / "out").read_bytes() == path.read_bytes()


def test_an_output_named_gz_is_gzip(cli, model_path, scorer, text, tmp_path):
    cli("filter", model_path, text, "--keep", 0.1, "-o", tmp_path / "x.gz")
    kept = gzip.decompress((tmp_path / "x.gz").read_bytes()).decode().splitlines()
    assert kept == best(per_word(scorer), 30)


def test_bad_input_is_named_and_nothing_is_written(cli, model_path, text, tmp_path):
    short, out = write_lines(tmp_path / "short", LINES[:7]), tmp_path / "out"
    records = write_lines(tmp_path / "records", ['{"text": "a"}', '{"text": 3}'])
    other_kind = saved(likelihood_model(), tmp_path / "other")
    for arguments, cause in [
        ([text, "--source", short, "--source-output", tmp_path / "o"], "line 8: has no partner"),
        ([text, "--field", "text"], "line 1: is not JSON"),
        ([records, "--field", "text"], "line 2: has no field text"),
        ([text, "--column", 2, "--no-header"], "line 1: has no column 2"),
        ([records], "give --field one of: text"),
        ([write_lines(tmp_path / "t.csv", LINES)], "--column"),
        ([text, "--max-perplexity", 9], "--objective likelihood"),
        ([text, "--against", other_kind], "same --objective"),
        ([text, "--source", short, "--source-output", text], "also an input"),
    ]:
        assert cause in cli("filter", model_path, *arguments, "--keep", 1, "-o", out, status=1).err
        assert not out.exists()
    assert "25%" in cli("filter", model_path, text, "--keep", 25, status=2).err


@pytest.mark.parametrize("full", [0, 1])
def test_on_a_full_disk_neither_side_is_replaced(
    cli, model_path, text, tmp_path, monkeypatch, full
):
    outputs, sync = [write_lines(tmp_path / name, ["old"]) for name in ("a.gz", "b")], os.fsync

    def fsync(descriptor):
        partial = tmp_path.glob(f".{outputs[full].name}.*/file")
        if any(os.path.samestat(each.stat(), os.fstat(descriptor)) for each in partial):
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    flags = "--keep", 1, "-o", outputs[0], "--source", text, "--source-output", outputs[1]
    error = cli("filter", model_path, text, *flags, status=1).err
    assert f"{outputs[full]}: cannot write: No space" in error
    assert [each.read_text() for each in outputs] == ["old\n"] * 2
