"""The blocking client."""

import contextlib
import dataclasses
import functools
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import grpc
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc
from numpy.typing import ArrayLike

from rbmlm.api.batches import BATCH_BYTES, split_lines
from rbmlm.api.decoder import Decoder
from rbmlm.api.scorer import Scorer
from rbmlm.api.sources import Sources, given_sources
from rbmlm.api.values import Guess, ModelInfo, Scores
from rbmlm.arrays import Floats, Ints
from rbmlm.errors import InputError
from rbmlm_client import messages
from rbmlm_client.connection import Connection
from rbmlm_client.decoder import RemoteDecoder
from rbmlm_client.failures import ServerError, broke_off, explain, lost_model
from rbmlm_client.pipeline import map_in_flight
from rbmlm_proto.limits import DEFAULT_ADDRESS, MAX_MESSAGE_BYTES
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_proto.v1.scoring_pb2_grpc import ScoringServiceStub


class Client(Scorer):
    """Scores through servers, with the methods of a local model. Thread-safe.

    `options` are the fields of `Connection`. One call of a method never mixes two models.
    """

    def __init__(self, address: str = DEFAULT_ADDRESS, **options: Any) -> None:
        super().__init__()
        self.connection = Connection(address, **options)
        self._channel, self._keywords = self.connection.open(grpc)
        self._stub = ScoringServiceStub(self._channel)
        self._process = os.getpid()
        self._info: ModelInfo | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Client, **dataclasses.asdict(self.connection)), ()

    def close(self) -> None:
        """Close the connection."""
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _calling(self) -> Iterator[None]:
        if os.getpid() != self._process:
            raise ServerError("gRPC does not survive fork; use multiprocessing's spawn method")
        try:
            yield
        except grpc.RpcError as error:
            raise explain(error, self.connection.address, self.connection.timeout) from None

    def _call(self, method: str, request: Any) -> Any:
        with self._calling():
            try:
                reply = getattr(self._stub, method)(request, **self._keywords)
            except grpc.RpcError as error:
                if not (self.connection.retries and broke_off(error)):
                    raise
                reply = getattr(self._stub, method)(request, **self._keywords)
        if (known := self._info) and known.hash != reply.model_hash:
            self._info = None
        return reply

    def _spec(self, model_hash: str = "") -> pb.ModelSpec:
        return pb.ModelSpec(
            name=self.connection.model, hash=model_hash or self.connection.model_hash
        )

    def is_serving(self) -> bool:
        """Ask the standard health service."""
        stub: Any = health_pb2_grpc.HealthStub(self._channel)
        with self._calling():
            reply = stub.Check(health_pb2.HealthCheckRequest(), **self._keywords)
        return bool(reply.status == reply.SERVING)

    @property
    def info(self) -> ModelInfo:
        info = self._info or messages.read_info(
            self._call("GetModelInfo", pb.GetModelInfoRequest(model=self._spec()))
        )
        self._info = info
        return info

    def pin(self) -> str:
        """From now on, accept only the model that the server has now. Return its hash."""
        self._info = None
        self.connection = dataclasses.replace(self.connection, model_hash=self.info.hash)
        return self.connection.model_hash

    def members(self) -> dict[str, "Client"]:
        """Return a new client for each member of an ensemble, by name. A single model has none."""
        reply = self._call("GetModelInfo", pb.GetModelInfoRequest(model=self._spec()))
        options = dataclasses.asdict(self.connection) | {"model_hash": ""}
        return {
            name.rpartition(".")[2]: Client(**options | {"model": name}) for name in reply.members
        }

    def vocabulary(self, factor: int = 0) -> list[str]:
        if factor < 0:
            raise InputError(f"no factor {factor}")
        request = pb.GetVocabularyRequest(model=self._spec(self.info.hash), factor=factor)
        with self._calling():
            return [
                word
                for reply in self._stub.GetVocabulary(request, **self._keywords)
                for word in reply.words
            ]

    def _score_each(
        self, blocks: Iterable[bytes], bos: bool, eos: bool, details: bool
    ) -> Iterator[tuple[bytes, Scores]]:
        pinned = ""  # the first reply pins the model, so that one job never mixes two

        def score(batch: bytes) -> tuple[bytes, Scores]:
            nonlocal pinned
            reply = self._call(
                "Score", messages.score_request(self._spec(pinned), bos, eos, details, lines=batch)
            )
            pinned = reply.model_hash
            return batch, messages.read_scores(reply)

        batches = (batch for block in blocks for batch in split_lines(block))
        if (first := next(batches, None)) is not None:
            yield score(first)
        if (second := next(batches, None)) is not None:  # a small job needs no threads
            yield from map_in_flight(
                score, itertools.chain([second], batches), self.connection.in_flight
            )

    def score_lines(
        self, lines: bytes, *, bos: bool = True, eos: bool = True, details: bool = False
    ) -> Scores:
        if len(lines) <= BATCH_BYTES:
            return messages.read_scores(
                self._call(
                    "Score", messages.score_request(self._spec(), bos, eos, details, lines=lines)
                )
            )
        return Scores.join(scores for _, scores in self._score_each([lines], bos, eos, details))

    def _score_translations(
        self, lines: bytes, sources: Sources, bos: bool, eos: bool, details: bool
    ) -> Scores:
        info = self.info
        requests = messages.translation_requests(
            info, self._spec(info.hash), lines, sources, bos, eos, details
        )
        return self._score_requests(requests)

    def _score_requests(self, requests: Sequence[pb.ScoreRequest]) -> Scores:
        def score(request: pb.ScoreRequest) -> Scores:
            return messages.read_scores(self._call("Score", request))

        if len(requests) == 1:
            return score(requests[0])
        return Scores.join(map_in_flight(score, iter(requests), self.connection.in_flight))

    def score_batch(
        self,
        sentences: Iterable[str],
        bos: bool = True,
        eos: bool = True,
        *,
        sources: Iterable[str] | None = None,
        alignments: Iterable[str] | None = None,
    ) -> list[float]:
        sentences = sentences if isinstance(sentences, Sequence) else list(sentences)
        given = given_sources(sources, alignments)
        sources, alignments = (given.texts, given.alignments) if given else (None, None)
        job = functools.partial(
            super().score_batch, sentences, bos, eos, sources=sources, alignments=alignments
        )
        try:
            return job()
        except ServerError as error:
            if self.connection.model_hash or not lost_model(error):
                raise
        self._info = None
        return job()  # all of it again, on the new model

    def score_ids(
        self,
        ids: ArrayLike,
        lengths: ArrayLike,
        *,
        bos: bool = True,
        eos: bool = True,
        details: bool = False,
    ) -> Scores:
        info = self.info
        batches = messages.id_batches(ids, lengths, len(info.vocabulary_sizes))
        request = functools.partial(
            messages.score_request, self._spec(info.hash), bos, eos, details
        )
        return self._score_requests([request(word_ids=batch) for batch in batches])

    def score_ngrams(self, ngrams: Sequence[str]) -> list[float]:
        scores: list[float] = []
        pinned = ""
        for batch in messages.ngram_batches(ngrams):
            reply = self._call(
                "ScoreNgrams", pb.ScoreNgramsRequest(model=self._spec(pinned), ngrams=batch)
            )
            pinned = reply.model_hash
            scores += reply.scores
        return scores

    def hidden_features_of(self, lines: bytes) -> tuple[Floats, Ints]:
        info, rows, counts = self.info, [], []
        for batch in split_lines(lines, min(BATCH_BYTES, MAX_MESSAGE_BYTES // (8 * info.hidden))):
            reply = self._call(
                "GetHiddenFeatures",
                pb.GetHiddenFeaturesRequest(model=self._spec(info.hash), lines=batch),
            )
            rows.append(np.frombuffer(reply.features, "<f4").reshape(-1, reply.hidden))
            counts += reply.word_counts[:]
        return np.concatenate(rows), np.array(counts, np.int32)

    def predict(self, prefix: str, top: int = 10, *, bos: bool = True) -> list[Guess]:
        request = messages.predict_request(self._spec(), prefix, top, bos)
        return messages.read_guesses(self._call("Predict", request), top)

    def decoder(self, *, lookahead: bool = True) -> Decoder:
        return RemoteDecoder(self._call, self._spec(), lookahead)
