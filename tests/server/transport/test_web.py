"""Scoring as JSON, over a real socket."""

import contextlib
import http.client
import importlib.util
import json
import socket
import ssl

import pytest
import trustme

import rbmlm
from rbmlm_proto.addresses import split_address
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server import Server
from server.peers import ask, metrics_of, skip_time
from support import likelihood_model, needs, random_model, saved, wait_until, word_log_probabilities

LOOPBACK = "127.0.0.1:0"


@pytest.fixture(scope="module")
def web(model_path, tmp_path_factory):
    (token := tmp_path_factory.mktemp("web") / "token").write_text("s3cret")
    limits = {"memory_budget": 32, "idle_timeout": 3600, "metrics_listen": LOOPBACK}
    with Server(model_path, LOOPBACK, http_listen=LOOPBACK, token_file=token, **limits) as server:
        yield server


@pytest.mark.quick
def test_scores_are_the_scorers_and_count_in_the_metrics(web, scorer):
    sentences = ["a café", "", "the zebra"] * 20_000
    counter = "rbmlm_calls_total", "OK", "Score"
    before = metrics_of(web).get(counter, 0)
    status, reply = ask(web, {"sentences": sentences, "want_counts": True})
    assert (status, reply["model_hash"]) == (200, scorer.info.hash)
    assert reply["scores"] == scorer.score_batch(sentences)
    assert reply["unknown_counts"][:3] == [0, 0, 1]
    assert ask(web, {"sentences": []})[1]["scores"] == []
    assert ask(web, None, "/v1/info")[1]["order"] == 3
    assert ask(web, None, "/health", {}) == (200, {"status": "SERVING"})
    wait_until(lambda: metrics_of(web).get(counter, 0) >= before + 2)


@pytest.mark.quick
@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"a man", 400, "not JSON"),
        (b'{"sentences": ["\xff"]}', 400, "UTF-8"),
        (b'{"sentences": ["\\ud800"]}', 400, "surrogate"),
        (b'{"\\ud800": 1}', 400, "surrogate"),
        (b'{"model": {"\\udfff": 1}}', 400, "surrogate"),
        (b'{"model": {"name": "\\ud800"}}', 400, "surrogate"),
        (b'{"sentences": ["a"], "sentences": ["b"]}', 400, "'sentences' twice"),
        (b'{"source_numbers": [1e999]}', 400, "source_numbers"),
        ({"lines": "日本 語"}, 400, "base64"),
        ({"wordIds": {"ids": "3, 4"}}, 400, "base64"),
        (b'["a man"]', 400, "JSON object"),
        (b"[" * 100_000, 400, "not JSON"),
        ({"sentences": "a man"}, 400, "sentences"),
        ({"text": ["a man"]}, 400, "text"),
        ({"model": 3}, 400, "model"),
        ({"model": {"name": "other"}}, 404, "no model is named"),
        ({"model": {"hash": "0"}}, 412, "pinned"),
        ({"sentences": ["a" * (5 << 20)]}, 413, "4 MiB"),
        (b"[" + b"[]," * 500_000, 413, "items"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_requests_get_a_status_and_the_cause(web, body, status, cause):
    answer = ask(web, body)
    assert answer[0] == status
    assert cause in answer[1]["error"]


@pytest.mark.quick
def test_the_url_chooses_the_model(model_path, scorer, tmp_path):
    other = rbmlm.load(saved(random_model(), tmp_path / "m"))
    models, body = {"toy": model_path, "other": other.path}, {"sentences": ["a cat"]}
    with Server(models, LOOPBACK, http_listen=LOOPBACK) as server:
        for query, model in (("", scorer), ("?model=other", other), ("?model=toy", scorer)):
            assert ask(server, body, f"/v1/score{query}")[1]["scores"] == [model.score("a cat")]
            assert ask(server, None, f"/v1/info{query}")[1]["model_hash"] == model.info.hash


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/v1/score?model=other", {}, 404, "no model is named 'other'"),
        ("/v1/score?model=%FF", {}, 404, "no model is named"),
        ("/v1/info?model_hash=0", None, 412, "pinned"),
        ("/v1/score?model=toy", {"model": {"name": "other"}}, 400, "two different"),
        ("/v1/score?model=other&model=toy", {}, 400, "two different"),
        ("/v1/score?omit_bos=true", {}, 400, "'omit_bos'"),
        ("/v1/scores", {}, 404, "/v1/score, "),
        ("/", None, 404, "no such route"),
        ("/v1/score", None, 405, "only POST"),
        ("/health", {}, 405, "only GET"),
    ],
)
def test_bad_urls_get_a_status_and_the_cause(web, path, body, status, cause):
    answer = ask(web, body, path)
    assert answer[0] == status
    assert cause in answer[1]["error"]


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        (b"no colon\r\n\r\n", 400),
        (b"Expect: much\r\n\r\n", 417),
        (b"Authorization: Bearer s3cret\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        (b"Authorization: Bearer \xff\r\n\r\n", 401),
    ],
)
def test_malformed_http_gets_json_too(web, rest, status):
    with socket.create_connection(split_address(web.http_address)) as caller:
        caller.sendall(b"POST /v1/score HTTP/1.1\r\nHost: x\r\n" + rest)
        with http.client.HTTPResponse(caller) as response:
            response.begin()
            assert (response.status, json.load(response).keys()) == (status, {"error", "code"})


