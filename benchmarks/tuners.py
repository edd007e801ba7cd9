"""The two tuners on halves of each dev list: tuned on one half, and scored on the other."""

import copy
import dataclasses
import time
from pathlib import Path

import numpy as np

from harness import parser_with_data, print_table, scratch
from rbmlm.arrays import Flags
from rbmlm_rerank import Judge, rerank, tune
from rbmlm_rerank.tuning import METHODS
from tasks import TASKS, Bench


def part_of(judge: Judge, sentences: Flags) -> Judge:
    """Return a judged list of some of the sentences."""
    nbest, part = judge.nbest, copy.copy(judge)
    kept = sentences[nbest.owners]
    part.statistics = judge.statistics[np.concatenate([kept, sentences])]
    part.nbest = dataclasses.replace(
        nbest,
        starts=np.append(0, np.cumsum(np.diff(nbest.starts)[sentences])),
        texts=[text for text, keep in zip(nbest.texts, kept, strict=True) if keep],
        dense={name: values[kept] for name, values in nbest.dense.items()},
        totals=nbest.totals[kept],
    )
    return part


def compare(bench: Bench, judge: Judge, method: str, splits: int) -> str:
    """Return the mean score when each half is ranked by the other's weights, and the time."""
    scores, started = [], time.perf_counter()
    for seed in range(splits):
        first = np.random.default_rng(seed).permutation(judge.nbest.sentences) % 2 == 0
        choice = judge.first_choice()
        for half in (first, ~first):
            weights = tune(part_of(judge, half), bench.init, method=method).weights
            choice[~half] = rerank(judge.nbest, weights).choice[~half]
        scores.append(judge.score(choice))
    return f"{np.mean(scores):.2f} in {(time.perf_counter() - started) / 2 / splits:.1f} s"


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path, help="the folder of tasks.py")
    parser.add_argument("--splits", type=int, default=3)
    arguments = parser.parse_args()

    def row(name: str) -> list[str]:
        bench = Bench(name, arguments.data, arguments.work)
        judge = bench.with_features(bench.judge("dev"), ["likelihood"])
        return [name, *(compare(bench, judge, method, arguments.splits) for method in METHODS)]

    with scratch():
        print_table(["dev list", *METHODS], map(row, TASKS))


if __name__ == "__main__":
    main()
