"""Plain ways to reach a server under test."""

import contextlib
import http.client
import json
import socket
import threading

import grpc
from prometheus_client.parser import text_string_to_metric_families

from rbmlm_proto.addresses import split_address

TOKEN = {"Authorization": "Bearer s3cret"}


def plain_channel(address, options=None):
    """A channel with a connection of its own."""
    always = {"grpc.enable_http_proxy": 0, "grpc.use_local_subchannel_pool": 1}
    return grpc.insecure_channel(address, list((always | (options or {})).items()))


def metrics_of(server):
    with contextlib.closing(http.client.HTTPConnection(server.metrics_address)) as connection:
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    return {
        (sample.name, *dict(sorted(sample.labels.items())).values()): sample.value
        for family in families
        for sample in family.samples
    }


def ask(server, body, path="/v1/score", headers=TOKEN, tls=None):
    """Call a route over HTTP, and return the status and the JSON."""
    kind, extra = (
        (http.client.HTTPSConnection, {"context": tls}) if tls else (http.client.HTTPConnection, {})
    )
    with contextlib.closing(kind(server.http_address, **extra)) as connection:
        content = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, content, headers)
        response = connection.getresponse()
        return response.status, json.load(response)


def skip_time(server, seconds):
    """Move the clock of a server in this process, which ends the waits that it then has."""
    loop, now = server._loop, server._loop.time
    loop.time = lambda: now() + seconds
    loop.call_soon_threadsafe(lambda: None)


class Relay(contextlib.ExitStack):
    """Passes connections on, counts them, and drops what each uploads beyond a limit."""

    def __init__(self, target, upload_limit=2**62):
        super().__init__()
        self.connections, self._target, self._limit = 0, split_address(target), upload_limit
        self._listener = self._own(socket.create_server(("127.0.0.1", 0)))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _own(self, end):
        self.enter_context(end)
        self.callback(_shut, end)
        return end

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self._own(self._listener.accept()[0]):
                far = self._own(socket.create_connection(self._target))
                self.connections += 1
                for ends in ((near, far, self._limit), (far, near, 2**62)):
                    threading.Thread(target=_copy, args=ends, daemon=True).start()


def _shut(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _copy(source, sink, limit):
    with contextlib.suppress(OSError):
        while chunk := source.recv(1 << 16):
            sink.sendall(chunk[: max(0, limit)])
            limit -= len(chunk)
    _shut(sink)
