"""The rows of a Parquet file as records. A batch holds an Arrow record batch."""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.limits import MAX_LINE_BYTES
from rbmlm.progress import progress_bar
from rbmlm.text.lines import listed
from rbmlm.text.reader import BLOCK_BYTES
from rbmlm.text.streams import DamagedFileError
from rbmlm_records.formats import Batch, BrokenRecordError, Format, Values, taken_name
from rbmlm_records.parquet_schema import with_index_column, with_number_field, with_numbers

_MAX_BATCH_ROWS = 1000  # a dictionary's encoding can hide how large the rows are
_ROW_GROUP_BYTES = 16 << 20
_TEXT_TYPES = re.compile(r"(large_)?(string|binary)(_view)?|null")
# pyarrow reads Hadoop's LZ4 too, but calls it UNKNOWN, and cannot write it.
_WRITTEN_CODECS = {"UNCOMPRESSED": "none", "UNKNOWN": "snappy"}


@dataclass(kw_only=True)
class Parquet(Format):
    """The text is in a column, or in a field of a column of structs."""

    PLACE = "row"

    schemas: list[Any]  # before any field is added, and after each. The last is the output's.
    path_to_text: list[str]
    index: range | None  # pandas' RangeIndex, which the output has as a column
    writing: dict[str, Any]  # the arguments of `ParquetWriter`

    def _each(self, records: Any) -> Iterable[bytes | None]:
        column = functools.reduce(
            pc.struct_field, self.path_to_text[1:], records[self.path_to_text[0]]
        )
        return list(column.cast(pa.large_binary()).to_pylist())

    def _text_of(self, record: bytes | None) -> str:
        if record and len(record) > MAX_LINE_BYTES:
            self._check_size(max(record.split(b"\n"), key=len))
        try:
            return (record or b"").decode()
        except UnicodeDecodeError:
            raise BrokenRecordError("its text is not valid UTF-8") from None

    def check_output(self, name: str) -> None:
        if not name or re.search(r"\.(jsonl?|[ct]sv|txt|gz|bz2|xz|zst)$", name):
            raise InputError(f"{self.name}: is Parquet, and so is its output; give -o NAME.parquet")

    def render(self, batch: Batch, kept: Sequence[bool], values: Values) -> Any:
        # Unlike `filter` and `take`, slices work on every type of column.
        edges = np.flatnonzero(np.diff(np.r_[False, kept, False])).reshape(-1, 2).tolist()
        runs = [batch.records[start:stop] for start, stop in edges or [[0, 0]]]
        columns = [each.combine_chunks() for each in pa.Table.from_batches(runs).columns]
        if (index := self.index) is not None:
            rows = np.array(batch.places)[np.array(kept)] - 1
            columns.append(pa.array(index.start + index.step * rows, pa.int64()))
        for name, schema, numbers in zip(self.added_fields, self.schemas[1:], values, strict=True):
            columns = with_numbers(
                columns, schema, name.split("."), pa.array(numbers, pa.float64())
            )
        return pa.record_batch(columns, schema=self.schemas[-1])

    def reading(self, field: str) -> Format:
        path = _path_to_text(self.schemas[0], field, self.name, "--group-by")
        return dataclasses.replace(self, path_to_text=path)

    @contextlib.contextmanager
    def writer(self, file: IO[bytes]) -> Iterator[Callable[[Any], None]]:
        held: list[Any] = []
        size = 0

        def write(rows: Any) -> None:
            nonlocal size
            held.append(rows)
            size += rows.nbytes + 1024  # even an empty batch takes memory
            if size >= _ROW_GROUP_BYTES:
                flush()

        def flush() -> None:
            nonlocal size
            if table := pa.Table.from_batches(held, self.schemas[-1]):
                output.write_table(table)
            held.clear()
            size = 0

        try:
            with pq.ParquetWriter(file, self.schemas[-1], **self.writing) as output:
                yield write
                flush()
        except pa.ArrowNotImplementedError as error:
            raise InputError(f"{self.name}: pyarrow cannot write its columns: {error}") from None


