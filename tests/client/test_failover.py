"""How both Python clients choose among servers, over real sockets."""

import asyncio
import contextlib
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import trustme
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

import rbmlm
from rbmlm_client import AsyncClient, Client, Connection, ServerError, pool
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_proto.v1 import scoring_pb2_grpc
from support import serving, silent_address, wait_until

Status = grpc.StatusCode
NAME = "servers.test"


class CountingHealth(health.HealthServicer):
    checks = 0

    def Check(self, request, context):
        self.checks += 1
        return super().Check(request, context)


class Scripted(scoring_pb2_grpc.ScoringServiceServicer):
    """A server that refuses as told and then scores 1."""

    def __init__(self, listen, refusals, model_hash, credentials):
        self.refusals, self.model_hash, self.calls = list(refusals), model_hash, []
        self.before_answering = lambda: None
        self.health = CountingHealth()
        self.server = grpc.server(
            ThreadPoolExecutor(8), options=[("grpc.max_receive_message_length", -1)]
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
        return pb.ScoreResponse(model_hash=self.model_hash, scores=[1], word_counts=[1])


@pytest.fixture(autouse=True)
def _frequent_and_patient_checks(monkeypatch):
    """Check health often, but never take a server on a busy machine for a frozen one."""
    monkeypatch.setattr(pool, "_PATIENCE_SECONDS", 15)
    monkeypatch.setattr(pool, "_CHECKS_PER_PATIENCE", 300)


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
def resolver(monkeypatch):
    """The list of NAME's addresses. No other name resolves."""
    ips, real = [], socket.getaddrinfo

    def look_up(host, *arguments, **options):
        if host != NAME or not ips:
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return [entry for ip in ips for entry in real(ip, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return ips


def behind_one_name(scripted, resolver, **second):
    first = scripted()
    resolver += ["127.0.0.1", "127.0.0.2"]
    return f"{NAME}:{first.port}", first, scripted(listen=f"127.0.0.2:{first.port}", **second)


def use_until(score, condition):
    wait_until(lambda: score("a") and condition())


@pytest.mark.quick
@pytest.mark.parametrize("pushback", [1, None], ids=["with pushback", "released"])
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
    monkeypatch.setattr("rbmlm_client.attempts._FIRST_RETRY_SECONDS", 0.001)
    server = scripted(*[(code, None, "connect to all")] * 5)
    score = connect(server.address, retries=2)
    with pytest.raises(ServerError):
        score("a")
    assert len(server.calls) == 3
    assert score("a") == 1


def test_a_pinned_call_finds_its_model_behind_one_name_with_no_retry(connect, scripted, resolver):
    address, old, new = behind_one_name(scripted, resolver, model_hash="new")
    use_until(connect(address, model_hash="new", retries=0), lambda: len(old.calls) > 3)
    old.calls, new.calls = [], []
    with pytest.raises(ServerError, match="another model"):
        connect(address, model_hash="neither")("a")
    assert len(old.calls) == len(new.calls) == 1


def test_a_stopping_server_behind_one_name_is_left_until_it_is_the_last(
    connect, scripted, resolver
):
    address, stopping, other = behind_one_name(scripted, resolver)
    score = connect(address)
    use_until(score, lambda: stopping.calls and other.calls)
    stopping.health.set("", health_pb2.HealthCheckResponse.NOT_SERVING)
    use_until(score, lambda: len(other.calls) > 5 and other.calls[-5] > stopping.calls[-1])
    with Client(address) as client:
        assert client.is_serving()
    other.server.stop(0).wait()
    assert score("a") == 1
    with Client(address) as client:
        assert not client.is_serving()


def test_servers_that_come_and_go_behind_a_name(connect, scripted, resolver, monkeypatch):
    monkeypatch.setattr(pool, "_LOOK_UP_SECONDS", 0)
    address, first, second = behind_one_name(scripted, resolver)
    resolver[:] = ["127.0.0.1"]
    score = connect(address)
    assert score("a") == 1
    assert not second.calls
    resolver[:] = ["127.0.0.2"]
    use_until(score, lambda: second.calls)
    resolver.clear()  # the resolver fails, and the last answer stands
    before, look_up, failed = len(first.calls), socket.getaddrinfo, []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *a, **k: failed.append(a) or look_up(*a, **k))
    use_until(score, lambda: len(failed) > 2)
    assert len(first.calls) == before


def test_a_failure_has_the_name_looked_up_again(connect, scripted, resolver, monkeypatch):
    monkeypatch.setattr(pool, "_LOOK_UP_SECONDS", 3600)
    monkeypatch.setattr(pool, "_LOOK_UP_SECONDS_AFTER_FAILURE", 0)
    address, first, second = behind_one_name(scripted, resolver)
    resolver[:] = ["127.0.0.1"]
    score = connect(address)
    score("a")
    resolver[:] = ["127.0.0.2"]
    first.server.stop(0).wait()

    def is_answered():
        with contextlib.suppress(ServerError):  # the look-up may outlast the retries of one call
            return score("a") == 1

    wait_until(is_answered)
    assert second.calls


def test_a_name_that_does_not_resolve(connect, scripted, resolver):
    with pytest.raises(ServerError, match="does not resolve"):
        connect(f"{NAME}:1", retries=0)("a")
    assert connect(f"{NAME}:1,{scripted().address}", retries=0)("a") == 1


def test_a_slow_resolver_does_not_block_the_event_loop(scripted, resolver, monkeypatch):
    address, *_ = behind_one_name(scripted, resolver)
    look_up, loop_ran = socket.getaddrinfo, threading.Event()
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *a, **k: look_up(*a, **k) if loop_ran.wait(50) else []
    )

    async def use():
        async with AsyncClient(address, retries=0) as client:
            asyncio.get_running_loop().call_later(0.05, loop_ran.set)
            return await client.score("a")

    assert asyncio.run(use()) == 1


def test_the_certificate_is_checked_against_the_name(connect, scripted, resolver, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    issued = authority.issue_cert(NAME)
    pair = issued.private_key_pem.bytes(), issued.cert_chain_pems[0].bytes()
    server = scripted(credentials=grpc.ssl_server_credentials([pair]))
    resolver.append("127.0.0.1")
    assert connect(f"{NAME}:{server.port}", tls_ca=tmp_path / "ca")("a") == 1
    with pytest.raises(ServerError, match="cannot reach"):
        connect(server.address, tls_ca=tmp_path / "ca", retries=0)("a")


@pytest.fixture(scope="module")
def process(model_path):
    with serving(model_path) as running:
        yield running


@pytest.mark.parametrize("size", [1, 12 << 20], ids=["small", "over the socket's buffer"])
def test_a_frozen_server_is_left_until_it_thaws(connect, scripted, process, size, monkeypatch):
    def check(peer, patience):
        real_check(peer, 0.3 if peer.address == process.address else patience)

    other, real_check = scripted(), pool.Peer.check
    monkeypatch.setattr(pool.Peer, "check", check)
    score = connect(f"{process.address},{other.address}")
    wait_until(lambda: score("a") != 1 and score("a") == 1)  # so the real one is next
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)  # its threads run on for a moment after the signal
    try:
        assert [score("a" * size), *map(score, "a" * 20)] == [1] * 21
    finally:
        process.send_signal(signal.SIGCONT)
    wait_until(lambda: score("a") != 1)


def test_a_server_that_never_answers_is_never_chosen(connect, scripted):
    with socket.create_server(("127.0.0.1", 0)) as mute, silent_address() as dead:
        score = connect(f"127.0.0.1:{mute.getsockname()[1]},{dead},{scripted().address}", retries=0)
        assert [score("a") for _ in range(6)] == [1] * 6


def test_a_long_call_is_not_moved(connect, scripted):
    servers = scripted(), scripted()
    for each in servers:
        each.before_answering = lambda own=each.health: wait_until(lambda: own.checks > 8)
    assert connect(",".join(each.address for each in servers))("a") == 1
    assert sum(len(each.calls) for each in servers) == 1


def test_closing_ends_calls_and_the_watching_thread(scripted):
    slow, before = scripted(), set(threading.enumerate())
    slow.before_answering = (closed := threading.Event()).wait
    with silent_address() as dead, ThreadPoolExecutor(1) as thread, contextlib.ExitStack() as held:
        held.callback(closed.set)
        with Client(f"{slow.address},{dead}") as client:
            call = thread.submit(client.score, "a")
            wait_until(lambda: slow.calls)
        with pytest.raises(ValueError, match="closed"):
            call.result()
    wait_until(lambda: not any("_watch" in t.name for t in set(threading.enumerate()) - before))


def test_a_connection_still_opens_a_plain_channel(server, scorer):
    channel, keywords = Connection(f"{server.address},{server.address}").open(grpc)
    with channel:
        stub = scoring_pb2_grpc.ScoringServiceStub(channel)
        assert stub.Score(pb.ScoreRequest(lines=b"a"), **keywords).scores == [scorer.score("a")]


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
