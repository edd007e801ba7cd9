"""The shortcuts for long lists, against protobuf's own conversion."""

import json
import math

import pytest
from google.protobuf import json_format

from rbmlm import InputError
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server.transport.as_json import reply_as_json, request_from_json

SCORE = pb.DESCRIPTOR.services_by_name["ScoringService"].methods_by_name["Score"]


@pytest.mark.parametrize("size", [1, 200, 5000])
@pytest.mark.parametrize("last", [0.5, -math.inf, math.nan])
def test_a_reply_is_as_protobuf_writes_it(size, last):
    scores = [-number / 7 for number in range(size)] + [last]
    reply = pb.ScoreResponse(model_hash="h", scores=scores, word_counts=range(size))
    expected = json_format.MessageToDict(reply, preserving_proto_field_name=True)
    written = json.loads(reply_as_json(reply, 1 << 20))
    assert {name: value for name, value in written.items() if value} == expected


def test_a_request_is_as_protobuf_reads_it():
    fields = {
        "sentences": ["a", "", "café"],
        "sources": [],
        "omitBos": True,
        "model": {"name": "m"},
    }
    expected = json_format.ParseDict(fields, pb.ScoreRequest())
    assert request_from_json(SCORE, json.dumps(fields).encode(), []) == expected


@pytest.mark.parametrize(
    "fields",
    [{"sentences": ["a", 1]}, {"sentences": "a"}, {"sentences": ["\ud800"]}, {"texts": ["a"]}],
)
def test_a_wrong_list_is_refused(fields):
    with pytest.raises(InputError):
        request_from_json(SCORE, json.dumps(fields).encode(), [])
