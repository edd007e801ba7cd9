"""What a gRPC status means for the next attempt, and the error that says what to do."""

import enum
from typing import Any

import grpc

from rbmlm.errors import InputError, LimitError, RbmlmError
from rbmlm_client.connection import Connection

MAX_RESTARTS = 3  # of a job that is not pinned, when its model goes away under it


class ServerError(RbmlmError):
    """A call failed for another reason than its input.

    Args:
        message: The cause, and what to do about it.
        code: The call's gRPC status.

    Attributes:
        code: The call's gRPC status.
    """

    def __init__(self, message: str, code: grpc.StatusCode = grpc.StatusCode.UNKNOWN) -> None:
        super().__init__(message)
        self.code = code


class ModelLostError(ServerError):
    """The model that a job began with is gone."""

    def __init__(self, message: str) -> None:
        super().__init__(message, grpc.StatusCode.FAILED_PRECONDITION)


class Failure(enum.IntEnum):
    """Why an attempt failed. If servers differ, the user is told the first of these."""

    FINAL = enum.auto()  # any server would say the same
    BUSY = enum.auto()
    ELSEWHERE = enum.auto()  # this server lacks the model or the call, but another may have it
    UNREACHABLE = enum.auto()


_FAILURES = {
    # With no pushback, this may also be gRPC's refusal of a message's size.
    grpc.StatusCode.RESOURCE_EXHAUSTED: Failure.BUSY,
    grpc.StatusCode.FAILED_PRECONDITION: Failure.ELSEWHERE,
    grpc.StatusCode.NOT_FOUND: Failure.ELSEWHERE,
    grpc.StatusCode.UNIMPLEMENTED: Failure.ELSEWHERE,
    grpc.StatusCode.UNAVAILABLE: Failure.UNREACHABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED: Failure.UNREACHABLE,
    grpc.StatusCode.CANCELLED: Failure.UNREACHABLE,  # by a server that ran out of time to stop
}


def pushback(error: grpc.RpcError) -> float | None:
    """Return the seconds that the server asks to wait, if it does. Negative means not to retry."""
    trailers: Any = error.trailing_metadata()  # pairs, which the type stubs do not say
    for key, value in trailers or ():
        if key == "grpc-retry-pushback-ms":
            return int(value) / 1000 if value.isdigit() else -1
    return None


def classify(error: grpc.RpcError) -> Failure:
    """Judge by the status and the trailing metadata, never by the message."""
    if (pushback(error) or 0) < 0:
        return Failure.FINAL
    return _FAILURES.get(error.code(), Failure.FINAL)


def explain(error: grpc.RpcError, connection: Connection) -> RbmlmError:
    """Return the error to raise for a failed call."""
    code, details, address = error.code(), error.details() or "", connection.address
    if code == grpc.StatusCode.INVALID_ARGUMENT:
        return InputError(details)
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED and classify(error) is Failure.FINAL:
        return LimitError(details)
    if code == grpc.StatusCode.FAILED_PRECONDITION:
        return ModelLostError(f"{address}: {details}")
    if code == grpc.StatusCode.DEADLINE_EXCEEDED:
        message = f"{address} did not answer within {connection.timeout:g} s"
    elif code == grpc.StatusCode.UNAVAILABLE and (
        "refused" in details or "No such file" in details
    ):
        message = f"nobody is listening at {address}; start a server with `rbmlm serve MODEL`"
    elif code == grpc.StatusCode.UNAVAILABLE:
        message = f"cannot reach an rbmlm server at {address}: {details}"
        if "Socket closed" in details or "handshake" in details.lower():
            message += "; check that both ends use TLS, or neither, and the certificates"
    elif code == grpc.StatusCode.UNIMPLEMENTED:
        message = f"{address} is not an rbmlm server, or is too old for this call"
    elif code == grpc.StatusCode.UNAUTHENTICATED:
        message = f"{address}: {details}; give the server's token with --token-file"
    else:
        message = f"{address}: {details}"
    return ServerError(message, code)
