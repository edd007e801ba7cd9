"""Folders of shards: one cut, stopped runs, and runs that share a folder."""

import os
import random

import pytest

import rbmlm
from cli.record_files import ids_in, lowest, read_records, write_records
from rbmlm_filtering import run as filter_run
from rbmlm_filtering.shards import Filter
from support import likelihood_model, saved, started, toy_sentences, write_lines

ADD = "--field", "text", "--add-field", "p"


def files_in(folder):
    return sorted(str(each.relative_to(folder)) for each in folder.rglob("*") if each.is_file())


@pytest.fixture
def shards(documents, tmp_path):
    """The inputs, and where their outputs go."""
    names = ["x/0.jsonl.gz", "y/0.jsonl.gz", "y/1.parquet"]
    for number, name in enumerate(names):
        write_records(tmp_path / name, documents.texts[20 * number :][:20], 20 * number)
    return [tmp_path / name for name in names], [tmp_path / "kept" / name for name in names]


@pytest.mark.parametrize("threads", [1, 2])
def test_shards_share_one_cut(cli, documents, shards, tmp_path, monkeypatch, threads):
    monkeypatch.setattr(filter_run, "_SMALL_INPUT", 0)
    (inputs, outputs), flags = shards, ["--field", "text", "--threads", threads]
    flags += ["--keep", 0.3] if threads == 1 else ["--max-perplexity", 1e30]
    command = "filter", documents.model, *inputs, *flags
    cli(*command, "-o", tmp_path / "kept", "--plot", tmp_path / "cut.svg")
    assert ids_in(*outputs) == lowest(documents.bits, 18 if threads == 1 else 60)
    assert files_in(tmp_path / "kept") == ["x/0.jsonl.gz", "y/0.jsonl.gz", "y/1.parquet"]
    assert "cut at" in (tmp_path / "cut.svg").read_text()
    assert "also an input" in cli(*command, "-o", tmp_path, status=1).err
    assert "folder of shards" in cli(*command, "-o", tmp_path / "one.jsonl", status=2).err


def test_a_folder_stands_for_its_files(cli, documents, tmp_path):
    names, crawl = ["x/0.jsonl.gz", "x/y/1.parquet"], tmp_path / "crawl"
    command = "filter", documents.model, crawl, "--field", "text", "--keep", 0.3
    (crawl / ".git").mkdir(parents=True)
    for name in ("_SUCCESS", ".git/HEAD"):
        write_lines(crawl / name, ["not a record"])
    assert "has no files" in cli(*command, "-o", tmp_path / "kept", status=1).err
    for number, name in enumerate(names):
        write_records(crawl / name, documents.texts[30 * number :][:30], 30 * number)
    assert "folder of shards" in cli(*command, status=2).err
    for _ in range(2):
        cli(*command, "-o", kept := crawl / "kept")
        assert ids_in(*map(kept.joinpath, names)) == lowest(documents.bits, 18)


@pytest.mark.parametrize(
    ("step", "flags"), [("score", []), ("score", ["--keep", 0.3]), ("copy", ["--keep", 0.3])]
)
def test_a_stopped_run_goes_on(cli, documents, shards, tmp_path, monkeypatch, step, flags):
    (inputs, outputs), seen, real = shards, [], getattr(Filter, step)

    def stopping_once(job, cut, shard):
        seen.append(inputs.index(type(tmp_path)(shard.inputs[0])))
        if seen == [0, 1, 2]:
            raise KeyboardInterrupt
        real(job, cut, shard)

    monkeypatch.setattr(Filter, step, stopping_once)
    command = "filter", documents.model, *inputs, "--field", "text", "--add-field", "p", *flags
    cli(*command, "-o", tmp_path / "kept", status=130)
    write_records(inputs[0], documents.texts[:20] + [None] * (step == "score"))  # a changed input
    assert "of 60 records" in cli(*command, "-o", tmp_path / "kept").err
    assert seen[3:] == ([0, 2] if step == "score" else [0, 1, 2])
    assert ids_in(*outputs) == lowest(documents.bits, 18 if flags else 60)


def test_only_data_is_read_from_a_folder(cli, documents, tmp_path):
    crawl, shards = tmp_path / "crawl", ["_9fQ.jsonl.gz", "a.jsonl.gz", "part-0"]
    for name in shards[:2]:
        write_records(crawl / name, documents.texts[:5])
    write_lines(crawl / "part-0", ['{"text": "a"}'])
    others = [
        "README.md",
        "SHA256SUMS",
        "_SUCCESS",
        "a.jsonl.gz.md5",
        "dataset_info.json",
        "get.sh",
    ]
    for name in others:
        write_lines(crawl / name, ["{", '"a": 1', "}"])
    log = cli("filter", documents.model, crawl, *ADD, "-o", crawl / "first").err
    assert all(name in log for name in others)
    log = cli("filter", documents.model, crawl, *ADD, "-o", crawl / "second").err
    assert files_in(crawl / "first") == files_in(crawl / "second") == shards
    assert "kept 11 of 11" in log


