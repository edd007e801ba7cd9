"""Each objective beside KenLM on four tasks: tuned on dev, and reported on test."""

import copy
import dataclasses
import json
import re
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import rbmlm
from benchmarks.common.harness import (
    RBMLM,
    have,
    kenlm_model,
    parser_with_data,
    peak_megabytes,
    print_table,
    run,
    scratch,
)
from rbmlm.arrays import Longs
from rbmlm.text.lines import join_lines
from rbmlm.text.reader import read_blocks
from rbmlm_rerank import FeatureWeights, Judge, NBestList, rerank, tune

FLAGS = {
    "sentence": [],
    "likelihood": ["--objective", "likelihood"],
    "backward": ["--objective", "likelihood", "--backward"],
}
# The features of each row. The last is for small corpora only.
ROWS = [["KenLM"], ["sentence"], ["likelihood"], ["KenLM", "likelihood"], [*FLAGS]]


class Task(NamedTuple):
    """Paths are within the data folder; `{}` stands for dev or test."""

    text: str
    valid: str
    lists: str
    references: str
    ini: str = ""
    metric: str = "bleu"
    kenlm_order: int = 4


TASKS = {
    "indomain": Task(
        "multi30k/train.en",
        "multi30k/dev.en",
        "multi30k/nbest/indomain.{}.nbest.xz",
        "multi30k/{}.en",
        "multi30k/moses/indomain.ini",
    ),
    "general": Task(
        "multi30k/train.en",
        "multi30k/dev.en",
        "multi30k/nbest/general.{}.nbest.xz",
        "multi30k/{}.en",
        "multi30k/moses/general.ini",
    ),
    "neural": Task(
        "multi30k/train.de",
        "multi30k/dev.de",
        "multi30k/neural/{}.nbest.xz",
        "multi30k/neural/{}.ref",
    ),
    "kyoto": Task(
        "kyoto/train.en.xz",
        "kyoto/dev.en",
        "kyoto/nbest/{}.nbest.xz",
        "kyoto/{}.en",
        "kyoto/moses/moses.ini",
        kenlm_order=5,
    ),
    "speech": Task(
        "speech/books.txt.bz2",
        "speech/books.valid.txt",
        "speech/{}.nbest.xz",
        "speech/{}.ref",
        metric="wer",
    ),
}
_FOUR_TASKS = ["indomain", "neural", "kyoto", "speech"]
_SMALL_TASKS = ("indomain", "general", "neural")