def open_parquet(
    path: PathLike, column: int | str | None, progress: bool, **common: Any
) -> tuple[Parquet, Iterator[Batch]]:
    """Return a file's format and its batches. `column` is a name, `a.b`, or a number from 1."""
    name = common["name"]
    with _reporting_damage(name):
        file, is_all_int96 = _open_exactly(path, name)
        schema, index = with_index_column(file.schema_arrow)
    path_to_text = _path_to_text(file.schema_arrow, column, name)
    schemas = [schema]
    for added in common["added_fields"]:
        *outer, _ = keys = added.split(".")
        if added in schema.names or _type_at(schema, keys) is not None:
            raise InputError(f"{name}: {taken_name(added)}")
        for depth, key in enumerate(outer, 1):
            if not isinstance(_type_at(schema, keys[:depth]), pa.StructType | None):
                raise InputError(f"{name}: {key} is not a struct, so it cannot hold {added}")
        schemas.append(schema := with_number_field(schema, keys))
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    codec = next((group.column(0).compression for group in groups), "UNCOMPRESSED")
    writing = {
        "compression": _WRITTEN_CODECS.get(codec, codec),
        "use_deprecated_int96_timestamps": is_all_int96,
    }
    form = Parquet(
        schemas=schemas, path_to_text=path_to_text, index=index, writing=writing, **common
    )
    return form, _batches(file, name, progress)


def _open_exactly(path: PathLike, name: str) -> tuple[Any, bool]:
    """Open a file so that no timestamp changes. Also say whether it has some, and all as INT96.

    That is how Spark writes them. Arrow holds either the years 1678 to 2261 in nanoseconds, which
    overflow in silence, or all years in microseconds.
    """
    fine, coarse = (
        pq.ParquetFile(
            path, pre_buffer=False, buffer_size=BLOCK_BYTES, coerce_int96_timestamp_unit=unit
        )
        for unit in ("ns", "us")
    )
    leaves = list(map(fine.schema.column, range(len(fine.schema))))
    if not (int96 := [each.path for each in leaves if each.physical_type == "INT96"]):
        return fine, False
    is_all_int96 = not any(each.logical_type.type == "TIMESTAMP" for each in leaves)
    needs_fine = needs_coarse = False
    reading = (each.iter_batches(columns=int96, use_threads=False) for each in (fine, coarse))
    for nanoseconds, microseconds in zip(*reading, strict=True):
        wrapped = microseconds.cast(nanoseconds.schema, safe=False)
        needs_fine |= not wrapped.equals(nanoseconds)
        needs_coarse |= not wrapped.cast(microseconds.schema, safe=False).equals(microseconds)
    if needs_fine and needs_coarse:
        raise InputError(
            f"{name}: its INT96 timestamps have both nanoseconds and years beyond 1678 to 2261, "
            "which pyarrow cannot hold together; write them in microseconds"
        )
    return fine if needs_fine else coarse, is_all_int96


def _type_at(schema: Any, keys: Sequence[str]) -> Any:
    """Return the type of a column, or of a field in its structs; or None if there is none."""
    kind = pa.struct(schema)
    for key in keys:
        if not (pa.types.is_struct(kind) and kind.get_field_index(key) >= 0):
            return None
        kind = kind.field(key).type
    return kind


def _path_to_text(
    schema: Any, column: int | str | None, name: str, flag: str = "--field"
) -> list[str]:
    if isinstance(column, int):
        keys = schema.names[column - 1 : column]
    else:
        keys = [column] if column in schema.names else (column or "").split(".")
    kind = _type_at(schema, keys)
    if isinstance(kind, pa.DictionaryType):
        kind = kind.value_type
    if not _TEXT_TYPES.fullmatch(str(kind)):
        cause = "is a Parquet file" if column is None else f"has no column {column} that holds text"
        raise InputError(f"{name}: {cause}; give {flag} one of: {listed(schema.names)}")
    return list(keys)


def _batches(file: Any, name: str, progress: bool) -> Iterator[Batch]:
    rows = itertools.count(1)
    with (
        file,
        _reporting_damage(name),
        progress_bar(file.metadata.num_rows, "row", progress) as bar,
    ):
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            fitting = BLOCK_BYTES * group.num_rows // max(1, group.total_byte_size)
            size = min(1 + fitting, _MAX_BATCH_ROWS)
            for records in filter(len, file.iter_batches(size, [number], use_threads=False)):
                yield Batch(list(itertools.islice(rows, len(records))), records)
                bar.update(len(records))


@contextlib.contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise DamagedFileError(
            f"{name}: the Parquet file is damaged or truncated: {error}"
        ) from None
