"""Whole commands. On a small input, their time is that of starting."""

import csv
import functools
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pyarrow
from pyarrow import parquet

from benchmarks.common.general_text import raw_speeches
from benchmarks.common.harness import RBMLM, kenlm_model, one_core, run, seconds
from benchmarks.speed.jobs.inputs import SMALL_LINES, Inputs
from benchmarks.speed.jobs.timing import Job, Timer, cpu_timer
from rbmlm import load, read_lines
from rbmlm.text.reader import read_blocks

PEERS = [sys.executable, Path(__file__).with_name("peers.py")]
COPIES, DOCUMENT_LINES, EVALUATED_LINES = 10, 20, 100
Timers = tuple[Timer, Timer]


def ours(*arguments: object) -> Timer:
    return cpu_timer(run, *RBMLM, *arguments)


def scoring(inputs: Inputs) -> Iterator[Job]:
    (model, theirs), output = inputs.models(), inputs.scratch / "out"

    def score(is_large: bool) -> Timers:
        text = inputs.file("text", inputs.lines(is_large) * (COPIES if is_large else 1))
        peer = cpu_timer(run, "query", "-v", "sentence", theirs, stdin=text.read_bytes())
        return ours("score", model, text), peer

    def add(is_large: bool) -> Timers:
        lines = list(read_lines(inputs.data / "kyoto/nbest/test.nbest.xz"))
        given = inputs.file("list", lines * (COPIES // 2) if is_large else lines[:SMALL_LINES])
        own = ours("nbest", "add", given, "--model", model, "--merge", "-o", output)
        return own, cpu_timer(run, *PEERS, "nbest", theirs, given, output)

    def mix(is_large: bool) -> Timers:
        text = inputs.file("text", inputs.lines(is_large))
        own = ours("mix", model, theirs, "--valid", text, "-o", output)
        return own, cpu_timer(run, *PEERS, "mix", theirs, theirs, text)

    def evaluate(is_large: bool) -> Timers:
        text = inputs.file("text", inputs.lines(True)[: EVALUATED_LINES if is_large else 1])
        info, words = load(model).info, len(text.read_text().split())
        floor = cpu_timer(run, *PEERS, "softmax", words, info.hidden, info.vocabulary_sizes[0])
        return ours("eval", model, text, "--cloze-words", 1), floor

    yield Job("`rbmlm score`", "KenLM's `query`", score)
    yield Job("`rbmlm nbest add`", "a loop over kenlm", add)
    yield Job("`rbmlm mix`", "two loops over kenlm", mix)
    yield Job("`rbmlm eval`", "a softmax layer of the same size, in numpy", evaluate)


def write_documents(path: Path, copies: int) -> Path:
    """Write the State of the Union addresses so many times, or with 0 a few of their lines."""
    lines = raw_speeches() * copies or raw_speeches()[:SMALL_LINES]
    texts = [
        "\n".join(lines[at : at + DOCUMENT_LINES]) for at in range(0, len(lines), DOCUMENT_LINES)
    ]
    records = [{"id": number, "text": text} for number, text in enumerate(texts)]
    if path.suffix == ".parquet":
        parquet.write_table(pyarrow.Table.from_pylist(records), path, row_group_size=1000)
        return path
    with open(path, "w", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([records[0].keys(), *(each.values() for each in records)])
        else:
            file.writelines(f"{json.dumps(each)}\n" for each in records)
    return path


def filtering(inputs: Inputs) -> Iterator[Job]:
    model, *theirs = inputs.pieces("en")

    def command(kind: str, copies: int) -> tuple[list[object], Path, Path]:
        given = write_documents(inputs.scratch / f"in.{kind}", copies)
        flags = ["--column" if kind == "csv" else "--field", "text", "--add-field", "perplexity"]
        output = given.with_stem("out")
        return [*RBMLM, "filter", model, given, *flags, "-o", output], given, output

    def beside_a_loop(kind: str, is_large: bool) -> Timers:
        own, *files = command(kind, 5 * is_large)
        return cpu_timer(run, *own), cpu_timer(run, *PEERS, f"filter_{kind}", *theirs, *files)

    def on_all_cores(is_large: bool) -> Timers:
        call = functools.partial(run, *command("jsonl", 50 * is_large)[0])
        return functools.partial(seconds, call), one_core()(lambda: seconds(call))

    for name, kind in (("JSON lines", "jsonl"), ("CSV", "csv"), ("Parquet", "parquet")):
        timers = functools.partial(beside_a_loop, kind)
        yield Job(f"`rbmlm filter`, {name}", "a loop over sentencepiece and kenlm", timers)
    name = f"`rbmlm filter`, one file on {len(os.sched_getaffinity(0))} cores"
    yield Job(name, "one core, in elapsed time", on_all_cores, has_all_cores=True)


def training(inputs: Inputs) -> Iterator[Job]:
    def timers(flags: list[str], is_large: bool) -> Timers:
        name = "speech/books.txt.bz2" if is_large else "multi30k/train.en"
        (text := inputs.scratch / "text").write_bytes(b"".join(read_blocks(inputs.data / name)))
        own = ours("train", text, "-o", inputs.scratch / "m", "--objective", "likelihood", *flags)
        return own, cpu_timer(kenlm_model, text.read_bytes(), inputs.scratch / "lm", 5)

    for name, flags in (("`rbmlm train`, one epoch", ["--epochs", "1"]), ("`rbmlm train`", [])):
        yield Job(name, "`lmplz` and `build_binary`", functools.partial(timers, flags))
