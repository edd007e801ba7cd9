"""The speed of the default models, as trained and in 8 bits, beside KenLM's."""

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
from benchmarks.reranking.tasks import Bench, NineTenths
from rbmlm.text.lines import batch_lines, join_lines
from rbmlm_client import Client

TEXTS = {"indomain": "Multi30K", "kyoto": "Kyoto"}
KINDS = ("sentence", "sentence.8", "likelihood", "likelihood.8")
JOBS = ("from ids", "text, one sentence", "over gRPC", "one decoder step")
ROUNDS = 7

Timer = Callable[[], float]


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
    return dict(zip(JOBS, [from_ids, from_text, from_text, lambda: seconds(steps)], strict=True))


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
        lambda: [scorer.score(line) for line in lines],
        lambda: [client.score_batch(lines[at : at + 1000]) for at in range(0, len(lines), 1000)],
        steps,
    ]
    return {job: functools.partial(seconds, call) for job, call in zip(JOBS, calls, strict=True)}


def speeds(bench: NineTenths) -> Iterator[list[str]]:
    """Time every model on every job, in turns, each in one pass over the held-out text."""
    lines = afresh(bench.held_out)
    timers = {"KenLM": kenlm_timers(bench.model("KenLM"), lines)}
    with contextlib.ExitStack() as stack:
        for kind in KINDS:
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
    scorers |= {kind: rbmlm.load(bench.model(kind)).score_batch for kind in KINDS}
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


def batch_speeds(bench: NineTenths) -> Iterator[list[str]]:
    """Time `score_batch` on the held-out text, and its step from UTF-8 lines to ids."""
    lines, peer = afresh(bench.held_out), kenlm.Model(str(bench.model("KenLM")))
    blocks, words = list(batch_lines(lines)), sum(len(line.split()) for line in lines)
    calls = {"KenLM": lambda: [peer.score(line) for line in lines]}
    for kind in KINDS:
        scorer = rbmlm.load(bench.model(kind))
        calls[kind] = functools.partial(scorer.score_batch, lines)
        calls[f"{kind} ids"] = lambda engine=scorer.engine: list(map(engine.encode_lines, blocks))
    costs = {name: each / words * 1e9 for name, each in side_by_side(calls, 3 * ROUNDS).items()}
    for kind in ("KenLM", *KINDS):
        cells = [f"{costs[kind]:.0f}", ""]
        if kind != "KenLM":
            cells = [
                f"{cells[0]}, **{costs['KenLM'] / costs[kind]:.1f}×**",
                f"{costs[kind + ' ids']:.0f}",
            ]
        yield [*label(bench, kind), *cells, f"{bench.model(kind).stat().st_size / 1e6:.0f}"]


def main() -> None:
    parts = {
        "batches": (["text in batches", "of which text to ids", "MB"], batch_speeds),
        "calls": (JOBS, speeds),
        "lists": (["100-best list", "shuffled", "ratio"], list_speeds),
    }
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path, help="a folder that keeps the models")
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--tasks", nargs="+", choices=TEXTS, default=list(TEXTS))
    arguments = parser.parse_args()
    if not have("lmplz", "build_binary", "kenlm_benchmark"):
        sys.exit(1)
    benches = [NineTenths(name, arguments.data, arguments.work) for name in arguments.tasks]
    for bench, kind in itertools.product(benches, KINDS):
        bench.model(kind)  # while it may still use every core
    with scratch(), one_core():
        for header, rows in map(parts.get, arguments.parts):
            print_table(["text", "model", *header], itertools.chain(*map(rows, benches)))


if __name__ == "__main__":
    main()
