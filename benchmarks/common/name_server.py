"""A DNS server on loopback, so that gRPC's own resolver can see servers come and go."""

import contextlib
import socket
import socketserver
import struct
import threading
from collections.abc import Collection, Iterator

NAME = "servers.test"
_TYPE_A = b"\0\1"


@contextlib.contextmanager
def name_server(ips: Collection[str]) -> Iterator[str]:
    """Yield a gRPC address, less its port, that resolves to whatever IPv4 addresses `ips` holds."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            query, sender = self.request
            question = query[12 : query.index(0, 12) + 5]  # the name, its type and its class
            found = list(ips) if question[-4:-2] == _TYPE_A else []
            header = query[:2] + struct.pack(">5H", 0x8180, 1, len(found), 0, 0)
            record = struct.pack(">3HIH", 0xC00C, 1, 1, 0, 4)  # that name, not to be cached
            answers = b"".join(record + socket.inet_aton(ip) for ip in found)
            sender.sendto(header + question + answers, self.client_address)

    with socketserver.UDPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"dns://127.0.0.1:{server.server_address[1]}/{NAME}"
        finally:
            server.shutdown()