def test_a_lower_case_bearer_and_base64_lines(web, scorer):
    reply = ask(web, {"lines": "YSBtYW4="}, headers={"authorization": "bearer s3cret"})[1]
    assert reply["scores"] == [scorer.score("a man")]


def test_silent_callers_are_refused_or_ended(web):
    head = b"POST /v1/score HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n"
    starts = [b"", head, head + b"\r\n", head + b"Authorization: Bearer s3cret\r\n\r\n{"]
    with contextlib.ExitStack() as held:
        address = split_address(web.http_address)
        callers = [held.enter_context(socket.create_connection(address)) for _ in starts]
        for caller, start in zip(callers, starts, strict=True):
            caller.sendall(start)
        assert callers.pop(2).recv(12).endswith(b"401")
        wait_until(lambda: metrics_of(web)["rbmlm_claimed_bytes",] == 2)  # for the body's "{"
        skip_time(web, 3600)
        assert [caller.recv(12)[-3:] for caller in callers] == [b"", b"", b"408"]
    assert not metrics_of(web)["rbmlm_claimed_bytes",]


def test_mutual_tls_follows_a_reload(model_path, tmp_path):
    def install(authority):
        issued = authority.issue_cert("127.0.0.1")
        issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "identity")
        authority.cert_pem.write_to_path(tmp_path / "ca")

    def passes(trusted, issuer):
        trusted.configure_trust(context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        if issuer:
            issuer.issue_cert("client.example").configure_cert(context)
        with contextlib.suppress(OSError):
            return ask(server, {}, tls=context)[0] == 200
        return False

    install(old := trustme.CA())
    files = dict.fromkeys(("tls_cert", "tls_key"), tmp_path / "identity")
    files["tls_client_ca"] = tmp_path / "ca"
    with Server(model_path, LOOPBACK, http_listen=LOOPBACK, **files) as server:
        assert (passes(old, old), passes(old, None)) == (True, False)
        install(new := trustme.CA())
        server.reload()
        pairs = [(new, new), (old, old), (new, old), (new, None)]
        assert [passes(*pair) for pair in pairs] == [True, False, False, False]


def test_the_decoder_calls_take_plain_strings(stub, scorer):
    phrases = {"texts": ["a man", "rides"]}
    first = stub.Extend(pb.ExtendRequest(phrases=phrases, lookahead=True)).scores[0]
    request = pb.ExtendRequest(prefixes=["", "a man"], phrases=phrases, lookahead=True)
    again, second = stub.Extend(request).scores
    end = stub.EndSentence(pb.EndSentenceRequest(prefixes=["a man rides"], lookahead=True)).scores
    assert first == again
    assert first + second + end[0] == pytest.approx(scorer.score("a man rides"), abs=1e-4)
    estimates = stub.EstimatePhrases(pb.EstimatePhrasesRequest(phrases=phrases)).scores
    assert estimates == scorer.decoder().estimate(phrases["texts"])


@pytest.fixture(scope="module")
def two_models(model_path, documents):
    with Server(
        {"toy": model_path, "lm": documents.model}, LOOPBACK, http_listen=LOOPBACK
    ) as server:
        yield server


@pytest.mark.quick
def test_perplexities_and_the_list_of_models(two_models, documents):
    body = {"model": "lm", "texts": [" \n", *documents.texts], "want_words": True}
    empty, *scored = ask(two_models, body, "/v1/perplexity")[1]["documents"]
    assert ("perplexity" not in empty, empty["words"]) == (True, [])
    assert [each["perplexity"] for each in scored] == pytest.approx(documents.perplexities, 1e-4)
    assert [each["bits"] for each in scored] == pytest.approx(documents.bits, 1e-4)
    lines = list(filter(None, documents.texts[2].split("\n")))
    terms = [term for line in lines for term in word_log_probabilities(likelihood_model(), line)]
    assert scored[2]["word_log_probabilities"] == pytest.approx(terms, abs=1e-4)
    assert scored[2]["words"] == " </s> ".join([*lines, ""]).split()
    assert ask(two_models, {"model": "lm"}, "/v1/perplexity")[1]["documents"] == []
    status, refusal = ask(two_models, {"texts": ["a"]}, "/v1/perplexity")
    assert (status, "--objective likelihood" in refusal["error"]) == (400, True)
    listed = ask(two_models, None, "/v1/models")[1]["models"]
    assert [(x["name"], x["formula"]) for x in listed] == [
        ("toy", "free-energy"),
        ("lm", "forward"),
    ]
    assert ask(two_models, None, "/v1/models?model=lm")[0] == 400


def test_the_openapi_description_is_valid_and_fits_the_replies(two_models):
    needs(importlib.util.find_spec("openapi_spec_validator"), "openapi-spec-validator")
    import jsonschema
    import openapi_spec_validator

    description = ask(two_models, None, "/openapi.json")[1]
    openapi_spec_validator.validate(description)

    def check(value, part):
        schema = part["content"]["application/json"]["schema"]
        jsonschema.validate(value, {**schema, "components": description["components"]})

    for path, body in {
        "/v1/perplexity": {"model": "lm", "texts": ["a b"], "want_words": True},
        "/v1/score": {"model": {"name": "lm"}, "sentences": ["a b"], "want_ngrams": True},
        "/v1/models": None,
        "/v1/info": None,
    }.items():
        operation = description["paths"][path]["post" if body else "get"]
        status, reply = ask(two_models, body, path)
        check(reply, operation["responses"][str(status)])
        if body:
            check(body, operation["requestBody"])
    with pytest.raises(jsonschema.ValidationError):
        check({"texts": "a"}, description["paths"]["/v1/perplexity"]["post"]["requestBody"])


def test_many_short_documents(documents):
    with Server(documents.model, LOOPBACK, http_listen=LOOPBACK, memory_budget=32) as server:
        texts = [*documents.texts * 100, "a cat " * 9000]
        status, reply = ask(server, {"texts": texts, "want_words": True}, "/v1/perplexity")
        *short, long = reply["documents"]
        assert [each["perplexity"] for each in short] == pytest.approx(
            documents.perplexities * 100, 1e-4
        )
        assert (long.keys(), long["words"]) == (short[0].keys(), [*texts[-1].split(), "</s>"])
        for count in (30_000, 400_000):  # the first is found too large only as it is written
            status, reply = ask(server, {"texts": ["a"] * count}, "/v1/perplexity")
            assert (status, "limit of 4 MiB" in reply["error"]) == (413, True)
