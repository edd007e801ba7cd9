"""Other columns of a Parquet file come back as they were."""

import datetime
import importlib.util
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import needs

TEXTS = ["zebra zebra", "a cat", None, "a", "b cat"]
KEPT = [0, 1, 3, 4]
SPARK = b"org.apache.spark.sql.parquet.row.metadata"
FAR = [datetime.datetime(year, 12, 31, 1, 2, 3, 4) for year in (1, 1960, 2000, 2262, 9999)]


@pytest.fixture
def filtered(cli, documents, tmp_path):
    def run(table, added="p", status=0, **options):
        pq.write_table(table, given := tmp_path / "in.parquet", row_group_size=2, **options)
        flags = "--field", "text", "--add-field", added, "-o", (out := tmp_path / "out.parquet")
        result = cli("filter", documents.model, given, *flags, status=status)
        return result.err if status else out

    return run


@pytest.mark.quick
@pytest.mark.parametrize(
    "times",
    [pa.array(FAR), pa.array([-1, 1, 2, 10**18 + 1, 3], pa.timestamp("ns"))],
    ids=["far years", "nanoseconds"],
)
@pytest.mark.parametrize("nested", [False, True])
def test_sparks_timestamps(filtered, times, nested):
    column = pa.StructArray.from_arrays([times], ["at"]) if nested else times
    table = pa.table({"text": TEXTS, "t": column})
    out = filtered(table, use_deprecated_int96_timestamps=True, store_schema=False)
    assert pq.ParquetFile(out).schema.column(1).physical_type == "INT96"
    found = pq.read_table(out, coerce_int96_timestamp_unit=times.type.unit)
    assert found["t"].equals(table["t"].take(KEPT))


@pytest.mark.parametrize("name", ["doc_id", "text", None])
def test_a_pandas_index(filtered, name):
    needs(importlib.util.find_spec("pandas"), "pandas")
    import pandas

    frame = pandas.DataFrame({"text": TEXTS}, pandas.RangeIndex(100, 90, -2, name=name))
    found = pandas.read_parquet(filtered(pa.Table.from_pandas(frame)))
    assert (list(found.index), found.index.name) == ([100, 98, 94, 92], name)
    assert list(found.columns) == ["text", "p"]
    plain = pa.Table.from_pandas(frame.reset_index(drop=True))
    assert pq.read_schema(filtered(plain)).names == ["text", "p"]


def test_views_and_other_types(filtered):
    view = pa.string_view()
    table = pa.table(
        {
            "text": pa.array(TEXTS, view),
            "tags": pa.array([["x" * 30], [], None, ["y", None], ["z"]], pa.list_(view)),
            "kind": pa.array("aabca").dictionary_encode(),
            "map": pa.array([[("k", n)] for n in range(5)], pa.map_(pa.string(), pa.int8())),
            "when": pa.array(range(5), pa.timestamp("ms", "Asia/Tokyo")),
        }
    )
    found = pq.read_table(filtered(table)).drop_columns("p")
    assert found.schema.types == table.schema.types
    assert found.to_pylist() == [table.to_pylist()[at] for at in KEPT]


@pytest.mark.quick
def test_an_inner_field_and_sparks_own_schema(filtered):
    def struct(**kinds):
        rest = {"nullable": True, "metadata": {}}
        return {
            "type": "struct",
            "fields": [{"name": k, "type": v, **rest} for k, v in kinds.items()],
        }

    table = pa.table({"text": TEXTS, "m": [{"u": "x"}, None, None, {"u": None}, {"u": "y"}]})
    stated = struct(text="string", m=struct(u="string"))
    table = table.replace_schema_metadata({SPARK: json.dumps(stated)})
    numbers = pq.read_table(out := filtered(table))["p"].to_pylist()
    stated = json.loads(pq.read_metadata(out).metadata[SPARK])
    assert stated == struct(text="string", m=struct(u="string"), p="double")
    expected = [
        {"u": u, "q": {"p": p}} for u, p in zip(["x", None, None, "y"], numbers, strict=True)
    ]
    out = filtered(table, "m.q.p")
    assert pq.read_table(out)["m"].to_pylist() == expected
    stated = json.loads(pq.read_metadata(out).metadata[SPARK])
    assert stated == struct(text="string", m=struct(u="string", q=struct(p="double")))
    assert "already has m.u" in filtered(table, "m.u", status=1)
    assert "text is not a struct" in filtered(table, "text.p", status=1)


def test_hadoops_lz4(cli, documents, data, tmp_path):
    given, out = data.parent / "cases/parquet/hadoop-lz4.parquet", tmp_path / "out.parquet"
    cli("filter", documents.model, given, "--field", "c1", "--add-field", "p", "-o", out)
    assert pq.read_table(out).drop_columns("p").equals(pq.read_table(given))
