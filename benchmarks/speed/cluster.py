"""Training on a two-node Ray cluster, beside one process: quality, speed and a killed worker."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common.harness import RBMLM, parser_with_data, print_table, scratch
from benchmarks.common.ray_cluster import HEAD, announced_worker, two_nodes
from rbmlm.storage.model_file import read_model_and_hash
from rbmlm_training import evaluate

SPEED_COPIES = 24


class Trainer:
    """Runs `rbmlm train` with one thread for each worker."""

    def __init__(self, folder: Path, inside: list[str], environment: dict[str, str]) -> None:
        self.model, self._log = folder / "model", folder / "log"
        self._inside, self._environment = inside, environment

    def __call__(self, workers: int, *flags: object, kill: bool = False) -> list[dict[str, float]]:
        """Return each epoch's record. No workers means no Ray."""
        command = [
            *self._inside,
            *RBMLM,
            "train",
            "-o",
            self.model,
            "--log",
            self._log,
            "--threads",
            1,
        ]
        command += [*flags, *(("--ray", HEAD, "--workers", workers) if workers else ())]
        with subprocess.Popen(
            list(map(str, command)),
            env=self._environment,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        ) as driver:
            if kill:
                worker = announced_worker(driver)
                next(line for line in driver.stderr if b"epoch 2" in line)
                time.sleep(self._records()[0]["seconds"] / 3)
                os.kill(worker, signal.SIGKILL)
            log = driver.stderr.read()
        if driver.returncode or kill != (b"died" in log):
            raise SystemExit(log.decode())
        return self._records()

    def _records(self) -> list[dict[str, float]]:
        return list(map(json.loads, self._log.read_text().splitlines()))


def quality(train: Trainer, ptb: Path) -> Iterator[list[str]]:
    """Train the default model without edits, for five epochs."""
    flags, alone = (
        [
            ptb / "train.txt.gz",
            "--valid",
            ptb / "valid.txt.gz",
            "--edit-weight",
            0,
            "--patience",
            0,
        ],
        0.0,
    )
    known: dict[str, float] = {}  # evaluation is slow, and a failure should not change the model
    for name, workers, kill in [
        ("one process", 0, False),
        ("2 workers", 2, False),
        ("2 workers, one killed in epoch 3", 2, True),
        ("8 workers", 8, False),
    ]:
        words = sum(record["words"] for record in train(workers, *flags, kill=kill))
        model, model_hash = read_model_and_hash(train.model)
        if model_hash not in known:
            known[model_hash] = evaluate(model, ptb / "valid.txt.gz").pseudo_perplexity
        perplexity = known[model_hash]
        alone = alone or perplexity
        yield [name, f"{words:,}", f"{perplexity:.1f}", f"{perplexity / alone - 1:+.1%}"]


def speed(train: Trainer, ptb: Path) -> Iterator[list[str]]:
    """Time whole runs of one epoch, start-up and reading included."""
    flags, one = (
        [*[ptb / "train.txt.gz"] * SPEED_COPIES, "--epochs", 1, "--hidden", 32, "--classes", 50],
        0.0,
    )
    train(2, *flags[SPEED_COPIES - 1 :])  # so that no timed run compiles
    for name, workers in (("1 worker", 1), ("2 workers", 2), ("one process, one thread", 0)):
        started = time.perf_counter()
        (record,) = train(workers, *flags)
        seconds = time.perf_counter() - started
        one = one or seconds
        yield [
            name,
            f"{seconds:.0f}",
            f"{one / seconds:.2f}×",
            f"{record['words_per_second']:,.0f}",
            f"{record.get('bytes_sent', 0) / 1e6:,.0f}",
        ]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("parts", nargs="+", choices=["quality", "speed"])
    arguments = parser.parse_args()
    with scratch() as folder, two_nodes() as cluster:
        train, ptb = Trainer(folder, *cluster), arguments.data.resolve() / "ptb"
        if "quality" in arguments.parts:
            print_table(
                ["run", "words trained", "pseudo-perplexity", "change"], quality(train, ptb)
            )
        if "speed" in arguments.parts:
            print_table(
                ["run", "seconds", "speed", "words a second in the epoch", "MB exchanged"],
                speed(train, ptb),
            )


if __name__ == "__main__":
    main()
