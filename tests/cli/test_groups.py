"""`filter` with a model for each group, and what it shows of the records that it drops."""

import json
import re
import shutil

import numpy as np
import pytest

import rbmlm
from cli.record_files import ids_in, lowest, read_records, write_records
from rbmlm_adapters.batches import AddBits
from support import document_bits, likelihood_model, saved, write_lines

FORMS = ["jsonl.gz", "csv", "parquet"]
GROUPS = ["en", "zh_Hans", "zh_Hans"] * 20


@pytest.fixture
def grouped(documents, tmp_path):
    """A pattern for two models, and the documents' bits under the model of each one's group."""
    (tmp_path / "models").mkdir()
    shutil.copy(documents.model, tmp_path / "models/en.rbm")
    (other := likelihood_model(seed=1)).offsets[0][:, -1] -= 20  # it would lose under a common cut
    saved(other, tmp_path / "models/zh_Hans.rbm")
    rows = zip(GROUPS, documents.texts, documents.bits, strict=True)
    bits = [own if group == "en" else document_bits(other, text) for group, text, own in rows]
    return str(tmp_path / "models/{}.rbm"), np.array(bits)


def best_of_each_group(bits, share):
    members = [np.flatnonzero(np.array(GROUPS) == group) for group in set(GROUPS)]
    return sorted(at for own in members for at in own[lowest(bits[own], round(share * len(own)))])


@pytest.mark.parametrize("form", FORMS)
def test_each_group_has_its_model_and_its_cut(cli, documents, grouped, tmp_path, form):
    given, kept, dropped = (tmp_path / f"{name}.{form}" for name in ("in", "kept", "dropped"))
    flags = write_records(given, [*documents.texts, None], notes=[*GROUPS, None])
    flags += ["--group-by", "note", "--add-bits", "b", "--add-field", "p", "--rejected", dropped]
    (pattern, bits), plot = grouped, tmp_path / "cut.svg"
    log = cli("filter", pattern, given, *flags, "-o", kept, "--keep", 0.25, "--plot", plot).err
    assert ids_in(kept) == best_of_each_group(bits, 0.25)
    assert re.search(r"(?s)en: kept 5 of 20.*cut at.*zh_Hans: kept 10 of 40.*cut at", log)
    assert plot.read_text().count("cut at") == 2
    *rows, empty = sorted(read_records(kept) + read_records(dropped), key=lambda x: int(x["id"]))
    assert [float(row["b"]) for row in rows] == pytest.approx(bits, 1e-4)
    assert [float(row["p"]) for row in rows[::3]] == pytest.approx(
        documents.perplexities[::3], 1e-4
    )
    assert (empty["id"], empty["b"] or None, empty["p"] or None) == ("60", None, None)

    cli("filter", pattern, given, *flags, "-o", kept, "--max-bits", limit := bits.mean())
    assert ids_in(kept) == np.flatnonzero(bits <= limit).tolist()
    assert ids_in(dropped) == [*np.flatnonzero(bits > limit), 60]


@pytest.mark.parametrize("value", ["de", "../outside", "/etc/passwd", "", "*", "EN"])
def test_a_value_with_no_model_is_named(cli, documents, grouped, tmp_path, value):
    shutil.copy(documents.model, tmp_path / "outside.rbm")
    records = [{"text": "a cat", "m": {"lang": each}} for each in ("en", value)]
    given, out = write_lines(tmp_path / "in", map(json.dumps, records)), tmp_path / "out"
    flags = "--field", "text", "--group-by", "m.lang", "--keep", 1, "--skip-bad-lines", "-o", out
    error = cli("filter", grouped[0], given, *flags, status=1).err
    assert f"line 2, m.lang: there is no {f'model for `{value}`' if value else 'value'}" in error
    assert "models for: en, zh_Hans" in error
    assert not out.exists()


def test_flags_that_do_not_fit(cli, documents, grouped, tmp_path):
    flags = write_records(given := tmp_path / "in.csv", documents.texts)
    one, many = documents.model, grouped[0]
    for model, more, status, cause in [
        (many, [], 2, "--group-by goes with"),
        (one, ["--group-by", "note"], 2, "--group-by goes with"),
        (many, ["--group-by", "lang"], 1, "no column lang to group by; it has: id, text, note"),
        (tmp_path / "none/{}", ["--group-by", "note"], 1, "no file has this name"),
        (one, ["--add-bits", "a", "--add-field", "a.b"], 2, "different fields"),
        (one, ["--rejected", given], 1, "also an input"),
        (one, ["--rejected", tmp_path], 2, "a folder only if"),
        (one, ["-o", f"{tmp_path}/a/", "--rejected", tmp_path / "a/b"], 2, "separate folders"),
        (many, ["--group-by", "note", "-o", tmp_path / "models/en.rbm"], 1, "also an input"),
    ]:
        assert cause in cli("filter", model, given, *flags, "--keep", 1, *more, status=status).err


def test_shards_with_their_rejected_records_and_examples(cli, documents, grouped, tmp_path):
    (pattern, bits), names = grouped, ["0.jsonl.gz", "1.parquet"]
    for first, name in zip((0, 30), names, strict=True):
        part = slice(first, first + 30)
        write_records(tmp_path / "in" / name, documents.texts[part], first, GROUPS[part])
    command = ["filter", pattern, tmp_path / "in", "--field", "text", "--group-by", "note"]
    command += ["--keep", 0.5, "-o", tmp_path / "kept", "--rejected", tmp_path / "in/dropped"]
    for _ in range(2):
        log = cli(*command, "--show", 2).err
        kept = ids_in(*(tmp_path / "kept" / name for name in names))
        assert kept == best_of_each_group(bits, 0.5)
        dropped = ids_in(*(tmp_path / "in/dropped" / name for name in names))
        assert dropped == [at for at in range(60) if at not in kept]
    ranked = 3 * np.argsort(bits[::3], kind="stable")[[0, 1, 8, 9, 10, 11, 18, 19]]
    shown = re.findall(r"    ([\d.]+)  (.*)", log.partition("zh_Hans")[0])
    assert [float(score) for score, _ in shown] == pytest.approx(bits[ranked], 1e-3)
    assert [text[:90] for _, text in shown] == [
        " ".join(documents.texts[at].split())[:90] for at in ranked
    ]


def test_groups_from_python(documents, grouped):
    pattern, bits = grouped
    batch = AddBits(pattern, group_by="lang")({"text": documents.texts, "lang": GROUPS})
    assert batch["bits"] == pytest.approx(bits, 1e-4)
    scorer = rbmlm.DocumentScorer({name: pattern.format(name) for name in GROUPS})
    assert scorer.bits(documents.texts * 300, groups=GROUPS * 300)[-60:] == pytest.approx(
        bits, 1e-4
    )
    for groups, cause in [
        (None, "each group"),
        ([], "fewer"),
        (["en"] * 2, "more"),
        (["x"], "`x`"),
    ]:
        with pytest.raises(rbmlm.InputError, match=cause):
            scorer.bits(["a"], groups=groups)