def test_no_other_file_is_overwritten(cli, documents, shards, tmp_path):
    (first, second, _), kept = shards[0], tmp_path / "kept"
    command = "filter", documents.model, *ADD, "-o", f"{kept}/"
    cli(*command, first)
    assert "not made from this input" in cli(*command, second, status=1).err
    cli(*command, first, "--keep", 0.5)
    assert ids_in(kept / first.name) == lowest(documents.bits[:20], 10)
    own = write_lines(kept / "1.parquet", ["mine"])
    assert str(own) in cli(*command, shards[0][2], status=1).err
    assert own.read_text() == "mine\n"


def test_no_shard_is_left_stale(cli, documents, tmp_path):
    crawl, kept = tmp_path / "crawl", tmp_path / "kept"
    a, b, c, d, e = paths = [crawl / f"{name}.jsonl.gz" for name in "abcde"]
    for path in paths[:3]:
        write_records(path, documents.texts[:10])
    command = "filter", documents.model, "--field", "text", "-o", kept, "--keep"
    cli(*command, 0.5, crawl)
    cli(*command, 0.2, crawl)
    before = [each.read_bytes() for each in sorted(kept.glob("*.gz"))]
    c.unlink()
    for inputs in ([crawl], [a, b], [a]):
        assert "stale" in cli(*command, 0.2, *inputs, status=1).err
    write_records(d, documents.texts[:10])
    write_records(e, documents.texts[:10])
    assert "stale" in cli(*command, 0.5, d, e, status=1).err
    assert [each.read_bytes() for each in sorted(kept.glob("*.gz"))] == before
    cli(*command, 0.2, d, e)
    assert len(files_in(kept)) == 5


def test_a_mixtures_member_is_not_overwritten(cli, documents, tmp_path):
    member = saved(likelihood_model(seed=1), tmp_path / "member")
    rbmlm.mix([documents.model, member], mixture := tmp_path / "mixed", weights=[1, 1])
    text = write_lines(tmp_path / "text", ["0 ||| a ||| lm= 1 ||| 0"])
    for command in (
        ["filter", mixture, text, "--keep", 1],
        ["nbest", "add", text, "--model", mixture],
    ):
        assert "also an input" in cli(*command, "-o", member, status=1).err


def test_jobs_share_a_folder_but_never_a_shard(cli, documents, tmp_path):
    inputs, kept = [tmp_path / f"{n}.jsonl.gz" for n in range(3)], tmp_path / "kept"
    for number, path in enumerate(inputs):
        write_records(path, documents.texts[20 * number :][:20], 20 * number)
    command = "filter", documents.model, *ADD, "-o", f"{kept}/"
    with started(*command, inputs[0], pause_at="kept") as job:
        assert job.stdout.readline() == b"paused\n"
        cli(*command, inputs[1])
        for same in ([inputs[0]], [inputs[0], "--keep", 0.5], inputs):
            assert "another run is writing" in cli(*command, *same, status=1).err
        job.communicate(b"\n")
        assert job.returncode == 0
    with started(*command, inputs[2], pause_at="kept") as job:
        assert job.stdout.readline() == b"paused\n"
    assert "going on" in cli(*command, inputs[2]).err  # a killed run holds no lock
    rows = [row for path in inputs for row in read_records(kept / path.name)]
    assert [row["p"] for row in rows] == pytest.approx(documents.perplexities, 1e-4)
    assert files_in(kept) == [path.name for path in inputs]
    assert not (kept / ".unfinished").exists()


@pytest.mark.parametrize("flags", [["--add-field", "p"], ["--keep", 1]])
def test_cut_off_shards_are_named_and_passed(cli, documents, tmp_path, flags):
    crawl, generator = tmp_path / "crawl", random.Random(0)
    texts = [f"a {generator.randbytes(200).hex()}" for _ in range(3000)]
    for name in ("a.jsonl.gz", "b.parquet", "e.jsonl.gz"):
        write_records(crawl / name, texts)
    for path in (crawl / "a.jsonl.gz", crawl / "b.parquet"):
        os.truncate(path, path.stat().st_size // 2)
    (crawl / "c.jsonl").write_text('{"text": "a"}\n{"text": "b')
    (crawl / "d.jsonl").write_text('{"text": "b')
    command = "filter", documents.model, crawl, "--field", "text", *flags, "-o", tmp_path / "kept"
    assert "a.jsonl.gz: " in cli(*command, status=1).err
    log = cli(*command, "--skip-bad-lines").err
    for name in ("a.jsonl.gz", "b.parquet", "c.jsonl", "d.jsonl"):
        assert log.count(f"{name}: ") == 1
    assert 1000 < len(ids := ids_in(tmp_path / "kept/a.jsonl.gz")) < 1600
    assert ids == list(range(len(ids)))
    assert ids_in(tmp_path / "kept/e.jsonl.gz") == list(range(3000))
    assert not (tmp_path / "kept/b.parquet").exists()


def test_workers_warn_of_mismatched_text_once(cli, model_path, tmp_path, monkeypatch):
    monkeypatch.setattr(filter_run, "_SMALL_INPUT", 0)
    lines = [line.replace(" .", ".") for line in toy_sentences(800)]
    inputs = [write_lines(tmp_path / str(n), lines[n::4]) for n in range(4)]
    log = cli("filter", model_path, *inputs, "--keep", 1, "--threads", 2, "-o", tmp_path / "k").err
    assert log.count("likely cause: untokenised punctuation") == 1
