"""Sources and ensembles over a real socket."""

import asyncio

import grpc
import numpy as np
import pytest

import rbmlm
from rbmlm_client import AsyncClient, Client
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_proto.v1.scoring_pb2_grpc import ScoringServiceStub
from rbmlm_server import Server
from support import toy_pairs

SENTENCES, SOURCES, ALIGNMENTS = (side * 400 for side in toy_pairs(30, seed=2))


@pytest.fixture(scope="module")
def server(ensemble):
    with Server({"toys": ensemble, "one": ensemble / "source.rbm"}, "127.0.0.1:0") as running:
        yield running


@pytest.fixture(scope="module")
def local(ensemble):
    return rbmlm.load(ensemble / "source.rbm")


def test_an_ensembles_members_have_names(client, server, ensemble):
    members = client.members()
    assert {name: each.info for name, each in members.items()} == {
        name: each.info for name, each in rbmlm.load_ensemble(ensemble).items()
    }
    assert client.info == members["default"].info
    assert members["source"].connection.model == "toys.source"
    assert members["source"].members() == {}


@pytest.mark.parametrize("alignments", [None, ALIGNMENTS], ids=["own", "given"])
def test_both_clients_give_the_local_scores(server, local, alignments):
    given = {"sources": SOURCES, "alignments": alignments}

    async def asynchronous():
        async with AsyncClient(server.address, model="one") as client:
            return await client.score_batch(SENTENCES, **given), await client.score("a", source="A")

    expected = local.score_batch(SENTENCES, **given)
    with Client(server.address, model="one") as client:
        assert client.score_batch(SENTENCES, **given) == expected
        assert client.score_batch([], sources=[]) == local.score_batch([], sources=[]) == []
        assert client.full_scores("a man", source="A NAM") == local.full_scores(
            "a man", source="A NAM"
        )
    assert asyncio.run(asynchronous()) == (expected, local.score("a", source="A"))


def test_one_large_request_is_sliced_with_its_sources(channel, local):
    request = pb.ScoreRequest(
        model={"name": "one"},
        sentences=SENTENCES,
        sources=SOURCES[:30],
        source_numbers=np.arange(len(SENTENCES)) % 30,
    )
    scores = ScoringServiceStub(channel).Score(request).scores
    assert list(scores) == local.score_batch(SENTENCES, sources=SOURCES)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "needs their source sentences"),
        ({"sources": ["A"]}, "2 sentences and 1 sources"),
        ({"sources": ["A"], "source_numbers": [0, 1]}, "holds 1, but there are 1 sources"),
        ({"sources": ["A", "A"], "alignments": ["", "0-1"]}, "sentence 2: the link 0-1 is out"),
    ],
)
def test_mistakes_are_invalid_arguments(stub, fields, cause):
    with pytest.raises(grpc.RpcError, match=cause) as failure:
        stub.Score(pb.ScoreRequest(model={"name": "one"}, sentences=["a", "a"], **fields))
    assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_client_that_would_ignore_the_source_gets_no_rows(stub):
    with pytest.raises(grpc.RpcError, match="must read version 6 of the rows"):
        list(stub.GetRows(pb.GetRowsRequest(model={"name": "one"}, rows_version=2)))
