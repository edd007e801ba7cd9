"""Kinds of model and objectives, compared on the Penn Treebank's validation text."""

import time
from collections.abc import Iterator
from pathlib import Path

import rbmlm
from benchmarks.common.harness import RBMLM, parser_with_data, print_table, run, scratch
from rbmlm_training import evaluate

SMALL = "--order 4 --hidden 32"
RUNS = [
    f"{SMALL} --objective cd --classes 0",
    f"{SMALL} --objective cd --classes 50",
    f"{SMALL} --objective cd --classes 0 --embedding-size 32",
    f"{SMALL} --objective pcd --classes 0",
    f"{SMALL} --edit-weight 0 --classes 0",
    f"{SMALL} --edit-weight 0 --classes 50",
    f"{SMALL} --edit-weight 0 --classes 500 --class-only",
    f"{SMALL} --edit-weight 0 --classes 0 --embedding-size 32",
    f"{SMALL} --edit-weight 0 --classes 50 --embedding-size 32",
    "--edit-weight 0",
    "",
]


def rows(ptb: Path, model: Path) -> Iterator[list[str]]:
    """Train and evaluate each run."""
    for flags in RUNS:
        started = time.perf_counter()
        run(*RBMLM, "train", ptb / "train.txt.gz", "-o", model, "--min-count", 1, *flags.split())
        seconds = time.perf_counter() - started
        result = evaluate(rbmlm.read_model(model), ptb / "valid.txt.gz")
        yield [
            f"`{flags}`" if flags else "none: the default model",
            f"{result.cloze_accuracy:.1%}",
            f"{result.pseudo_perplexity:.1f}",
            f"{seconds:.0f}",
        ]


if __name__ == "__main__":
    data = parser_with_data(__doc__).parse_args().data
    with scratch() as folder:
        print_table(
            ["flags", "cloze accuracy", "pseudo-perplexity", "training, s"],
            rows(data / "ptb", folder / "model"),
        )
