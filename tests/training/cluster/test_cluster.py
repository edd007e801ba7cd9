import importlib.util
import json
import os
import re
import signal
import subprocess
import sys

import numpy as np
import pytest

import rbmlm
from benchmarks.common.ray_cluster import (
    HEAD,
    NoNamespaceError,
    announced_worker,
    namespace,
    two_nodes,
)
from rbmlm_training import evaluate, train
from rbmlm_training.cluster.driver import assign_files
from rbmlm_training.cluster.merging import Rows, apply_changes, merge, take_changes
from rbmlm_training.cluster.shard import Shard
from rbmlm_training.data import numbering
from rbmlm_training.parameters.packing import copy_weights, pack, parameters
from support import (
    ROOT,
    needs,
    random_model,
    run,
    share_above_scrambled,
    silent_address,
    started,
    toy_sentences,
    write_lines,
)

SMALL = ["--order", 3, "--hidden", 16, "--threads", 1, "--patience", 0]
# Runs a command twice, and prints the addresses that listen whenever it logs.
TWICE = """
import logging, pathlib, sys
from rbmlm_cli.main import main

def listeners(record):
    for table in pathlib.Path("/proc/net").glob("tcp*"):
        for row in map(str.split, table.read_text().splitlines()):
            if row[3] == "0A":
                print(row[1].partition(":")[0])
    return True

logging.getLogger("rbmlm").addFilter(listeners)
sys.exit(main([*sys.argv[1:], "--workers", "1"]) or main([*sys.argv[1:], "--workers", "3"]))
"""
# The workers have a cache folder of their own, and find the model only at its URL.
ON_RAY = """
import json, os, sys, ray
from rbmlm_adapters.batches import AddPerplexity
from support import file_server

head, folder, texts = sys.argv[1], sys.argv[2], json.load(sys.stdin)
ray.init(head, runtime_env={"env_vars": {"RBMLM_CACHE_DIR": f"{folder}/workers"}})
with file_server(folder) as address:
    add, parts = AddPerplexity(f"{address}/lm.rbm"), []
    for node in ray.nodes():
        here = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node["NodeID"], False)
        rows = ray.data.from_items([{"text": text} for text in texts], override_num_blocks=1)
        parts.append(rows.map_batches(add, scheduling_strategy=here).take_all())
with open(f"{folder}/results", "w") as file:
    json.dump([[row["perplexity"] for row in part] for part in parts], file)
"""
LOOPBACK = {"0100007F", "0000000000000000FFFF00000100007F", "00000000000000000000000001000000"}


@pytest.fixture(scope="module")
def _ray():
    needs(importlib.util.find_spec("ray"), "the `ray` extra")


@pytest.fixture(scope="module")
def cluster(_ray):
    """The flags and the options of a command that trains on two nodes."""
    try:
        with two_nodes() as (inside, environment):
            yield ["--ray", HEAD, "--merges", 4, *SMALL], {"inside": inside, "env": environment}
    except NoNamespaceError as error:
        needs(False, f"a network namespace: {error}")


def trained(cluster, *arguments, status=0):
    result = run("train", *cluster[0], *arguments, **cluster[1])
    assert result.returncode == status, result.stderr.decode()
    assert b"Traceback" not in result.stderr
    return result.stderr.decode()


