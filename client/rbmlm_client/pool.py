"""A client's servers: a channel to each, what is known of its health, and which one is next."""

import enum
import itertools
import os
import random
import threading
import time
from collections.abc import Container
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from rbmlm.errors import InputError
from rbmlm_client.connection import Connection, Dialer
from rbmlm_client.failures import ServerError
from rbmlm_client.names import Name
from rbmlm_proto.v1.scoring_pb2_grpc import ScoringServiceStub

_PATIENCE_SECONDS = 5.0  # for a health check; at most a quarter of the calls' timeout
_CHECKS_PER_PATIENCE = 5
_LOOK_UP_SECONDS = 10.0
_LOOK_UP_SECONDS_AFTER_FAILURE = 0.5


class Health(enum.IntEnum):
    """In the order in which servers are chosen."""

    SERVING = enum.auto()
    DOWN = enum.auto()  # it failed a call, or is stopping. Trying it costs little
    SILENT = enum.auto()  # a call to it would hang, so it is tried only if none is serving
    NEW = enum.auto()  # its first check is under way, and it is not tried


class Peer:
    """One server."""

    def __init__(self, dialer: Dialer, target: str, address: str, health: Health) -> None:
        self.target, self.address, self.health = target, address, health
        self._channel, self._metadata = dialer.open_one(target, address), dialer.metadata
        self.scoring: Any = ScoringServiceStub(self._channel)
        self.health_service: Any = health_pb2_grpc.HealthStub(self._channel)
        self.calls = 0  # in flight
        self.turn = -random.random()  # when it was last chosen. Clients must not all start alike
        self.answered_at = 0.0
        self.is_listed = True  # its name still resolves to it
        self.is_closed = False
        self._check: Any = None

    def check(self, patience: float) -> None:
        """Start a health check, unless one is under way."""
        if self._check and not self._check.done():
            return
        started = time.monotonic()

        def note(check: Any) -> None:
            code = check.code()
            if code == grpc.StatusCode.OK:
                reply = check.result()
                self.health = Health.SERVING if reply.status == reply.SERVING else Health.DOWN
            elif code == grpc.StatusCode.DEADLINE_EXCEEDED:
                if self.answered_at < started:
                    self.health = Health.SILENT
            else:  # any other status is an answer, such as a proxy's that knows no health service
                self.health = Health.DOWN if code == grpc.StatusCode.UNAVAILABLE else Health.SERVING

        self._check = self.health_service.Check.future(
            health_pb2.HealthCheckRequest(), timeout=patience, metadata=self._metadata
        )
        self._check.add_done_callback(note)

    def close(self) -> None:
        """Close the channel, which ends its calls."""
        self.is_closed = True
        self._channel.close()


class Pool:
    """Thread-safe; only `close` waits. A thread watches the servers while there are calls."""

    def __init__(self, connection: Connection) -> None:
        self._dialer = Dialer(connection)
        self.metadata = self._dialer.metadata
        self._names = list(map(Name, self._dialer.addresses))
        self._patience = min(_PATIENCE_SECONDS, connection.timeout / 4)
        self._peers: dict[str, Peer] = {}
        self._lock, self._closed, self._process = threading.Lock(), threading.Event(), os.getpid()
        self._turns, self._turn = itertools.count(1), 0
        self._is_watched = False
        self._is_fixed = len(self._names) == 1 and self._names[0].is_literal  # nothing to choose

    def take(self, tried: Container[str]) -> Peer | None:
        """Return the best server whose target was not tried, if any will do. `give_back` follows.

        Of equally healthy ones, that is the one with the fewest calls, and then each in turn.
        """
        if os.getpid() != self._process:
            raise ServerError("gRPC does not survive fork; use multiprocessing's spawn method")
        with self._lock:
            if self._closed.is_set():
                raise InputError("the client is closed")
            if not self._turn:
                self._list_peers()
            self._turn = next(self._turns)
            if not (self._is_fixed or self._is_watched):
                threading.Thread(target=self._watch, daemon=True).start()
                self._is_watched = True
            peer = min(
                (p for p in self._peers.values() if p.is_listed and p.target not in tried),
                key=lambda p: (p.health, p.calls, p.turn),
                default=None,
            )
            if not peer or peer.health is Health.NEW or self._is_shunned(peer):
                return None
            peer.calls += 1
            peer.turn = self._turn
            return peer

    def give_back(self, peer: Peer) -> None:
        """Note that a call has ended."""
        with self._lock:
            peer.calls -= 1

    def has(self, health: Health) -> bool:
        """Say whether a listed server is in this state."""
        return any(p.is_listed and p.health is health for p in list(self._peers.values()))

    def is_settling(self) -> bool:
        """Say whether a first look-up or a first check may yet bring a server."""
        pending = not self._turn or any(name.is_pending for name in self._names)
        return pending or self.has(Health.NEW)

    def look_up_failure(self) -> str:
        """Return why names have no servers."""
        return "; ".join(name.failure for name in self._names if not name.targets)

    def look_up_soon(self) -> None:
        """Look the names up again, since a failure may mean that servers were replaced."""
        with self._lock:
            for name in self._names:
                name.refresh(_LOOK_UP_SECONDS_AFTER_FAILURE, self._names_changed)

    def close(self) -> None:
        """Close every channel. A forked child has none of its own, and its lock may be held."""
        if os.getpid() != self._process:
            return
        with self._lock:
            self._closed.set()
            peers, self._peers = self._peers, {}
        for peer in peers.values():
            peer.close()

    def _is_shunned(self, peer: Peer) -> bool:
        return peer.health is Health.SILENT and self.has(Health.SERVING)

    def _names_changed(self) -> None:
        with self._lock:
            if not self._closed.is_set():
                self._list_peers()

    def _list_peers(self) -> None:
        listed = {target: name.address for name in self._names for target in name.targets}
        for target in listed.keys() - self._peers.keys():
            alone = len(self._names) == len(listed) == 1
            health = Health.SERVING if alone else Health.NEW
            self._peers[target] = peer = Peer(self._dialer, target, listed[target], health)
            if not alone:
                peer.check(self._patience)
        for target, peer in self._peers.items():
            peer.is_listed = target in listed

    def _watch(self) -> None:
        seen = 0  # the turn at the previous look
        while not self._closed.is_set():
            with self._lock:
                if self._turn == seen and not any(peer.calls for peer in self._peers.values()):
                    self._is_watched = False
                    return
                for name in self._names:
                    name.refresh(_LOOK_UP_SECONDS, self._names_changed)
                self._drop_peers()
                for peer in self._peers.values():
                    in_use = len(self._peers) > 1 and (peer.calls or peer.turn > seen)
                    if in_use or peer.health is not Health.SERVING:
                        peer.check(self._patience)
                seen = self._turn
            self._closed.wait(self._patience / _CHECKS_PER_PATIENCE)

    def _drop_peers(self) -> None:
        """Close the channels that are done with, and those whose calls should go elsewhere."""
        for target, peer in list(self._peers.items()):
            if peer.calls and self._is_shunned(peer):
                self._peers[target] = Peer(self._dialer, target, peer.address, Health.SILENT)
                self._peers[target].is_listed = peer.is_listed
            elif not (peer.calls or peer.is_listed):
                del self._peers[target]
            else:
                continue
            threading.Thread(target=peer.close, daemon=True).start()  # it waits for the calls
