"""`rbmlm.v1.ScoringService`, from a request's bytes to those of its replies."""

import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor

from rbmlm.api.batches import BATCH_BYTES
from rbmlm_proto.limits import SERVICE_NAME
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server import decoding, describing, sentences
from rbmlm_server.admission import Gate
from rbmlm_server.budget import COPIES, Claim
from rbmlm_server.memory import return_free_memory
from rbmlm_server.metrics import Metrics
from rbmlm_server.refusals import Status, refusal_for
from rbmlm_server.registry import Registry
from rbmlm_server.text_watch import TextWatch
from rbmlm_server.wire import count_items
from rbmlm_server.work import Cores, Work, unlimited_claim

METHODS: list[MethodDescriptor] = list(pb.DESCRIPTOR.services_by_name["ScoringService"].methods)
LARGE_REQUEST = 2 * BATCH_BYTES  # only a few smaller ones are worked on at once, so they are cheap
ITEM_BYTES = 128  # a string of a list, in protobuf and in Python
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


def has_many_replies(method: MethodDescriptor) -> bool:
    """Say whether one request gets a stream of replies."""
    return method.server_streaming and not method.client_streaming


def claim_request(content: bytes, claim: Claim) -> None:
    """Claim a request's memory, before it is queued."""
    claim.add(len(content) * (COPIES if len(content) > LARGE_REQUEST else 1))


@dataclass
class ScoringService:
    """Requests arrive as bytes, since gRPC would call a malformed one an internal error."""

    models: Registry
    gate: Gate
    cores: Cores
    metrics: Metrics

    def __post_init__(self) -> None:
        self._text_watch = TextWatch(self.cores.pool)

    def replies(
        self, method: MethodDescriptor, content: bytes, is_active: Callable[[], bool], claim: Claim
    ) -> Iterator[bytes]:
        """Choose a request's model, and answer it."""
        if len(content) > LARGE_REQUEST:
            claim.add(ITEM_BYTES * count_items(content, method.input_type))
            if len(content) > 8 * LARGE_REQUEST:
                return_free_memory()  # the pieces in which it came
        request = getattr(pb, method.input_type.name).FromString(content)
        spec = request.batch.model if method.client_streaming else request.model
        work = Work(
            *self.models.find(spec.name, spec.hash),
            self.cores,
            is_active,
            self._text_watch,
            members=self.models.members(spec.name),
            claim=claim,
        )
        answer = _ANSWERS[method.name](work, request)
        for reply in answer if has_many_replies(method) else [answer]:
            yield reply.SerializeToString()
        self.metrics.count_work(work)

    def handler(self) -> grpc.GenericRpcHandler:
        """Return a handler for a threaded gRPC server of your own.

        It lacks `Server`'s limits on time and memory, since there a call takes a thread first.
        """
        return grpc.method_handlers_generic_handler(
            SERVICE_NAME,
            {
                method.name: grpc.stream_stream_rpc_method_handler(self._threaded(method))
                for method in METHODS
            },
        )

    def _threaded(self, method: MethodDescriptor) -> Callable[[Any, Any], Iterator[bytes]]:
        def call(requests: Iterable[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
            started, status, refusal = time.perf_counter(), Status.CANCELLED, None
            try:
                if not (refusal := self.gate.refusal(context)):
                    for content in requests:
                        claim = unlimited_claim()
                        yield from self.replies(method, content, context.is_active, claim)
                    status = Status.OK
            except grpc.RpcError:  # the caller left in mid-stream
                return
            except Exception as error:
                code, message, metadata = refusal_for(method.name, error)
                context.set_trailing_metadata(metadata)
                refusal = code, message
            finally:
                status = refusal[0] if refusal else status
                self.metrics.count_call(method.name, status, time.perf_counter() - started)
            if refusal:
                context.abort(*refusal)

        return call
