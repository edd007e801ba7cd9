"""The C++ client among servers that are frozen, slow, busy, gone or on another model."""

import contextlib
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import trustme

from benchmarks.common.name_server import NAME, name_server
from rbmlm_proto.limits import SERVICE_NAME
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server import Server
from support import random_model, saved, wait_until

Status = grpc.StatusCode
MOCK_SCORE = 42.0
# Prints its port, and freezes on its first call.
FREEZING = f"""
import concurrent.futures, grpc, signal
freeze = grpc.unary_unary_rpc_method_handler(lambda *_: signal.raise_signal(signal.SIGSTOP))
handler = grpc.method_handlers_generic_handler("{SERVICE_NAME}", dict(Score=freeze))
server = grpc.server(concurrent.futures.ThreadPoolExecutor(), [handler])
print(server.add_insecure_port("127.0.0.1:0"), flush=True)
server.start()
server.wait_for_termination()
"""


@pytest.fixture
def ask(cpp_query):
    """Return the score of "a man", or the error."""

    def run(*keys, text="a man", **options):
        result = subprocess.run(
            [cpp_query, *keys], input=text, capture_output=True, text=True, **options
        )
        if result.returncode:
            assert result.returncode == 1
            return result.stderr
        return pytest.approx(float(result.stdout.split()[0]), abs=1e-3)

    return run


@contextlib.contextmanager
def mock(*behaviours):
    """A server with gRPC's defaults. Calls meet the behaviours in turn, and then get a score."""
    left = list(behaviours)

    def score(_, context):
        if left:
            left.pop(0)(context)
        return pb.ScoreResponse(scores=[MOCK_SCORE]).SerializeToString()

    methods = {"Score": grpc.unary_unary_rpc_method_handler(score)}
    with ThreadPoolExecutor(2) as pool:
        server = grpc.server(pool, [grpc.method_handlers_generic_handler(SERVICE_NAME, methods)])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.stop(0).wait()


def refuse(code, *trailers):
    def behaviour(context):
        context.set_trailing_metadata(trailers)
        context.abort(code, "calls in flight" if trailers else "no")

    return behaviour


def hang(context):
    ended = threading.Event()
    if context.add_callback(ended.set):
        ended.wait()


BUSY = refuse(Status.RESOURCE_EXHAUSTED)
WRONG_HASH = refuse(Status.FAILED_PRECONDITION)


def test_the_next_address_is_tried(ask, server, scorer):
    def score_after(behaviour, *keys):
        with mock(*[behaviour] * 5) as first:  # as many as gRPC's attempts
            return ask(f"address={first},{server.address}", "remote=1", "wait=0", *keys)

    for behaviour in (BUSY, WRONG_HASH, refuse(Status.UNAVAILABLE)):
        assert score_after(behaviour) == scorer.score("a man")
    # On a busy machine the second server can miss so short a time-out too.
    wait_until(lambda: score_after(hang, "timeout=1") == scorer.score("a man"))


def test_a_busy_server_is_waited_for(ask):
    with mock(BUSY, refuse(Status.RESOURCE_EXHAUSTED, ("grpc-retry-pushback-ms", "5"))) as address:
        assert ask(f"address={address}", "remote=1") == MOCK_SCORE


def test_what_no_retry_helps(ask, server):
    limit = refuse(Status.RESOURCE_EXHAUSTED, ("grpc-retry-pushback-ms", "-1"))
    for behaviour in (limit, refuse(Status.UNAUTHENTICATED), refuse(Status.INVALID_ARGUMENT)):
        with mock(behaviour) as first:
            assert first in ask(f"address={first},{server.address}", "remote=1")
    with mock(*[WRONG_HASH] * 5) as first, mock(*[WRONG_HASH] * 5) as second:
        assert f"{first}: no; {second}: no" in ask(f"address={first},{second}", "remote=1")


def test_a_server_that_never_greets_is_given_up(ask):
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        address = f"127.0.0.1:{frozen.getsockname()[1]}"
        # At the time-out, the message would be another.
        wait_until(lambda: "cannot reach" in ask(f"address={address}", "wait=0", "timeout=4"))


def test_pings_tell_a_frozen_server_from_a_slow_one(ask):
    """A busy machine can make either miss a ping or the time-out. A faulty client always fails."""
    keys = "remote=1", "wait=0", "timeout=4"

    def waits_for_a_slow_one():
        with mock(lambda _: time.sleep(2.5)) as slow:
            return ask(f"address={slow}", *keys) == MOCK_SCORE

    def gives_up_a_frozen_one():
        with subprocess.Popen([sys.executable, "-c", FREEZING], stdout=subprocess.PIPE) as frozen:
            try:
                port = int(frozen.stdout.readline())
                return "cannot reach" in ask(f"address=127.0.0.1:{port}", *keys)
            finally:
                frozen.kill()

    with ThreadPoolExecutor() as pool:
        list(pool.map(wait_until, [waits_for_a_slow_one, gives_up_a_frozen_one]))


def test_each_address_of_a_name_is_tried_under_that_name(ask, model_path, scorer, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")

    def pod(model, address, name):
        pem = tmp_path / name
        authority.issue_cert(name).private_key_and_cert_chain_pem.write_to_path(pem)
        return Server(model, address, tls_cert=pem, tls_key=pem)

    with (
        name_server(["127.0.0.1", "127.0.0.2"]) as name,
        pod(saved(random_model(), tmp_path / "m"), "127.0.0.1:0", NAME) as outdated,
    ):
        port = outdated.address.split(":")[1]
        keys = f"address={name}:{port}", f"tls-ca={tmp_path}/ca", "wait=0"
        keys += (f"model-hash={scorer.info.hash}",)
        with pod(model_path, f"127.0.0.2:{port}", NAME):
            wait_until(lambda: ask(*keys) == scorer.score("a man"))  # a handshake may be slow
        with pod(model_path, f"127.0.0.2:{port}", "127.0.0.2"):
            assert "not the pinned" in ask(*keys)


def test_a_blank_token_and_an_oversized_call(ask, server, tmp_path):
    (tmp_path / "token").write_text(" \n")
    assert "holds no token" in ask(f"address={server.address}", f"token-file={tmp_path}/token")
    text = ("a" * (1 << 20) + "\n") * 64
    assert "at most 64 MiB" in ask(f"address={server.address}", "remote=1", text=text)


@pytest.mark.parametrize("key", ["tls-ca", "tls-cert", "tls-key", "token-file", "model-hash"])
def test_an_empty_value_turns_no_check_off(ask, server, key):
    assert f"{key}= is empty" in ask(f"address={server.address}", f"{key}=")
