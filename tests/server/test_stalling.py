"""Callers that send nothing, send too much, or read nothing do not hold up the others."""

import asyncio
import contextlib
import queue
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from hypothesis import given
from hypothesis import strategies as st

import rbmlm
from rbmlm_client import Client
from rbmlm_proto.limits import MAX_BATCH_ITEMS, SERVICE_NAME
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_proto.v1.scoring_pb2_grpc import ScoringServiceStub
from rbmlm_server import Server, arrivals, memory, open_services, wire
from rbmlm_server.admission import Gate
from rbmlm_server.budget import Budget
from rbmlm_server.metrics import Metrics
from rbmlm_server.refusals import BusyError
from rbmlm_server.registry import Registry
from rbmlm_server.service import ScoringService
from rbmlm_server.work import Cores
from server.peers import Relay, metrics_of, plain_channel, skip_time
from support import needs, serving, wait_until

Status = grpc.StatusCode
LOOPBACK = "127.0.0.1:0"
SCORE = f"/{SERVICE_NAME}/Score"
PATHS = [
    SCORE,
    f"/{SERVICE_NAME}/ScoreStream",
    f"/{SERVICE_NAME}/GetRows",
    "/grpc.health.v1.Health/Check",
    "/grpc.health.v1.Health/Watch",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
]
TOKEN = [("authorization", "Bearer s3cret")]
SMALL = pb.ScoreRequest(lines=b"a man")


@pytest.fixture
def token_file(tmp_path):
    (tmp_path / "token").write_text("s3cret\n")
    return tmp_path / "token"


@contextlib.contextmanager
def silent_calls(channel, paths):
    over = threading.Event()
    calls = [channel.stream_stream(path)(iter(over.wait, True)) for path in paths]
    try:
        yield calls
    finally:
        over.set()
        for call in calls:
            call.cancel()


def assert_answers(channel):
    health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health.SERVING
    assert ScoringServiceStub(channel).Score(SMALL, metadata=TOKEN).scores


def is_busy(error):
    pause = dict(error.trailing_metadata()).get("grpc-retry-pushback-ms", -1)
    return error.code() == Status.RESOURCE_EXHAUSTED and int(pause) > 0


@pytest.mark.quick
@pytest.mark.parametrize("guarded", [False, True])
def test_silent_calls_crowd_out_nobody(model_path, token_file, guarded, caplog, monkeypatch):
    monkeypatch.setattr("rbmlm_server.refusals._LOG_SECONDS", 3600)
    with (
        Server(model_path, LOOPBACK, max_calls=2, token_file=token_file if guarded else None) as s,
        plain_channel(s.address) as channel,
        silent_calls(channel, PATHS * 50) as calls,
    ):
        assert_answers(channel)
        if guarded:
            assert [call.code() for call in calls[:3]] == [Status.UNAUTHENTICATED] * 3
            assert caplog.text.count("token is missing") == 1


def test_every_kind_of_silent_call_is_ended_but_not_a_health_watcher(model_path, caplog):
    with (
        Server(model_path, LOOPBACK, idle_timeout=3600) as server,
        plain_channel(server.address) as channel,
    ):
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        next(watch)
        requests = queue.SimpleQueue()
        requests.put(pb.ScoreStreamRequest(batch=SMALL))
        stream = ScoringServiceStub(channel).ScoreStream(iter(requests.get, None))
        assert next(stream).batch.scores
        with silent_calls(channel, PATHS) as calls:
            wait_until(lambda: skip_time(server, 3600) or all(c.done() for c in [*calls, stream]))
            for call in [*calls, stream]:
                assert call.code() == Status.DEADLINE_EXCEEDED
                assert "within 3600 s" in call.details()
        requests.put(None)
        assert watch.is_active()
    assert "no request came" in caplog.text


def test_the_oldest_health_watcher_makes_room_and_the_rest_hear_of_a_stop(model_path, monkeypatch):
    monkeypatch.setattr(open_services, "_MAX_WATCHERS", 2)
    monkeypatch.setattr("rbmlm_server.server._LAST_WORDS_SECONDS", 600)
    with Server(model_path, LOOPBACK) as server, plain_channel(server.address) as channel:
        watches = []
        for _ in range(3):
            watches += [health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())]
            next(watches[-1])
        assert is_busy(watches[0])
        (stopping := threading.Thread(target=server.stop)).start()
        statuses = [next(each).status for each in watches[1:]]
        channel.close()
        stopping.join()
        assert statuses == [2, 2]  # NOT_SERVING


