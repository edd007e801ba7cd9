"""Why a call gets no answer, and the status that tells its caller so."""

import collections
import logging
import time
import traceback

import grpc
from google.protobuf.message import DecodeError

from rbmlm.errors import InputError, LimitError, RbmlmError

_logger = logging.getLogger("rbmlm")
Status = grpc.StatusCode

_LOG_SECONDS = 10.0


class CallError(RbmlmError):
    """Ends a call with a gRPC status."""

    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class BusyError(CallError):
    """There is no room for the call now. The same call may succeed later."""

    def __init__(self, message: str) -> None:
        super().__init__(Status.RESOURCE_EXHAUSTED, message)


class ErrorLog:
    """Logs the failed calls that an operator should know of, each cause at a limited rate."""

    def __init__(self) -> None:
        self._counts: collections.Counter[str] = collections.Counter()
        self._quiet_until: dict[str, float] = {}

    def report(self, method: str, error: Exception) -> tuple[Status, str]:
        """Log an error if need be, and return the status and the message for the caller."""
        traceback.clear_frames(error.__traceback__)  # or a reference cycle keeps the request alive
        if isinstance(error, CallError):
            logged = Status.UNAUTHENTICATED, Status.RESOURCE_EXHAUSTED, Status.DEADLINE_EXCEEDED
            if error.status in logged:
                self._warn(str(error))
            return error.status, str(error)
        if isinstance(error, LimitError):
            return Status.RESOURCE_EXHAUSTED, str(error)
        if isinstance(error, InputError | DecodeError):
            return Status.INVALID_ARGUMENT, str(error)
        # An exception's message may quote the user's text, so only its type and place are logged.
        kind, place = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
        _logger.error(
            "%s failed with %s\n%s", method, kind, place, extra={"event": "internal_error"}
        )
        return Status.INTERNAL, f"the server failed with {kind}"

    def _warn(self, cause: str) -> None:
        self._counts[cause] += 1
        if (now := time.monotonic()) >= self._quiet_until.get(cause, now):
            self._quiet_until[cause] = now + _LOG_SECONDS
            count = self._counts[cause]
            _logger.warning(
                "refused a call: %s (%d so far)", cause, count, extra={"event": "refused"}
            )
