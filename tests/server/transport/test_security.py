"""TLS, mutual TLS and tokens, with the Python and the C++ client."""

import queue
import shutil
import signal
import subprocess
from types import SimpleNamespace

import grpc
import pytest
import trustme

import rbmlm
from rbmlm_client import Client, ServerError
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_proto.v1.scoring_pb2_grpc import ScoringServiceStub
from rbmlm_server import Server
from rbmlm_server.transport import listening
from server.peers import plain_channel
from support import run, serving


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, ours, theirs = tmp_path_factory.mktemp("tls"), trustme.CA(), trustme.CA()
    contents = {
        "ca": ours.cert_pem.bytes(),
        "other_ca": theirs.cert_pem.bytes(),
        "token": b"s3cret\r\n",
        "other_token": b"guess",
    }
    for name, authority in (("server", ours), ("client", ours), ("other", theirs)):
        issued = authority.issue_cert("127.0.0.1", "localhost")
        contents |= {
            f"{name}_cert": issued.cert_chain_pems[0].bytes(),
            f"{name}_key": issued.private_key_pem.bytes(),
        }
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return SimpleNamespace(**{name: folder / name for name in contents})


@pytest.fixture(scope="module")
def guarded(model_path, files):
    tls = [
        "--tls-cert",
        files.server_cert,
        "--tls-key",
        files.server_key,
        "--tls-client-ca",
        files.ca,
    ]
    with serving(model_path, *tls, "--token-file", files.token) as process:
        yield process.address


@pytest.fixture(scope="module")
def with_token(model_path, files):
    with (
        Server(model_path, "127.0.0.1:0", token_file=files.token) as server,
        plain_channel(server.address) as channel,
    ):
        yield ScoringServiceStub(channel)


RIGHT = {"tls_ca": "ca", "tls_cert": "client_cert", "tls_key": "client_key", "token_file": "token"}
WRONG = {
    "no TLS": {"token_file": "token"},
    "another authority": RIGHT | {"tls_ca": "other_ca"},
    "no certificate": {"tls_ca": "ca", "token_file": "token"},
    "another authority's certificate": RIGHT | {"tls_cert": "other_cert", "tls_key": "other_key"},
    "no token": {key: value for key, value in RIGHT.items() if key != "token_file"},
    "another token": RIGHT | {"token_file": "other_token"},
}


def paths(files, names):
    return {option: getattr(files, name) for option, name in names.items()}


def test_the_right_credentials_score(guarded, files, scorer):
    flags = [
        "--tls-ca",
        files.ca,
        "--tls-client-cert",
        files.client_cert,
        "--tls-client-key",
        files.client_key,
    ]
    result = run("score", "--server", guarded, *flags, "--token-file", files.token, input=b"a\n")
    assert float(result.stdout) == pytest.approx(scorer.score("a"), abs=1e-6)


@pytest.mark.parametrize("case", WRONG)
def test_wrong_credentials_are_refused(guarded, files, case):
    with (
        Client(guarded, retries=0, **paths(files, WRONG[case])) as client,
        pytest.raises(
            ServerError, match="token is missing or wrong" if "token" in case else "cannot reach"
        ),
    ):
        client.score("a")


@pytest.mark.parametrize("case", ["right", *WRONG])
def test_the_cpp_client(cpp_query, guarded, files, scorer, case):
    keys = [
        f"{key.replace('_', '-')}={path}"
        for key, path in paths(files, WRONG.get(case, RIGHT)).items()
    ]
    result = subprocess.run(
        [cpp_query, f"address={guarded}", "wait=0", *keys], input=b"a\n", capture_output=True
    )
    assert result.returncode == (case != "right"), result.stderr
    if case == "right":
        assert float(result.stdout.split()[0]) == pytest.approx(scorer.score("a"), abs=1e-3)


@pytest.mark.quick
def test_tls_alone(model_path, files):
    with (
        Server(
            model_path, "127.0.0.1:0", tls_cert=files.server_cert, tls_key=files.server_key
        ) as server,
        Client(server.address, tls_ca=files.ca) as client,
    ):
        assert "man" in client


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ({"tls_cert": "server_cert"}, "give both"),
        ({"tls_cert": "server_cert", "tls_key": "client_key"}, "its unencrypted key"),
        ({"tls_client_ca": "token"}, "no PEM certificate"),
        ({"token_file": "ca"}, "one word"),
    ],
)
def test_bad_files_are_named_before_listening(model_path, files, names, cause):
    with pytest.raises(rbmlm.InputError, match=cause):
        Server(model_path, "127.0.0.1:0", **paths(files, names))


@pytest.mark.parametrize("option", ["token_file", "tls_cert", "tls_key", "tls_client_ca"])
def test_an_empty_value_does_not_turn_a_guard_off(cli, model_path, monkeypatch, option):
    flag, command = (
        f"--{option.replace('_', '-')}",
        ["serve", model_path, "--listen", "127.0.0.1:0"],
    )
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("rbmlm_server.server.reserve", None)  # a server that starts fails at once
    assert f"{flag} (or " in cli(*command, flag, "", status=1).err
    monkeypatch.setenv(f"RBMLM_{option.upper()}", "")
    assert f"RBMLM_{option.upper()}) is empty" in cli(*command, status=1).err


