"""The default models, as trained and quantised, beside KenLM: speed, size and what is lost."""

import contextlib
import functools
import itertools
import random
import re
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import kenlm
import numpy as np

import rbmlm
from benchmarks.common.harness import (
    have,
    one_core,
    parser_with_data,
    print_table,
    run,
    scratch,
    seconds,
    serving,
    side_by_side,
)
from benchmarks.reranking.tasks import Bench
from rbmlm import read_lines
from rbmlm.storage.cache_folder import cache_path
from rbmlm.text.lines import join_lines
from rbmlm_client import Client
from rbmlm_rerank import rerank, tune
from rbmlm_training import evaluate

TEXTS = {"indomain": "Multi30K", "kyoto": "Kyoto"}
OBJECTIVES = ("sentence", "likelihood")
JOBS = ("from ids", "text, in batches", "text, one sentence", "over gRPC", "one decoder step")
ROUNDS = 21
PERPLEXITY_LINES = 300  # an exact perplexity scores the whole vocabulary for each word

Timer = Callable[[], float]


def kinds(*bits: int) -> list[str]:
    """Return `Bench`'s names of the models as trained, and quantised to each of `bits`."""
    return [each + end for each in OBJECTIVES for end in ["", *(f".{size}" for size in bits)]]


def label(bench: Bench, kind: str) -> list[str]:
    """Return a row's first cells."""
    return [TEXTS[bench.name], re.sub(r"\.(\d+)", r", \1 bits", kind)]


def afresh(lines: Sequence[str]) -> list[str]:
    """Return new strings that lie in memory in their order, as if just read from a file."""
    return "\n".join(lines).split("\n")


def kenlm_timers(binary: Path, lines: list[str]) -> dict[str, Timer]:
    """Return KenLM's way of doing each job. It has no batches and no server."""
    usage = subprocess.run(["kenlm_benchmark"], capture_output=True).stderr
    older = b"kenlm_benchmark vocab" in usage  # as in Moses' copy
    encode, query = (["vocab"], ["query"]) if older else (["-v", "-m"], ["-q", "-t", 1, "-m"])
    queries = run("kenlm_benchmark", *encode, binary, stdin=join_lines(lines))
    peer, sentences = kenlm.Model(str(binary)), list(map(str.split, lines))

    def from_ids() -> float:
        report = run("kenlm_benchmark", *query, binary, stdin=queries)
        return float(
            re.search(rb"(?:CPU_excluding_load|Excluding load\W+CPU): *([\d.]+)", report)[1]
        )

    def steps() -> None:
        state, after = kenlm.State(), kenlm.State()
        for words in sentences:
            peer.BeginSentenceWrite(state)
            for word in words:
                peer.BaseScore(state, word, after)
                state, after = after, state

    from_text = functools.partial(seconds, lambda: [peer.score(line) for line in lines])
    return dict(zip(JOBS, [from_ids, *[from_text] * 3, lambda: seconds(steps)], strict=True))


def our_timers(scorer: rbmlm.LocalScorer, client: Client, lines: list[str]) -> dict[str, Timer]:
    """Return our way of doing each job."""
    ids, lengths, _ = scorer.engine.encode_lines(join_lines(lines))
    decoder, sentences = scorer.decoder(), list(map(str.split, lines))

    def steps() -> None:
        for words in sentences:
            state = decoder.begin()
            for word in words:
                _, state, _ = decoder.step(state, word)

    calls = [
        lambda: scorer.score_ids(ids, lengths),
        lambda: scorer.score_batch(lines),
        lambda: [scorer.score(line) for line in lines],
        lambda: [client.score_batch(lines[at : at + 1000]) for at in range(0, len(lines), 1000)],
        steps,
    ]
    return {job: functools.partial(seconds, call) for job, call in zip(JOBS, calls, strict=True)}


def speeds(bench: Bench) -> Iterator[list[str]]:
    """Time every model on every job, in turns, on the dev and test references."""
    paths = (bench.data / bench.task.references.format(part) for part in ("dev", "test"))
    lines = afresh([line for path in paths for line in read_lines(path)])
    timers = {"KenLM": kenlm_timers(bench.model("KenLM"), lines)}
    with contextlib.ExitStack() as stack:
        for kind in kinds(16, 8):
            address, _ = stack.enter_context(serving(bench.model(kind)))
            client = stack.enter_context(Client(address))
            timers[kind] = our_timers(rbmlm.load(bench.model(kind)), client, lines)
        # A new order in each round, so that no job always finds its model in the processor's cache.
        turns = [timer for each in timers.values() for timer in dict.fromkeys(each.values())]
        rounds = [
            {timer: timer() for timer in random.Random(seed).sample(turns, len(turns))}
            for seed in range(1 + ROUNDS)
        ]
    words = sum(len(line.split()) for line in lines)
    costs = {
        timer: statistics.median(each[timer] for each in rounds[1:]) / words * 1e9
        for timer in turns
    }
    theirs = [costs[timer] for timer in timers.pop("KenLM").values()]
    yield [*label(bench, "KenLM"), *(f"{cost:.0f}" for cost in theirs)]
    for kind, own in timers.items():
        pairs = zip(map(costs.get, own.values()), theirs, strict=True)
        yield [
            *label(bench, kind),
            *(f"{ours:.0f}, **{peer / ours:.1f}×**" for ours, peer in pairs),
        ]


