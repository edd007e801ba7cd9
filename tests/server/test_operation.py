"""The server as an operator meets it: reloads, signals, limits, metrics and logs."""

import asyncio
import contextlib
import json
import os
import queue
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import rbmlm
from rbmlm_client import AsyncClient, Client, ServerError
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_proto.v1.scoring_pb2_grpc import ScoringServiceStub
from rbmlm_server import Server
from rbmlm_server.handlers.work import Work
from server.peers import metrics_of, plain_channel, skip_time
from support import (
    ngram_scores,
    random_model,
    saved,
    serving,
    silent_address,
    started,
    toy_sentences,
    wait_until,
)

LOOPBACK = "127.0.0.1:0"
OLD, NEW = random_model(seed=1), random_model(5, 7, seed=2)


def score_of(model):
    return pytest.approx(ngram_scores(model, "a cat").sum(), abs=1e-4)


@contextlib.contextmanager
def open_stream(address):
    """Yield a function that scores one sentence on a stream that stays open."""
    requests = queue.SimpleQueue()
    with plain_channel(address) as channel:
        replies = ScoringServiceStub(channel).ScoreStream(iter(requests.get, None))

        def score(**model):
            requests.put(pb.ScoreStreamRequest(batch={"sentences": ["a cat"], "model": model}))
            return next(replies).batch.scores[0]

        yield score
        requests.put(None)
        assert list(replies) == []


def test_several_named_models(tmp_path):
    with serving(saved(OLD, tmp_path / "old.rbm"), f"other={saved(NEW, tmp_path / 'n')}") as server:
        for name, model in (("", OLD), ("old", OLD), ("other", NEW)):
            with Client(server.address, model=name) as client:
                assert client.score("a cat") == score_of(model)


def test_a_changed_file_is_swapped_in_and_pinned_jobs_finish_on_the_old(tmp_path):
    path = saved(OLD, tmp_path / "m")
    with (
        Server(path, LOOPBACK, poll=0.02) as server,
        Client(server.address) as free,
        Client(server.address) as pinned,
        open_stream(server.address) as stream,
    ):
        old_hash = pinned.pin()
        assert stream(hash=old_hash) == score_of(OLD)
        saved(NEW, path)
        wait_until(lambda: server.hashes["m"] != old_hash)
        assert free.score("a cat") == stream() == score_of(NEW)
        assert pinned.score("a cat") == stream(hash=old_hash) == score_of(OLD)