def test_only_changed_rows_travel():
    base = pack(random_model(), np.arange(15, dtype=np.int32)[:, None], 0.1)
    moved = copy_weights(base)
    moved.table[[2, 3, 8], 1] += 1
    parts = take_changes(moved, base, 2)
    assert [[rows.numbers.tolist() for rows in part] for part in parts] == [
        [[2, 8], [], []],
        [[3], [], []],
    ]
    apply_changes(base, [merge([part], None) for part in parts])
    for actual, expected in zip(parameters(base), parameters(moved), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_equal_moves_are_averaged_and_unrelated_ones_add_up():
    def rows(*moves):
        deltas = np.zeros((len(moves), 32), np.float32)
        deltas[:, :2], deltas[:, -8] = moves, 1
        return [Rows(np.arange(len(moves)), deltas)]

    changes, damping = [rows((2, 0), (2, 0), (2, 0)), rows((2, 0), (0, 3))], 2**-0.2
    (first,) = merge(changes, None)
    np.testing.assert_allclose(first.deltas[:, :2] / damping, [[2, 0], [2, 3], [2, 0]], rtol=1e-6)
    (second,) = merge(changes, rows((0, 1), (0, 0), (0, 0), (9, 9)))
    carried = [[0, 0.9 * (1 - damping / 2)], [0, 0], [0, 0]]
    np.testing.assert_allclose((second.deltas - first.deltas)[:, :2], carried, atol=1e-6)
    assert second.deltas[:, -8].tolist() == [2, 2, 1]


def test_an_ngram_entry_goes_to_one_worker_and_old_ones_are_averaged():
    empty = Rows(np.arange(0), np.zeros((0, 32), np.float32))
    first = Rows(np.array([1, 4]), np.array([[77, 0.5, 1], [0, 1, 1]], np.float32))
    second = Rows(np.array([1, 4, 6]), np.array([[99, 2, 1], [0, 2, 1], [55, 3, 1]], np.float32))
    *_, merged = merge([[empty] * 3 + [first], [empty] * 3 + [second]], None)
    assert merged.numbers.tolist() == [1, 4, 6]
    assert merged.deltas.tolist() == [[77, 0.5, 1], [0, 1.5, 2], [55, 3, 1]]


@pytest.mark.parametrize("block_bytes", [100, 1 << 20])
def test_shares_hold_each_line_once(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(numbering, "_BLOCK_BYTES", block_bytes)
    path = write_lines(tmp_path / "c", (f"line {n}" for n in range(1000)))
    shares = [
        numbering.number_text(
            [path], None, numbering.Reading(rbmlm.TextSettings(), "utf-8", 1, None, share=(n, 3))
        ).spellings[1:]
        for n in range(3)
    ]
    assert shares == [[str(line) for line in range(1000) if line // 32 % 3 == n] for n in range(3)]


def test_a_node_with_another_copy_of_the_corpus_is_refused(corpus):
    reading = numbering.Reading(rbmlm.TextSettings(), "utf-8", 1, None)
    with pytest.raises(rbmlm.InputError, match="give every node the same corpus"):
        Shard(0, 2).read([str(corpus)], reading, {str(corpus): corpus.stat().st_size + 1})


def test_whole_files_are_assigned_only_if_that_is_even(tmp_path):
    a, b, c = (
        write_lines(tmp_path / name, ["x"] * size)
        for name, size in zip("abc", (4, 10, 6), strict=True)
    )
    assert assign_files([a, b, c], 2) == [[b], [c, a]]
    assert assign_files([a, b], 2) is None
    assert assign_files([a], 2) is None


@pytest.mark.parametrize(
    "flags",
    [
        "--classes 6 --embedding-size 8",
        "--classes 6 --class-only --factors 0,1 --objective pcd",
        "--objective likelihood --backward",
    ],
)
def test_kinds_and_objectives_learn_from_the_same_counts(cluster, cli, tmp_path, flags):
    def tagged(lines):
        return [re.sub(r"(\S+)", r"\1|X", line) if "factors" in flags else line for line in lines]

    files = [write_lines(tmp_path / str(n), tagged(toy_sentences(2000, seed=n))) for n in range(3)]
    arguments = [*files[:2], "--valid", files[2], "--epochs", 2, *flags.split()]
    trained(cluster, *arguments, "-o", tmp_path / "ray")
    cli("train", *SMALL, *arguments, "-o", tmp_path / "alone")
    spread, alone = (rbmlm.read_model(tmp_path / name) for name in ("ray", "alone"))
    counts = [dict(zip(m.vocabularies[0], m.counts[0], strict=True)) for m in (spread, alone)]
    assert counts[0] == counts[1]
    assert spread.training["corpus"] == alone.training["corpus"]
    assert spread.training["history"][1]["words"] == alone.training["corpus"]["words"]
    assert share_above_scrambled(rbmlm.load(tmp_path / "ray"), tagged(toy_sentences(200, 9))) > 0.95


def test_workers_replay_the_model_that_they_adapt(cluster, corpus, tmp_path):
    base = train(corpus, tmp_path / "base", objective="likelihood", order=3, hidden=16, threads=1)
    new, held_out = (
        write_lines(tmp_path / name, [" ".join(line.split()[::-1]) for line in lines])
        for name, lines in (("new", toy_sentences(600, 1)), ("held out", toy_sentences(50, 2)))
    )
    trained(cluster, new, "-o", tmp_path / "m", "--init", tmp_path / "base", "--merges", 2)
    assert evaluate(tmp_path / "m", held_out).perplexity < evaluate(base, held_out).perplexity / 5
    assert evaluate(tmp_path / "m", corpus).perplexity < 1.4 * evaluate(base, corpus).perplexity


def test_workers_read_records(cluster, tmp_path):
    sentences = toy_sentences(3000)
    documents = [None, *("\n".join(sentences[at : at + 3]) for at in range(0, 3000, 3))]
    corpus = write_lines(tmp_path / "c", (json.dumps({"text": each}) for each in documents))
    arguments = [corpus, "-o", tmp_path / "m", "--epochs", 1]
    assert "--field one of: text" in trained(cluster, *arguments, status=1)
    assert "dropped 1 record with no text" in trained(cluster, *arguments, "--field", "text")
    words = sum(len(each.split()) for each in sentences)
    counts = rbmlm.read_model(tmp_path / "m").training["corpus"]
    assert counts == {"words": words, "sentences": 3000}


def test_killed_workers_and_drivers_change_nothing(cluster, cli, tmp_path):
    corpus = write_lines(tmp_path / "c", toy_sentences(4000))
    arguments = [corpus, "--epochs", 4, "--log", tmp_path / "log"]
    trained(cluster, *arguments, "-o", tmp_path / "calm")
    assert json.loads((tmp_path / "log").read_text().splitlines()[0])["bytes_sent"] > 0

    arguments += ["-o", tmp_path / "m"]
    with started("train", *cluster[0], *arguments, pause_at="epoch [13]:", **cluster[1]) as driver:
        worker = announced_worker(driver)
        assert b"paused\n" in driver.stdout
        os.kill(worker, signal.SIGKILL)
        os.write(driver.stdin.fileno(), b"\n")
        assert any(b"worker 1 died" in line for line in driver.stderr)
        assert b"paused\n" in driver.stdout
    assert not (tmp_path / "m").exists()
    checkpoint = (tmp_path / "m.checkpoint").read_bytes()
    assert "epoch 2" not in trained(cluster, *arguments, "--resume")
    assert (tmp_path / "m").read_bytes() == (tmp_path / "calm").read_bytes()

    (tmp_path / "m.checkpoint").write_bytes(checkpoint)
    assert "epoch 4" in cli("train", *arguments, "--resume").err


def test_a_worker_names_the_bad_line(cluster, tmp_path):
    (tmp_path / "c").write_bytes(b"a b\n" * 100 + b"\xff\n")
    assert re.search(
        "c, line 101: .*--encoding",
        trained(cluster, tmp_path / "c", "-o", tmp_path / "m", status=1),
    )


@pytest.fixture
def train_twice(_ray, corpus, tmp_path):
    """Use `--ray local` in a namespace that seems to have a network, though it leads nowhere."""
    network = "ip address add 192.0.2.7/32 dev lo && ip route add default dev lo src 192.0.2.7"
    flags = ["train", corpus, "-o", tmp_path / "m", "--ray", "local", "--merges", 4, *SMALL]

    def twice(before=""):
        try:
            with namespace() as inside:
                subprocess.run(
                    [*inside, "sh", "-c", f"PATH=$PATH:/usr/sbin; {network}"], check=True
                )
                command = [*inside, sys.executable, "-c", before + TWICE, *map(str, flags)]
                return subprocess.run(command, capture_output=True, text=True)
        except NoNamespaceError as error:
            needs(False, f"a network namespace: {error}")

    return twice


def test_local_starts_its_own_ray_on_loopback_each_time(train_twice, tmp_path):
    result = train_twice()
    assert result.returncode == 0, result.stderr
    assert "worker 3 is on" in result.stderr
    assert set() < set(result.stdout.split()) <= LOOPBACK
    assert share_above_scrambled(rbmlm.load(tmp_path / "m"), toy_sentences(200, 9)) > 0.95


def test_local_is_refused_if_an_earlier_import_would_take_it_off_loopback(train_twice):
    result = train_twice("import ray")
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch("rbmlm: error: .*192.0.2.7.*OSX_CLUSTER=0.*\n", result.stderr)


@pytest.mark.usefixtures("_ray")
def test_a_missing_cluster_is_a_quick_error(cli, corpus, tmp_path):
    with (
        silent_address() as address,
        pytest.raises(rbmlm.RbmlmError, match="no Ray cluster answers"),
    ):
        train(corpus, ray=address)
    assert (
        "go with --ray" in cli("train", corpus, "-o", tmp_path / "m", "--workers", 2, status=2).err
    )


def test_ray_data_adds_perplexities_on_two_nodes(cluster, documents, tmp_path):
    needs(importlib.util.find_spec("pandas"), "pandas, for Ray Data")
    inside, environment = cluster[1]["inside"], cluster[1]["env"]
    (tmp_path / "lm.rbm").write_bytes(documents.model.read_bytes())
    subprocess.run(
        [*inside, sys.executable, "-c", ON_RAY, HEAD, tmp_path],
        input=json.dumps(documents.texts).encode(),
        env=environment,
        cwd=ROOT / "tests",
        check=True,
    )
    results = json.loads((tmp_path / "results").read_text())
    assert results == [pytest.approx(documents.perplexities, 1e-4)] * 2
    assert len(list(tmp_path.glob("workers/downloads/*.rbm"))) == 1
