"""What perplexity costs in speed, size and epochs, and what 8 bits lose."""

import dataclasses
import functools
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import kenlm
import numpy as np

import rbmlm
from benchmarks.common.harness import (
    RBMLM,
    have,
    kenlm_model,
    one_core,
    parser_with_data,
    print_table,
    run,
    scratch,
    side_by_side,
)
from benchmarks.reranking.tasks import FLAGS, Bench, NineTenths
from benchmarks.speed.jobs.inputs import afresh
from rbmlm.text.lines import join_lines
from rbmlm.text.reader import read_blocks
from rbmlm_rerank import rerank, tune
from rbmlm_training import evaluate

SAMPLE_LINES = 300  # an exact perplexity scores the whole vocabulary for each word
SHAPES = (5, 32), (5, 128), (8, 128), (5, 256), (5, 512), (8, 512), (3, 1024)  # N and H
CHARTED = {
    "KenLM": "KenLM, probing",
    "KenLM.trie": "KenLM, quantised trie",
    "likelihood": "rbmlm, as trained",
    "likelihood.8": "rbmlm, 8 bits",
}


def perplexity(model: Path, lines: Sequence[str], folder: Path) -> float:
    """Return an exactly normalised perplexity, with unknown words skipped."""
    if "KenLM" in model.name:
        scores = map(kenlm.Model(str(model)).full_scores, lines)
        return 10 ** -np.mean([each for line in scores for each, _, oov in line if not oov])
    (folder / "sample").write_bytes(join_lines(list(lines)))
    return evaluate(model, folder / "sample", cloze_words=1).perplexity


