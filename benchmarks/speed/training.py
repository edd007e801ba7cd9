"""Training's threads, the samplers' cost, and growth with the corpus."""

import functools
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks.common.harness import (
    RBMLM,
    parser_with_data,
    peak_megabytes,
    print_table,
    scratch,
    seconds,
)
from rbmlm.cores import usable_cores
from rbmlm_training import train
from rbmlm_training.loop import replication

OBJECTIVES = ("sentence", "likelihood")
SMALL = {"order": 4, "hidden": 32, "classes": [0], "edit_weight": 0}
GROWTH_FLAGS = "--epochs 1 --order 5 --hidden 32 --classes 50"


def epoch_rate(corpus: Path, **settings: Any) -> float:
    """Return the words a second of one epoch, at the default shape."""
    with tempfile.NamedTemporaryFile() as log:
        train(corpus, log=log.name, epochs=1, **settings)
        return float(json.loads(Path(log.name).read_text().splitlines()[-1])["words_per_second"])


def thread_rates(corpus: Path, threads: int) -> Iterator[list[str]]:
    """Yield each objective's speed on one thread, and how many times that several threads reach."""
    for objective in OBJECTIVES:
        rate = functools.partial(epoch_rate, corpus, objective=objective)

        def all_rows_shared(rate: Callable[..., float] = rate) -> float:
            with mock.patch.object(replication, "MAX_REPLICAS", 0):
                return rate(threads=threads)

        def nothing_shared(rate: Callable[..., float] = rate) -> float:
            with ThreadPoolExecutor(threads) as pool:
                return sum(pool.map(lambda _: rate(threads=1), range(threads)))

        jobs = [
            functools.partial(rate, threads=1),
            all_rows_shared,
            functools.partial(rate, threads=threads),
            nothing_shared,
        ]
        rounds = np.array([[job() for job in jobs] for _ in range(1 + 9)])[1:]
        gains = np.percentile(rounds[:, 1:] / rounds[:, :1], [50, 25, 75], axis=0).T
        cells = ("{:.2f}× ({:.2f} to {:.2f})".format(*each) for each in gains)
        yield [objective, f"{np.median(rounds[:, 0]):,.0f}", *cells]


def zipf_corpus(path: Path, vocabulary: int, words: int) -> Path:
    """Write random text in which every word of the vocabulary occurs twice or more."""
    generator, ranks = np.random.default_rng(0), 1 / np.arange(1, vocabulary + 1)
    drawn = generator.choice(vocabulary, words - 2 * vocabulary, p=ranks / ranks.sum())
    rows = generator.permutation(np.concatenate([drawn, np.arange(2 * vocabulary) // 2])).reshape(
        -1, 20
    )
    path.write_text("".join(" ".join(f"w{word}" for word in row) + "\n" for row in rows.tolist()))
    return path


def sampler_costs(folder: Path) -> Iterator[list[str]]:
    """Yield the microseconds that CD-1 takes for an n-gram, which is one step at each position."""
    from rbmlm_training import TrainingOptions
    from rbmlm_training.data.corpus import Sentences
    from rbmlm_training.kernels.draws import alias_table
    from rbmlm_training.objectives.contrastive import ContrastiveLearner
    from rbmlm_training.parameters.packing import pack

    cases = []
    for size in (10_000, 100_000):
        model = train(
            zipf_corpus(folder / "zipf", size, 400_000),
            objective="cd",
            sampler="mh",
            epochs=1,
            **SMALL,
        )
        ranks = 1 / np.arange(1, size + 4)
        weights = pack(model, np.arange(size + 3, dtype=np.int32)[:, None], 1.0)
        cases.append((weights, ranks / ranks.sum()))
    generator = np.random.default_rng(0)

    def cost(sampler: str, count: int, weights: Any, unigram: Any) -> float:
        no_chains = np.empty((0, 4, 1), np.int32)
        learner = ContrastiveLearner(
            TrainingOptions(sampler=sampler), weights, alias_table(unigram**0.75), no_chains
        )
        tokens = generator.choice(len(unigram), count + 3, p=unigram).astype(np.int32)
        text = Sentences(tokens, np.array([[3, count]], np.int32))
        return seconds(lambda: learner.learn(weights, text, generator)) / count * 1e6

    for sampler, count in (("mh", 200_000), ("mtmh", 30_000), ("gibbs", 100)):
        small, large = np.median(
            [[cost(sampler, count, *case) for case in cases] for _ in range(7)], axis=0
        )
        yield [f"`{sampler}`", f"{small:,.2f}", f"{large:,.2f}", f"{large / small:.2f}"]


def growth(folder: Path) -> Iterator[list[str]]:
    """Yield the time and peak private memory of a whole one-epoch run."""
    text = zipf_corpus(folder / "zipf", 100_000, 2_000_000).read_bytes()
    for copies in (5, 50):
        with open(folder / "large", "wb") as file:
            file.writelines([text] * copies)
        command = [*RBMLM, "train", "-q", folder / "large", "-o", folder / "large.rbm"]
        started = time.perf_counter()
        peak = peak_megabytes(*command, *GROWTH_FLAGS.split())
        yield [f"{2 * copies} million", f"{time.perf_counter() - started:.0f}", f"{peak:.0f}"]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("parts", nargs="+", choices=["threads", "samplers", "growth"])
    arguments = parser.parse_args()
    with scratch() as folder:
        corpus = Path(shutil.copy(arguments.data / "multi30k/train.en", folder))
        if "threads" in arguments.parts:
            threads = usable_cores()
            header = [
                "objective",
                "one thread, words a second",
                f"{threads} threads, all rows shared",
            ]
            header += ["with replicas, as `train` runs", f"{threads} separate models"]
            print_table(header, thread_rates(corpus, threads))
        if "samplers" in arguments.parts:
            print_table(
                ["sampler", "µs at 10,000 words", "at 100,000", "ratio"], sampler_costs(folder)
            )
        if "growth" in arguments.parts:
            print_table(["words", "seconds", "peak MB outside the map"], growth(folder))


if __name__ == "__main__":
    main()