@pytest.mark.quick
def test_the_grace_period_ends_and_the_old_cache_goes(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("rbmlm_server.models._TIDY_SECONDS", 0)
    path, cache = saved(OLD, tmp_path / "m"), tmp_path / "cache"
    with (
        Server(path, LOOPBACK, poll=0.02, grace=0, cache_dir=cache) as server,
        Client(server.address) as client,
    ):
        old_hash = client.pin()
        (cache / "notes.v1.lmdb").write_text("not ours")
        saved(NEW, path)
        wait_until(lambda: server.hashes["m"] != old_hash)
        with pytest.raises(ServerError, match="not the pinned"):
            client.score("a")
        wait_until(lambda: not list(cache.glob(f"{old_hash}.*")))
        assert "in use" in cli("cache", "--cache-dir", cache, "--prune", "--days", 0).out
    assert {file.name.split(".")[0] for file in cache.iterdir()} == {server.hashes["m"], "notes"}


@pytest.mark.parametrize(
    "spoil", [lambda old: old[:200], lambda old: old[:-1] + b"!", lambda old: b""]
)
def test_a_bad_file_leaves_the_old_model_serving(tmp_path, spoil):
    path = saved(OLD, tmp_path / "m")
    with (
        Server(path, LOOPBACK, poll=0.02, metrics_listen=LOOPBACK) as server,
        Client(server.address) as client,
    ):
        path.write_bytes(spoil(saved(random_model(seed=5), tmp_path / "next").read_bytes()))
        wait_until(lambda: metrics_of(server)["rbmlm_reload_failures_total", "m"] > 0)
        assert client.score("a cat") == score_of(OLD)
        saved(NEW, path)
        wait_until(lambda: client.score("a cat") == score_of(NEW))


def test_variables_sighup_and_json_logs_without_the_users_text(tmp_path):
    path = saved(OLD, tmp_path / "m")
    variables = {
        "RBMLM_MODEL": str(path),
        "RBMLM_POLL": "0",
        "RBMLM_LOG_FORMAT": "json",
        "RBMLM_LISTEN": f"unix:{tmp_path}/s",
    }
    with (
        started("serve", env=os.environ | variables) as process,
        Client(variables["RBMLM_LISTEN"]) as client,
    ):
        events = map(json.loads, process.stderr)
        assert [next(events)["event"] for _ in range(2)] == ["loaded", "listening"]
        saved(NEW, path)
        assert client.score("a cat") == score_of(OLD)
        with pytest.raises(rbmlm.InputError):
            client.score_ngrams(["secret"])
        client.score("secret")
        process.send_signal(signal.SIGHUP)
        assert next(events)["hash"] == rbmlm.load(path).info.hash
        assert client.score("a cat") == score_of(NEW)
        process.terminate()
        assert [event["message"] for event in events] == ["shutting down"]


def test_a_bad_variable_is_wrong_usage(cli, model_path, monkeypatch):
    monkeypatch.setenv("RBMLM_MAX_CALLS", "many")
    assert "RBMLM_MAX_CALLS=many" in cli("serve", model_path, status=2).err


def test_sigterm_turns_health_finishes_calls_and_exits_0(cli, tmp_path):
    with (
        serving(saved(OLD, tmp_path / "m"), "--stop-timeout", 600) as process,
        plain_channel(process.address) as channel,
    ):
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        assert cli("health", "--server", process.address).out == "SERVING\n"
        with open_stream(process.address) as stream:
            stream()
            process.terminate()
            assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
            cli("health", "--server", process.address, status=1)
            time.sleep(0.5)  # a server that did not wait would be gone by now
            assert stream() == score_of(OLD)
        assert process.wait() == 0


def test_a_draining_server_reports_not_serving_and_still_scores(cli, model_path, scorer):
    server = Server(model_path, LOOPBACK)
    with ThreadPoolExecutor(1) as thread, Client(server.address, retries=0) as client:
        stopping = thread.submit(server.stop, drain=3600)
        try:
            wait_until(lambda: not client.is_serving())
            assert "NOT_SERVING" in cli("health", "--server", server.address, status=1).err
            assert client.score("a") == scorer.score("a")
        finally:
            skip_time(server, 3600)
        stopping.result()


@pytest.mark.parametrize("timeout", [None, 0.5], ids=["cancelled", "expired"])
def test_an_abandoned_call_stops_and_small_calls_pass_it(model_path, monkeypatch, timeout):
    slices, real_map = [], Work.in_threads

    def held_map(work, call, items):
        def until_abandoned(item):
            slices.append(item)
            wait_until(lambda: work.is_cancelled)
            return call(item)

        return real_map(work, until_abandoned, items)

    monkeypatch.setattr(Work, "in_threads", held_map)
    request = pb.ScoreRequest(lines=(b"a " * 1000 + b"\n") * 1000)  # many slices
    with (
        Server(model_path, LOOPBACK, threads=1) as server,
        plain_channel(server.address) as channel,
    ):
        stub, calls = ScoringServiceStub(channel), []

        def has_begun():
            """On a busy machine a call can expire before its first slice. Send a longer one."""
            if not (calls and not calls[-1].done()) and not slices:
                calls.append(stub.Score.future(request, timeout and timeout * 2 ** len(calls)))
            return slices

        wait_until(has_begun)
        assert stub.Score(pb.ScoreRequest(lines=b"a")).scores
        if timeout is None:
            assert calls[-1].cancel()
        assert calls[-1].code().name == ("DEADLINE_EXCEEDED" if timeout else "CANCELLED")
    assert 1 <= len(slices) <= len(calls)


@pytest.mark.quick
def test_metrics(model_path, scorer):
    with (
        Server(model_path, LOOPBACK, metrics_listen=LOOPBACK) as server,
        Client(server.address) as client,
    ):
        client.score_lines(b"a zebra sees\n\n")
        with pytest.raises(rbmlm.InputError):
            client.score_ngrams(["a"])
        found = metrics_of(server)
    expected = {
        ("rbmlm_calls_total", "OK", "Score"): 1,
        ("rbmlm_calls_total", "INVALID_ARGUMENT", "ScoreNgrams"): 1,
        ("rbmlm_call_seconds_count", "Score"): 1,
        ("rbmlm_ngrams_total", "toy"): 5 + 2,
        ("rbmlm_words_total", "toy"): 3,
        ("rbmlm_unknown_words_total", "toy"): 1,
        ("rbmlm_model_info", scorer.info.hash, "toy"): 1,
    }
    assert {key: found.get(key) for key in expected} == expected


def test_calls_are_balanced_and_fail_over(model_path, scorer):
    first, second = (Server(model_path, LOOPBACK, metrics_listen=LOOPBACK) for _ in range(2))
    with second, Client(f"{first.address},{second.address}") as client:
        with first:
            wait_until(
                lambda: (
                    [client.score("a")]
                    and all(
                        metrics_of(each)["rbmlm_words_total", "toy"] > 5 for each in (first, second)
                    )
                )
            )
        assert [client.score("a") for _ in range(10)] == [scorer.score("a")] * 10


def test_a_job_never_mixes_two_models(tmp_path):
    with (
        Server(saved(OLD, tmp_path / "old"), LOOPBACK) as first,
        Server(saved(NEW, tmp_path / "new"), LOOPBACK) as second,
        Client(f"{first.address},{second.address}", in_flight=1) as client,
    ):
        wait_until(lambda: client.score("a") != client.score("a"))
        assert len(set(client.score_batch(["a cat"] * 10_000))) == 1


def test_the_asyncio_client(server, scorer):
    sentences = toy_sentences(30_000)

    async def use():
        with silent_address() as dead:
            async with AsyncClient(f"{dead},{server.address}") as client:
                assert await client.pin() == scorer.info.hash
                assert await client.info() == scorer.info
                assert await asyncio.gather(
                    client.score_batch(sentences),
                    client.score("a", eos=False),
                    client.score_ngrams(["<s> a man"]),
                    client.score_batch([]),
                ) == [
                    scorer.score_batch(sentences),
                    scorer.score("a", eos=False),
                    scorer.score_ngrams(["<s> a man"]),
                    [],
                ]
            async with AsyncClient(dead, retries=0) as client:
                with pytest.raises(ServerError, match="nobody is listening"):
                    await client.score("a")

    asyncio.run(use())
