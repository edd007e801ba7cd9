import os
import pickle
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

import rbmlm
from rbmlm.workers import map_in_order
from rbmlm_client import Client, ServerError
from rbmlm_proto.limits import MAX_BATCH_ITEMS, MAX_MESSAGE_BYTES, SERVICE_NAME
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server import Server
from support import (
    WORDS,
    ngram_scores,
    random_model,
    run,
    saved,
    serving,
    silent_address,
    toy_sentences,
    write_lines,
)

Status = grpc.StatusCode


def packed(*numbers):
    return np.array(numbers, "<u4").tobytes()


def test_free_energies_over_the_wire_equal_the_formula(tmp_path):
    model = random_model(5, 32, 50)
    line = " ".join(np.random.default_rng(0).choice(WORDS, 100_000))
    with (
        Server(saved(model, tmp_path / "m"), "127.0.0.1:0") as server,
        Client(server.address) as client,
    ):
        actual = [ngram.score for ngram in client.full_scores(line)]
    np.testing.assert_allclose(actual, ngram_scores(model, line), rtol=0, atol=1e-4)


@pytest.mark.quick
def test_every_form_of_a_batch_gives_the_same_reply(stub, scorer):
    man = scorer.vocabulary().index("man")
    forms = [
        {"sentences": ["man zebra\n", "", "man"]},
        {"lines": b"man zebra\n\nman"},
        {"word_ids": pb.WordIds(ids=packed(man, 0, man), lengths=packed(2, 0, 1))},
    ]
    replies = [stub.Score(pb.ScoreRequest(want_ngrams=True, **form)) for form in forms]
    assert replies[0] == replies[1] == replies[2]
    reply = replies[0]
    assert reply.model_hash == scorer.info.hash
    assert reply.scores == scorer.score_batch(["man zebra", "", "man"])
    assert (reply.word_counts, reply.unknown_counts, reply.unknown_flags) == (
        [2, 0, 1],
        [1, 0, 0],
        b"\0\1\0",
    )
    assert -sum(reply.ngram_free_energies[:4]) == pytest.approx(reply.scores[0], abs=1e-5)
    assert not stub.Score(pb.ScoreRequest()).scores


