"""Training on records gives the model that their sentences give."""

import csv
import gzip
import json

import pytest

from rbmlm import InputError
from rbmlm_training import train
from support import SMALL, SMALL_FLAGS, toy_pairs, write_lines

SENTENCES, SOURCES, _ = toy_pairs(90)
DOCUMENTS = ["\r\n\n".join(SENTENCES[at : at + 3]) for at in range(0, len(SENTENCES), 3)]


def write_json(path, documents):
    lines = [json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(documents)]
    path.write_bytes(gzip.compress("".join(lines).encode()))
    return path


def write_table(path, *columns, encoding="utf-8", **dialect):
    with open(path, "w", newline="", encoding=encoding) as file:
        rows = zip(range(len(columns[0])), *columns, strict=True)
        csv.writer(file, **dialect).writerows([["id", "text", "source"][: len(columns) + 1], *rows])
    return path


def content(path):
    return [each.read_bytes() for each in (sorted(path.iterdir()) if path.is_dir() else [path])]


@pytest.mark.parametrize(
    "command",
    [
        ["train", *SMALL_FLAGS],
        ["train", *SMALL_FLAGS, "--ensemble"],
        ["train", *SMALL_FLAGS, "--units", "sentencepiece"],
        ["classes", "--classes", 4],
    ],
    ids=["train", "ensemble", "pieces", "classes"],
)
def test_each_line_of_a_document_is_a_sentence(cli, tmp_path, command):
    def result(name, path, *flags):
        valid = ["--valid", path] if command[0] == "train" else []
        messages = cli(*command, path, *valid, "-o", tmp_path / name, *flags).err
        return content(tmp_path / name), messages

    plain, _ = result("plain", write_lines(tmp_path / "c.txt", SENTENCES))
    documents = [None, *DOCUMENTS, " "]
    for name, path, *flags in [
        ("json", write_json(tmp_path / "c.jsonl.gz", documents), "--field", "text"),
        ("csv", write_table(tmp_path / "c.csv", documents, encoding="utf-16"), "--column", "text"),
        ("tsv", write_table(tmp_path / "c.tsv", documents, delimiter="\t"), "--column", "text"),
    ]:
        files, messages = result(name, path, *flags)
        assert files == plain
        assert f"{path}: dropped 2 records with no text" in messages


def test_a_record_of_parallel_text_is_one_sentence(tmp_path):
    targets, sources = ["", *SENTENCES], ["EMPTY", *SOURCES]
    plain = [write_lines(tmp_path / name, each) for name, each in (("t", targets), ("s", sources))]
    train(plain[0], tmp_path / "plain", source=plain[1], **SMALL)
    targets[5] = targets[5].replace(" ", "\n")
    pairs = write_table(tmp_path / "pairs", targets, sources)
    with pytest.raises(InputError, match="--source-column"):
        train(pairs, source=pairs, column="text", **SMALL)
    train(pairs, tmp_path / "table", source=pairs, column="text", source_column="source", **SMALL)
    sides = write_json(tmp_path / "t.gz", targets), write_json(tmp_path / "s.gz", sources)
    train(sides[0], tmp_path / "json", source=sides[1], field="text", **SMALL)
    assert content(tmp_path / "table") == content(tmp_path / "json") == content(tmp_path / "plain")


def test_a_late_broken_record_stops_the_run(cli, tmp_path):
    lines = [json.dumps({"text": text}) for text in DOCUMENTS * 100]
    path = write_lines(tmp_path / "c", [*lines, lines[0][:-9]])
    error = cli("train", path, "--field", "text", "-o", tmp_path / "m", status=1).err
    assert f"{path}, line {len(lines) + 1}: is not JSON" in error
    assert list(tmp_path.iterdir()) == [path]
