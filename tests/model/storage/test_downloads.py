"""Models at URLs: what is sent, and that a token goes nowhere else."""

import base64
import contextlib
import http.server
import pickle
import re
import threading
import time
import urllib.request
from types import SimpleNamespace

import pytest

import rbmlm
from rbmlm.storage import downloads
from rbmlm.urls import without_secrets
from rbmlm_adapters import kenlm
from support import likelihood_model, saved, serving, write_lines

SECRET = "s3cret"
QUERY = f"?sig={SECRET}%2Fa%3D/b.c&x=1,2+3"


@pytest.fixture
def host(documents, tmp_path, monkeypatch):
    """A server that has the model under any name with `lm` in it, and notes each request."""
    monkeypatch.setenv("RBMLM_CACHE_DIR", str(tmp_path / "cache"))
    state, content = SimpleNamespace(requests=[], pause=0), documents.model.read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append((self.path, self.headers["Authorization"]))
            self.send_response(200 if "lm" in self.path else 403)
            self.end_headers()
            with contextlib.suppress(ConnectionError):
                for start in range(0, len(content), size := len(content) // 8):
                    self.wfile.write(content[start : start + size])
                    time.sleep(state.pause)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        state.address = f"127.0.0.1:{server.server_address[1]}"
        state.url = f"http://me:{SECRET}%40@{state.address}/a%2Fb/lm.rbm{QUERY}"
        yield state
        server.shutdown()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://h/m.rbm?t=1: is bad", "https://h/m.rbm: is bad"),
        ("a https://u:p/w@h:8/m#x and s3://t@b/k?v=a:b,c", "a https://h:8/m and s3://b/k"),
        ("zip::https://h/m?to=a@b", "zip::https://h/m"),
        (
            "hf://org/repo@main/m, unix:///a/b: why? no",
            "hf://org/repo@main/m, unix:///a/b: why? no",
        ),
    ],
)
def test_what_is_shown(text, shown):
    assert without_secrets(text) == shown


@pytest.mark.quick
def test_the_url_is_sent_as_given(host):
    rbmlm.load(host.url)
    password = base64.b64encode(f"me:{SECRET}@".encode()).decode()
    assert host.requests == [(f"/a%2Fb/lm.rbm{QUERY}", f"Basic {password}")]


def test_the_proxy_variable_is_followed(host, monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://{host.address}")
    rbmlm.load(url := f"http://{host.address}/lm")
    assert host.requests == [(url, None)]  # only a proxy is sent the whole URL


def test_only_silence_ends_a_download(host, monkeypatch):
    monkeypatch.setattr(downloads, "_SILENT_SECONDS", 0.01)
    host.pause = 0.5
    with pytest.raises(rbmlm.ModelError, match="timed out"):
        rbmlm.load(host.url)
    monkeypatch.setattr(downloads, "_SILENT_SECONDS", 3)
    assert rbmlm.load(host.url).score("a") < 0


def test_no_command_shows_a_token(cli, documents, host, tmp_path, monkeypatch, open_umask):
    (out := tmp_path / "out").mkdir()
    text, denied = write_lines(tmp_path / "text", ["a cat"]), host.url.replace("lm.rbm", "x")
    for status, command in [
        (0, ["quantize", host.url, "-o", out / "small"]),
        (0, ["mix", host.url, documents.model, "--valid", text, "-o", out / "mix"]),
        (0, ["info", out / "mix", "--json"]),
        (1, ["score", denied, text]),
        (
            1,
            [
                "mix",
                host.url,
                saved(likelihood_model(backward=True), out / "b"),
                "--valid",
                text,
                "-o",
                out / "x",
            ],
        ),
        (1, ["score", documents.model, host.url]),
        (2, ["info", documents.model, host.url]),
    ]:
        result = cli(*command, status=status)
        assert SECRET not in result.out + result.err
    assert not any(SECRET.encode() in path.read_bytes() for path in out.iterdir())
    assert [path.stat().st_mode & 0o77 for path in out.glob("*.rbm")] == [0]
    monkeypatch.setenv("RBMLM_CACHE_DIR", str(tmp_path / "other"))
    host.requests.clear()
    assert cli("score", out / "mix", text).out == cli("score", documents.model, text).out
    assert not host.requests


def test_a_server_shows_no_token(host):
    with serving(host.url, "--metrics-listen", "127.0.0.1:0") as server:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        metrics = opener.open(re.search(r"metrics at (\S+)", server.log)[1]).read().decode()
    assert 'model="lm"' in metrics
    assert SECRET not in server.log + metrics


def test_an_adapter_pickles_by_its_url(host, tmp_path, monkeypatch):
    model = kenlm.Model(host.url)
    monkeypatch.setenv("RBMLM_CACHE_DIR", str(tmp_path / "worker"))
    assert pickle.loads(pickle.dumps(model)).score("a cat") == model.score("a cat")
    assert host.requests[0] == host.requests[1]
    with pytest.raises(OSError, match="403") as refusal:
        kenlm.Model(host.url.replace("lm.rbm", "x"))
    assert SECRET not in f"{refusal.value} {model!r} {model.path}"
