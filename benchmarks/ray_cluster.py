"""A real Ray cluster of two nodes, on loopback, for the tests and the benchmark."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from rbmlm_training.cluster.connection import private_environment

_RAY = [sys.executable, "-m", "ray.scripts.scripts"]


@contextlib.contextmanager
def two_nodes() -> Iterator[tuple[str, dict[str, str]]]:
    """Yield the head's address, and the environment for a driver. Each node offers one core."""
    with contextlib.ExitStack() as held:
        home = Path(held.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        environment = os.environ | private_environment(home)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        address = f"127.0.0.1:{port}"
        head = ["--head", f"--port={port}", "--include-dashboard=false", f"--temp-dir={home}"]
        for number, role in enumerate([head, [f"--address={address}"]]):
            log = home / f"node{number}.log"
            ports = ["--min-worker-port=0", "--max-worker-port=0"]
            node = subprocess.Popen(
                [
                    *_RAY,
                    "start",
                    "--block",
                    "--num-cpus=1",
                    "--object-store-memory=1500000000",
                    *ports,
                    *role,
                ],
                env=environment | {"PYTHONUNBUFFERED": "1"},
                stdout=held.enter_context(open(log, "wb")),
                stderr=subprocess.STDOUT,
            )
            held.callback(node.wait)
            held.callback(node.terminate)  # `ray stop` would end other people's nodes too
            while b"--block" not in log.read_bytes():
                if node.poll() is not None:
                    raise RuntimeError(f"a Ray node did not start:\n{log.read_text()}")
                time.sleep(0.1)
        yield address, environment
