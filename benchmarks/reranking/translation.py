"""BLEU gained by reranking real Moses lists: tuned on dev, reported on test, over three seeds."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

import rbmlm
from benchmarks.common.harness import have, kenlm_model, parser_with_data, print_table, scratch
from rbmlm.arrays import Longs
from rbmlm_rerank import FeatureWeights, Judge, NBestList, rerank, tune
from rbmlm_training import train

SEEDS = (1, 2, 3)
Feature = Callable[[list[str]], list[float]]


class System:
    """One Moses system's dev and test lists."""

    def __init__(self, folder: Path, name: str) -> None:
        self.init = FeatureWeights.read(folder / f"moses/{name}.ini")
        self.dev, self.test = (
            Judge(NBestList.read(folder / f"nbest/{name}.{part}.nbest.xz"), folder / f"{part}.en")
            for part in ("dev", "test")
        )

    def choose(self, feature: Feature | None, seed: int) -> Longs:
        """Tune with a feature added, and return the choice on test."""
        dev, test = copy.copy(self.dev), copy.copy(self.test)
        for judge in (dev, test) if feature else ():
            dense = judge.nbest.dense | {
                "Added0": np.array(feature(judge.nbest.texts)).round(6)[:, None]
            }
            judge.nbest = dataclasses.replace(judge.nbest, dense=dense)
        return rerank(test.nbest, tune(dev, self.init, seed=seed, method="mert").weights).choice


def describe_gain(judge: Judge, choices: Sequence[Longs], baselines: Sequence[Longs]) -> str:
    """Give the mean BLEU and gain, with a 95% paired bootstrap interval over sentences."""
    ours, theirs = (
        np.mean([judge.statistics.score(choice) for choice in each])
        for each in (choices, baselines)
    )
    gains = judge.statistics.bootstrap(choices).mean(axis=0) - judge.statistics.bootstrap(
        baselines
    ).mean(axis=0)
    low, high = np.percentile(gains, [2.5, 97.5])
    return f"{ours:.2f}, **{ours - theirs:+.2f}** ({low:+.2f} to {high:+.2f})"


def rows(folder: Path, work: Path, parts: Sequence[str]) -> Iterator[list[str]]:
    """Yield a row for each feature."""
    systems = [System(folder, name) for name in ("general", "indomain")]
    yield [
        "none: the decoder's choice",
        *(f"{s.test.statistics.score(s.test.statistics.first_choice()):.2f}" for s in systems),
    ]
    baselines = [[system.choose(None, seed) for seed in SEEDS] for system in systems]
    yield [
        "none: re-tuned",
        *(
            f"{np.mean(list(map(s.test.score, b))):.2f}"
            for s, b in zip(systems, baselines, strict=True)
        ),
    ]

    def row(name: str, features: Sequence[Feature]) -> list[str]:
        choices = [list(map(system.choose, features, SEEDS)) for system in systems]
        return [name, *map(describe_gain, (system.test for system in systems), choices, baselines)]

    def model(seed: int, **settings: object) -> Feature:
        train(folder / "train.en", work / "model", seed=seed, **settings)
        return rbmlm.load(work / "model").score_batch

    if "default" in parts:
        yield row("**rbmlm, the default model**", [model(seed) for seed in SEEDS])
        if have("lmplz", "build_binary"):
            import kenlm

            peer = kenlm.Model(
                str(kenlm_model((folder / "train.en").read_bytes(), work / "kenlm.bin"))
            )
            yield row("KenLM 4-gram", [lambda texts: list(map(peer.score, texts))] * len(SEEDS))
    for classes, hidden, epochs in (
        itertools.product((0, 50), (8, 16, 32, 64), (1, 10)) if "cd" in parts else ()
    ):
        settings = {
            "objective": "cd",
            "order": 4,
            "hidden": hidden,
            "classes": [classes],
            "epochs": epochs,
            "patience": 0,
            "proposals": 20,
        }
        name = f"CD-1, {'factored' if classes else 'plain'}, H={hidden}, epochs={epochs}"
        yield row(name, [model(SEEDS[0], **settings)])


if __name__ == "__main__":
    parser = parser_with_data(__doc__)
    parser.add_argument("parts", nargs="+", choices=["default", "cd"], help="`cd` has one seed")
    arguments = parser.parse_args()
    with scratch() as work:
        print_table(
            ["feature added", "`general`", "`indomain`"],
            rows(arguments.data / "multi30k", work, arguments.parts),
        )
