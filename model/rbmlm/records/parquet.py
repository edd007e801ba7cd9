"""The rows of a Parquet file as records. A batch holds an Arrow record batch."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.records.formats import Batch, BrokenRecordError, Format, listed, taken_name
from rbmlm.text.reader import BLOCK_BYTES
from rbmlm.text.streams import progress_bar

_MAX_BATCH_ROWS = 1000  # a dictionary's encoding can hide how large the rows are
_ROW_GROUP_BYTES = 16 << 20
_TEXT_TYPES = ("string", "large_string", "string_view", "binary", "large_binary", "null")


@dataclass(kw_only=True)
class Parquet(Format):
    """The text is in a column, or in a field of a column of structs."""

    PLACE = "row"

    schema: Any  # of the output
    path_to_text: list[str]
    compression: str

    def _each(self, records: Any) -> Iterable[bytes | None]:
        column = functools.reduce(
            pc.struct_field, self.path_to_text[1:], records[self.path_to_text[0]]
        )
        return list(column.cast(pa.large_binary()).to_pylist())

    def _text_of(self, record: bytes | None) -> str:
        try:
            return (record or b"").decode()
        except UnicodeDecodeError:
            raise BrokenRecordError("its text is not valid UTF-8") from None

    def check_output(self, name: str) -> None:
        if not name or re.search(r"\.(jsonl?|[ct]sv|txt|gz|bz2|xz|zst)$", name):
            raise InputError(f"{self.name}: is Parquet, and so is its output; give -o NAME.parquet")

    def render(self, batch: Batch, kept: Sequence[bool], values: Sequence[float]) -> Any:
        columns = batch.records.filter(pa.array(kept)).columns
        added = [] if self.added_field is None else [pa.array(values, pa.float64())]
        return pa.record_batch(columns + added, schema=self.schema)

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
            if table := pa.Table.from_batches(held, self.schema):
                output.write_table(table)
            held.clear()
            size = 0

        with pq.ParquetWriter(file, self.schema, compression=self.compression) as output:
            yield write
            flush()


def open_parquet(
    path: PathLike, column: int | str | None, progress: bool, **common: Any
) -> tuple[Parquet, Iterator[Batch]]:
    """Return a file's format and its batches. `column` is a name, `a.b`, or a number from 1."""
    name, added = common["name"], common["added_field"]
    with _reporting_damage(name):
        file = pq.ParquetFile(path, pre_buffer=False, buffer_size=BLOCK_BYTES)
    schema, groups = file.schema_arrow, map(file.metadata.row_group, range(file.num_row_groups))
    path_to_text = _path_to_text(schema, column, name)
    if added in schema.names:
        raise InputError(f"{name}: {taken_name(added)}")
    codec = next((group.column(0).compression for group in groups), "UNCOMPRESSED")
    form = Parquet(
        schema=schema if added is None else schema.append(pa.field(added, pa.float64())),
        path_to_text=path_to_text,
        compression="none" if codec == "UNCOMPRESSED" else codec,
        **common,
    )
    return form, _batches(file, name, progress)


def _path_to_text(schema: Any, column: int | str | None, name: str) -> list[str]:
    if isinstance(column, int):
        keys = schema.names[column - 1 : column]
    else:
        keys = [column] if column in schema.names else (column or "").split(".")
    kind = pa.struct(schema)
    for key in keys:
        is_there = pa.types.is_struct(kind) and kind.get_field_index(key) >= 0
        kind = kind.field(key).type if is_there else pa.bool_()
    if str(kind.value_type if pa.types.is_dictionary(kind) else kind) not in _TEXT_TYPES:
        cause = "is a Parquet file" if column is None else f"has no column {column} that holds text"
        raise InputError(f"{name}: {cause}; give --field one of: {listed(schema.names)}")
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
        raise InputError(f"{name}: the Parquet file is damaged or truncated: {error}") from None
