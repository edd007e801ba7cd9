"""The calls of `rbmlm.v1.ScoringService`: choose the model, answer, and map errors to statuses."""

from collections.abc import Iterator
from types import TracebackType

import grpc

from rbmlm.errors import InputError, LimitError
from rbmlm.scorer import LocalScorer
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_proto.v1.scoring_pb2_grpc import ScoringServiceServicer
from rbmlm_server import decoding, messages

Context = grpc.ServicerContext


class _Call:
    """Yields the model that a request asks for, and turns bad input into a status."""

    def __init__(self, service: "ScoringService", spec: pb.ModelSpec, context: Context) -> None:
        self._context = context
        self._scorer = service.scorer
        if spec.name not in ("", service.name):
            context.abort(
                grpc.StatusCode.NOT_FOUND,
                f"no model is named {spec.name[:100]!r}; this server has {service.name!r}",
            )
        if spec.hash not in ("", self._scorer.info.hash):
            context.abort(
                grpc.StatusCode.FAILED_PRECONDITION,
                f"the model's hash is {self._scorer.info.hash}, not the pinned {spec.hash[:100]}",
            )

    def __enter__(self) -> LocalScorer:
        return self._scorer

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if isinstance(error, LimitError):
            self._context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, str(error))
        if isinstance(error, InputError):
            self._context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))


class ScoringService(ScoringServiceServicer):
    """scoring.proto documents each call."""

    def __init__(self, name: str, scorer: LocalScorer) -> None:
        self.name = name
        self.scorer = scorer

    def Score(self, request: pb.ScoreRequest, context: Context) -> pb.ScoreResponse:
        with _Call(self, request.model, context) as scorer:
            return messages.score_reply(scorer, request)

    def ScoreStream(
        self, requests: Iterator[pb.ScoreStreamRequest], context: Context
    ) -> Iterator[pb.ScoreStreamResponse]:
        for request in requests:
            yield pb.ScoreStreamResponse(batch=self.Score(request.batch, context))

    def ScoreNgrams(
        self, request: pb.ScoreNgramsRequest, context: Context
    ) -> pb.ScoreNgramsResponse:
        with _Call(self, request.model, context) as scorer:
            return messages.ngrams_reply(scorer, request)

    def GetModelInfo(
        self, request: pb.GetModelInfoRequest, context: Context
    ) -> pb.GetModelInfoResponse:
        with _Call(self, request.model, context) as scorer:
            return messages.info_reply(scorer, self.name)

    def GetVocabulary(
        self, request: pb.GetVocabularyRequest, context: Context
    ) -> Iterator[pb.GetVocabularyResponse]:
        with _Call(self, request.model, context) as scorer:
            yield from messages.vocabulary_replies(scorer, request.factor)

    def BeginSentence(
        self, request: pb.BeginSentenceRequest, context: Context
    ) -> pb.BeginSentenceResponse:
        with _Call(self, request.model, context) as scorer:
            return decoding.begin_reply(scorer)

    def Extend(self, request: pb.ExtendRequest, context: Context) -> pb.ExtendResponse:
        with _Call(self, request.model, context) as scorer:
            return decoding.extend_reply(scorer, request)

    def EndSentence(
        self, request: pb.EndSentenceRequest, context: Context
    ) -> pb.EndSentenceResponse:
        with _Call(self, request.model, context) as scorer:
            return decoding.end_reply(scorer, request)

    def EstimatePhrases(
        self, request: pb.EstimatePhrasesRequest, context: Context
    ) -> pb.EstimatePhrasesResponse:
        with _Call(self, request.model, context) as scorer:
            return decoding.estimate_reply(scorer, request)

    def GetRows(self, request: pb.GetRowsRequest, context: Context) -> Iterator[pb.GetRowsResponse]:
        with _Call(self, request.model, context) as scorer:
            yield from decoding.rows_replies(scorer, self.name, request)
