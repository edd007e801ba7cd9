"""How both Python clients choose among servers, over real sockets."""

import asyncio
import contextlib
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
import trustme
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

import rbmlm
from benchmarks.common.name_server import NAME, name_server
from rbmlm_client import AsyncClient, Client, ServerError, channels
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_proto.v1 import scoring_pb2_grpc
from support import serving, silent_address, wait_until

Status = grpc.StatusCode
PINGS = [("grpc.http2.min_ping_interval_without_data_ms", 500)]  # as a real server allows


class Scripted(scoring_pb2_grpc.ScoringServiceServicer):
    """A server that refuses as told and then scores 1."""

    def __init__(self, listen, refusals, model_hash, credentials):
        self.refusals, self.model_hash, self.calls = list(refusals), model_hash, []
        self.before_answering = lambda: None
        self.health = health.HealthServicer()
        self.server = grpc.server(
            ThreadPoolExecutor(8), options=[("grpc.max_receive_message_length", -1), *PINGS]
        )
        scoring_pb2_grpc.add_ScoringServiceServicer_to_server(self, self.server)
        health_pb2_grpc.add_HealthServicer_to_server(self.health, self.server)
        self.port = (
            self.server.add_secure_port(listen, credentials)
            if credentials
            else self.server.add_insecure_port(listen)
        )
        self.address = f"{listen.rpartition(':')[0]}:{self.port}"
        self.server.start()

    def Score(self, request, context):
        self.calls.append(time.monotonic())
        self.before_answering()
        if request.model.hash not in ("", self.model_hash):
            context.abort(Status.FAILED_PRECONDITION, "another model")
        if self.refusals:
            code, pushback, *message = self.refusals.pop(0)
            if pushback is not None:
                context.set_trailing_metadata([("grpc-retry-pushback-ms", str(pushback))])
            context.abort(code, "".join(message) or "no")
        return pb.ScoreResponse(
            model_hash=self.model_hash, scores=[1], word_counts=[1], unknown_counts=[0]
        )


@pytest.fixture
def scripted():
    servers = []

    def start(*refusals, listen="127.0.0.1:0", model_hash="old", credentials=None):
        servers.append(Scripted(listen, refusals, model_hash, credentials))
        return servers[-1]

    yield start
    for each in servers:
        each.server.stop(0).wait()


@pytest.fixture(params=["blocking", "asyncio"])
def connect(request):
    """Return the `score` of a new client of either kind, as a plain function."""
    with contextlib.ExitStack() as held:

        def blocking(address, **options):
            return held.enter_context(Client(address, **options)).score

        def awaited(address, **options):
            runner, client = held.enter_context(asyncio.Runner()), AsyncClient(address, **options)
            held.callback(lambda: runner.run(client.close()))
            return lambda text: runner.run(client.score(text))

        yield blocking if request.param == "blocking" else awaited


@pytest.fixture
def dns():
    """A name, whose addresses are those in the list."""
    with name_server(ips := []) as name:
        yield SimpleNamespace(name=name, ips=ips)


def behind_one_name(scripted, dns, **second):
    first = scripted()
    dns.ips += ["127.0.0.1", "127.0.0.2"]
    return f"{dns.name}:{first.port}", first, scripted(listen=f"127.0.0.2:{first.port}", **second)


def is_answered(score):
    """On a busy machine, connecting may outlast the retries of one call."""
    with contextlib.suppress(ServerError):
        return score("a") == 1


def use_until(score, condition):
    wait_until(lambda: score("a") and condition())


@pytest.mark.quick
@pytest.mark.parametrize("pushback", [1, None], ids=["with pushback", "without"])
def test_a_busy_server_is_waited_for_beyond_the_retries(connect, scripted, pushback):
    server = scripted(*[(Status.RESOURCE_EXHAUSTED, pushback)] * 6)
    assert connect(server.address, retries=1)("a") == 1
    assert len(server.calls) == 7