def list_speeds(bench: Bench) -> Iterator[list[str]]:
    """Time the test set's 100-best list, in its order and shuffled."""
    texts = bench.judge("test").nbest.texts
    orders = afresh(texts), afresh(random.Random(0).sample(texts, len(texts)))
    peer = kenlm.Model(str(bench.model("KenLM")))
    scorers = {"KenLM": lambda lines: [peer.score(line) for line in lines]}
    scorers |= {kind: rbmlm.load(bench.model(kind)).score_batch for kind in kinds(8)}
    calls = {
        (kind, number): functools.partial(score, lines)
        for kind, score in scorers.items()
        for number, lines in enumerate(orders)
    }
    times, words = side_by_side(calls), sum(len(text.split()) for text in texts)
    for kind in scorers:
        ordered, shuffled = (times[kind, number] / words * 1e9 for number in (0, 1))
        yield [
            *label(bench, kind),
            f"{ordered:.0f}",
            f"{shuffled:.0f}",
            f"{shuffled / ordered:.1f}×",
        ]


def losses(bench: Bench, folder: Path) -> Iterator[list[str]]:
    """Compare each quantised model with the trained one, under the weights tuned for that."""
    dev, test = bench.judge("dev"), bench.judge("test")
    lines = list(read_lines(bench.data / bench.task.references.format("test")))
    (folder / "sample").write_bytes(join_lines(lines[:PERPLEXITY_LINES]))
    yield [
        *label(bench, "KenLM"),
        *[f"{bench.model('KenLM').stat().st_size / 1e6:.0f}"] * 2,
        "",
        "",
        "",
    ]
    for objective in OBJECTIVES:
        weights = tune(bench.with_features(dev, [objective]), bench.init).weights
        for kind in (objective, f"{objective}.16", f"{objective}.8"):
            path = bench.model(kind)
            scorer = rbmlm.load(path)
            files = path, cache_path(scorer.cache_dir, scorer.info.hash)
            weights.values[f"{kind}0"] = weights.values[f"{objective}0"]
            bleu = test.statistics.score(
                rerank(bench.with_features(test, [kind]).nbest, weights).choice
            )
            scores, perplexity = np.array(scorer.score_batch(lines)), None
            if scorer.info.is_probability:
                model = rbmlm.read_model(path)
                perplexity = evaluate(model, folder / "sample", cloze_words=1).perplexity
            cells = [*label(bench, kind), *(f"{each.stat().st_size / 1e6:.0f}" for each in files)]
            if kind == objective:
                exact = scores, bleu, perplexity
                yield [*cells, "", "", ""]
                continue
            error = np.sqrt(np.mean((scores - exact[0]) ** 2))
            change = f"{perplexity / exact[2] - 1:+.2%}" if perplexity else ""
            yield [*cells, f"{error:.2f}", f"{bleu - exact[1]:+.2f}", change]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path, help="the WORK folder of benchmarks.reranking.tasks")
    parser.add_argument("parts", nargs="+", choices=["speed", "lists", "losses"])
    parser.add_argument("--tasks", nargs="+", choices=TEXTS, default=list(TEXTS))
    arguments = parser.parse_args()
    if not have("lmplz", "build_binary", "kenlm_benchmark"):
        sys.exit(1)
    arguments.work.mkdir(exist_ok=True)
    benches = [Bench(name, arguments.data, arguments.work) for name in arguments.tasks]
    for bench, kind in itertools.product(benches, kinds(16, 8)):
        bench.model(kind)  # while it may still use every core

    def table(header: Sequence[str], rows: Callable[[Bench], Iterator[list[str]]]) -> None:
        print_table(["text", "model", *header], itertools.chain.from_iterable(map(rows, benches)))

    with scratch() as folder:
        with one_core():
            if "speed" in arguments.parts:
                table(JOBS, speeds)
            if "lists" in arguments.parts:
                table(["100-best list", "shuffled", "ratio"], list_speeds)
        if "losses" in arguments.parts:
            header = ["file, MB", "mapped, MB", "error of a sentence", "BLEU", "perplexity"]
            table(header, lambda bench: losses(bench, folder))


if __name__ == "__main__":
    main()