@pytest.mark.parametrize("line", ["a man", "a man\n", "\n", " ", "<s> café zebra </s>\r\n", "a\0b"])
@pytest.mark.parametrize(("omit_bos", "omit_eos"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_one_sentence_gets_what_it_would_in_a_batch(stub, line, omit_bos, omit_eos):
    flags = {"omit_bos": omit_bos, "omit_eos": omit_eos, "want_counts": True}
    alone, second = (
        stub.Score(pb.ScoreRequest(lines=text.encode(), **flags)) for text in (line, f"a\n{line}")
    )
    for field in ("scores", "word_counts", "unknown_counts"):
        assert getattr(alone, field)[:] == getattr(second, field)[1:]


def test_a_stream_answers_each_batch_in_order(stub, scorer):
    sentences = toy_sentences(20)
    requests = (
        pb.ScoreStreamRequest(batch=pb.ScoreRequest(sentences=[text])) for text in sentences
    )
    assert [reply.batch.scores[0] for reply in stub.ScoreStream(requests)] == scorer.score_batch(
        sentences
    )


def test_ngrams_by_id(stub, scorer):
    assert stub.ScoreNgrams(
        pb.ScoreNgramsRequest(ids=packed(1, 0, 2))
    ).scores == scorer.score_ngrams(["<s> zebra </s>"])


BAD_REQUESTS = {
    "sentence 2: is not valid UTF-8": (Status.INVALID_ARGUMENT, lambda: {"lines": b"a\n\xff"}),
    "sentence 1: is not valid UTF-8": (Status.INVALID_ARGUMENT, lambda: {"lines": b"\xff"}),
    "only one": (Status.INVALID_ARGUMENT, lambda: {"lines": b"a", "sentences": ["a"]}),
    "id 999 is out of range": (
        Status.INVALID_ARGUMENT,
        lambda: {"word_ids": {"ids": packed(999), "lengths": packed(1)}},
    ),
    "ids are out of range": (
        Status.INVALID_ARGUMENT,
        lambda: {"word_ids": {"ids": packed(2**32 - 1), "lengths": packed(1)}},
    ),
    "call for 2 ids": (
        Status.INVALID_ARGUMENT,
        lambda: {"word_ids": {"ids": packed(3), "lengths": packed(2)}},
    ),
    "multiple of 4": (Status.INVALID_ARGUMENT, lambda: {"word_ids": {"ids": b"abc"}}),
    "limit of 1,000,000": (
        Status.RESOURCE_EXHAUSTED,
        lambda: {"lines": b"\n" * (MAX_BATCH_ITEMS + 1)},
    ),
    "limit of 16 MiB": (Status.RESOURCE_EXHAUSTED, lambda: {"lines": b"a" * (17 << 20)}),
    "larger than max": (
        Status.RESOURCE_EXHAUSTED,
        lambda: {"lines": b"a" * (MAX_MESSAGE_BYTES + 1)},
    ),
    "the reply would be": (
        Status.RESOURCE_EXHAUSTED,
        lambda: {"lines": b"a " * 7_900_000, "want_ngrams": True},
    ),
    "no model is named": (Status.NOT_FOUND, lambda: {"model": {"name": "other"}}),
    "pinned": (Status.FAILED_PRECONDITION, lambda: {"model": {"hash": "0" * 64}}),
}


@pytest.mark.parametrize("cause", BAD_REQUESTS)
def test_bad_requests_get_a_status_and_the_cause(stub, cause):
    code, fields = BAD_REQUESTS[cause]
    with pytest.raises(grpc.RpcError) as caught:
        stub.Score(pb.ScoreRequest(**fields()))
    assert caught.value.code() == code
    assert cause in caught.value.details()


@pytest.mark.quick
def test_health_and_reflection(channel):
    for name in ("", SERVICE_NAME):
        reply = health_pb2_grpc.HealthStub(channel).Check(
            health_pb2.HealthCheckRequest(service=name)
        )
        assert reply.status == reply.SERVING
    database = ProtoReflectionDescriptorDatabase(channel)
    assert SERVICE_NAME in database.get_services()
    assert database.FindFileContainingSymbol(SERVICE_NAME).package == "rbmlm.v1"


@pytest.mark.quick
def test_the_client_is_a_scorer_like_any_other(client, scorer):
    sentence = "the zebra sees a café"
    assert client.info == scorer.info
    assert client.vocabulary() == scorer.vocabulary()
    assert client.score(sentence, eos=False) == scorer.score(sentence, eos=False)
    assert client.full_scores(sentence, bos=False) == scorer.full_scores(sentence, bos=False)
    assert client.score_ngrams(["<s> a man"]) == scorer.score_ngrams(["<s> a man"])
    assert ("man" in client, "zebra" in client) == (True, False)
    assert client.score_batch([]) == []
    with pickle.loads(pickle.dumps(client)) as again:
        assert again.score(sentence) == scorer.score(sentence)


def test_the_client_splits_any_amount_of_input_and_keeps_order(client, scorer):
    sentences = toy_sentences(30_000) + [""] * (MAX_BATCH_ITEMS + 1)
    text = "\n".join([*sentences, ""]).encode()
    expected = scorer.score_lines(text, details=True)
    encoded = scorer.engine.encode_lines(text)
    assert client.score_batch(sentences[:40_000]) == expected.totals[:40_000].tolist()
    np.testing.assert_equal(client.score_lines(text, details=True), expected)
    np.testing.assert_equal(client.score_ids(encoded.ids, encoded.lengths, details=True), expected)


def test_calls_overlap_but_reading_ahead_is_bounded():
    together, read = threading.Barrier(3, timeout=300), []

    def call(item):
        together.wait()
        return item

    results = map_in_order(
        ThreadPoolExecutor(3), call, (read.append(item) or item for item in range(30)), 3
    )
    assert next(results) == 0
    assert len(read) <= 4
    assert list(results) == list(range(1, 30))


def test_names_and_pins(server, scorer):
    with Client(server.address, model="toy", model_hash=scorer.info.hash) as client:
        assert client.score("a") == scorer.score("a")
    with (
        Client(server.address, model_hash="f" * 64) as client,
        pytest.raises(ServerError, match="pinned"),
    ):
        client.score("a")


def test_nobody_listening():
    with silent_address() as address:
        result = run("score", "--server", address, input=b"a\n")
    assert result.returncode == 1
    assert result.stderr.decode().startswith(f"rbmlm: error: nobody is listening at {address}")


def test_a_server_that_never_answers_hits_the_deadline():
    with (
        socket.create_server(("127.0.0.1", 0)) as mute,
        Client(f"127.0.0.1:{mute.getsockname()[1]}", timeout=0.3) as client,
        pytest.raises(ServerError, match=r"did not answer within 0\.3 s"),
    ):
        client.score("a")


def test_a_call_is_retried_while_the_server_starts(model_path, scorer, tmp_path, monkeypatch):
    address, servers = f"unix:{tmp_path}/s", []

    def pause(seconds):
        """The server starts during the client's first pause, however long that takes."""
        if not servers:
            servers.append(Server(model_path, address))
        time.sleep(seconds)

    monkeypatch.setattr(
        "rbmlm_client.client.time", SimpleNamespace(**vars(time) | {"sleep": pause})
    )
    with Client(address, timeout=600) as client:
        assert client.score("a") == scorer.score("a")
    servers[0].stop()


def test_one_dead_address_of_two_is_passed_over(server, scorer):
    with silent_address() as dead, Client(f"{dead},{server.address}") as client:
        assert [client.score("a") for _ in range(4)] == [scorer.score("a")] * 4


def test_an_address_that_is_held_is_refused(model_path, server, tmp_path):
    with Server(model_path, f"unix:{tmp_path}/s") as first:
        for address in (
            first.address,
            server.address,
            server.address.replace("127.0.0.1", "localhost"),
        ):
            with pytest.raises(rbmlm.RbmlmError, match="another server holds it"):
                Server(model_path, address)
        with Client(first.address) as client:
            assert "man" in client


def test_the_commands_end_to_end_despite_a_proxy(cli, model_path, tmp_path):
    text = write_lines(tmp_path / "t", toy_sentences(30_000, seed=1))
    with serving(model_path) as process, silent_address() as proxy:
        environment = os.environ | {"http_proxy": f"http://{proxy}", "no_proxy": ""}
        result = run("score", "--server", process.address, text, env=environment)
        process.terminate()
        assert process.wait() == 0
    assert result.stdout.decode() == cli("score", model_path, text).out
