"""Reranking with `--ensemble`: what each member is worth, whose alignments to use, and the time."""

import copy
import dataclasses
import functools
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import rbmlm
from benchmarks.common.harness import (
    RBMLM,
    have,
    parser_with_data,
    print_table,
    run,
    scratch,
    side_by_side,
)
from benchmarks.reranking.tasks import Bench
from benchmarks.reranking.translation import SEEDS, describe_gain
from rbmlm import read_lines
from rbmlm.arrays import Doubles, Longs
from rbmlm_rerank import Judge, rerank, tune

MEMBERS = ("default", "forward", "backward", "source")
ROWS = {
    **{member: [member] for member in MEMBERS},
    **{f"all but {member}": [each for each in MEMBERS if each != member] for member in MEMBERS},
    "**the ensemble**": MEMBERS,
}


class Pair(NamedTuple):
    """A parallel corpus. Paths are within the data folder; `{}` stands for dev or test."""

    name: str
    target: str
    source: str
    sources: str


_GERMAN_ENGLISH = Pair("de-en", "multi30k/train.en", "multi30k/train.de", "multi30k/{}.de")
PAIRS = {
    "indomain": _GERMAN_ENGLISH,
    "general": _GERMAN_ENGLISH,
    "kyoto": Pair("ja-en", "kyoto/train.en.xz", "kyoto/train.ja.xz", "kyoto/{}.ja"),
    "neural": Pair("en-de", "multi30k/train.de", "multi30k/train.en", "multi30k/{}.en"),
}


def train_command(data: Path, pair: Pair, folder: Path) -> list[object]:
    """Return the command that trains an ensemble with no other flags."""
    files = data / pair.target, "--source", data / pair.source
    return [*RBMLM, "train", *files, "--ensemble", "-o", folder]


def trained(data: Path, work: Path, task: str, seed: int) -> Path:
    """Return an ensemble's folder. One that is in the work folder is not trained again."""
    folder = work / f"{PAIRS[task].name}.{seed}"
    if not (folder / "ensemble.json").exists():
        run(*train_command(data, PAIRS[task], folder), "--seed", seed, "--threads", 1)
    return folder


class Lists:
    """One task's dev and test lists, and their scores under each seed's members."""

    def __init__(self, name: str, data: Path, work: Path) -> None:
        self.bench = Bench(name, data, work)
        self.judges = {part: self.bench.judge(part) for part in ("dev", "test")}
        self.column = functools.cache(self._column)

    def _column(self, member: str, seed: int, part: str) -> Doubles:
        """The member `given` is the source model under the list's own alignments."""
        bench, nbest = self.bench, self.judges[part].nbest
        if member == "KenLM":
            return np.array(bench.scores(member, nbest.texts))[:, None]
        sources = list(read_lines(bench.data / PAIRS[bench.name].sources.format(part)))
        alignments = None
        if member == "given":
            member = "source"
            alignments = [line.rpartition(b"|||")[2].decode() for line in nbest.lines]
        scorer = rbmlm.load(trained(bench.data, bench.work, bench.name, seed) / f"{member}.rbm")
        scores = scorer.score_batch(
            nbest.texts, sources=[sources[n] for n in nbest.owners], alignments=alignments
        )
        return np.array(scores)[:, None]

    def judge(self, members: Sequence[str], seed: int, part: str) -> Judge:
        """Return the dev or test list, with a feature for each member."""
        judge = copy.copy(self.judges[part])
        added = {f"{member}0": self.column(member, seed, part) for member in members}
        judge.nbest = dataclasses.replace(judge.nbest, dense=judge.nbest.dense | added)
        return judge

    def choice(self, members: Sequence[str], seed: int, part: str) -> Longs:
        """Tune on dev with some members added, and return the choice on one part."""
        weights = tune(self.judge(members, seed, "dev"), self.bench.init).weights
        return rerank(self.judge(members, seed, part).nbest, weights).choice

    def gain(self, members: Sequence[str], part: str, over: Sequence[str] = ()) -> str:
        """Describe the mean gain over the list re-tuned with fewer features."""
        choices = [self.choice(members, seed, part) for seed in SEEDS]
        baselines = [self.choice(over, seed, part) for seed in (SEEDS if over else SEEDS[:1])]
        return describe_gain(self.judges[part], choices, baselines)


def worth(tasks: Sequence[Lists]) -> Iterator[list[str]]:
    """Yield a row of test gains for each choice of members."""
    tests = [task.judges["test"] for task in tasks]
    yield [
        "none: the decoder's choice",
        *(f"{t.statistics.score(t.statistics.first_choice()):.2f}" for t in tests),
    ]
    tuned = [task.choice((), SEEDS[0], "test") for task in tasks]
    yield [
        "none: re-tuned",
        *(f"{t.statistics.score(c):.2f}" for t, c in zip(tests, tuned, strict=True)),
    ]
    for name, members in ROWS.items():
        yield [name, *(task.gain(members, "test") for task in tasks)]
    if have("lmplz", "build_binary", "query"):
        yield ["KenLM", *(task.gain(["KenLM"], "test") for task in tasks)]
        yield ["the ensemble over KenLM", *(t.gain(MEMBERS, "test", ["KenLM"]) for t in tasks)]


def alignments(kyoto: Lists) -> Iterator[list[str]]:
    """Yield the dev gains under each kind of alignment."""
    for name, member in (("the model's own", "source"), ("Moses'", "given")):
        yield [name, kyoto.gain([member], "dev"), kyoto.gain([*MEMBERS[:-1], member], "dev")]


def times(data: Path, work: Path) -> Iterator[list[str]]:
    """Time whole commands on all cores, reading and class induction included."""
    pair = PAIRS["indomain"]
    commands = {
        "the default model": [*RBMLM, "train", data / pair.target, "-o", work / "timed.rbm"],
        "the ensemble of four": train_command(data, pair, work / "timed"),
    }
    calls = {name: functools.partial(run, *command) for name, command in commands.items()}
    medians = side_by_side(calls, rounds=1)
    shutil.rmtree(work / "timed")
    for name, seconds in medians.items():
        yield [name, f"{seconds:.0f}", f"{seconds / medians['the default model']:.2f}"]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path, help="a folder that keeps the models")
    parser.add_argument("parts", nargs="+", choices=["members", "alignments", "time"])
    parser.add_argument("--tasks", nargs="+", choices=PAIRS, default=list(PAIRS))
    arguments = parser.parse_args()
    data, work = arguments.data, arguments.work
    work.mkdir(exist_ok=True)
    lists = functools.cache(lambda name: Lists(name, data, work))
    with scratch():
        if "members" in arguments.parts:
            tasks = list(map(lists, arguments.tasks))
            print_table(["features added", *arguments.tasks], worth(tasks))
        if "alignments" in arguments.parts:
            header = ["alignments", "the source model alone", "in the ensemble"]
            print_table(header, alignments(lists("kyoto")))
        if "time" in arguments.parts:
            print_table(["training", "seconds", "ratio"], times(data, work))


if __name__ == "__main__":
    main()
