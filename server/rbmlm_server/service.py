"""`rbmlm.v1.ScoringService`: admit a call, choose its model, answer, and map errors to statuses."""

import logging
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from rbmlm.errors import InputError, LimitError
from rbmlm_proto.limits import SERVICE_NAME
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server import decoding, describing, sentences
from rbmlm_server.admission import Gate
from rbmlm_server.metrics import Metrics
from rbmlm_server.registry import Registry, UnknownHashError, UnknownNameError
from rbmlm_server.work import AbandonedError, Cores, Work

_logger = logging.getLogger("rbmlm")
Status = grpc.StatusCode

_ANSWERS: dict[str, Callable[[Work, Any], Any]] = {
    "Score": sentences.score_reply,
    "ScoreStream": sentences.stream_reply,
    "ScoreNgrams": sentences.ngrams_reply,
    "GetHiddenFeatures": sentences.features_reply,
    "Predict": sentences.predict_reply,
    "GetModelInfo": describing.info_reply,
    "GetVocabulary": describing.vocabulary_replies,
    "GetRows": describing.rows_replies,
    "BeginSentence": decoding.begin_reply,
    "Extend": decoding.extend_reply,
    "EndSentence": decoding.end_reply,
    "EstimatePhrases": decoding.estimate_reply,
}
_STATUSES: dict[type[Exception], Status] = {
    LimitError: Status.RESOURCE_EXHAUSTED,
    InputError: Status.INVALID_ARGUMENT,
    DecodeError: Status.INVALID_ARGUMENT,
    UnknownNameError: Status.NOT_FOUND,
    UnknownHashError: Status.FAILED_PRECONDITION,
    AbandonedError: Status.CANCELLED,
}
_DO_NOT_RETRY = (("grpc-retry-pushback-ms", "-1"),)


@dataclass
class ScoringService:
    """Requests arrive as bytes, since gRPC would call a malformed one an internal error."""

    models: Registry
    gate: Gate
    cores: Cores
    metrics: Metrics

    def handler(self) -> grpc.GenericRpcHandler:
        """Return the handler of every call in the contract."""
        methods = pb.DESCRIPTOR.services_by_name["ScoringService"].methods
        return grpc.method_handlers_generic_handler(
            SERVICE_NAME, {method.name: self._method(method) for method in methods}
        )

    def _method(self, method: Any) -> "grpc.RpcMethodHandler[Any, Any]":
        name, answer, parse = (
            method.name,
            _ANSWERS[method.name],
            getattr(pb, method.input_type.name).FromString,
        )
        nested, many = (
            method.client_streaming,
            method.server_streaming and not method.client_streaming,
        )

        def replies(requests: Iterable[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
            started, status = time.perf_counter(), Status.CANCELLED
            refusal = None
            try:
                if not (refusal := self.gate.refusal(context)):
                    for content in requests:
                        request = parse(content)
                        spec = request.batch.model if nested else request.model
                        work = Work(
                            *self.models.find(spec.name, spec.hash),
                            self.cores,
                            context.is_active,
                            members=self.models.members(spec.name),
                        )
                        for reply in answer(work, request) if many else [answer(work, request)]:
                            yield reply.SerializeToString()
                        self.metrics.count_work(work)
                    status = Status.OK
            except grpc.RpcError:  # the caller left in mid-stream
                return
            except Exception as error:
                refusal = _failure(name, error, context)
            finally:
                status = refusal[0] if refusal else status
                self.metrics.count_call(name, status, time.perf_counter() - started)
            if refusal:
                context.abort(*refusal)

        if method.client_streaming:
            return grpc.stream_stream_rpc_method_handler(replies)
        if method.server_streaming:
            return grpc.unary_stream_rpc_method_handler(
                lambda content, context: replies([content], context)
            )
        return grpc.unary_unary_rpc_method_handler(
            lambda content, context: b"".join(replies([content], context))
        )


def _failure(method: str, error: Exception, context: grpc.ServicerContext) -> tuple[Status, str]:
    if isinstance(error, LimitError):
        context.set_trailing_metadata(_DO_NOT_RETRY)
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return status, str(error)
    # An exception's message may quote the user's text, so only its type and place are logged.
    place = "".join(traceback.format_tb(error.__traceback__))
    _logger.error(
        "%s failed with %s\n%s",
        method,
        type(error).__name__,
        place,
        extra={"event": "internal_error"},
    )
    return Status.INTERNAL, f"the server failed with {type(error).__name__}"
