"""Keep what pandas and Spark see in a Parquet file, which is more than its Arrow schema.

Both trust their own entries in the footer over the schema, so those must follow each change.
"""

import json
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

_PANDAS, _SPARK = b"pandas", b"org.apache.spark.sql.parquet.row.metadata"
_AVRO = (b"parquet.avro.schema", b"avro.schema")  # without these, readers use the file's schema


def with_index_column(schema: Any) -> tuple[Any, range | None]:
    """Give pandas' RangeIndex a column, since a range cannot describe the rows that are kept.

    Return the schema and the range. The default index, which only counts the rows, gets none.
    """
    entry = json.loads((schema.metadata or {}).get(_PANDAS, "{}"))
    match entry.get("index_columns"):
        case [{"name": name, "start": start, "stop": stop, "step": step}]:
            if (name, start, step) == (None, 0, 1):
                return schema, None
        case _:
            return schema, None
    column = name if isinstance(name, str) and name not in schema.names else "__index_level_0__"
    types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    entry["columns"].append({"name": name, "field_name": column, **types})
    entry["index_columns"] = [column]
    schema = schema.append(pa.field(column, pa.int64()))
    return _with_entry(schema, _PANDAS, entry), range(start, stop, step)


def with_number_field(schema: Any, keys: Sequence[str]) -> Any:
    """Return a schema with one more column of doubles, or with such a field in a struct."""
    metadata = {key: value for key, value in (schema.metadata or {}).items() if key not in _AVRO}
    schema = pa.schema(_extended(list(schema), keys), metadata)
    if _SPARK not in metadata:
        return schema
    struct = entry = json.loads(metadata[_SPARK])
    for depth, key in enumerate(keys, 1):
        if not (field := next((x for x in struct["fields"] if x["name"] == key), None)):
            kind = "double" if depth == len(keys) else {"type": "struct", "fields": []}
            field = {"name": key, "type": kind, "nullable": True, "metadata": {}}
            struct["fields"].append(field)
        struct = field["type"]
    return _with_entry(schema, _SPARK, entry)


def with_numbers(columns: list[Any], fields: Any, keys: Sequence[str], numbers: Any) -> list[Any]:
    """Return columns with the numbers among them, given the `fields` of `with_number_field`."""
    if not keys[1:]:
        return [*columns, numbers]
    at = fields.get_field_index(keys[0])
    kind, inner = fields[at].type, columns[at].flatten() if at < len(columns) else []
    struct = pa.StructArray.from_arrays(with_numbers(inner, kind, keys[1:], numbers), fields=kind)
    return [*columns[:at], struct, *columns[at + 1 :]]


def _extended(fields: list[Any], keys: Sequence[str]) -> list[Any]:
    key, *inner_keys = keys
    if not inner_keys:
        return [*fields, pa.field(key, pa.float64())]
    at = next((at for at, each in enumerate(fields) if each.name == key), len(fields))
    old = fields[at] if fields[at:] else pa.field(key, pa.struct([]))
    # A struct that was null now holds the number, and null in each other field.
    inner = [each.with_nullable(each.nullable or old.nullable) for each in old.type]
    return [*fields[:at], old.with_type(pa.struct(_extended(inner, inner_keys))), *fields[at + 1 :]]


def _with_entry(schema: Any, key: bytes, entry: object) -> Any:
    return schema.with_metadata({**schema.metadata, key: json.dumps(entry)})
