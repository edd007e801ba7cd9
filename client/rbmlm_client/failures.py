"""Turn gRPC statuses into errors that say what to do."""

import grpc

from rbmlm.errors import InputError, LimitError, RbmlmError


class ServerError(RbmlmError):
    """A call that failed for another reason than its input. `code` is the gRPC status."""

    def __init__(self, message: str, code: grpc.StatusCode = grpc.StatusCode.UNKNOWN) -> None:
        super().__init__(message)
        self.code = code


def explain(error: grpc.RpcError, address: str, timeout: float) -> RbmlmError:
    """Return the error to raise for a failed call."""
    code, details = error.code(), error.details() or ""
    if code == grpc.StatusCode.INVALID_ARGUMENT:
        return InputError(details)
    if code == grpc.StatusCode.RESOURCE_EXHAUSTED and "calls in flight" not in details:
        return LimitError(details)
    if code == grpc.StatusCode.UNAVAILABLE and ("refused" in details or "No such file" in details):
        message = f"nobody is listening at {address}; start a server with `rbmlm serve MODEL`"
    elif code == grpc.StatusCode.UNAVAILABLE:
        message = f"cannot reach an rbmlm server at {address}: {details}"
        if "Socket closed" in details or "handshake" in details.lower():
            message += "; check that both ends use TLS, or neither, and the certificates"
    elif code == grpc.StatusCode.DEADLINE_EXCEEDED:
        message = f"{address} did not answer within {timeout:g} s"
    elif code == grpc.StatusCode.UNIMPLEMENTED:
        message = f"{address} is not an rbmlm server, or is too old for this call"
    elif code == grpc.StatusCode.UNAUTHENTICATED:
        message = f"{address}: {details}; give the server's token with --token-file"
    else:
        message = f"{address}: {details}"
    return ServerError(message, code)


def broke_off(error: grpc.RpcError) -> bool:
    """Say whether a server died in mid-reply, which gRPC's own retries leave alone."""
    return error.code() == grpc.StatusCode.UNAVAILABLE and "connect to all" not in (
        error.details() or ""
    )


def lost_model(error: ServerError) -> bool:
    """Say whether a job's pinned model is gone."""
    return error.code == grpc.StatusCode.FAILED_PRECONDITION
