"""Find the shards among the files and folders that a run is given."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from rbmlm.errors import InputError
from rbmlm.files import format_suffix, is_same_file
from rbmlm.text.lines import listed
from rbmlm.text.streams import DamagedFileError, check_readable, source_name
from rbmlm_filtering.output_folder import is_output_folder
from rbmlm_records.opening import RecordReader

_logger = logging.getLogger("rbmlm")

# Hidden files; the marks of Spark and the like, such as _SUCCESS; documentation; checksums.
_NOT_DATA = re.compile(
    r"\..*|_[^.]*|(readme|licen[cs]e|(md5|sha\d+|check)sums?)(\.\w+)?|.*\.(md5|sha\d+)(sum)?",
    re.IGNORECASE,
)
_RECORD_SUFFIXES = (".jsonl", ".ndjson", ".parquet", ".csv", ".tsv")


def find_shards(
    inputs: Sequence[str], outputs: Sequence[Path], reader: RecordReader
) -> dict[str, str]:
    """Return each shard's file, under its path from what all inputs have in common."""
    given, shards, seen = map(os.path.abspath, inputs), {}, set()
    root = os.path.commonpath([x if os.path.isdir(x) else os.path.dirname(x) for x in given])
    for path in (path for each in inputs for path in _shards_in(each, outputs, reader)):
        check_readable(path)
        if path == "-" or not os.path.isfile(path):
            raise InputError(f"{source_name(path)}: a shard must be a file, and not a pipe")
        if _identity(path) in seen:
            raise InputError(f"{path}: is named twice")
        seen.add(_identity(path))
        shards[os.path.relpath(path, root)] = path
    if not shards:
        raise InputError(f"{inputs[0]}: has no files to filter")
    for target in (folder / name for folder in outputs for name in shards):
        if target.exists() and _identity(target) in seen:
            raise InputError(f"{target}: is also an input, and would be overwritten")
    return shards


def _identity(path: str | Path) -> tuple[int, int]:
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _shards_in(path: str, outputs: Sequence[Path], reader: RecordReader) -> list[str]:
    """Return a file; or the data in a folder, with a warning that names all else."""
    if not os.path.isdir(path):
        return [path]
    others: list[str] = []
    files = list(_walk(path, outputs, others))
    # Beside files that are named as records, such a file as dataset_info.json is no broken shard.
    unnamed = [each for each in files if format_suffix(each) not in _RECORD_SUFFIXES]
    if reader.part and len(unnamed) < len(files):
        others += (each for each in unnamed if not _has_records(each, reader))
    if others:
        names = listed(os.path.relpath(each, path) for each in others)
        _logger.warning("%s: left out %d of its entries as no shards: %s", path, len(others), names)
    left_out = set(others)
    return [each for each in files if each not in left_out]


def _walk(folder: str, outputs: Sequence[Path], others: list[str]) -> Iterator[str]:
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        is_output = is_output_folder(path) or any(is_same_file(path, each) for each in outputs)
        if is_output or _NOT_DATA.fullmatch(name):
            others.append(path)
        elif os.path.isdir(path):
            yield from _walk(path, outputs, others)
        else:
            yield path


def _has_records(path: str, reader: RecordReader) -> bool:
    try:
        next(reader.open(path)[1], None)
    except DamagedFileError:
        return True
    except InputError:
        return False
    return True
