"""The server's message about text that is prepared unlike the model's."""

import logging

import pytest

from rbmlm_client import Client
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_proto.v1.scoring_pb2_grpc import ScoringServiceStub
from rbmlm_server import Server
from server.peers import ask, plain_channel
from support import saved, source_model, toy_sentences, wait_until

LOOPBACK = "127.0.0.1:0"
GOOD = toy_sentences(300, seed=1)
ATTACHED = [f"{sentence.removesuffix(' .')}." for sentence in GOOD]


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("way", ["batch", "stream", "http"])
def test_attached_punctuation_is_logged_once_and_with_no_text(model_path, caplog, way):
    with (
        Server(model_path, LOOPBACK, http_listen=LOOPBACK) as server,
        plain_channel(server.address) as channel,
    ):
        stub = ScoringServiceStub(channel)
        for _ in range(3):
            if way == "http":
                assert ask(server, {"sentences": ATTACHED})[0] == 200
            elif way == "stream":
                list(stub.ScoreStream(iter([pb.ScoreStreamRequest(batch={"sentences": ATTACHED})])))
            else:
                stub.Score(pb.ScoreRequest(sentences=ATTACHED))
    (message,) = warnings_in(caplog)
    assert "words sent to toy are unknown" in message
    assert "punctuation" in message
    assert not any(word in message for word in ("horse", "woman", "rides", "rare"))


def test_good_text_is_not_and_does_not_hide_a_later_caller(model_path, caplog, monkeypatch):
    monkeypatch.setattr("rbmlm_server.handlers.text_watch._PERIOD_SECONDS", 0)
    with Server(model_path, LOOPBACK) as server, Client(server.address) as client:
        client.score_lines("\n".join(GOOD * 100).encode())
    assert not warnings_in(caplog)
    with Server(model_path, LOOPBACK) as server, plain_channel(server.address) as channel:
        score = ScoringServiceStub(channel).Score
        score(pb.ScoreRequest(sentences=GOOD * 1000))
        wait_until(lambda: score(pb.ScoreRequest(sentences=ATTACHED[:40])) and warnings_in(caplog))


def test_a_trickle_of_calls_adds_up(model_path, caplog, monkeypatch):
    monkeypatch.setattr("rbmlm_server.handlers.text_watch._PERIOD_SECONDS", 0)
    with Server(model_path, LOOPBACK) as server, plain_channel(server.address) as channel:
        for sentence in ATTACHED[:40]:
            ScoringServiceStub(channel).Score(pb.ScoreRequest(sentences=[sentence]))
    assert len(warnings_in(caplog)) == 1


def test_sources_in_another_language(tmp_path, caplog):
    with (
        Server(saved(source_model(), tmp_path / "m"), LOOPBACK) as server,
        plain_channel(server.address) as channel,
    ):
        request = pb.ScoreRequest(sentences=["a"] * 3, sources=["one two " * 100] * 3)
        ScoringServiceStub(channel).Score(request)
    (message,) = warnings_in(caplog)
    assert "100.0% of the source words sent to m are unknown" in message
