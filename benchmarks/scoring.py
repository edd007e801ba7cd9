"""Scoring speed beside KenLM, on the Penn Treebank's test text."""

import math
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np

import rbmlm
from harness import (
    RBMLM,
    have,
    kenlm_model,
    one_core,
    parser_with_data,
    print_table,
    run,
    scratch,
    serving,
    side_by_side,
)
from rbmlm.arrays import Doubles, Floats, Ints
from rbmlm.text.reader import read_lines
from rbmlm_client import Client
from rbmlm_training import train

SMALL = {"order": 4, "hidden": 32, "classes": [0]}


@numba.njit
def textbook(weights: Floats, a: Doubles, b: Floats, ids: Ints, lengths: Ints) -> Doubles:
    """The formula, with a log and an exp for each hidden unit."""
    order, scores, start = weights.shape[1], np.zeros(len(lengths)), 0
    for sentence, length in enumerate(lengths):
        padded = np.concatenate(
            (np.full(order - 1, 1), ids[start : start + length], np.full(order - 1, 2))
        )
        start += length
        for first in range(length + order - 1):
            for k in range(order):
                scores[sentence] += a[padded[first + k], k]
            for j in range(len(b)):
                x = b[j]
                for k in range(order):
                    x += weights[padded[first + k], k, j]
                scores[sentence] += math.log1p(math.exp(x))
    return scores


def kenlm_query_seconds(binary: Path, text: bytes) -> float:
    """Return the median time that KenLM's own benchmark reports, without loading."""
    usage = subprocess.run(["kenlm_benchmark"], capture_output=True).stderr
    older = b"kenlm_benchmark vocab" in usage  # as in Moses' copy
    encode, query = (["vocab"], ["query"]) if older else (["-v", "-m"], ["-q", "-t", 1, "-m"])
    queries = run("kenlm_benchmark", *encode, binary, stdin=text)
    reports = [run("kenlm_benchmark", *query, binary, stdin=queries) for _ in range(9)]
    figure = rb"(?:CPU_excluding_load|Excluding load\W+CPU): *([\d.]+)"
    return float(np.median([float(re.search(figure, report)[1]) for report in reports]))


def against_peers(
    folder: Path, model: Path, training: list[str], test: list[str]
) -> Iterator[list[str]]:
    """Yield the three comparisons, all on one core."""
    scorer, parameters = rbmlm.load(model), rbmlm.read_model(model)
    text = "\n".join([*test, ""]).encode()
    ids, lengths, _ = scorer.encode_lines(text)
    folded = parameters.folded_weights(), parameters.folded_biases(), parameters.hidden_bias
    np.testing.assert_allclose(textbook(*folded, ids, lengths), scorer.score_batch(test), atol=1e-2)
    with serving(model) as (address, _), Client(address) as client:
        calls: dict[str, Callable[[], object]] = {
            "ids": lambda: scorer.score_ids(ids, lengths),
            "text": lambda: scorer.score_batch(test),
            "single": lambda: [scorer.score(line) for line in test],
            "grpc": lambda: [
                client.score_batch(test[at : at + 1000]) for at in range(0, len(test), 1000)
            ],
            "textbook numba loop": lambda: textbook(*folded, ids, lengths),
        }
        if have("lmplz", "build_binary"):
            import kenlm

            binary = kenlm_model("\n".join([*training, ""]).encode(), folder / "kenlm.bin")
            peer = kenlm.Model(str(binary))
            calls["`kenlm.Model.score` in a loop"] = lambda: [peer.score(line) for line in test]
        times = {name: time / len(ids) for name, time in side_by_side(calls, 21).items()}
    if have("lmplz", "build_binary", "kenlm_benchmark"):
        times["`kenlm_benchmark`"] = kenlm_query_seconds(binary, text * 10) / (10 * len(ids))
    for job, ours, theirs in [
        ("word ids to scores", "ids", "textbook numba loop"),
        ("word ids to scores", "ids", "`kenlm_benchmark`"),
        ("text to scores, `score_batch`", "text", "`kenlm.Model.score` in a loop"),
        ("text to scores over gRPC, batches of 1,000", "grpc", "`kenlm.Model.score` in a loop"),
        ("text to scores, `score` in a loop", "single", "`kenlm.Model.score` in a loop"),
    ]:
        if theirs in times:
            yield [
                job,
                f"{times[ours] * 1e9:.0f}",
                theirs,
                f"{times[theirs] * 1e9:.0f}",
                f"{times[theirs] / times[ours]:.1f}×",
            ]


def speed_of(name: str, model: Path, test: list[str], threads: int = 1) -> list[str]:
    """Return nanoseconds a word, from ids and from text. Each thread scores the whole text."""
    scorer = rbmlm.load(model)
    ids, lengths, _ = scorer.encode_lines("\n".join(test).encode())
    with ThreadPoolExecutor(threads) as pool:
        times = side_by_side(
            {
                "ids": lambda: list(
                    pool.map(scorer.score_ids, [ids] * threads, [lengths] * threads)
                ),
                "text": lambda: list(pool.map(scorer.score_batch, [test] * threads)),
            }
        )
    return [name, *(f"{time / threads / len(ids) * 1e9:.0f}" for time in times.values())]


def other_cases(folder: Path, corpus: Path, model: Path, test: list[str]) -> Iterator[list[str]]:
    """Yield the cases that have no peer."""
    yield speed_of("N=4, H=32", model, test)
    yield speed_of("the same, ten times the input", model, test * 10)
    yield speed_of("the same, ten times the input, two threads", model, test * 10, threads=2)
    for name, settings in [
        ("the default model", {}),
        ("N=4, H=256", SMALL | {"hidden": 256, "epochs": 1}),
    ]:
        train(corpus, folder / "other.rbm", **settings)
        yield speed_of(name, folder / "other.rbm", test)
    ranks = 1 / np.arange(1, 500_001)
    drawn = np.random.default_rng(0).choice(len(ranks), (40_000, 20), p=ranks / ranks.sum())
    lines = [
        " ".join(f"w{word}" for word in row)
        for row in [*drawn, *np.arange(len(ranks)).reshape(-1, 20)]
    ]
    corpus.write_text("\n".join(lines))
    train(corpus, folder / "other.rbm", epochs=1, min_count=1, vocab_size=len(ranks), **SMALL)
    yield speed_of(
        "N=4, H=32, 500,000 words, Zipf-distributed text", folder / "other.rbm", lines[: len(drawn)]
    )


def main() -> None:
    ptb = parser_with_data(__doc__).parse_args().data / "ptb"
    # lmplz refuses a literal <unk>, so both models get it under another name.
    training, test = (
        [line.replace("<unk>", "UNK").strip() for line in read_lines(ptb / f"{part}.txt.gz")]
        for part in ("train", "test")
    )
    with scratch() as folder:
        corpus, model = folder / "train.txt", folder / "ptb.rbm"
        corpus.write_text("\n".join(training))
        train(corpus, model, **SMALL)
        with one_core():
            print_table(
                ["job", "rbmlm, ns a word", "peer", "its ns a word", "ratio"],
                against_peers(folder, model, training, test),
            )
        ours, floor = side_by_side(
            {
                "score": lambda: run(*RBMLM, "score", model, stdin=b"the market rose\n"),
                "import": lambda: run(sys.executable, "-c", "import numba, grpc"),
            }
        ).values()
        print(f"\n`rbmlm score` on a line: {ours:.2f} s, {ours / floor:.2f}× `import numba, grpc`.")
        print_table(
            ["case", "ids, ns a word", "text, ns a word"], other_cases(folder, corpus, model, test)
        )


if __name__ == "__main__":
    main()