def test_requests_beyond_max_calls_are_busy_but_health_answers(model_path, monkeypatch):
    entered, leave, score = threading.Event(), threading.Event(), rbmlm.LocalScorer.score_encoded
    monkeypatch.setattr(
        rbmlm.LocalScorer, "score_encoded", lambda *a: (entered.set(), leave.wait(), score(*a))[2]
    )
    with Server(model_path, LOOPBACK, max_calls=1) as s, plain_channel(s.address) as channel:
        stub = ScoringServiceStub(channel)
        first = stub.Score.future(pb.ScoreRequest(lines=b"a man\n" * 1000))
        wait_until(entered.is_set)
        second = stub.Score.future(SMALL).exception()
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        leave.set()
        assert is_busy(second)
        assert "limit of 1 calls" in second.details()
        assert health.status == health.SERVING
        assert len(first.result().scores) == 1000
        assert_answers(channel)


def test_unread_replies_use_up_only_the_bulk_of_the_budget(model_path):
    request = pb.GetHiddenFeaturesRequest(lines=b"a man\n" * 5000).SerializeToString()  # 800 kB
    with (
        Server(model_path, LOOPBACK, memory_budget=32, metrics_listen=LOOPBACK) as server,
        plain_channel(server.address) as honest,
    ):
        with plain_channel(server.address, {"grpc.http2.bdp_probe": 0}) as deaf:
            ask = deaf.unary_stream(f"/{SERVICE_NAME}/GetHiddenFeatures")
            calls = [ask(request) for _ in range(40)]
            refused = ("rbmlm_calls_total", "RESOURCE_EXHAUSTED", "GetHiddenFeatures")
            answered = ("rbmlm_calls_total", "OK", "GetHiddenFeatures")
            wait_until(lambda: sum(metrics_of(server).get(k, 0) for k in (refused, answered)) == 40)
            assert metrics_of(server)[refused] > 20
            assert 0 < metrics_of(server)["rbmlm_claimed_bytes",] <= 28 << 20
            assert_answers(honest)
            assert len(calls) == 40
        wait_until(lambda: not metrics_of(server)["rbmlm_claimed_bytes",])
        assert honest.unary_unary(f"/{SERVICE_NAME}/GetHiddenFeatures")(request)


def test_a_smaller_budget_lowers_the_largest_request_and_reply(model_path):
    with Server(model_path, LOOPBACK, memory_budget=32) as s, plain_channel(s.address) as channel:
        stub = ScoringServiceStub(channel)
        assert len(stub.Score(pb.ScoreRequest(lines=(b"a " * 500 + b"\n") * 4000)).scores) == 4000
        for call, request, cause in (
            (stub.Score, pb.ScoreRequest(lines=b"a" * (5 << 20)), "larger than max"),
            (stub.GetHiddenFeatures, pb.GetHiddenFeaturesRequest(lines=b"a " * 60_000), "4 MiB"),
        ):
            error = call.future(request).exception()
            assert (error.code(), is_busy(error)) == (Status.RESOURCE_EXHAUSTED, False)
            assert cause in error.details()