def evenly(lines: Sequence[str]) -> Sequence[str]:
    """Return SAMPLE_LINES lines at equal distances."""
    return lines[:: len(lines) // SAMPLE_LINES][:SAMPLE_LINES]


def compared(bench: NineTenths, folder: Path) -> dict[str, tuple[float, float, float]]:
    """Return each model's perplexity, its millions of words a second, and its megabytes."""
    lines, paths = afresh(bench.held_out), {name: bench.model(k) for k, name in CHARTED.items()}

    def one_pass(path: Path) -> functools.partial[list[float]]:
        if "KenLM" not in path.name:
            return functools.partial(rbmlm.load(path).score_batch, lines)
        return functools.partial(lambda peer: list(map(peer.score, lines)), kenlm.Model(str(path)))

    with one_core():
        times = side_by_side({name: one_pass(path) for name, path in paths.items()})
    millions = sum(len(line.split()) for line in lines) / 1e6
    return {
        name: (perplexity(path, evenly(lines), folder), millions / times[name], _megabytes(path))
        for name, path in paths.items()
    }


def draw(figures: dict[str, tuple[float, float, float]], path: Path) -> None:
    """Plot perplexity against speed and against size."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for name, (height, *widths) in figures.items():
        color = "tab:gray" if "KenLM" in name else "tab:blue"
        marker = "s" if "trie" in name or "8 bits" in name else "o"
        for panel, width in zip(panels, widths, strict=True):
            panel.plot(width, height, marker, color=color, markersize=9, label=name)
    labels = "millions of words a second, on one core", "megabytes"
    for panel, label in zip(panels, labels, strict=True):
        panel.margins(0.15)
        panel.set(xlabel=label, xlim=(0, None))
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("perplexity (lower is better)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=100)


def losses(bench: Bench, objective: str, folder: Path) -> list[str]:
    """Compare an 8-bit model with the trained one, under the weights that were tuned for that."""
    dev, test, kinds = bench.judge("dev"), bench.judge("test"), (objective, f"{objective}.8")
    weights = tune(bench.with_features(dev, [objective]), bench.init).weights
    columns, change = [np.array(bench.scores(kind, test.nbest.texts)) for kind in kinds], ""

    def test_score(column: np.ndarray) -> float:
        dense = test.nbest.dense | {f"{objective}0": column[:, None]}
        choice = rerank(dataclasses.replace(test.nbest, dense=dense), weights).choice
        return abs(test.statistics.score(choice))

    (full, small), errors = map(test_score, columns), np.subtract(*columns)
    if objective == "likelihood":
        lines = evenly(list(rbmlm.read_lines(bench.data / bench.task.valid)))
        before, after = (perplexity(bench.model(kind), lines, folder) for kind in kinds)
        change = f"{after / before - 1:+.2%}"
    return [
        *(bench.name, objective, *(f"{_megabytes(bench.model(k)):.0f}" for k in kinds)),
        *(f"{np.sqrt(np.mean(errors**2)):.2f}", change),
        f"{small - full:+.2f} {bench.task.metric.upper()}",
    ]


def word_errors(data: Path, work: Path, order: int, hidden: int) -> list[object]:
    """Return an 8-bit model's form, and a word's errors in its own domain and in another."""
    trained, small = work / f"multi30k.{order}x{hidden}", work / f"multi30k.{order}x{hidden}.8"
    if not trained.exists():
        shape = "--order", order, "--hidden", hidden
        run(
            *RBMLM, "train", data / "multi30k/train.en", "-o", trained, *FLAGS["likelihood"], *shape
        )
    form = "finer" if b"own scale" in run(*RBMLM, "quantize", trained, "-o", small) else "fastest"
    own, other = (
        np.subtract(
            *(rbmlm.load(x).score_lines(text, details=True).ngram_scores for x in (small, trained))
        )
        for text in ((data / name).read_bytes() for name in ("multi30k/test.en", "speech/test.ref"))
    )
    return [order, hidden, form, f"{own.mean():+.3f}", f"{other.mean():+.3f}", f"{own.std():.2f}"]


def treebank(data: Path, work: Path, folder: Path) -> list[str]:
    """Return the test perplexities of a 5-gram and of the likelihood model."""
    text, ours, theirs = data / "ptb/train.txt.gz", work / "ptb.likelihood", work / "ptb.KenLM"
    if not ours.exists():
        run(*RBMLM, "train", text, "-o", ours, *FLAGS["likelihood"])
    # lmplz reserves <unk>, which this corpus has as a word.
    kenlm_model(b"".join(read_blocks(text)).replace(b"<unk>", b"UNKNOWN"), theirs, 5)
    lines = list(rbmlm.read_lines(data / "ptb/test.txt.gz"))
    renamed = [line.replace("<unk>", "UNKNOWN") for line in lines]
    return [f"{perplexity(*each, folder):.1f}" for each in [(theirs, renamed), (ours, lines)]]


def one_epoch(bench: Bench, folder: Path) -> Iterator[list[str]]:
    """Yield the perplexities of a 5-gram, of one epoch and of the default run."""
    text, quick = bench.data / bench.task.text, bench.work / f"{bench.name}.one-epoch"
    theirs = kenlm_model(b"".join(read_blocks(text)), folder / "books.KenLM", 5)
    run(*RBMLM, "train", text, "-o", quick, *FLAGS["likelihood"], "--epochs", 1)
    lines = evenly(list(rbmlm.read_lines(bench.data / bench.task.valid)))
    for path in (theirs, quick, bench.model("likelihood")):
        yield [path.suffix[1:], f"{perplexity(path, lines, folder):.1f}"]


def _megabytes(path: Path) -> float:
    return path.stat().st_size / 1e6


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path, help="a folder that keeps the models")
    parser.add_argument(
        "parts", nargs="+", choices=["chart", "losses", "shapes", "treebank", "one-epoch"]
    )
    parser.add_argument("--chart", type=Path, default=Path("docs/kenlm.png"))
    arguments = parser.parse_args()
    if not have("lmplz", "build_binary"):
        sys.exit(1)
    data, work, parts = arguments.data, arguments.work, arguments.parts
    kyoto, books = NineTenths("kyoto", data, work), Bench("speech", data, work)
    with scratch() as folder:
        if "chart" in parts:
            draw(figures := compared(kyoto, folder), arguments.chart)
            rows = ([name, *(f"{x:.1f}" for x in each)] for name, each in figures.items())
            print_table(["model", "perplexity", "millions of words a second", "MB"], rows)
        if "losses" in parts:
            small = NineTenths("indomain", data, work)
            pairs = [(b, kind) for b in (small, kyoto) for kind in ("sentence", "likelihood")]
            header = [
                "task",
                "model",
                "MB",
                "MB in 8 bits",
                "rms error",
                "perplexity",
                "test score",
            ]
            print_table(header, (losses(*each, folder) for each in [*pairs, (books, "likelihood")]))
        if "shapes" in parts:
            header = ["N", "H", "form", "mean error", "mean error on novels", "standard deviation"]
            print_table(header, (word_errors(data, work, *shape) for shape in SHAPES))
        if "treebank" in parts:
            print_table(["Kneser-Ney", "likelihood"], [treebank(data, work, folder)])
        if "one-epoch" in parts:
            print_table(["model", "perplexity"], one_epoch(books, folder))


if __name__ == "__main__":
    main()
