"""Malformed requests, model files and n-best lists get errors: never a crash, a hang or a trace."""

import contextlib
import io
import json

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rbmlm
from rbmlm.storage.model_file import MODEL_FILE
from rbmlm_cli.main import build_parser, main
from rbmlm_proto.limits import SERVICE_NAME
from rbmlm_proto.v1 import scoring_pb2 as pb
from support import random_model, saved, serving

EXAMPLES = settings().max_examples
fuzzing = settings(max_examples=EXAMPLES * 3, suppress_health_check=list(HealthCheck))
METHODS = list(pb.DESCRIPTOR.services_by_name["ScoringService"].methods)
ALLOWED = {"INVALID_ARGUMENT", "RESOURCE_EXHAUSTED", "NOT_FOUND", "FAILED_PRECONDITION"}

numbers = st.integers(0, 4) | st.sampled_from([14, 15, 16, 2**31 - 1, 2**31, 2**32 - 1])
packed = st.lists(numbers, max_size=9).map(lambda values: np.array(values, "<u4").tobytes())
text = st.lists(st.sampled_from([*"ab |\n\r\0\t\u0301", "<s>", "</s>", "cat", "é"])).map("".join)


def messages(descriptor):
    def values(field):
        if field.type == Field.TYPE_MESSAGE:
            return messages(field.message_type)
        one = {
            Field.TYPE_BYTES: packed | text.map(str.encode) | st.binary(max_size=9),
            Field.TYPE_STRING: text,
            Field.TYPE_BOOL: st.booleans(),
        }.get(field.type, numbers)
        return st.lists(one, max_size=3) if field.default_value == [] else one

    fields = {field.name: values(field) for field in descriptor.fields if field.name != "model"}
    return st.fixed_dictionaries({}, optional=fields)


@st.composite
def mutated(draw, original, pieces):
    content = draw(original)
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(content)))
        content = content[:at] + draw(pieces) + content[at + draw(st.integers(0, 4)) :]
    return content


