"""The server in operation, on loopback: latency, shared memory, and a soak with failures."""

import argparse
import collections
import contextlib
import os
import random
import shutil
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

import rbmlm
from harness import print_table, private_megabytes, scratch, seconds, serving, side_by_side
from rbmlm.model import WORDS, Model, SubBlock
from rbmlm_client import Client
from rbmlm_proto.limits import MAX_MESSAGE_BYTES
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_proto.v1.scoring_pb2_grpc import ScoringServiceStub

ORDER, HIDDEN = 5, 128  # the default shape
CLIENTS, SWAPS = 64, 10
_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES)]


def random_model(path: Path, words: int, seed: int = 0) -> Path:
    """Write a model of the words w0, w1 and so on."""
    generator, size = np.random.default_rng(seed), words + 3
    weights = 0.3 * generator.standard_normal((size, ORDER, HIDDEN), np.float32)
    block = SubBlock(WORDS, 0, np.arange(size, dtype=np.int32), weights, weights[..., 0])
    vocabulary = ["<unk>", "<s>", "</s>", *(f"w{number}" for number in range(words))]
    extras = [np.zeros((size, ORDER))], [np.ones(size, np.int64)]
    rbmlm.write_model(Model(ORDER, [vocabulary], [block], weights[0, 0], *extras), path)
    return path


def sentences(count: int, words: int) -> list[str]:
    """Return sentences of 20 words, which go through the vocabulary in turn."""
    return [" ".join(f"w{(20 * n + k) % words}" for k in range(20)) for n in range(count)]


def latency(folder: Path) -> None:
    """Time small calls, alone and beside a huge one."""
    with (
        serving(random_model(folder / "small", 10_000)) as (address, _),
        grpc.insecure_channel(address, _OPTIONS) as channel,
        Client(address) as client,
    ):
        stub, check, (sentence,) = (
            ScoringServiceStub(channel),
            health_pb2_grpc.HealthStub(channel).Check,
            sentences(1, 10_000),
        )
        one, empty = pb.ScoreRequest(sentences=[sentence]), pb.ScoreRequest()
        calls: dict[str, Callable[[], object]] = {
            "`Score`, empty": lambda: stub.Score(empty),
            "`Score`, one sentence of 20 words": lambda: stub.Score(one),
            "`Client.score`, the same": lambda: client.score(sentence),
            "the health check": lambda: check(health_pb2.HealthCheckRequest()),
        }
        times = side_by_side(calls, 5000)
        floors = times["`Score`, empty"], times["the health check"]
        print_table(
            ["call", "median, µs", "against an empty `Score`", "against the health check"],
            (
                [name, f"{each * 1e6:.0f}", *(f"{each / floor:.2f}" for floor in floors)]
                for name, each in times.items()
            ),
        )
        text = "\n".join(sentences(500, 10_000) * 1000).encode()
        huge, waits = stub.Score.future(pb.ScoreRequest(lines=text)), []
        while not huge.done():
            waits.append(seconds(lambda: stub.Score(one)) * 1e3)
        print(
            f"\nDuring one call of {len(huge.result().scores):,} sentences "
            f"({sum(waits) / 1e3:.1f} s), {len(waits):,} small calls were answered: "
            f"median {statistics.median(waits):.1f} ms, slowest {max(waits):.0f} ms."
        )


def _private(process: int) -> float:
    """Return the megabytes that no other process shares, whether or not they are of a file."""
    lines = Path(f"/proc/{process}/smaps_rollup").read_text().splitlines()
    return (
        sum(
            int(line.split()[1])
            for line in lines
            if line.startswith(("Private_Clean", "Private_Dirty"))
        )
        * 1024
        / 1e6
    )


def memory(folder: Path) -> None:
    """Read every row of a 500 MB model through two servers, and of a tiny one through two more."""
    rows = []
    for words in (190_000, 100):
        model, text = random_model(folder / "model", words), sentences(10_000, words)
        with serving(model) as first, serving(model) as second:
            for address, _ in (first, second):
                with Client(address) as client:
                    client.score_batch(text)
            rows.append([f"{model.stat().st_size / 1e6:.0f}", f"{_private(second[1].pid):.0f}"])
    print_table(["model, MB", "a second server's private memory, MB"], rows)


def soak(folder: Path, duration: float) -> None:
    """Score without pause while one of two servers is killed and the model is swapped."""
    text = sentences(4000, 10_000)
    models = [random_model(folder / f"version{n}", 10_000, n) for n in range(SWAPS + 1)]
    truths = [rbmlm.load(model).score_batch(text) for model in models]
    live, done = shutil.copy(models[0], folder / "live"), threading.Event()

    def use(addresses: str, seed: int) -> collections.Counter[str]:
        generator, tally = random.Random(seed), collections.Counter[str]()
        with Client(addresses) as client:
            while not done.is_set():
                # The largest jobs take two calls, which must not fall on different models.
                size = generator.choices([1, 100, 3000], [90, 9, 1])[0]
                start = generator.randrange(len(text) - size)
                part = slice(start, start + size)
                try:
                    scores = client.score_batch(text[part])
                except rbmlm.RbmlmError as error:
                    tally[f"failed: {error}"] += 1
                    continue
                right = [n for n, truth in enumerate(truths) if truth[part] == scores]
                tally.update([f"right, by version {right[0]}" if right else "wrong"])
        return tally

    with contextlib.ExitStack() as held:
        (steady, watched), (flaky, victim) = (held.enter_context(serving(live)) for _ in range(2))
        pool = held.enter_context(ThreadPoolExecutor(CLIENTS))
        held.callback(done.set)
        users = [pool.submit(use, f"{steady},{flaky}", seed) for seed in range(CLIENTS)]
        sizes, started = [], time.monotonic()
        for turn, model in enumerate([*models[1:], None], 1):
            time.sleep(max(0, started + turn * duration / len(models) - time.monotonic()))
            sizes.append(f"{private_megabytes(watched.pid):.0f}")
            if model:
                os.replace(shutil.copy(model, folder / "next"), live)
            if turn in (3, 7):
                victim.kill()
                victim.wait()
                _, victim = held.enter_context(serving(live, listen=flaky))
        done.set()
        total = sum((user.result() for user in users), collections.Counter())
    good = [outcome for outcome in total if outcome.startswith("right")]
    print(f"\n{total.total():,} jobs, {sum(map(total.get, good)):,} right, by {len(good)} models.")
    print(f"The steady server's private MB, before each swap and at the end: {', '.join(sizes)}.")
    if bad := {outcome: count for outcome, count in total.items() if outcome not in good}:
        raise SystemExit(bad)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["latency", "memory", "soak"])
    parser.add_argument("--seconds", type=float, default=300, help="the soak's length")
    arguments = parser.parse_args()
    with scratch() as folder:
        parts = {
            "latency": latency,
            "memory": memory,
            "soak": lambda at: soak(at, arguments.seconds),
        }
        for part in arguments.parts:
            parts[part](folder)


if __name__ == "__main__":
    main()
