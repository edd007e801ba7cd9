"""Training speed beside gensim's skip-gram, the samplers' cost, and growth with the corpus."""

import itertools
import json
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from harness import RBMLM, parser_with_data, peak_megabytes, print_table, scratch, seconds
from rbmlm.text.reader import read_lines
from rbmlm_training import induce_classes, train

SMALL = {"order": 4, "hidden": 32, "classes": [0], "edit_weight": 0}
GROWTH_FLAGS = "--epochs 1 --order 5 --hidden 32 --classes 50"


def epoch_rate(corpus: Path, **settings: Any) -> float:
    """Return the words a second of a run's last epoch, when nothing is being compiled."""
    log = corpus.with_suffix(".log")
    train(corpus, log=log, **({"epochs": 2, "threads": 1} | SMALL | settings))
    return float(json.loads(log.read_text().splitlines()[-1])["words_per_second"])


def gensim_rate(sentences: list[list[str]]) -> float:
    """Return the words a second of one epoch of skip-gram."""
    from gensim.models import Word2Vec

    model = Word2Vec(sg=1, negative=15, vector_size=128, window=5, sample=0, min_count=1, workers=1)
    model.build_vocab(sentences)
    return sum(map(len, sentences)) / seconds(
        lambda: model.train(sentences, total_examples=len(sentences), epochs=1)
    )


def speeds(corpus: Path) -> Iterator[list[str]]:
    """Yield each job's median rate of three rounds, and its ratio to the first."""
    sentences = [line.split() for line in read_lines(corpus)]
    words = sum(map(len, sentences))
    jobs: dict[str, Callable[[], float]] = {
        "sentence objective, N=4, H=32, no classes, no edits, one thread": lambda: epoch_rate(
            corpus
        ),
        "gensim skip-gram, one thread": lambda: gensim_rate(sentences),
        "with edits": lambda: epoch_rate(corpus, edit_weight=1),
        "two threads": lambda: epoch_rate(corpus, threads=2),
        "inducing 50 classes, reading included": lambda: (
            words / seconds(lambda: induce_classes(corpus, 50, threads=1))
        ),
    }
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(3)]
    rates = {name: statistics.median(each[name] for each in rounds) for name in jobs}
    for name, rate in rates.items():
        yield [name, f"{rate:,.0f}", f"{next(iter(rates.values())) / rate:.2f}"]


def objective_speeds(data: Path, folder: Path) -> Iterator[list[str]]:
    """Yield both objectives' median words a second, at the default shape and on one thread."""
    for name, lines in (("multi30k/train.en", 29_000), ("kyoto/train.en.xz", 20_000)):
        corpus = folder / "part"
        corpus.write_text("\n".join(itertools.islice(read_lines(data / name), lines)))
        default_shape = {
            "order": 5,
            "hidden": 128,
            "classes": None,
            "edit_weight": 1.0,
            "epochs": 1,
        }
        rounds = [
            [
                epoch_rate(corpus, objective=each, **default_shape)
                for each in ("sentence", "likelihood")
            ]
            for _ in range(3)
        ]
        sentence, likelihood = np.median(rounds, axis=0)
        yield [
            f"{name}, {lines:,} lines",
            f"{sentence:,.0f}",
            f"{likelihood:,.0f}",
            f"{likelihood / sentence:.2f}",
        ]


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
    parser.add_argument("parts", nargs="+", choices=["speed", "objectives", "samplers", "growth"])
    arguments = parser.parse_args()
    with scratch() as folder:
        if "speed" in arguments.parts:
            corpus = folder / "ptb.txt"
            corpus.write_text("\n".join(read_lines(arguments.data / "ptb/train.txt.gz")))
            print_table(["job", "words a second", "time, against the first row"], speeds(corpus))
        if "objectives" in arguments.parts:
            header = ["text", "sentence", "likelihood", "ratio"]
            print_table(header, objective_speeds(arguments.data, folder))
        if "samplers" in arguments.parts:
            print_table(
                ["sampler", "µs at 10,000 words", "at 100,000", "ratio"], sampler_costs(folder)
            )
        if "growth" in arguments.parts:
            print_table(["words", "seconds", "peak MB outside the map"], growth(folder))


if __name__ == "__main__":
    main()
