"""Filter any number of shards under one cut, and go on from the shards that a killed run finished.

Limits alone take one pass. A share takes two: the scores of all shards give the cut, and then the
records are copied.
"""

import dataclasses
import functools
import hashlib
import itertools
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rbmlm.api.workers import map_in_processes
from rbmlm.errors import InputError
from rbmlm.files import PathLike, remove_partials
from rbmlm.filtering.selection import Cut, Selection
from rbmlm.filtering.shards import Filter, Shard
from rbmlm.filtering.summary import scored_count
from rbmlm.text.streams import PipeCopy, check_readable, progress_bar, source_name

_logger = logging.getLogger("rbmlm")

STATE_FOLDER = ".unfinished"  # in a folder of outputs, until all are written
_SMALL_INPUT = 4 << 20  # bytes in all, for which other processes would start too late

Task = tuple[Cut | None, Shard]


def one_shard(
    inputs: Sequence[PathLike], outputs: Sequence[PathLike | None], scratch: Path, twice: bool
) -> Shard:
    """Return a shard of one or two sides. Pipes are copied, if they are to be read `twice`."""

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
    return Shard(inputs, outputs, scratch / "scores")


def shards_in(folder: Path, inputs: Sequence[str], settings: object) -> list[Shard]:
    """Give each file an output in a folder, under its path from what all inputs have in common.

    The name of a shard's scores stands for its input and for `settings`, so none is ever stale.
    """
    given, shards, seen = map(os.path.abspath, inputs), [], {}
    root = os.path.commonpath([x if os.path.isdir(x) else os.path.dirname(x) for x in given])
    for name in itertools.chain.from_iterable(map(_files_in, inputs)):
        check_readable(name)
        path = os.path.abspath(name)
        if name == "-" or not os.path.isfile(name):
            raise InputError(f"{source_name(name)}: a shard must be a file, and not a pipe")
        status = os.stat(path)
        if (identity := (status.st_dev, status.st_ino)) in seen:
            raise InputError(f"{name}: is named twice")
        seen[identity] = name
        key = _digest(path, status.st_size, status.st_mtime_ns, settings)
        output = folder / os.path.relpath(path, root)
        shards.append(Shard([name], [output], folder / STATE_FOLDER / key))
    if not shards:
        raise InputError(f"{inputs[0]}: has no files to filter")
    for output in (Path(each.outputs[0] or "") for each in shards):
        if output.exists() and (output.stat().st_dev, output.stat().st_ino) in seen:
            raise InputError(f"{output}: is also an input, and would be overwritten")
    for each in shards:
        Path(each.outputs[0] or "").parent.mkdir(parents=True, exist_ok=True)
    (folder / STATE_FOLDER).mkdir(0o700, exist_ok=True)
    return shards


def _files_in(path: str) -> Iterator[str]:
    """Yield a file; or those in a folder at any depth, but for such as `.git` and `_SUCCESS`."""
    if not os.path.isdir(path):
        yield path
        return
    for name in sorted(os.listdir(path)):
        if not name.startswith((".", "_")):
            yield from _files_in(os.path.join(path, name))


def filter_shards(job: Filter, shards: Sequence[Shard], limits: Cut, share: float | None) -> Cut:
    """Write the records within the limits, or the best of them up to a share. Return the cut."""
    run_key = _digest([each.scores.name for each in shards], share) if share else ""
    run_key = _digest(run_key, limits)
    if share is None:
        _write_all(job, Filter.score, [(limits, each) for each in shards], run_key)
        return limits
    unscored = [(None, each) for each in shards if not each.scores.exists()]
    _note_resumed(len(shards) - len(unscored), "scored")
    _run_all(job, Filter.score, unscored)
    selection = Selection([each.scores for each in shards])
    cut = selection.best(max(1, round(share * scored_count(selection))), limits)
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
    statuses = [os.stat(path) for path in shard.outputs if path and os.path.isfile(path)]
    return _digest(key, [(each.st_size, each.st_mtime_ns) for each in statuses])


def _is_written(shard: Shard, key: str) -> bool:
    return _mark(shard).exists() and _mark(shard).read_text() == _stamp(shard, key)


def _write_and_mark(
    step: Callable[..., None], key: str, job: Filter, cut: Cut, shard: Shard
) -> None:
    if shard.scores.parent.name == STATE_FOLDER:
        remove_partials(shard.outputs[0] or "", seconds=0)  # those of the run that was killed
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
    with progress_bar(len(tasks), "shard", job.progress and len(tasks) > 1) as bar:
        for _ in done:
            bar.update()


def _run(step: Callable[..., None], job: Filter, task: Task) -> None:
    step(job, *task)


def _note_resumed(count: int, what: str) -> None:
    if count:
        _logger.info("going on from an earlier run, which has %s %s of the shards", what, count)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="backslashreplace")).hexdigest()[:32]
