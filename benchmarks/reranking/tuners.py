"""The two tuners on small dev sets and on whole ones: tuned on dev, and reported on test."""

import copy
import dataclasses
import itertools
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common.harness import parser_with_data, print_table, scratch
from benchmarks.reranking.tasks import FLAGS, TASKS, Bench
from rbmlm.arrays import Flags
from rbmlm_rerank import Judge, rerank, tune
from rbmlm_rerank.tuning.run import METHODS

SETS = 6  # of each kind and size
SIZES = (10, 50)


def dev_sets(sentences: int) -> Iterator[tuple[str, list[Flags]]]:
    """Yield each kind of dev set: a name, and for each set a flag for each sentence."""
    numbers = np.arange(sentences)
    for size in SIZES:
        shuffled = np.random.default_rng(size).permutation(sentences) // size
        yield f"{size} at random", [shuffled == number for number in range(SETS)]
        starts = np.arange(SETS) * (sentences // SETS)
        yield (
            f"{size} in a row",
            [(start <= numbers) & (numbers < start + size) for start in starts],
        )
    yield f"all {sentences:,}", [numbers >= 0]


def select(judge: Judge, sentences: Flags) -> Judge:
    """Return a judged list of the sentences whose flag is set."""
    nbest, part = judge.nbest, copy.copy(judge)
    kept = sentences[nbest.owners]
    positions = np.cumsum(kept) - 1
    part.statistics = judge.statistics.select(sentences)
    part.nbest = dataclasses.replace(
        nbest,
        keys=nbest.keys and list(itertools.compress(nbest.keys, sentences)),
        starts=part.statistics.starts,
        texts=list(itertools.compress(nbest.texts, kept)),
        dense={name: values[kept] for name, values in nbest.dense.items()},
        optional={
            name: (positions[rows[kept[rows]]], values[kept[rows]])
            for name, (rows, values) in nbest.optional.items()
            if kept[rows].any()
        },
        totals=nbest.totals[kept],
        lines=list(itertools.compress(nbest.lines, kept)),
        line_numbers=nbest.line_numbers[kept],
    )
    return part


def rows(bench: Bench, kind: str) -> Iterator[list[str]]:
    """Yield a row for each kind of dev set and method, with means over the sets."""
    dev, test = (bench.with_features(bench.judge(part), [kind]) for part in ("dev", "test"))
    before = test.statistics.quality(test.statistics.first_choice())
    for name, sets in dev_sets(dev.nbest.sentences):
        for method in METHODS:
            started = time.process_time()
            tunings = [tune(select(dev, each), bench.init, method=method) for each in sets]
            seconds = (time.process_time() - started) / len(sets)
            gains = [
                test.statistics.quality(rerank(test.nbest, t.weights).choice) - before
                for t in tunings
            ]
            yield [
                bench.name,
                name,
                f"`{method}`",
                f"{sum(tuning.gain > 0 for tuning in tunings)} of {len(sets)}",
                f"{np.mean([tuning.gain for tuning in tunings]):.2f}",
                f"{np.mean(gains):+.2f}",
                f"{min(gains):+.2f}",
                f"{seconds:.1f}",
            ]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path, help="the WORK folder of benchmarks.reranking.tasks")
    parser.add_argument(
        "--tasks", nargs="+", choices=TASKS, default=["indomain", "general", "kyoto"]
    )
    parser.add_argument("--model", choices=FLAGS, default="sentence", help="the added feature")
    arguments = parser.parse_args()
    arguments.work.mkdir(exist_ok=True)
    benches = (Bench(name, arguments.data, arguments.work) for name in arguments.tasks)
    header = ["list", "dev sentences", "method", "sets with a gain", "cross-validated gain"]
    with scratch():
        print_table(
            [*header, "test gain", "worst", "CPU seconds"],
            (row for bench in benches for row in rows(bench, arguments.model)),
        )


if __name__ == "__main__":
    main()