@pytest.fixture(scope="module")
def raw_channel(tmp_path_factory):
    path = saved(random_model(tags=["X"]), tmp_path_factory.mktemp("fuzz") / "m")
    with (
        serving(path) as process,
        grpc.insecure_channel(process.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        yield channel
        assert process.poll() is None


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
@settings(fuzzing, max_examples=EXAMPLES * 2)
@given(data=st.data())
def test_requests(raw_channel, method, data):
    kind = getattr(pb, method.input_type.name)
    valid = messages(method.input_type).map(lambda fields: kind(**fields).SerializeToString())
    request = data.draw(valid | mutated(valid, st.binary(max_size=4)))
    call = raw_channel.stream_stream(f"/{SERVICE_NAME}/{method.name}")(iter([request]))
    with contextlib.suppress(grpc.RpcError):
        list(call)
    assert call.code().name in {"OK", *ALLOWED}, call.details()


@pytest.mark.parametrize(("word", "tag"), [(15, 0), (0, 4), (2**31 - 1, 0), (0, 2**32 - 1)])
def test_ids_out_of_range_are_refused_by_every_call_that_takes_them(raw_channel, word, tag):
    token, fine = np.array([word, tag], "<u4").tobytes(), bytes(8)
    ids = {"word_ids": {"ids": token, "lengths": b"\1\0\0\0"}}
    for method, fields in [
        ("Score", ids),
        ("ScoreNgrams", {"ids": fine * 2 + token}),
        ("EstimatePhrases", {"phrases": ids}),
        ("Extend", {"states": fine * 2, "phrases": ids}),
        ("Extend", {"states": fine + token, "phrases": {"lines": b"a"}}),
        ("EndSentence", {"states": token + fine}),
    ]:
        request = getattr(pb, f"{method}Request")(**fields).SerializeToString()
        with pytest.raises(grpc.RpcError, match="out of range"):
            raw_channel.unary_unary(f"/{SERVICE_NAME}/{method}")(request)


def status_of(*arguments):
    """Any exception that the command line does not turn into a message fails the test."""
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
        return main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return saved(random_model(classes=4, embedding=2), tmp_path_factory.mktemp("fuzz") / "m")


@fuzzing
@given(data=st.data())
def test_altered_model_files(sample, data):
    content = data.draw(mutated(st.just(sample.read_bytes()), st.binary(max_size=4)))
    (path := sample.with_name("altered")).write_bytes(content)
    assert status_of("fill", path, "a ___") == (content != sample.read_bytes())


odd_values = st.sampled_from([None, True, -1, 0, 1, 2, 9, 2**70, 1.5, "", "x", [], [0], [[]], {}])


@fuzzing
@given(data=st.data())
def test_model_files_that_lie_under_a_valid_hash(sample, data):
    description, tensors = MODEL_FILE.read(sample)
    del description["hash"]
    if data.draw(st.booleans()):
        place = data.draw(
            st.sampled_from([description, description["text"], description["sub_blocks"][1]])
        )
        place[data.draw(st.sampled_from(sorted(place)))] = data.draw(odd_values)
    else:
        name = data.draw(st.sampled_from(sorted(tensors)))
        tensor = tensors[name].copy()
        extreme = (
            np.finfo(tensor.dtype).max if tensor.dtype.kind == "f" else np.iinfo(tensor.dtype).max
        )
        choices = [
            tensor[:-1],
            tensor[:0],
            tensor[None],
            tensor[::-1],
            tensor.astype(np.float16),
            tensor * 0,
            tensor * 0 + extreme,
        ]
        tensors[name] = data.draw(st.sampled_from(choices))
    MODEL_FILE.write(
        path := sample.with_name("lying"), json.loads(json.dumps(description)), tensors
    )
    assert status_of("info", path) in (0, 1)
    with contextlib.suppress(rbmlm.RbmlmError):
        assert np.isfinite(rbmlm.load(path).score("a cat é zebra"))


LISTS = [
    b"0 ||| a cat ||| LM0= -1 -2 s_x= 1 ||| -3\n0 ||| b |0-1| ||| LM0= -2 -1 ||| -4\n"
    b"1 |||  ||| LM0= 0 1 ||| 0 ||| 0-0\n",
    b"0 ||| a ||| lm=-1 tm=2\n1 ||| b ||| lm=-2\n",
    b"0||| a ||| -1 2 ||| 1\n1||| b ||| d: 3 1 ||| 2\n",
    b"S-0\tx\nH-0\t-0.5\ta cat\nP-0\t-1 0\nH-1\t-0.7\tb\n",
    b"utt-1 a cat\nutt-2 a\nother-1\n",
    b'{"id": 0, "hypotheses": ["a cat", ""], "scores": [-1, -2], "features": {"F": [1, 2]}}\n'
    b'{"sentence_id": 2, "translation": "b", "translations": ["b"], "scores": [[1]]}\n',
    b"a cat\t-1\nb\t-2\n",
    b"0 ||| a cat\n1 ||| b\n",
]
PIECES = [
    b"",
    b"|||",
    b" ",
    b"\n",
    b"\t",
    b"=",
    b":",
    b"%",
    b"-",
    b"nan",
    b"1e999",
    b"1e308",
    b"9" * 30,
    b"999999999",
    b"\xff",
    b"\0",
    "²".encode(),
    b"RBMLM0=",
]


@pytest.fixture
def one_parser(monkeypatch):
    """Building the parser takes longer than a command on a tiny list."""
    parser = build_parser()
    monkeypatch.setattr("rbmlm_cli.main.build_parser", lambda: parser)


@pytest.mark.usefixtures("one_parser")
@fuzzing
@given(mutated(st.sampled_from(LISTS), st.sampled_from(PIECES)))
def test_nbest_lists(sample, content):
    nbest, references, weights = (sample.with_name(name) for name in ("nbest", "ref", "weights"))
    nbest.write_bytes(content)
    references.write_text("a cat\nb\n")
    weights.write_text("[weight]\nLM0= 1 1\n")
    assert status_of("nbest", "add", nbest, "--model", sample) in (0, 1)
    assert status_of(
        "nbest", "tune", nbest, "--ref", references, "-o", weights, "--restarts", 1, "--threads", 1
    ) in (0, 1)
    assert status_of("nbest", "rerank", nbest, "--weights", weights) in (0, 1)
