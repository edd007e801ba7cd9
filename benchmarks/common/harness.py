"""What the benchmarks share: side-by-side timing, other programs, and Markdown tables."""

import argparse
import contextlib
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

RBMLM = [sys.executable, "-m", "rbmlm_cli"]


def parser_with_data(about: str | None) -> argparse.ArgumentParser:
    """Return a parser whose first argument is the data folder."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("data", type=Path, help="the folder of corpora; see docs/benchmarks.md")
    return parser


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """Yield a temporary folder, which also takes the models' caches."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("RBMLM_KERNEL_DIR", os.path.expanduser("~/.cache/rbmlm/kernels"))
        os.environ["RBMLM_CACHE_DIR"] = folder
        yield Path(folder)


@contextlib.contextmanager
def one_core() -> Iterator[None]:
    """Confine this thread, and the threads and processes that it starts, to one core."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(before)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def seconds(call: Callable[[], object]) -> float:
    """Return a call's wall time."""
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def side_by_side(
    calls: Mapping[str, Callable[[], object]], rounds: int = 9, *, warm_up: bool = True
) -> dict[str, float]:
    """Return each call's median time. They take turns, after a warm-up, so noise hits all alike."""
    times = [{name: seconds(call) for name, call in calls.items()} for _ in range(warm_up + rounds)]
    return {name: statistics.median(each[name] for each in times[warm_up:]) for name in calls}


def run(*command: object, stdin: bytes = b"", cwd: Path | None = None) -> bytes:
    """Run a program, and return its output."""
    result = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, cwd=cwd)
    if result.returncode:
        sys.exit(f"{command[0]} failed:\n{result.stderr.decode()[-2000:]}")
    return result.stdout


def have(*programs: str) -> bool:
    """Say whether some programs are on PATH, and note it if they are not."""
    missing = [program for program in programs if not shutil.which(program)]
    if missing:
        print(f"Skipping what needs {', '.join(missing)}: not on PATH.", file=sys.stderr)
    return not missing


def kenlm_model(text: bytes, path: Path, order: int = 4, *, trie: bool = False) -> Path:
    """Build an unpruned Kneser-Ney model: in KenLM's fastest structure, or in its smallest."""
    arpa = path.with_suffix(".arpa")
    arpa.write_bytes(run("lmplz", "-o", order, "-S", "1G", "--discount_fallback", stdin=text))
    run("build_binary", *(["-a", 22, "-q", 8, "-b", 8, "trie"] if trie else []), arpa, path)
    arpa.unlink()
    return path


@contextlib.contextmanager
def serving(
    *arguments: object, listen: str = "127.0.0.1:0"
) -> Iterator[tuple[str, "subprocess.Popen[str]"]]:
    """Yield the address and the process of a real server."""
    command = [*RBMLM, "serve", *map(str, arguments), "--listen", listen]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r'listening on ([^\s"]+)', line) for line in process.stderr or ())
            yield next(filter(None, found))[1], process
        finally:
            process.terminate()


def private_megabytes(process: int | str = "self", field: str = "RssAnon") -> float:
    """Return a process's resident memory that is not backed by a file, or another of its sizes."""
    status = Path(f"/proc/{process}/status").read_text()
    kibibytes = (status.partition(f"{field}:")[2] or "0").split()[0]  # none once it has ended
    return int(kibibytes) * 1024 / 1e6


def peak_megabytes(*command: object, field: str = "RssAnon") -> float:
    """Run a command, and return the most memory that it was seen to hold."""
    peak = 0.0
    with subprocess.Popen(list(map(str, command))) as process:
        while process.poll() is None:
            peak = max(peak, private_megabytes(process.pid, field))
            time.sleep(0.01)
    if process.returncode:
        sys.exit(f"{command[0]} failed")
    return peak


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, row by row as they come."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
