"""Who may call, and how many are answered at once."""

import contextlib
import hmac
import threading
from collections.abc import Iterable, Iterator

import grpc

from rbmlm_server.refusals import BusyError, StoppingError, TokenError, refusal_for


class Gate:
    """Counts the scoring calls. Health and reflection do not pass through it.

    A call is in flight from its token to its last reply. Only while one of its requests is queued
    or worked on does it count against `max_calls`, so callers that send nothing crowd out nobody.
    """

    def __init__(self, max_calls: int, authorization: str | None) -> None:
        self._max_calls = max_calls
        self.accept([authorization] if authorization else [])
        self._lock = threading.Lock()
        self._idle = threading.Condition(self._lock)
        self._open = True
        self._working = self.in_flight = 0

    def accept(self, authorizations: Iterable[str]) -> None:
        """Set the `authorization` headers that pass. With none, every caller does."""
        self._authorizations = list(map(_canonical, authorizations))

    def check_token(self, authorization: str) -> None:
        """Raise TokenError unless the header passes."""
        accepted, given = self._authorizations, _canonical(authorization)
        if accepted and not any(hmac.compare_digest(given, each) for each in accepted):
            raise TokenError("the bearer token is missing or wrong")

    @contextlib.contextmanager
    def call(self, authorization: str) -> Iterator[None]:
        """Admit a call, and hold up `close` until it is over."""
        self.check_token(authorization)
        with self._lock:
            if not self._open:
                raise StoppingError("the server is shutting down")
            self.in_flight += 1
        try:
            yield
        finally:
            with self._lock:
                self.in_flight -= 1
                if not self._open:
                    self._idle.notify_all()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Take one of the `max_calls` places."""
        with self._lock:
            if self._working >= self._max_calls:
                raise BusyError(f"the server is at its limit of {self._max_calls} calls in flight")
            self._working += 1
        try:
            yield
        finally:
            with self._lock:
                self._working -= 1

    def refusal(self, context: grpc.ServicerContext) -> tuple[grpc.StatusCode, str] | None:
        """Say why a call to a threaded gRPC server is refused; or count it until it is over."""
        with contextlib.ExitStack() as held:
            try:
                held.enter_context(self.call(authorization_in(context.invocation_metadata())))
                held.enter_context(self.turn())
            except (TokenError, StoppingError, BusyError) as error:
                return refusal_for("", error)[:2]
            leave = held.pop_all().close
        if not context.add_callback(leave):
            leave()
        return None

    def close(self, timeout: float) -> None:
        """Refuse new calls, and wait for those in flight."""
        with self._lock:
            self._open = False
            self._idle.wait_for(lambda: not self.in_flight, timeout)


def _canonical(authorization: str) -> bytes:
    """The scheme's case, and the number of spaces after it, mean nothing (RFC 9110, 11.1)."""
    scheme, _, token = authorization.encode(errors="surrogatepass").partition(b" ")
    return scheme.lower() + b" " + token.strip()


def authorization_in(metadata: Iterable[tuple[str, str | bytes]] | None) -> str:
    """Return a call's `authorization` header."""
    return str(dict(metadata or ()).get("authorization", ""))