class Bench:
    """One task's lists and models. A model that is in the work folder is not trained again."""

    def __init__(self, name: str, data: Path, work: Path) -> None:
        self.name, self.task, self.data, self.work = name, TASKS[name], data, work
        self.init = FeatureWeights.read(data / self.task.ini) if self.task.ini else None

    def judge(self, part: str) -> Judge:
        """Return the dev or the test list."""
        nbest = NBestList.read(self.data / self.task.lists.format(part))
        return Judge(nbest, self.data / self.task.references.format(part), self.task.metric)

    def model(self, kind: str) -> Path:
        """Train a model with no flags but its objective, and note what that took.

        A kind such as `sentence.8` is the model quantised to so many bits.
        """
        path, text = self.work / f"{self.name}.{kind}", self.data / self.task.text
        if path.exists():
            return path
        if kind.startswith("KenLM"):
            lines = b"".join(read_blocks(text))
            return kenlm_model(lines, path, self.task.kenlm_order, trie=kind == "KenLM.trie")
        objective, _, bits = kind.partition(".")
        if bits:
            run(*RBMLM, "quantize", self.model(objective), "-o", path, "--bits", bits)
            return path
        started = time.perf_counter()
        peak = peak_megabytes(*RBMLM, "train", text, "-o", path, *FLAGS[kind], field="VmHWM")
        size, seconds = path.stat().st_size / 1e6, time.perf_counter() - started
        cost = f"{seconds:.0f} | {size:.0f} | {peak:.0f} | {peak / size:.1f}"
        path.with_name(f"{path.name}.cost").write_text(cost)
        return path

    def scores(self, kind: str, texts: Sequence[str]) -> list[float]:
        """Return a model's score for each text."""
        if kind != "KenLM":
            return rbmlm.load(self.model(kind)).score_batch(texts)
        lines = "".join(f"{text}\n" for text in texts).encode()
        output = run("query", "-v", "sentence", self.model(kind), stdin=lines)
        return list(map(float, re.findall(rb"Total: (\S+)", output)))

    def with_features(self, judge: Judge, kinds: Sequence[str]) -> Judge:
        """Return a judged list with a column for each model."""
        added = {
            f"{kind}0": np.array(self.scores(kind, judge.nbest.texts))[:, None] for kind in kinds
        }
        judge = copy.copy(judge)
        judge.nbest = dataclasses.replace(judge.nbest, dense=judge.nbest.dense | added)
        return judge

    def results(self, skipped: Sequence[str]) -> list[str]:
        """Return the task's column: the list as it is and re-tuned, and then each of ROWS."""
        dev, test = self.judge("dev"), self.judge("test")

        def choices(kinds: Sequence[str]) -> list[Longs]:
            lists = [self.with_features(judge, kinds) for judge in (dev, test)]
            weights = tune(lists[0], self.init).weights
            return [rerank(judge.nbest, weights).choice for judge in lists]

        base = choices([])
        cells = [
            f"{dev.statistics.score(on_dev):.2f}; {test.statistics.score(on_test):.2f}"
            for on_dev, on_test in (
                [dev.statistics.first_choice(), test.statistics.first_choice()],
                base,
            )
        ]
        for kinds in ROWS:
            too_long = "backward" in kinds and self.name not in _SMALL_TASKS
            if too_long or any(f"{self.name}.{kind}" in skipped for kind in kinds):
                cells.append("not run")
                continue
            on_dev, on_test = choices(kinds)
            before, after = np.abs(test.statistics.bootstrap([base[1], on_test]))
            low, high = np.percentile(after - before, [2.5, 97.5])
            change = test.statistics.score(on_test) - test.statistics.score(base[1])
            cells.append(
                f"{dev.statistics.score(on_dev):.2f}; **{change:+.2f}** ({low:+.2f} to {high:+.2f})"
            )
        print(self.name, cells, file=sys.stderr)
        return cells

    def perplexities(self) -> list[str]:
        """Return Kneser-Ney's perplexity and ours, with unknown words skipped, and our log Z."""
        valid = self.data / self.task.valid
        summary = run("query", "-v", "summary", self.model("KenLM"), stdin=valid.read_bytes())
        theirs = float(re.search(rb"excluding OOVs:\s*(\S+)", summary)[1])
        ours = json.loads(
            run(*RBMLM, "eval", self.model("likelihood"), valid, "--json", "--cloze-words", 1)
        )
        figures = f"{theirs:.1f}", f"{ours['perplexity']:.1f}", f"{ours['perplexity'] / theirs:.3f}"
        return [self.task.valid, *figures, f"{ours['log_z_mean']:+.3f}", f"{ours['log_z_std']:.3f}"]


class NineTenths(Bench):
    """A task whose models learn the first nine tenths of its text. `held_out` is the rest."""

    def __init__(self, name: str, data: Path, work: Path) -> None:
        super().__init__(name, data, work / "nine-tenths")
        self.work.mkdir(parents=True, exist_ok=True)
        lines, text = list(rbmlm.read_lines(data / self.task.text)), self.work / f"{name}.txt"
        text.write_bytes(join_lines(lines[: len(lines) * 9 // 10]))
        self.task = self.task._replace(text=str(text.absolute()))
        self.held_out = lines[len(lines) * 9 // 10 :]


def costs(work: Path) -> Iterator[list[str]]:
    """Yield what training each model took."""
    for path in sorted(work.glob("*.cost")):
        yield [*path.stem.split("."), path.read_text()]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path, help="a folder that keeps the models")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=_FOUR_TASKS)
    parser.add_argument(
        "--skip", nargs="+", default=[], metavar="TASK.MODEL", help="leave these out"
    )
    arguments = parser.parse_args()
    if not have("lmplz", "build_binary", "query"):
        sys.exit(1)
    arguments.work.mkdir(exist_ok=True)
    benches = [Bench(name, arguments.data, arguments.work) for name in arguments.tasks]
    with scratch():
        columns = [bench.results(arguments.skip) for bench in benches]
        names = ["none: the decoder's choice", "none: re-tuned", *map(", ".join, ROWS)]
        print_table(["features added", *arguments.tasks], zip(names, *columns, strict=True))
        header = ["text", "Kneser-Ney", "likelihood", "ratio", "log Z, mean", "standard deviation"]
        print_table(header, (bench.perplexities() for bench in benches))
    header = ["task", "model", "seconds", "model, MB", "peak, MB", "ratio"]
    print_table(header, costs(arguments.work))


if __name__ == "__main__":
    main()