@pytest.mark.quick
def test_the_pushback_is_kept_to(connect, scripted):
    server = scripted((Status.RESOURCE_EXHAUSTED, 200))
    assert connect(server.address)("a") == 1
    assert server.calls[1] - server.calls[0] > 0.15


def test_a_busy_servers_call_goes_to_another(connect, scripted):
    busy, free = scripted(*[(Status.RESOURCE_EXHAUSTED, 100_000)] * 1000), scripted()
    use_until(connect(f"{busy.address},{free.address}", retries=0), lambda: len(busy.calls) > 2)


def test_busy_for_all_of_the_timeout_is_no_fault_of_the_input(connect, scripted):
    server = scripted(*[(Status.RESOURCE_EXHAUSTED, 600, "over the limit")] * 9)
    with pytest.raises(ServerError):
        connect(server.address, timeout=0.4)("a")


@pytest.mark.quick
def test_a_limit_is_not_retried_whatever_its_wording(connect, scripted):
    refusal = Status.RESOURCE_EXHAUSTED, -1, "calls in flight"
    servers = scripted(refusal), scripted(refusal)
    with pytest.raises(rbmlm.LimitError):
        connect(",".join(each.address for each in servers))("a")
    assert sum(len(each.calls) for each in servers) == 1


def test_grpcs_own_refusal_of_a_size_is_a_limit(client):
    with pytest.raises(rbmlm.LimitError, match="64 MiB"):
        client.predict("a" * (65 << 20))


@pytest.mark.parametrize("code", [Status.UNAVAILABLE, Status.CANCELLED, Status.DEADLINE_EXCEEDED])
def test_a_call_that_the_server_ends_is_retried_so_often(connect, scripted, monkeypatch, code):
    monkeypatch.setattr("rbmlm_client.channels._FIRST_RETRY_SECONDS", 0.001)
    server = scripted(*[(code, None, "connect to all")] * 5)
    score = connect(server.address, retries=2)
    with pytest.raises(ServerError):
        score("a")
    assert len(server.calls) == 3
    assert score("a") == 1


def test_a_pinned_call_finds_its_model_behind_one_name(connect, scripted, dns):
    address, old, _ = behind_one_name(scripted, dns, model_hash="new")
    score = connect(address, model_hash="new", retries=0)
    wait_until(lambda: is_answered(score))
    before = len(old.calls)
    use_until(score, lambda: len(old.calls) > before + 3)
    with pytest.raises(ServerError, match="another model"):
        connect(address, model_hash="neither")("a")


def test_a_server_that_stops_behind_a_name_is_left(connect, scripted, dns):
    address, stopping, other = behind_one_name(scripted, dns)
    score = connect(address)
    use_until(score, lambda: stopping.calls and other.calls)
    stopping.server.stop(0).wait()
    assert [score("a") for _ in range(6)] == [1] * 6


@pytest.mark.quick
def test_a_lost_connection_has_the_name_looked_up_again(connect, scripted, dns):
    address, first, second = behind_one_name(scripted, dns)
    dns.ips[:] = ["127.0.0.1"]
    score = connect(address)
    assert score("a") == 1
    assert not second.calls
    dns.ips[:] = ["127.0.0.2"]
    first.server.stop(0).wait()
    wait_until(lambda: is_answered(score))
    assert second.calls


def test_any_serving_server_of_a_list_counts(scripted):
    stopping = scripted()
    stopping.health.set("", health_pb2.HealthCheckResponse.NOT_SERVING)
    with silent_address() as dead:
        for last, expected in ((dead, False), (scripted().address, True)):
            with Client(f"{dead},{stopping.address},{last}") as client:
                assert client.is_serving() is expected


def test_a_name_that_does_not_resolve(connect, scripted, dns):
    with pytest.raises(ServerError, match=f"cannot reach .*{NAME}"):
        connect(f"{dns.name}:1", retries=0)("a")
    score = connect(f"{dns.name}:1,{scripted().address}", retries=0)
    assert [score("a"), score("a")] == [1, 1]


