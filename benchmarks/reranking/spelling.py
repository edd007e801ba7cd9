"""Whether a word that training never saw should be scored by its spelling, on the dev lists."""

import dataclasses
from pathlib import Path

import numpy as np

import rbmlm
from benchmarks.common.harness import parser_with_data, print_table, scratch
from benchmarks.reranking.tasks import TASKS, Bench
from rbmlm.model import Model
from rbmlm_rerank import tune
from rbmlm_training.data.spelling import AFFIXES, extended_units


def with_words(model: Model, new: list[str]) -> Model:
    """Add words that are `<unk>` in all but their spelling."""
    words, padding = model.vocabularies[0] + new, (0, len(new))
    blocks = [
        dataclasses.replace(
            block,
            units=extended_units(words, block)
            if block.role in AFFIXES
            else np.pad(block.units, padding),
        )
        for block in model.sub_blocks
    ]
    offsets = model.offsets[0][np.pad(np.arange(len(model.offsets[0])), padding)]
    counts = np.pad(model.counts[0], padding)
    return dataclasses.replace(
        model, vocabularies=[words], sub_blocks=blocks, offsets=[offsets], counts=[counts]
    )


def row(bench: Bench) -> list[str]:
    """Tune with and without the list's unseen words."""
    judge, model = bench.judge("dev"), rbmlm.read_model(bench.model("likelihood"))
    unseen = {word for text in judge.nbest.texts for word in text.split()} - {
        *model.vocabularies[0]
    }
    rbmlm.write_model(with_words(model, sorted(unseen)), bench.work / f"{bench.name}.spelled")
    tunings = [
        tune(bench.with_features(judge, [kind]), bench.init) for kind in ("likelihood", "spelled")
    ]
    return [bench.name, *(f"{tuning.score:.2f}" for tuning in tunings)]


if __name__ == "__main__":
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path, help="the WORK folder of benchmarks.reranking.tasks")
    arguments = parser.parse_args()
    with scratch():
        benches = (Bench(name, arguments.data, arguments.work) for name in TASKS)
        print_table(["dev list", "as `<unk>`", "by its spelling"], map(row, benches))
