"""Servers whose cache files are overwritten or truncated while they are mapped."""

import contextlib
import os

import pytest

import rbmlm
from rbmlm.storage.cache_folder import cache_path
from rbmlm_client import Client, ServerError
from rbmlm_server import Server
from rbmlm_server.errors import CallError
from rbmlm_server.models import Models
from support import ngram_scores, random_model, saved, wait_until

LOOPBACK = "127.0.0.1:0"
# Of one shape, so that each one's cache would pass for the other's.
OURS, OTHER = random_model(seed=1), random_model(seed=2)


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


def first_answer(client):
    answers = []

    def answered():
        with contextlib.suppress(ServerError):
            answers.append(client.score("a cat"))
        return answers

    wait_until(answered)
    return answers[0]


def test_the_next_call_notices(path, spoil, tmp_path, monkeypatch):
    monkeypatch.setattr("rbmlm_server.models._REBUILD_PAUSE_SECONDS", 0)
    with (
        Server(path, LOOPBACK, cache_dir=tmp_path, poll=0) as server,
        Client(server.address) as client,
    ):
        for _ in range(2):
            spoil()
            assert first_answer(client) == score_of(OURS)


def test_a_retired_model_is_given_up(path, spoil, tmp_path):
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


def test_calls_are_refused_until_the_models_file_is_back(path, spoil, tmp_path, monkeypatch):
    monkeypatch.setattr("rbmlm_server.models._REBUILD_PAUSE_SECONDS", 0)
    with contextlib.closing(Models({"m": path}, tmp_path, grace=0, poll=0)) as models:
        path.unlink()
        spoil()
        wait_until(lambda: models.failures["m"])
        with pytest.raises(CallError, match="being rebuilt"):
            models.find("m", "")
        saved(OURS, path)

        def found():
            with contextlib.suppress(CallError):
                return models.find("m", "")

        wait_until(found)
        assert found()[1].score("a cat") == score_of(OURS)


def test_harmless_changes_refuse_no_call(path, cache, tmp_path):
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
