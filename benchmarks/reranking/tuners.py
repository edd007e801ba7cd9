"""The two tuners on small dev sets and on whole ones: tuned on dev, and reported on test."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common.harness import parser_with_data, print_table, scratch
from benchmarks.reranking.tasks import FLAGS, TASKS, Bench
from rbmlm.arrays import Flags
from rbmlm_rerank import rerank, tune
from rbmlm_rerank.tuning import METHODS

SETS = 6  # of each kind and size
SIZES = (10, 50)


def dev_sets(sentences: int) -> Iterator[tuple[str, list[Flags]]]:
    """Yield each kind of dev set: a name, and for each set a flag for each sentence."""
    places = np.arange(sentences)
    for size in SIZES:
        shuffled = np.random.default_rng(size).permutation(sentences) // size
        yield f"{size} at random", [shuffled == number for number in range(SETS)]
        starts = np.arange(SETS) * (sentences // SETS)
        yield f"{size} in a row", [(start <= places) & (places < start + size) for start in starts]
    yield f"all {sentences:,}", [places >= 0]


def rows(bench: Bench, kind: str) -> Iterator[list[str]]:
    """Yield a row for each kind of dev set and method, with means over the sets."""
    dev, test = (bench.with_features(bench.judge(part), [kind]) for part in ("dev", "test"))
    before = test.quality(test.first_choice())
    for name, sets in dev_sets(dev.nbest.sentences):
        for method in METHODS:
            started = time.process_time()
            tunings = [tune(dev.select(each), bench.init, method=method) for each in sets]
            seconds = (time.process_time() - started) / len(sets)
            gains = [test.quality(rerank(test.nbest, t.weights).choice) - before for t in tunings]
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