def test_the_largest_requests_fit_the_budget_and_a_flood_is_answered(model_path, token_file):
    """The peak in a flood depends on how threads are scheduled. benchmarks/soak.py measures it."""
    needs(memory.private_memory(), "/proc")
    budget, size = 128, 15 << 20
    lines = pb.ScoreRequest(lines=(b"a " * 512 + b"\n") * (size // 1025)).SerializeToString()
    empty_sentences = b"\x12\x00" * (size // 2)

    def peak():
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10

    def send(job):
        with plain_channel(process.address) as channel:
            return channel.unary_unary(job[0]).future(job[1], metadata=job[2]).code()

    jobs = [(SCORE, lines, TOKEN), (SCORE, lines, None), (PATHS[3], lines, None)] * 8
    with serving(model_path, "--token-file", token_file, "--memory-budget", budget) as process:
        assert send((SCORE, SMALL.SerializeToString(), TOKEN)) == Status.OK
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # resets the peak
        before = peak()
        assert send(jobs[0]) == Status.OK
        assert send((SCORE, empty_sentences, TOKEN)) == Status.RESOURCE_EXHAUSTED
        assert peak() - before < budget + 100
        with ThreadPoolExecutor(len(jobs)) as pool:
            codes = list(pool.map(send, jobs))
        assert set(codes[::3]) <= {Status.OK, Status.RESOURCE_EXHAUSTED}
        assert set(codes[1::3]) == {Status.UNAUTHENTICATED}


def test_uploads_that_stop_half_way_are_ended_before_they_fill_the_memory(model_path):
    needs(memory.private_memory(), "/proc")
    flags = "--memory-budget", 64, "--idle-timeout", 0
    with serving(model_path, *flags) as process, contextlib.ExitStack() as held:
        calls, request = [], b"\x1a\x80\x80\xc0\x03" + b"a" * (7 << 20)
        for _ in range(16):
            relay = held.enter_context(Relay(process.address, upload_limit=6 << 20))
            channel = held.enter_context(plain_channel(relay.address))
            calls.append(channel.unary_unary(SCORE).future(request))
        wait_until(lambda: any(call.done() for call in calls))
        assert all(is_busy(call) for call in calls if call.done())
        assert "man" in held.enter_context(Client(process.address))


def test_growing_memory_ends_half_of_the_waits_those_with_no_token_and_the_newest(monkeypatch):
    used = [0]
    monkeypatch.setattr(arrivals, "private_memory", lambda: used[0])
    ranks = [arrivals.STRANGER, *[arrivals.NEW_CALL] * 4, arrivals.OPEN_STREAM]

    async def ended_waits():
        waiting = arrivals.Arrivals(Budget(64 << 20), 0, lambda: 0)
        waits = [asyncio.create_task(waiting.wait(asyncio.Future(), rank)) for rank in ranks]
        while not waiting._looked:  # until the waits count as slow
            await asyncio.sleep(0.01)
        used[0] = 33 << 20
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        return [wait.done() and isinstance(wait.exception(), BusyError) for wait in waits]

    ended = asyncio.run(asyncio.wait_for(ended_waits(), 300))
    assert ended == [True, False, False, True, True, False]


def test_old_connections_are_replaced_and_no_call_notices(model_path):
    with (
        Server(model_path, LOOPBACK, connection_age=0.2, idle_timeout=0) as server,
        Relay(server.address) as relay,
        plain_channel(relay.address) as channel,
    ):
        requests = queue.SimpleQueue()
        stream = ScoringServiceStub(channel).ScoreStream(iter(requests.get, None))
        wait_until(lambda: assert_answers(channel) or relay.connections >= 3)
        requests.put(pb.ScoreStreamRequest(batch=SMALL))
        requests.put(None)
        assert len(list(stream)) == 1


texts, numbers = st.lists(st.text(max_size=200), max_size=9), st.integers(0, 2**32 - 1)


@given(texts, texts, st.lists(numbers, max_size=9), st.binary(max_size=300))
def test_items_are_counted_as_protobuf_parses_them(sentences, sources, source_numbers, lines):
    batch = {"sentences": sentences, "sources": sources, "source_numbers": source_numbers}
    request = pb.ScoreStreamRequest(batch=batch | {"lines": lines, "omit_bos": True})
    twice = request.SerializeToString() * 2  # which protobuf merges
    assert wire.count_items(twice, request.DESCRIPTOR) == 2 * max(map(len, batch.values()))


@given(st.binary())
def test_counting_survives_any_bytes(content):
    assert wire.count_items(content, pb.ScoreStreamRequest.DESCRIPTOR) <= len(content)


def test_a_list_over_the_limit_is_refused_before_it_is_parsed(stub):
    request = pb.ScoreRequest(source_numbers=[0] * (MAX_BATCH_ITEMS + 1))
    assert "source_numbers are over the limit" in stub.Score.future(request).details()


def test_the_service_still_runs_in_a_threaded_server_of_ones_own(model_path, scorer):
    models, gate = Registry({"toy": model_path}, None, 0, 0), Gate(4, TOKEN[0][1])
    service = ScoringService(models, gate, Cores(1), Metrics(models, gate))
    server = grpc.server(ThreadPoolExecutor(4), [service.handler()])
    port = server.add_insecure_port(LOOPBACK)
    server.start()
    with plain_channel(f"127.0.0.1:{port}") as channel:
        stub = ScoringServiceStub(channel)
        assert stub.Score(SMALL, metadata=TOKEN).scores == [scorer.score("a man")]
        assert stub.Score.future(SMALL).code() == Status.UNAUTHENTICATED
        wrong = pb.ScoreRequest(lines=b"\xff")
        assert stub.Score.future(wrong, metadata=TOKEN).code() == Status.INVALID_ARGUMENT
    wait_until(lambda: not gate.in_flight)
    server.stop(0)
    models.close()
