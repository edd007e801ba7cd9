"""Time every job through every interface beside its peer or its floor, on two sizes of input.

It needs KenLM's programs on PATH, and the extras `bench`, `flashlight`, `pyctcdecode`, `parquet`
and `transformers`.
"""

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common.harness import parser_with_data, print_table, scratch
from benchmarks.speed.jobs import calls, commands, speech
from benchmarks.speed.jobs.inputs import Inputs
from benchmarks.speed.jobs.timing import Job, speed

PARTS = {
    "python": calls.in_python,
    "scripts": calls.in_each_script,
    "server": calls.through_a_server,
    "speech": speech.in_ctc_decoders,
    "commands": commands.scoring,
    "filter": commands.filtering,
    "train": commands.training,
}


def rows(jobs: Iterator[Job]) -> Iterator[list[str]]:
    for job in jobs:
        speeds, seconds = zip(*(speed(job, is_large) for is_large in (False, True)), strict=True)
        yield [
            job.name,
            job.peer,
            *(f"{x:.2f}" for x in speeds),
            *(f"{float(f'{x:.2g}'):g}" for x in seconds),
        ]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("work", type=Path, help="a folder that keeps the models")
    parser.add_argument("ntrex", type=Path, help="the folder NTREX-128, for Thai and Hindi")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    logging.getLogger("rbmlm").setLevel(logging.ERROR)
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with scratch() as folder:
        inputs = Inputs(arguments.data, arguments.work, arguments.ntrex, folder)
        jobs = (job for part in arguments.parts for job in PARTS[part](inputs))
        header = ["job", "compared with", "speed, small input", "speed, large input"]
        print_table([*header, "seconds, small input", "seconds, large input"], rows(jobs))


if __name__ == "__main__":
    main()
