"""The server in operation, on loopback: latency and shared memory."""

import argparse
import statistics
from collections.abc import Callable
from pathlib import Path

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

import rbmlm
from benchmarks.common.harness import print_table, scratch, seconds, serving, side_by_side
from rbmlm.model import WORDS, Model, SubBlock
from rbmlm_client import Client
from rbmlm_proto.limits import MAX_MESSAGE_BYTES
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_proto.v1.scoring_pb2_grpc import ScoringServiceStub

ORDER, HIDDEN = 5, 128  # the default shape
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


def main() -> None:
    parts = {"latency": latency, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    arguments = parser.parse_args()
    with scratch() as folder:
        for part in arguments.parts:
            parts[part](folder)


if __name__ == "__main__":
    main()
