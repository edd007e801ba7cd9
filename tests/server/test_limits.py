"""Callers that send nothing, send too much, or read nothing do not hold up the others."""

import contextlib
import queue
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from rbmlm.scoring.engine import Engine
from rbmlm_client import Client
from rbmlm_proto.limits import MAX_BATCH_ITEMS, SERVICE_NAME
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_proto.v1.scoring_pb2_grpc import ScoringServiceStub
from rbmlm_server import Server
from rbmlm_server.transport import health, rpc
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
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert reply.status == reply.SERVING
    assert ScoringServiceStub(channel).Score(SMALL, metadata=TOKEN).scores


def is_busy(error):
    pause = dict(error.trailing_metadata()).get("grpc-retry-pushback-ms", -1)
    return error.code() == Status.RESOURCE_EXHAUSTED and int(pause) > 0


@pytest.mark.quick
@pytest.mark.parametrize("guarded", [False, True])
def test_silent_calls_crowd_out_nobody(model_path, token_file, guarded, caplog, monkeypatch):
    monkeypatch.setattr("rbmlm_server.errors._LOG_SECONDS", 3600)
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


def test_health_answers_without_reading_while_silent_probes_hold_its_reads(model_path):
    with (
        Server(model_path, LOOPBACK, idle_timeout=0) as server,
        plain_channel(server.address) as channel,
    ):
        check = health_pb2_grpc.HealthStub(channel).Check
        assert check.future(health_pb2.HealthCheckRequest(service="x")).code() == Status.NOT_FOUND
        over = threading.Event()
        probes = [channel.stream_unary(PATHS[3]).future(iter(over.wait, True)) for _ in range(5)]
        try:
            wait_until(lambda: sum(probe.done() for probe in probes) == 3)
            assert_answers(channel)
        finally:
            over.set()


def test_the_oldest_health_watcher_makes_room_and_the_rest_hear_of_a_stop(model_path, monkeypatch):
    monkeypatch.setattr(health, "_MAX_WATCHERS", 2)
    monkeypatch.setattr("rbmlm_server.server._FLUSH_SECONDS", 600)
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
    entered, leave, score = threading.Event(), threading.Event(), Engine.score_encoded
    monkeypatch.setattr(
        Engine, "score_encoded", lambda *a: (entered.set(), leave.wait(), score(*a))[2]
    )
    with Server(model_path, LOOPBACK, max_calls=1) as s, plain_channel(s.address) as channel:
        stub = ScoringServiceStub(channel)
        first = stub.Score.future(pb.ScoreRequest(lines=b"a man\n" * 1000))
        wait_until(entered.is_set)
        second = stub.Score.future(SMALL).exception()
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
        leave.set()
        assert is_busy(second)
        assert "limit of 1 calls" in second.details()
        assert reply.status == reply.SERVING
        assert len(first.result().scores) == 1000
        assert_answers(channel)


def test_unread_replies_use_up_only_the_bulk_of_the_budget(model_path):
    request = pb.GetHiddenFeaturesRequest(lines=b"a man\n" * 5000).SerializeToString()  # 800 kB
    with (
        Server(model_path, LOOPBACK, memory_budget=32, metrics_listen=LOOPBACK) as server,
        plain_channel(server.address) as reading,
    ):
        with plain_channel(server.address, {"grpc.http2.bdp_probe": 0}) as not_reading:
            ask = not_reading.unary_stream(f"/{SERVICE_NAME}/GetHiddenFeatures")
            calls = [ask(request) for _ in range(40)]
            refused = ("rbmlm_calls_total", "RESOURCE_EXHAUSTED", "GetHiddenFeatures")
            answered = ("rbmlm_calls_total", "OK", "GetHiddenFeatures")
            wait_until(lambda: sum(metrics_of(server).get(k, 0) for k in (refused, answered)) == 40)
            assert metrics_of(server)[refused] > 20
            assert 0 < metrics_of(server)["rbmlm_claimed_bytes",] <= 28 << 20
            assert_answers(reading)
            assert len(calls) == 40
        wait_until(lambda: not metrics_of(server)["rbmlm_claimed_bytes",])
        assert reading.unary_unary(f"/{SERVICE_NAME}/GetHiddenFeatures")(request)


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
    """The peak in a flood depends on how threads are scheduled. The soak benchmark measures it."""
    needs(Path("/proc/self/status").exists(), "/proc")
    budget, size = 64, 7 << 20
    lines = pb.ScoreRequest(lines=(b"a " * 512 + b"\n") * (size // 1025)).SerializeToString()

    def peak():
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10

    def send(job):
        with plain_channel(process.address) as channel:
            return channel.unary_unary(job[0]).future(job[1], metadata=job[2]).code()

    jobs = [(SCORE, lines, TOKEN), (SCORE, lines, None), (PATHS[3], lines, None)] * 4
    with serving(model_path, "--token-file", token_file, "--memory-budget", budget) as process:
        assert send((SCORE, SMALL.SerializeToString(), TOKEN)) == Status.OK
        Path(f"/proc/{process.pid}/clear_refs").write_text("5")  # resets the peak
        before = peak()
        assert send(jobs[0]) == Status.OK
        assert send((SCORE, lines * 40, TOKEN)) == Status.RESOURCE_EXHAUSTED
        assert peak() - before < budget + 100
        with ThreadPoolExecutor(len(jobs)) as pool:
            codes = list(pool.map(send, jobs))
        assert set(codes[::3]) <= {Status.OK, Status.RESOURCE_EXHAUSTED}
        assert set(codes[1::3]) == {Status.UNAUTHENTICATED}


def test_of_too_many_uploads_that_stop_half_way_the_oldest_are_ended(model_path, monkeypatch):
    monkeypatch.setattr(rpc, "MAX_WAITING_CALLS", 2)
    with Server(model_path, LOOPBACK, idle_timeout=0) as server, contextlib.ExitStack() as held:
        calls, request = [], pb.ScoreRequest(lines=b"a" * (1 << 20)).SerializeToString()
        for _ in range(5):
            relay = held.enter_context(Relay(server.address, upload_limit=1 << 19))
            channel = held.enter_context(plain_channel(relay.address))
            calls.append(channel.unary_unary(SCORE).future(request))
        wait_until(lambda: sum(call.done() for call in calls) == 3)
        assert all(is_busy(call) for call in calls if call.done())
        assert "man" in held.enter_context(Client(server.address))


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


def test_a_list_over_the_limit_is_refused(stub):
    request = pb.ScoreRequest(sentences=[""] * (MAX_BATCH_ITEMS + 1))
    assert "sentences are over the limit" in stub.Score.future(request).details()
