"""Write and read files of records with other libraries."""

import csv
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq


def write_records(path, texts, first=0, notes=()):
    """Return the flags that select the text."""
    rows = [{"id": str(n), "text": text, "note": 'a "b", é'} for n, text in enumerate(texts, first)]
    for row, note in zip(rows, notes, strict=False):
        row["note"] = note
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=25)
    elif path.suffix == ".gz":
        path.write_bytes(gzip.compress("".join(f"{json.dumps(row)}\n" for row in rows).encode()))
    else:
        with open(path, "w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, rows[0], delimiter=",\t"[path.suffix == ".tsv"])
            writer.writeheader()
            writer.writerows(rows)
    return ["--column" if path.suffix.endswith("sv") else "--field", "text"]


def read_records(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if path.suffix == ".gz":
        return list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines()))
    file = io.StringIO(path.read_bytes().decode(), newline="")
    return list(csv.DictReader(file, delimiter=",\t"[path.suffix == ".tsv"]))


def lowest(values, count):
    return sorted(np.argsort(np.float32(values), kind="stable")[:count].tolist())


def ids_in(*paths):
    return [int(row["id"]) for path in paths for row in read_records(path)]
