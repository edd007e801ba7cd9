"""Servers whose cache files are overwritten or truncated while they are mapped."""

import contextlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rbmlm
from rbmlm.storage.cache_folder import cache_path
from rbmlm.storage.lmdb_file import MappedFile
from rbmlm_client import Client, ServerError
from rbmlm_server import Server
from rbmlm_server.registry import RebuildingError, Registry
from support import ngram_scores, random_model, saved, serving, wait_until

LOOPBACK = "127.0.0.1:0"
# Of one shape, so that each one's cache would pass for the other's.
OURS, OTHER = random_model(seed=1), random_model(seed=2)
with_leases = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's leases")


def score_of(model):
    return pytest.approx(ngram_scores(model, "a cat").sum(), abs=1e-4)


@pytest.fixture
def path(tmp_path):
    return saved(OURS, tmp_path / "m")


@pytest.fixture
def cache(path, tmp_path):
    return cache_path(tmp_path, rbmlm.load(path, tmp_path).info.hash)


@pytest.fixture(params=["overwrite", "truncate"])
def spoil(request, cache, tmp_path):
    folder = tmp_path / "others"
    other = cache_path(folder, rbmlm.load(saved(OTHER, tmp_path / "o"), folder).info.hash)

    def write():
        cache.chmod(0o644)  # which root would not need
        if request.param == "truncate":
            os.truncate(cache, 0)
        else:
            with open(cache, "r+b") as file:
                file.write(other.read_bytes())

    return write


@pytest.fixture
def no_lease(monkeypatch):
    """As on a network disk, or with another user's cache."""
    monkeypatch.setattr(MappedFile, "guard", lambda _: None)


def first_answer(client):
    answers = []

    def answered():
        with contextlib.suppress(ServerError):
            answers.append(client.score("a cat"))
        return answers

    wait_until(answered)
    return answers[0]


@with_leases
def test_busy_servers_that_share_a_cache_lose_no_call(path, spoil, tmp_path):
    done, flags = threading.Event(), ("--cache-dir", tmp_path, "--poll", 0)

    def keep_busy(address):
        with Client(address, retries=0) as client:
            scores = set()
            while not done.is_set():
                scores.update(client.score_batch(["a cat"] * 20_000))
            return [*scores, client.score("a cat")]

    with (
        serving(path, *flags) as first,
        Server(path, LOOPBACK, cache_dir=tmp_path, poll=3600) as second,
        ThreadPoolExecutor() as pool,
    ):
        jobs = [pool.submit(keep_busy, each.address) for each in (first, second)]
        try:
            spoil()
            spoil()  # the new file is guarded too
        finally:
            done.set()
        for job in jobs:
            assert job.result() == [score_of(OURS)] * len(job.result())


@with_leases
def test_a_retired_model_outlasts_a_writer(path, spoil, tmp_path):
    with Server(path, LOOPBACK, cache_dir=tmp_path) as server, Client(server.address) as client:
        old_hash = client.pin()
        saved(OTHER, path)
        server.reload()
        wait_until(lambda: server.hashes["m"] != old_hash)
        spoil()
        assert client.score("a cat") == score_of(OURS)


def test_with_no_lease_the_next_call_notices(no_lease, path, spoil, tmp_path):
    with (
        Server(path, LOOPBACK, cache_dir=tmp_path, poll=0) as server,
        Client(server.address) as client,
    ):
        for _ in range(2):
            spoil()
            assert first_answer(client) == score_of(OURS)


def test_with_no_lease_a_retired_model_is_given_up(no_lease, path, spoil, tmp_path, caplog):
    with (
        Server(path, LOOPBACK, cache_dir=tmp_path, poll=0.02) as server,
        Client(server.address, retries=0) as pinned,
        Client(server.address) as free,
    ):
        old_hash = pinned.pin()
        saved(OTHER, path)
        wait_until(lambda: server.hashes["m"] != old_hash)
        spoil()

        def is_gone():
            with pytest.raises(ServerError) as refusal:
                pinned.score("a cat")
            return "not the pinned" in str(refusal.value)

        wait_until(is_gone)
        assert free.score("a cat") == score_of(OTHER)
    assert f"takes the file with hash {old_hash}" in caplog.text


def test_calls_are_refused_until_the_models_file_is_back(
    no_lease, path, spoil, tmp_path, monkeypatch
):
    monkeypatch.setattr("rbmlm_server.registry._REBUILD_PAUSE_SECONDS", 0)
    with contextlib.closing(Registry({"m": path}, tmp_path, grace=0, poll=0)) as models:
        saved(OTHER, path)  # with no polling, it must not be served yet
        spoil()
        wait_until(lambda: next(models.describe())[2])
        with pytest.raises(RebuildingError):
            models.find("m", "")
        saved(OURS, path)

        def found():
            with contextlib.suppress(RebuildingError):
                return models.find("m", "")

        wait_until(found)
        assert found()[1].score("a cat") == score_of(OURS)


def test_harmless_changes_refuse_no_call(no_lease, path, cache, tmp_path):
    with (
        Server(path, LOOPBACK, cache_dir=tmp_path) as server,
        Client(server.address, retries=0) as client,
    ):
        for change in (
            lambda: rbmlm.load(path, tmp_path),
            lambda: cache.chmod(0o400),
            cache.unlink,
        ):
            change()
            assert client.score("a cat") == score_of(OURS)
