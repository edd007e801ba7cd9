"""Documents as records, in each command and format, against the formula."""

import csv
import json
import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rbmlm
from cli.record_files import ids_in, lowest, read_records, write_records
from support import SMALL_FLAGS, likelihood_model, saved, started, write_lines

FORMS = ["jsonl.gz", "csv", "tsv", "parquet"]


@pytest.mark.quick
@pytest.mark.parametrize("form", FORMS)
def test_filter_adds_the_perplexity_and_changes_nothing_else(cli, documents, tmp_path, form):
    given, out = tmp_path / f"in.{form}", tmp_path / f"out.{form}"
    flags = write_records(given, [*documents.texts, None, " \n"])
    command = "filter", documents.model, given, *flags, "-o", out
    log, rows = cli(*command, "--add-field", "p, q").err, read_records(out)
    assert [float(row.pop("p, q")) for row in rows] == pytest.approx(documents.perplexities, 1e-4)
    assert rows == read_records(given)[:60]
    assert "kept 60 of 60 records; dropped 2 more with no text" in log
    median = float(re.search(r"50% ([^,]+)", log)[1])
    assert median == pytest.approx(sorted(documents.perplexities)[29], 1e-3)
    cli(*command, "--keep", 0.25, "--add-field", "p")
    assert ids_in(out) == lowest(documents.bits, 15)
    low, high = np.percentile(documents.perplexities, [20, 70])
    cli(*command, "--min-perplexity", low, "--max-perplexity", high)
    assert ids_in(out) == [n for n, each in enumerate(documents.perplexities) if low < each < high]
    assert "already has note" in cli(*command, "--add-field", "note", status=1).err


@pytest.mark.parametrize("form", FORMS)
def test_score_eval_and_train_read_the_same_sentences(cli, documents, tmp_path, form):
    flags = write_records(given := tmp_path / f"in.{form}", [None, *documents.texts])
    result = cli("score", documents.model, given, *flags, "--json", "--words")
    empty, *records = map(json.loads, result.lines)
    assert (empty["score"], empty["perplexity"]) == (None, None)
    assert "1 of the records had no text" in result.err
    assert [each["perplexity"] for each in records] == pytest.approx(documents.perplexities, 1e-4)
    assert [each["bits"] for each in records] == pytest.approx(documents.bits, 1e-4)
    brief = map(json.loads, cli("score", documents.model, given, *flags, "--json").lines)
    assert [each["bits"] for each in brief] == [None, *(each["bits"] for each in records)]
    assert all(len(x["word_scores"]) == x["word_count"] + x["words"].count("</s>") for x in records)
    totals = cli("score", documents.model, given, *flags).lines
    assert totals == ["nan", *(f"{each['score']:.6f}" for each in records)]
    plain = write_lines(tmp_path / "plain", filter(None, "\n".join(documents.texts).split("\n")))
    assert (
        cli("eval", documents.model, given, *flags).out == cli("eval", documents.model, plain).out
    )
    for command in ("score", "eval"):
        assert re.search("--field|--column", cli(command, documents.model, given, status=1).err)
    for name, arguments in {"a": [given, *flags], "b": [plain]}.items():
        cli("train", *arguments, "-o", tmp_path / name, *SMALL_FLAGS)
    first, second = (rbmlm.load(tmp_path / name).score("a cat") for name in "ab")
    assert first == second


def test_bad_bytes_name_the_flag_that_goes_on(cli, documents, tmp_path):
    (path := tmp_path / "text").write_bytes(b"a cat\na caf\xe9\n\nb\n")
    for command, flags in {"score": [], "eval": [], "filter": ["--keep", 1]}.items():
        error = cli(command, documents.model, path, *flags, status=1).err
        assert re.search("line 2: .*--skip-bad-lines", error)
    result = cli("filter", documents.model, path, "--keep", 1, "--skip-bad-lines")
    assert result.lines == ["a cat", "b"]
    assert "skipped 1 " in result.err
    clean = cli("score", documents.model, write_lines(tmp_path / "clean", ["a cat", "", "b"])).lines
    assert cli("score", documents.model, path, "--skip-bad-lines").lines == [
        clean[0],
        "nan",
        *clean[1:],
    ]


def test_a_numbered_column_needs_to_know_of_a_header(cli, documents, tmp_path):
    write_records(given := tmp_path / "in.tsv", documents.texts)
    command = "filter", documents.model, given, "--column", 2, "-o", (out := tmp_path / "o.tsv")
    assert "--header or --no-header" in cli(*command, "--keep", 0.1, status=1).err
    cli(*command, "--keep", 0.1, "--header")
    assert ids_in(out) == lowest(documents.bits, 6)
    write_lines(given, rows := ["spam\tb", "ham\ta cat", "spam\tb"])
    cli(*command, "--add-field", "p", "--no-header")
    assert [line.rpartition("\t")[0] for line in out.read_text().splitlines()] == rows
    assert len(cli("score", documents.model, given, "--column", 2, "--header").lines) == 1
    assert "go with --column" in cli("score", documents.model, given, "--header", status=2).err


