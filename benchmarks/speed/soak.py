"""Ordinary clients beside bad callers and failing servers, which it starts itself on loopback.

It exits with 1 if a score is wrong, a job fails, or health or memory misses its target.
"""

import argparse
import asyncio
import collections
import contextlib
import itertools
import multiprocessing
import os
import random
import secrets
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

import rbmlm
from benchmarks.common.harness import print_table, private_megabytes, scratch, serving
from benchmarks.common.name_server import name_server
from benchmarks.speed.serving import random_model, sentences
from rbmlm_client import Client
from rbmlm_proto.limits import MAX_MESSAGE_BYTES, SERVICE_NAME
from rbmlm_proto.v1 import scoring_pb2 as pb

CLIENTS, IDLE_CALLS, SERVERS, VERSIONS, WORDS = 64, 1000, 3, 4, 10_000
HEALTH_SECONDS, SPARE_MEGABYTES = 1.0, 200  # the targets
PAUSE_SECONDS = 2.0  # before an idle call that was ended is opened again
_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_send_message_length", -1),
]

Tally = collections.Counter[str]


@dataclass
class Jobs:
    """Sentences, and each version of the model's scores for them."""

    text: list[str]
    truths: list[list[float]]

    def run(self, address: str, going: Callable[[], bool], **options: Any) -> tuple[Tally, float]:
        """Let every client score without pause. Return the outcomes, and the slowest job's time."""
        with ThreadPoolExecutor(CLIENTS) as pool:
            users = [
                pool.submit(self._use, Client(address, **options), going, seed)
                for seed in range(CLIENTS)
            ]
        tallies, slowest = zip(*(user.result() for user in users), strict=True)
        return sum(tallies, Tally()), max(slowest)

    def _use(self, client: Client, going: Callable[[], bool], seed: int) -> tuple[Tally, float]:
        generator, tally, slowest = random.Random(seed), Tally(), 0.0
        with client:
            while going():
                # The largest jobs take two calls, which must not fall on different models.
                size = generator.choices([1, 100, 3000], [90, 9, 1])[0]
                start, started = generator.randrange(len(self.text) - size), time.monotonic()
                tally[self._outcome(client, slice(start, start + size))] += 1
                slowest = max(slowest, time.monotonic() - started)
        return tally, slowest

    def _outcome(self, client: Client, part: slice) -> str:
        try:
            scores = client.score_batch(self.text[part])
        except rbmlm.RbmlmError as error:
            return f"failed: {error}"
        right = [number for number, truth in enumerate(self.truths) if truth[part] == scores]
        return f"right, by version {right[0]}" if right else "wrong"


@dataclass
class Until:
    """True up to a time. Unlike a lambda, it can be sent to another process."""

    end: float

    def __call__(self) -> bool:
        return time.monotonic() < self.end


def misbehave(addresses: list[str], token: str, going: Until) -> Tally:
    """Hold calls open with no token and no request, and send requests that are too large."""
    tally = Tally()
    # The first has too many sentences, and the second too many bytes.
    oversized = [
        pb.ScoreRequest(lines=b"w1\n" * ((MAX_MESSAGE_BYTES + extra) // 3)).SerializeToString()
        for extra in (-1 << 20, 1 << 20)
    ]

    async def idle(channel: Any, method: str) -> None:
        while True:
            call = channel.stream_stream(f"/{SERVICE_NAME}/{method}")()
            tally["idle, no token: opened"] += 1
            tally[f"idle, no token: {(await call.code()).name}"] += 1
            await asyncio.sleep(PAUSE_SECONDS * random.uniform(0.5, 1.5))

    async def flood(address: str, kind: str, metadata: Any) -> None:
        async with grpc.aio.insecure_channel(address, _OPTIONS) as channel:
            score: Any = channel.unary_unary(f"/{SERVICE_NAME}/Score")
            for request in itertools.cycle(oversized):
                status = await score(request, metadata=metadata, timeout=10).code()
                tally[f"oversized, {kind}: {status.name}"] += 1
                await asyncio.sleep(0.1)

    async def everything() -> None:
        channels = itertools.cycle([grpc.aio.insecure_channel(a, _OPTIONS) for a in addresses])
        methods = itertools.cycle(["Score", "ScoreStream"])
        tokens = {"no token": None, "with the token": [("authorization", f"Bearer {token}")]}
        callers = [idle(next(channels), next(methods)) for _ in range(IDLE_CALLS)]
        callers += [flood(address, *each) for address in addresses for each in tokens.items()]
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*callers), going.end - time.monotonic())

    asyncio.run(everything())
    return tally


class Watched:
    """A server process, with its slowest health answer while it was live, and its peak memory."""

    def __init__(self, held: contextlib.ExitStack, *arguments: object, listen: str) -> None:
        self.address, self.process = held.enter_context(serving(*arguments, listen=listen))
        held.callback(self.process.send_signal, signal.SIGCONT)  # a frozen one could not stop
        self.fate, self.checks, self.slowest, self.peak = "steady", 0, 0.0, 0.0
        self._live_since = 0.0
        for task in (self._drop_log, self._check_health, self._measure):
            threading.Thread(target=task, daemon=True).start()

    def send(self, number: signal.Signals, fate: str) -> None:
        """Freeze, thaw or end it."""
        self.fate, self._live_since = fate, float("inf")
        self.process.send_signal(number)
        if number == signal.SIGCONT:
            self._live_since = time.monotonic()

    def _drop_log(self) -> None:
        """A full pipe would stall the server."""
        with contextlib.suppress(ValueError):  # the pipe is closed at the end
            collections.deque(self.process.stderr or (), 0)

    def _check_health(self) -> None:
        with grpc.insecure_channel(self.address, _OPTIONS) as channel:
            check = health_pb2_grpc.HealthStub(channel).Check
            while self.process.poll() is None:
                started = time.monotonic()
                try:
                    check(health_pb2.HealthCheckRequest(), timeout=10)
                    taken = time.monotonic() - started
                except grpc.RpcError:
                    taken = float("inf")
                if started > self._live_since:
                    self.checks, self.slowest = self.checks + 1, max(self.slowest, taken)
                time.sleep(0.05)

    def _measure(self) -> None:
        with contextlib.suppress(OSError):
            while self.process.poll() is None:
                self.peak = max(self.peak, private_megabytes(self.process.pid))
                time.sleep(0.01)