def test_sighup_rotates_the_certificate_the_authority_and_the_token(model_path, files, tmp_path):
    def install(**names):
        for name, source in names.items():
            shutil.copy(getattr(files, source), tmp_path / name)

    def passes(names):
        with Client(process.address, retries=0, **paths(files, names)) as client:
            try:
                return "man" in client
            except ServerError:
                return False

    def reload(expected):
        process.send_signal(signal.SIGHUP)
        assert any(expected in line for line in process.stderr)

    renewed = {"tls_ca": "other_ca", "tls_cert": "other_cert", "tls_key": "other_key"}
    renewed["token_file"] = "other_token"
    install(cert="server_cert", key="server_key", ca="ca", token="token")
    flags = {"tls-cert": "cert", "tls-key": "key", "tls-client-ca": "ca", "token-file": "token"}
    with serving(model_path, *(f"--{f}={tmp_path / name}" for f, name in flags.items())) as process:
        install(cert="other_cert", ca="other_ca", token="other_token")
        reload(b"keeping the old certificates")  # the key is not yet the certificate's
        assert (passes(RIGHT), passes(renewed)) == (True, False)
        install(key="other_key")
        reload(b"read the certificates and tokens again")
        assert (passes(RIGHT), passes(renewed)) == (False, True)
        assert not passes(renewed | {"token_file": "token"})
        assert not passes(renewed | {"tls_cert": "client_cert", "tls_key": "client_key"})


def test_two_tokens_overlap_and_a_withdrawn_one_ends_its_stream(model_path, tmp_path):
    (path := tmp_path / "tokens").write_bytes(b"new\r\n\r\nold\r\n")
    requests = queue.SimpleQueue()
    with (
        Server(model_path, "127.0.0.1:0", token_file=path) as server,
        Client(server.address, token_file=path) as client,
        plain_channel(server.address) as channel,
    ):
        old = [("authorization", "Bearer old")]
        stream = ScoringServiceStub(channel).ScoreStream(iter(requests.get, None), metadata=old)
        requests.put(pb.ScoreStreamRequest(batch={"lines": b"a"}))
        assert next(stream).batch.scores == [client.score("a")]
        path.write_text("new")
        server.reload()
        requests.put(pb.ScoreStreamRequest())
        assert stream.code() == grpc.StatusCode.UNAUTHENTICATED
        requests.put(None)
        assert "man" in client


def test_which_addresses_are_local():
    addresses = ["127.0.0.1:1", "localhost:1", "[::1]:1", "unix:s", "0.0.0.0:1", "[::]:1", "0:1"]
    assert list(map(listening.is_local, addresses)) == [True] * 4 + [False] * 3


@pytest.mark.parametrize("option", ["listen", "http_listen"])
@pytest.mark.parametrize("names", [{}, {"tls_cert": "server_cert", "tls_key": "server_key"}])
def test_an_open_server_beyond_loopback_does_not_start(model_path, files, option, names):
    addresses = {"listen": "127.0.0.1:0", option: "0.0.0.0:0"}
    with pytest.raises(rbmlm.InputError, match=r"0\.0\.0\.0:0 is beyond loopback.*--no-auth"):
        Server(model_path, **addresses, **paths(files, names))


@pytest.fixture
def exposed(monkeypatch):
    """Loopback counts as any other network, so that no test has to listen on one."""
    monkeypatch.setattr("rbmlm_server.server.is_local", lambda _: False)


def test_a_token_or_a_client_authority_allows_it(exposed, model_path, files, caplog):
    mutual = {"tls_cert": "server_cert", "tls_key": "server_key", "tls_client_ca": "ca"}
    Server(model_path, "127.0.0.1:0", **paths(files, mutual)).stop()
    assert "beyond loopback" not in caplog.text
    with (
        Server(model_path, "127.0.0.1:0", token_file=files.token, no_auth=True) as server,
        Client(server.address) as client,
        pytest.raises(ServerError, match="token is missing"),  # no_auth turns no guard off
    ):
        client.vocabulary()
    assert "the token and all text travel in the clear" in caplog.text


@pytest.mark.parametrize(
    ("flags", "variable", "starts"),
    [([], "", False), ([], "0", False), ([], "1", True), (["--no-auth"], "", True)],
)
def test_no_auth_allows_it(exposed, cli, tmp_path, monkeypatch, flags, variable, starts):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("RBMLM_NO_AUTH", variable)
    error = cli("serve", tmp_path / "missing", "--listen", "127.0.0.1:0", *flags, status=1).err
    assert ("--no-auth" not in error, "missing" in error) == (starts, starts)


@pytest.mark.parametrize(
    ("header", "code"),
    [
        ("bearer s3cret", "OK"),
        ("BEARER  s3cret", "OK"),
        ("Bearer S3CRET", "UNAUTHENTICATED"),
        ("Basic s3cret", "UNAUTHENTICATED"),
        ("s3cret", "UNAUTHENTICATED"),
    ],
)
def test_the_scheme_has_any_case_and_the_token_only_its_own(with_token, header, code):
    call = with_token.Score.future(pb.ScoreRequest(), metadata=[("authorization", header)])
    assert call.code().name == code
