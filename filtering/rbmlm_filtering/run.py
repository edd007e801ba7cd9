"""Filter any number of shards under one cut, and go on from the shards that a killed run finished.

Limits alone take one pass. A share takes two: the scores of all shards give the cut, and then the
records are copied.
"""

import contextlib
import dataclasses
import functools
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rbmlm.files import PathLike, remove_partials
from rbmlm.progress import progress_bar
from rbmlm.text.streams import DamagedFileError, PipeCopy, check_readable, source_name
from rbmlm.workers import map_in_processes
from rbmlm_filtering.input_files import find_shards
from rbmlm_filtering.output_folder import claimed, digest
from rbmlm_filtering.selection import ROW, Cut, Selection
from rbmlm_filtering.shards import Filter, Shard

_logger = logging.getLogger("rbmlm")

_SMALL_INPUT = 4 << 20  # bytes in all, for which other processes would start too late

Task = tuple[Cut | None, Shard]


def one_shard(shard: Shard, twice: bool) -> Shard:
    """Return a shard of one or two sides. Pipes are copied, if they are to be read `twice`."""
    inputs, scratch = shard.inputs, shard.scores.parent

    def readable_twice(side: int) -> PathLike:
        if (path := inputs[side]) != "-" and os.path.isfile(path):
            return path
        check_readable(path)
        with open(copy := scratch / f"side{side}", "wb") as file:
            if path == "-":
                shutil.copyfileobj(sys.stdin.buffer, file)
            else:
                with open(path, "rb") as pipe:
                    shutil.copyfileobj(pipe, file)
        return PipeCopy(str(copy), source_name(path))

    if twice:
        pool = ThreadPoolExecutor(1)  # one program may be writing to both pipes
        others = pool.map(readable_twice, range(1, len(inputs)))
        inputs = [readable_twice(0), *others]
    return shard._replace(inputs=inputs)


@contextlib.contextmanager
def shards_in(
    folder: Path, rejected: Path | None, inputs: Sequence[str], job: Filter, cut: object
) -> Iterator[list[Shard]]:
    """Give each file an output in a folder, and keep other runs from those until the block ends.

    The name of a shard's scores stands for its input and for the job, so none is ever stale.
    """
    folders = [folder, *filter(None, [rejected])]
    files = find_shards(inputs, folders, job.reader)
    scoring = job.reader, job.scorers[0].hashes, job.group_by, ROW.itemsize
    settings, is_whole = (scoring, job.added, cut), any(map(os.path.isdir, inputs))
    with contextlib.ExitStack() as held:
        state, *_ = (
            held.enter_context(claimed(each, files, (settings, number), is_whole=is_whole))
            for number, each in enumerate(folders)
        )
        shards = []
        for name, path in files.items():
            status, targets = os.stat(path), [each / name for each in folders]
            key = digest(name, status.st_size, status.st_mtime_ns, scoring)
            shards.append(Shard([path], targets[:1], state / key, targets[1:], is_in_folder=True))
            for each in targets:
                remove_partials(each, seconds=0)  # those of a run that was killed
        yield shards


def filter_shards(job: Filter, shards: Sequence[Shard], limits: Cut, share: float | None) -> Cut:
    """Write the records within the limits, or the best of them up to a share. Return the cut."""
    run_key = digest([each.scores.name for each in shards], share) if share else ""
    run_key = digest(run_key, limits, job.added)
    if share is None:
        _write_all(job, Filter.score, [(limits, each) for each in shards], run_key)
        return limits
    unscored = [(None, each) for each in shards if not each.scores.exists()]
    _note_resumed(len(shards) - len(unscored), "scored")
    _run_all(job, Filter.score, unscored)
    selection = Selection([each.scores for each in shards], len(job.scorers[0].groups) or 1)
    cut = selection.best(share, limits)
    _write_all(job, Filter.copy, list(zip(selection.cuts(cut), shards, strict=True)), run_key)
    return cut


def _write_all(job: Filter, step: Callable[..., None], tasks: Sequence[Task], key: str) -> None:
    left = [task for task in tasks if not _is_written(task[1], key)]
    _note_resumed(len(tasks) - len(left), "written")
    _run_all(job, functools.partial(_write_and_mark, step, key), left)


def _mark(shard: Shard) -> Path:
    return shard.scores.with_suffix(".written")


def _stamp(shard: Shard, key: str) -> str:
    """Return what stands for a run's settings, and for its outputs as they are now."""
    statuses = [os.stat(path) for path in shard.targets if path and os.path.isfile(path)]
    return digest(key, [(each.st_size, each.st_mtime_ns) for each in statuses])


def _is_written(shard: Shard, key: str) -> bool:
    return _mark(shard).exists() and _mark(shard).read_text() == _stamp(shard, key)


def _write_and_mark(
    step: Callable[..., None], key: str, job: Filter, cut: Cut, shard: Shard
) -> None:
    step(job, cut, shard)
    _mark(shard).write_text(_stamp(shard, key))


def _run_all(job: Filter, step: Callable[..., None], tasks: Sequence[Task]) -> None:
    """With a shard for each core, processes take whole shards, and so also (de)compress them."""
    many = len(tasks) >= job.processes > 1
    if many and sum(os.path.getsize(shard.inputs[0]) for _, shard in tasks) > _SMALL_INPUT:
        alone = dataclasses.replace(job, processes=1, progress=False)
        done = map_in_processes(functools.partial(_run, step, alone), tasks, job.processes)
    else:
        done = map(functools.partial(_run, step, job), tasks)
    for _ in progress_bar(len(tasks), "shard", job.progress and len(tasks) > 1, iterable=done):
        pass


def _run(step: Callable[..., None], job: Filter, task: Task) -> None:
    try:
        step(job, *task)
    except DamagedFileError as error:  # at its start. The reader gets past damage further on.
        if not ((shard := task[1]).is_in_folder and job.reader.skip_bad_lines):
            raise
        _logger.warning("%s; the shard is left out", str(error))
        shard.scores.write_bytes(b"")
        for path in shard.targets:
            Path(path or "").unlink(missing_ok=True)  # an earlier run's would be stale


def _note_resumed(count: int, what: str) -> None:
    if count:
        _logger.info("going on from an earlier run, which has %s %s of the shards", what, count)