def turns(count: int, going: Until) -> Iterator[int]:
    """Count from 0, at even steps through the time that is left."""
    step = (going.end - time.monotonic()) / (count + 1)
    for turn in range(count):
        time.sleep(max(0, going.end - (count - turn) * step - time.monotonic()))
        yield turn


def report_jobs(tally: Tally, slowest: float) -> list[str]:
    """Print the outcomes, and return those that are faults."""
    right = {outcome: count for outcome, count in tally.items() if outcome.startswith("right")}
    failed = tally.total() - sum(right.values()) - tally["wrong"]
    print_table(
        ["jobs", "versions that answered", "wrong", "failed", "slowest job, s"],
        [[f"{tally.total():,}", len(right), tally["wrong"], failed, f"{slowest:.1f}"]],
    )
    faults = [f"{count} {outcome}" for outcome, count in tally.items() if outcome not in right]
    return faults if right else [*faults, "no job was done"]


def failures(
    folder: Path, models: list[Path], jobs: Jobs, seconds: float, budget: int
) -> list[str]:
    """Freeze one server, kill another and swap the model, all beside bad callers."""
    live, token_file, token = folder / "live", folder / "token", secrets.token_hex()
    shutil.copy(models[0], live)
    token_file.write_text(token)
    flags = live, "--token-file", token_file, "--memory-budget", budget
    # The callers have their own processes, so that they cannot delay the measuring.
    spawn = multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as held, ProcessPoolExecutor(2, spawn) as pool:
        servers = [Watched(held, *flags, listen="127.0.0.1:0") for _ in range(SERVERS)]
        _, frozen, killed = servers
        addresses, going = [each.address for each in servers], Until(time.monotonic() + seconds)
        ordinary = pool.submit(jobs.run, ",".join(addresses), going, token_file=token_file)
        bad = pool.submit(misbehave, addresses, token, going)
        versions = iter(models[1:])

        def swap() -> None:
            os.replace(shutil.copy(next(versions), folder / "next"), live)

        def restart() -> None:
            servers.append(Watched(held, *flags, listen=killed.address))
            servers[-1].fate = "started in its place"

        events: list[Callable[[], None]] = [
            swap,
            lambda: frozen.send(signal.SIGSTOP, "frozen"),
            lambda: killed.send(signal.SIGKILL, "killed"),
            swap,
            restart,
            lambda: frozen.send(signal.SIGCONT, "frozen, then thawed"),
            swap,
        ]
        for turn in turns(len(events), going):
            events[turn]()
        faults = report_jobs(*ordinary.result())
        print_table(["bad calls", "count"], sorted(bad.result().items()))
        allowed = budget + SPARE_MEGABYTES
        print_table(
            ["server", "health checks", "slowest, ms", f"peak private MB, of {allowed} allowed"],
            ([s.fate, s.checks, f"{s.slowest * 1e3:.0f}", f"{s.peak:.0f}"] for s in servers),
        )
        faults += [f"slow health: {s.fate}" for s in servers if s.slowest > HEALTH_SECONDS]
        return faults + [f"too much memory: {s.fate}" for s in servers if s.peak > allowed]


def rolling(model: Path, jobs: Jobs, seconds: float) -> list[str]:
    """Stop each server behind a name, and start another at a new address, as pods are replaced."""
    ips, done = (f"127.0.0.{n}" for n in itertools.count(2)), False
    listed: dict[str, Watched] = {}
    port = "0"
    with contextlib.ExitStack() as held, name_server(listed) as name, ThreadPoolExecutor(1) as pool:

        def start() -> str:
            ip = next(ips)
            listed[ip] = Watched(held, model, listen=f"{ip}:{port}")
            return listed[ip].address.rpartition(":")[2]

        for _ in range(SERVERS):
            port = start()
        going = Until(time.monotonic() + seconds)
        ordinary = pool.submit(jobs.run, f"{name}:{port}", lambda: going() or not done)
        try:
            for _ in turns(SERVERS, going):
                oldest = next(iter(listed))
                listed[oldest].send(signal.SIGTERM, "stopped")
                listed[oldest].process.wait()
                del listed[oldest]  # late, as a real name is
                start()
        finally:
            done = True
        return report_jobs(*ordinary.result())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["failures", "rolling"])
    parser.add_argument("--seconds", type=float, default=300, help="each part's length")
    parser.add_argument("--memory-budget", type=int, default=512, metavar="MB")
    arguments = parser.parse_args()
    faults = []
    with scratch() as folder:
        text = sentences(4000, WORDS)
        models = [random_model(folder / f"version{n}", WORDS, n) for n in range(VERSIONS)]
        jobs = Jobs(text, [rbmlm.load(model).score_batch(text) for model in models])
        if "failures" in arguments.parts:
            faults += failures(folder, models, jobs, arguments.seconds, arguments.memory_budget)
        if "rolling" in arguments.parts:
            faults += rolling(models[0], jobs, arguments.seconds)
    if faults:
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
