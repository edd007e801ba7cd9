"""A real Ray cluster of two nodes, in a network namespace of its own that has only loopback."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from rbmlm_training.cluster.connection import private_environment

HEAD = "127.0.0.2:6379"
_NODE = [
    *(sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1"),
    *("--object-store-memory=1500000000", "--min-worker-port=0", "--max-worker-port=0"),
]


class NoNamespaceError(Exception):
    """This system does not let us make a network namespace."""


@contextlib.contextmanager
def namespace() -> Iterator[list[str]]:
    """Yield a prefix that runs a command inside a new network namespace."""
    make, enter = (
        (["--map-root-user"], ["--user", "--preserve-credentials"]) if os.geteuid() else ([], [])
    )
    script = "PATH=$PATH:/usr/sbin; ip link set lo up && echo ready && exec cat"
    try:
        holder = subprocess.Popen(
            ["unshare", "--net", *make, "sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
    except OSError as error:
        raise NoNamespaceError(error) from None
    with holder:
        if not holder.stdout.readline():
            raise NoNamespaceError("`unshare --net` or `ip` failed")
        yield ["nsenter", f"--target={holder.pid}", "--net", *enter]


@contextlib.contextmanager
def two_nodes() -> Iterator[tuple[list[str], dict[str, str]]]:
    """Yield the prefix and the environment of a command that uses the cluster at `HEAD`."""
    with contextlib.ExitStack() as held:
        inside = held.enter_context(namespace())
        home = Path(held.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        environment = os.environ | private_environment(home)
        head = ["--head", "--include-dashboard=false", f"--temp-dir={home}"]
        for number, role in ((2, head), (3, [f"--address={HEAD}"])):
            log = home / f"node{number}.log"
            node = subprocess.Popen(
                [*inside, *_NODE, f"--node-ip-address=127.0.0.{number}", *role],
                env=environment | {"PYTHONUNBUFFERED": "1"},
                stdout=held.enter_context(open(log, "wb")),
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
            held.callback(node.wait)
            # `ray stop` would end other people's nodes too, and SIGTERM can take half a minute.
            held.callback(os.killpg, node.pid, signal.SIGKILL)
            while b"--block" not in log.read_bytes():
                if node.poll() is not None:
                    raise RuntimeError(f"a Ray node did not start:\n{log.read_text()}")
                time.sleep(0.1)
        yield inside, environment


def announced_worker(driver: "subprocess.Popen[bytes]") -> int:
    """Read a training run's log as far as its first worker's process id."""
    found = (re.search(rb"worker 1 is on .*process (\d+)", line) for line in driver.stderr)
    return int(next(filter(None, found))[1])