def test_the_certificate_is_checked_against_the_name(connect, scripted, dns, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    issued = authority.issue_cert(NAME)
    pair = issued.private_key_pem.bytes(), issued.cert_chain_pems[0].bytes()
    server = scripted(credentials=grpc.ssl_server_credentials([pair]))
    dns.ips.append("127.0.0.1")
    assert connect(f"{dns.name}:{server.port}", tls_ca=tmp_path / "ca")("a") == 1
    with pytest.raises(ServerError, match="cannot reach"):
        connect(server.address, tls_ca=tmp_path / "ca", retries=0)("a")


@pytest.fixture(scope="module")
def process(model_path):
    with serving(model_path) as running:
        yield running


@pytest.fixture
def frequent_pings(monkeypatch):
    monkeypatch.setattr(channels, "_PING_SECONDS", 1)


@pytest.mark.parametrize("size", [1, 12 << 20], ids=["small", "over the socket's buffer"])
def test_a_frozen_server_is_left_until_it_thaws(scripted, process, size, frequent_pings):
    with Client(f"{process.address},{scripted().address}", timeout=300) as client:
        score = client.score
        wait_until(lambda: score("a") != 1 and score("a") == 1)  # so the real one is next
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)  # its threads run on for a moment after the signal
        try:
            assert [score("a" * size), *map(score, "a" * 20)] == [1] * 21
        finally:
            process.send_signal(signal.SIGCONT)
        wait_until(lambda: score("a") != 1)


def test_a_server_that_never_answers_is_passed_over(scripted, frequent_pings):
    with socket.create_server(("127.0.0.1", 0)) as mute, silent_address() as dead:
        addresses = f"127.0.0.1:{mute.getsockname()[1]},{dead},{scripted().address}"
        with Client(addresses) as client:
            assert [client.score("a") for _ in range(6)] == [1] * 6


def test_a_call_that_outlasts_pings_is_not_moved(scripted, frequent_pings):
    """A busy machine can make a server miss a ping. A faulty client fails every time."""
    servers = scripted(), scripted()
    for each in servers:
        each.before_answering = lambda: time.sleep(2.5)

    def is_sent_once():
        before = sum(len(each.calls) for each in servers)
        with Client(",".join(each.address for each in servers)) as client:
            return is_answered(client.score) and sum(len(s.calls) for s in servers) == before + 1

    wait_until(is_sent_once)


def test_closing_ends_calls(scripted):
    slow = scripted()
    slow.before_answering = (closed := threading.Event()).wait
    with silent_address() as dead, ThreadPoolExecutor(1) as thread, contextlib.ExitStack() as held:
        held.callback(closed.set)
        with Client(f"{slow.address},{dead}") as client:
            call = thread.submit(client.score, "a")
            wait_until(lambda: slow.calls)
        with pytest.raises(ValueError, match="closed"):
            call.result()


@pytest.mark.parametrize("kind", [Client, AsyncClient])
@pytest.mark.parametrize("option", ["tls", "tls_ca", "tls_cert", "tls_key", "token_file"])
def test_an_empty_argument_turns_no_guard_off(kind, option):
    with silent_address() as address, pytest.raises(rbmlm.InputError, match=f"{option} is empty"):
        kind(address, **{option: ""})


@pytest.mark.parametrize(
    "flag", ["tls", "tls-ca", "tls-client-cert", "tls-client-key", "token-file"]
)
def test_an_empty_flag_or_variable_turns_no_guard_off(cli, server, monkeypatch, flag):
    command, variable = ["health", "--server", server.address], f"RBMLM_{flag}"
    if flag != "tls":
        assert f"--{flag} is empty" in cli(*command, f"--{flag}", "", status=1).err
    monkeypatch.setenv(variable := variable.upper().replace("-", "_"), "")
    assert f"{variable} is empty" in cli(*command, status=1).err