def test_a_csv_of_one_column_gets_a_second(cli, documents, tmp_path):
    given = write_lines(tmp_path / "in.csv", ["text", "a cat", '"a , b"'])
    command = "filter", documents.model, given, "--column", "text", "--add-field", "p"
    rows = list(csv.reader(cli(*command).lines))
    assert [(row[0], len(row)) for row in rows] == [("text", 2), ("a cat", 2), ("a , b", 2)]
    assert "input's delimiter" in cli(*command, "-o", tmp_path / "o.tsv", status=1).err


def test_an_inner_field_is_added_where_field_reads(cli, documents, tmp_path):
    starts = [
        '"m": {"u": 1.50}',
        '"m":{ }',
        '"m" : null',
        '"n": {"m": {}}',
        '"\\u006d": {"x": "}"}',
    ]
    given = write_lines(tmp_path / "in", [f'{{{each}, "text": "a cat"}}' for each in starts])
    command = "filter", documents.model, given, "--field", "text", "--add-field"
    value = json.loads(cli(*command, "p").lines[0])["p"]
    lines = cli(*command, "m.q.p").lines
    for line, record in zip(lines, map(json.loads, given.read_text().splitlines()), strict=True):
        assert json.loads(line) == record | {"m": (record.get("m") or {}) | {"q": {"p": value}}}
    assert "1.50" in lines[0]
    assert "already has m.u" in cli(*command, "m.u", status=1).err
    assert "line 1: its field text is not an object" in cli(*command, "text.p", status=1).err


def test_parquet_in_a_struct_and_damaged(cli, documents, tmp_path):
    given, out = tmp_path / "in", tmp_path / "out"
    pq.write_table(pa.table({"a": [{"b": text} for text in documents.texts]}), given)
    command = "filter", documents.model, given, "--add-field", "p", "--field"
    cli(*command, "a.b", "-o", out)
    assert pq.read_table(out)["p"].to_pylist() == pytest.approx(documents.perplexities, 1e-4)
    assert "no column a that holds text" in cli(*command, "a", "-o", out, status=1).err
    assert "is Parquet" in cli(*command, "a.b", "-o", tmp_path / "o.jsonl", status=1).err
    given.write_bytes(given.read_bytes()[:-20])
    assert "damaged or truncated" in cli(*command, "a.b", "-o", out, status=1).err


def test_junk_that_neither_model_knows_ranks_last(cli, tmp_path):
    general = likelihood_model(seed=1)
    general.offsets[0][0, -1] -= 2  # as a larger model does, it likes unknown words less
    models = saved(likelihood_model(seed=1), tmp_path / "d"), saved(general, tmp_path / "g")
    text = write_lines(tmp_path / "text", ["3f9a 77c1", "a cat", "x://y.z/1", "b b"])
    kept = cli("filter", models[0], text, "--against", models[1], "--keep", 0.5).lines
    assert kept == ["a cat", "b b"]
    general = likelihood_model(words=["a", "other", "domain", "3f9a", "77c1"])
    general.offsets[0][4:6, -1] += 3  # it has seen that junk once, and real text often
    general.offsets[0][6:, -1] -= 3
    scorer = rbmlm.DocumentScorer(models[0], saved(general, models[1]))
    real, junk = scorer.perplexities(["other domain other", "3f9a 77c1 3f9a"])
    assert real < junk


def test_limits_answer_a_pipe_line_by_line(documents):
    with started("filter", documents.model, "--field", "t", "--add-bits", "p") as process:
        for text, expected in zip(documents.texts[:2], documents.bits, strict=False):
            process.stdin.write(json.dumps({"t": text}).encode() + b"\n")
            process.stdin.flush()
            assert math.isclose(json.loads(process.stdout.readline())["p"], expected, rel_tol=1e-4)


@pytest.mark.parametrize("units", ["word", "char"])
def test_the_ratio_against_a_general_model(tmp_path, units):
    domain, general = likelihood_model(), likelihood_model(seed=1)
    general.offsets[0][0, -1] -= 50
    domain.text = general.text = rbmlm.TextSettings(units=units)
    scorers = [rbmlm.load(saved(m, tmp_path / str(n))) for n, m in enumerate([domain, general])]
    for text in ("a b", "xyz"):
        own, other = ([x.score for x in scorer.full_scores(text)] for scorer in scorers)
        unknown = sum(x.unknown for x in scorers[0].full_scores(text))
        loss = max(sum(other), -math.log(1000) * len(own)) - sum(own)
        loss -= 2 * (unknown / len(own)) ** 2 * sum(other)
        count = len(own) if units == "word" else len(text.replace(" ", "")) + 1
        ratio = rbmlm.DocumentScorer(*scorers).perplexities([text])
        assert ratio == pytest.approx([math.exp(loss / count)])
