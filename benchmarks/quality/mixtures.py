"""The perplexity of mixtures with a KenLM model: on one text, and to adapt it to another."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import rbmlm
from benchmarks.common.harness import (
    RBMLM,
    have,
    kenlm_model,
    parser_with_data,
    print_table,
    run,
    scratch,
)
from benchmarks.quality.perplexity import evenly
from benchmarks.reranking.tasks import FLAGS, Bench, NineTenths
from rbmlm.text.lines import join_lines
from rbmlm_training import evaluate

ADAPTING_WORDS = (20_000, 400_000)


def fitted(members: Sequence[Path], dev: list[str], path: Path) -> list[float]:
    """Write the mixture, and return its weights."""
    return rbmlm.mix(members, path, valid=dev).weights


def exact_perplexity(model: Path, lines: Sequence[str], folder: Path) -> float:
    """Return the normalised perplexity, without the words that the model lacks."""
    (folder / "sample").write_bytes(join_lines(list(lines)))
    return evaluate(model, folder / "sample", cloze_words=1).perplexity


def on_kyoto(bench: Bench, folder: Path) -> Iterator[list[str]]:
    """The members have one vocabulary, so all three skip the same words."""
    dev, test = (list(rbmlm.read_lines(bench.data / f"kyoto/{x}.en")) for x in ("dev", "test"))
    members = [bench.model("KenLM"), bench.model("likelihood")]
    weights = fitted(members, dev, folder / "mix")
    raw = rbmlm.mix(members, folder / "other", valid=test, weights=weights)
    exact = [exact_perplexity(each, evenly(test), folder) for each in [*members, folder / "mix"]]
    for name, figures in {
        "as scored": [*raw.member_perplexities, raw.perplexity],
        "normalised": exact,
    }.items():
        ratios = figures[2] / min(figures[:2]), figures[2] / figures[0]
        yield [name, *(f"{each:.1f}" for each in figures), *(f"{each:.3f}" for each in ratios)]
    print(f"\nKenLM's weight is {weights[0]:.2f}.")


def adapting(books: Bench, folder: Path) -> Iterator[list[str]]:
    """Mix a KenLM of the books with each program's model of some captions."""

    def captions(part: str) -> list[str]:
        """Spell them as the books are: with no punctuation, and in their case."""
        lines = rbmlm.read_lines(books.data / f"multi30k/{part}.en")
        plain = (line.replace(" &apos;", "'").replace("-", " ").split() for line in lines)
        return [
            in_case(" ".join(w for w in words if w.replace("'", "").isalpha())) for words in plain
        ]

    in_case = str.upper if next(rbmlm.read_lines(books.data / books.task.valid)).isupper() else str
    train, dev, test = map(captions, ("train", "dev", "test"))
    for words in ADAPTING_WORDS:
        sizes = itertools.accumulate(len(line.split()) for line in train)
        lines = [line for line, size in zip(train, sizes, strict=True) if size <= words]
        (text := folder / "text").write_bytes(join_lines(lines))
        run(*RBMLM, "train", text, "-o", ours := folder / f"{words}.rbm", *FLAGS["likelihood"])
        cells = []
        for member in (kenlm_model(text.read_bytes(), folder / f"{words}.bin"), ours):
            fitted([books.model("KenLM"), member], dev, folder / "mix")
            cells.append(exact_perplexity(folder / "mix", test, folder))
        alone = exact_perplexity(books.model("KenLM"), test, folder)
        yield [
            f"{sum(len(x.split()) for x in lines):,}",
            *(f"{x:.1f}" for x in np.r_[alone, cells]),
        ]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path, help="a folder that keeps the models")
    arguments = parser.parse_args()
    if not have("lmplz", "build_binary"):
        sys.exit(1)
    with scratch() as folder:
        header = ["probabilities", "KenLM", "likelihood", "mixture", "over the best", "over KenLM"]
        print_table(header, on_kyoto(NineTenths("kyoto", arguments.data, arguments.work), folder))
        header = ["words of Multi30K", "the books alone", "mixed with a KenLM", "mixed with rbmlm"]
        print_table(header, adapting(Bench("speech", arguments.data, arguments.work), folder))


if __name__ == "__main__":
    main()
