"""Who may call, and how many at once."""

import hmac
import threading

import grpc


class Gate:
    """Counts the scoring calls in flight. Health and reflection do not pass through it."""

    def __init__(self, max_calls: int, authorization: str | None) -> None:
        self._max_calls = max_calls
        self._authorization = authorization.encode() if authorization else None
        self._lock = threading.Lock()
        self._idle = threading.Condition(self._lock)
        self._open = True
        self.in_flight = 0

    def refusal(self, context: grpc.ServicerContext) -> tuple[grpc.StatusCode, str] | None:
        """Say why a call is refused; or count it until its reply has been sent."""
        if self._authorization:
            given = dict(context.invocation_metadata()).get("authorization", "")
            if not hmac.compare_digest(str(given).encode(), self._authorization):
                return grpc.StatusCode.UNAUTHENTICATED, "the bearer token is missing or wrong"
        with self._lock:
            if not self._open:
                return grpc.StatusCode.UNAVAILABLE, "the server is shutting down"
            if self.in_flight >= self._max_calls:
                return (
                    grpc.StatusCode.RESOURCE_EXHAUSTED,
                    f"the server is at its limit of {self._max_calls} calls in flight",
                )
            self.in_flight += 1
        if not context.add_callback(self._leave):
            self._leave()
        return None

    def _leave(self) -> None:
        with self._lock:
            self.in_flight -= 1
            if not self._open:
                self._idle.notify_all()

    def close(self, timeout: float) -> None:
        """Refuse new calls, and wait for those in flight."""
        with self._lock:
            self._open = False
            self._idle.wait_for(lambda: not self.in_flight, timeout)
