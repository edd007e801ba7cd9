"""The datatrove step and the batch callable, in the real libraries. Ray's is in test_cluster.py."""

import gzip
import importlib.util
import json
import math

import pyarrow
import pytest

from support import file_server, needs, write_lines


def test_two_datatrove_workers(documents, tmp_path, monkeypatch):
    needs(importlib.util.find_spec("datatrove"), "the `datatrove` extra")
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.writers import JsonlWriter

    from rbmlm_adapters.datatrove import PerplexityFilter

    (tmp_path / "in").mkdir()
    records = [json.dumps({"id": str(n), "text": x}) for n, x in enumerate([*documents.texts, " "])]
    for part in (0, 1):
        write_lines(tmp_path / f"in/{part}.jsonl", records[part::2])
    limit = sorted(documents.perplexities)[30] * 1.001
    with file_server(documents.model.parent) as address:
        step = PerplexityFilter(f"{address}/lm.rbm", max_perplexity=limit, batch_size=7)
        steps = [JsonlReader(str(tmp_path / "in")), step, JsonlWriter(str(tmp_path / "out"))]
        LocalPipelineExecutor(steps, tasks=2, workers=2, logging_dir=str(tmp_path / "log")).run()
    outputs = list(tmp_path.glob("out/*.gz"))
    lines = (line for path in outputs for line in gzip.decompress(path.read_bytes()).splitlines())
    kept = {int(row["id"]): row["metadata"]["perplexity"] for row in map(json.loads, lines)}
    assert len(outputs) == 2
    expected = {n: each for n, each in enumerate(documents.perplexities) if each <= limit}
    assert kept == pytest.approx(expected, 1e-4)


def test_a_datatrove_limit_for_each_group(documents):
    needs(importlib.util.find_spec("datatrove"), "the `datatrove` extra")
    from datatrove.data import Document

    from rbmlm_adapters.datatrove import PerplexityFilter

    models, limits = dict.fromkeys("xy", documents.model), {"x": 3.0, "y": 9.0}
    pages = [
        Document(x, str(n), metadata={"to": "xy"[n % 2]}) for n, x in enumerate(documents.texts)
    ]
    kept = PerplexityFilter(models, max_bits=limits, group_by="to").run(iter(pages))
    expected = {str(n): x for n, x in enumerate(documents.bits) if x <= limits["xy"[n % 2]]}
    assert 5 < len(expected) < 55
    assert {each.id: each.metadata["bits"] for each in kept} == pytest.approx(expected, 1e-4)
    with pytest.raises(ValueError, match="a limit for each model"):
        PerplexityFilter(models, max_bits={"x": 3}, group_by="to")


def test_hugging_face_datasets(documents):
    needs(importlib.util.find_spec("datasets"), "Hugging Face's `datasets`")
    import datasets

    from rbmlm_adapters.batches import AddPerplexity

    rows = datasets.Dataset.from_dict({"body": documents.texts, "id": range(60)})
    scored = rows.map(AddPerplexity(documents.model, column="body"), batched=True, batch_size=7)
    assert list(scored["perplexity"]) == pytest.approx(documents.perplexities, 1e-4)
    assert scored.remove_columns("perplexity").to_list() == rows.to_list()
    with pytest.raises(ValueError, match="one of: body, id"):
        rows.map(AddPerplexity(documents.model), batched=True)


@pytest.mark.parametrize("kind", ["pandas", "arrow"])
def test_data_frames_with_missing_text(documents, kind):
    needs(importlib.util.find_spec("pandas"), "pandas")
    import pandas

    from rbmlm_adapters.batches import AddPerplexity

    batch = pandas.DataFrame({"body": pandas.array([*documents.texts, None], "string")})
    batch = pyarrow.Table.from_pandas(batch) if kind == "arrow" else batch
    with pytest.raises(ValueError, match=r"one of: body$"):
        AddPerplexity(documents.model)(batch)
    add = AddPerplexity(documents.model, column="body")
    expected = pytest.approx([*documents.perplexities, math.nan], 1e-4, nan_ok=True)
    assert add(add(batch))["perplexity"].to_numpy() == expected
