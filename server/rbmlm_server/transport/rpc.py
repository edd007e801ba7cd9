"""The scoring service over gRPC."""

import functools
from typing import Any, TypeAlias

import grpc
from google.protobuf.descriptor import MethodDescriptor

from rbmlm.errors import InputError, LimitError
from rbmlm_proto.limits import SERVICE_NAME
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server.errors import BusyError, CallError, Status
from rbmlm_server.limits import MAX_WAITING_CALLS, Waiting
from rbmlm_server.transport.calls import Call, Service

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

METHODS = pb.DESCRIPTOR.services_by_name["ScoringService"].methods_by_name
_BUSY_PAUSE_MS = "100"


def scoring_handler(service: Service, idle_seconds: float) -> grpc.GenericRpcHandler:
    """Take every call as a stream of requests, or gRPC would read one before the token's check."""
    waiting = Waiting(MAX_WAITING_CALLS, idle_seconds)

    def handler(method: MethodDescriptor) -> Any:
        one, many = grpc.stream_unary_rpc_method_handler, grpc.stream_stream_rpc_method_handler
        serve = functools.partial(_serve, service, waiting, method)
        return (many if method.server_streaming else one)(serve)

    handlers = {name: handler(method) for name, method in METHODS.items()}
    return grpc.method_handlers_generic_handler(SERVICE_NAME, handlers)


async def _serve(
    service: Service, waiting: Waiting, method: MethodDescriptor, _: object, context: Context
) -> bytes | None:
    authorization = dict(context.invocation_metadata() or ()).get("authorization", "")
    call, reply = Call(service, method.name, str(authorization)), None
    context.add_done_callback(call.close)  # type: ignore[arg-type]
    try:
        call.admit()
        if method.client_streaming:
            while batch := await _read(call, waiting, method, context):
                await write(context, _serialized(call, await call.answer(batch)))
                del batch
                call.memory.release()
        elif not (request := await _read(call, waiting, method, context)):
            raise InputError("the call ended with no request")
        elif method.server_streaming:
            replies = await call.answer(request)
            while part := await call.in_thread(next, replies, None):
                await write(context, part.SerializeToString())
        else:
            reply = _serialized(call, await call.answer(request))
        call.status = Status.OK
        return reply
    except Exception as error:
        message = call.fail(error)
        trailers = pushback(error)
    finally:
        call.count()
    request = batch = None  # gRPC keeps this frame alive, in the exception that `abort` raises
    await context.abort(call.status, message, trailers)


async def _read(call: Call, waiting: Waiting, method: MethodDescriptor, context: Context) -> Any:
    """Return the next request, or None. gRPC would report a malformed one as an internal error."""
    if not isinstance(content := await waiting.wait_for(context.read()), bytes):
        return None
    call.receive(len(content))
    return getattr(pb, method.input_type.name).FromString(content)


def _serialized(call: Call, reply: Any) -> bytes:
    content: bytes = reply.SerializeToString()
    call.memory.keep_reply(len(content))
    return content


async def write(context: Context, reply: bytes) -> None:
    """Send one reply of a stream."""
    try:
        await context.write(reply)
    except grpc.aio.InternalError:
        raise CallError(Status.CANCELLED, "the caller has left") from None


def pushback(error: Exception) -> tuple[tuple[str, str], ...]:
    """Return the trailing metadata that tells a busy server from a limit, which no retry helps."""
    pause = {BusyError: _BUSY_PAUSE_MS, LimitError: "-1"}.get(type(error))
    return (("grpc-retry-pushback-ms", pause),) if pause else ()
