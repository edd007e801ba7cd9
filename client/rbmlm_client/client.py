"""The blocking client."""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import grpc
from numpy.typing import ArrayLike

from rbmlm.decoder import Decoder
from rbmlm.errors import InputError
from rbmlm.interface import ModelInfo, Scorer, Scores
from rbmlm_client import messages
from rbmlm_client.channel import MAX_RETRIES, channel_options, channel_target
from rbmlm_client.decoder import RemoteDecoder
from rbmlm_client.failures import ServerError, explain
from rbmlm_client.pipeline import map_in_flight
from rbmlm_proto.limits import DEFAULT_ADDRESS
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_proto.v1.scoring_pb2_grpc import ScoringServiceStub

_NGRAMS_PER_CALL = 10_000


class Client(Scorer):
    """Scores through a server, with the methods of a local model. Thread-safe.

    `address` is `HOST:PORT` or `unix:PATH`, or several with commas between them. `model` names a
    model on the server, and `model_hash` pins it. Each call to the server has `timeout` seconds,
    and is tried `retries` more times while the server is unavailable.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        model: str = "",
        model_hash: str = "",
        timeout: float = 60.0,
        retries: int = MAX_RETRIES,
        in_flight: int = 4,
    ) -> None:
        super().__init__()
        if not (0 < timeout < 1e9 and in_flight >= 1):
            raise InputError("timeout and in_flight must be positive")
        self.address = address
        self._model, self._model_hash = model, model_hash
        self._timeout, self._retries, self._in_flight = timeout, retries, in_flight
        self._channel = grpc.insecure_channel(channel_target(address), channel_options(retries))
        self._stub = ScoringServiceStub(self._channel)
        self._process = os.getpid()
        self._info: ModelInfo | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        names = "model", "model_hash", "timeout", "retries", "in_flight"
        options = {name: getattr(self, f"_{name}") for name in names}
        return functools.partial(Client, **options), (self.address,)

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
            raise explain(error, self.address, self._timeout) from None

    def _spec(self, model_hash: str = "") -> pb.ModelSpec:
        return pb.ModelSpec(name=self._model, hash=model_hash or self._model_hash)

    @property
    def info(self) -> ModelInfo:
        if self._info is None:
            request = pb.GetModelInfoRequest(model=self._spec())
            with self._calling():
                reply = self._stub.GetModelInfo(request, timeout=self._timeout)
            self._info = messages.read_info(reply)
        return self._info

    def pin(self) -> str:
        """From now on, accept only the model that the server has now. Return its hash."""
        self._info = None
        self._model_hash = self.info.hash
        return self._model_hash

    def vocabulary(self, factor: int = 0) -> list[str]:
        if factor < 0:
            raise InputError(f"no factor {factor}")
        request = pb.GetVocabularyRequest(model=self._spec(self.info.hash), factor=factor)
        with self._calling():
            replies = self._stub.GetVocabulary(request, timeout=self._timeout)
            return [word for reply in replies for word in reply.words]

    def _send(
        self, model_hash: str, bos: bool, eos: bool, details: bool, **batch: Any
    ) -> pb.ScoreResponse:
        request = pb.ScoreRequest(
            model=self._spec(model_hash),
            omit_bos=not bos,
            omit_eos=not eos,
            want_counts=True,
            want_ngrams=details,
            **batch,
        )
        with self._calling():
            reply: pb.ScoreResponse = self._stub.Score(request, timeout=self._timeout)
        if self._info and self._info.hash != reply.model_hash:
            self._info = None
        return reply

    def _score_each(
        self, blocks: Iterable[bytes], bos: bool, eos: bool, details: bool
    ) -> Iterator[tuple[bytes, Scores]]:
        pinned = ""  # the first reply pins the model, so that one job never mixes two

        def score(batch: bytes) -> tuple[bytes, Scores]:
            nonlocal pinned
            reply = self._send(pinned, bos, eos, details, lines=batch)
            pinned = reply.model_hash
            return batch, messages.read_scores(reply)

        batches = (batch for block in blocks for batch in messages.split_lines(block))
        if (first := next(batches, None)) is not None:
            yield score(first)
        if (second := next(batches, None)) is not None:
            yield score(second)
            yield from map_in_flight(score, batches, self._in_flight)

    def score_lines(
        self, lines: bytes, *, bos: bool = True, eos: bool = True, details: bool = False
    ) -> Scores:
        if len(lines) <= messages.BATCH_BYTES:
            return messages.read_scores(self._send("", bos, eos, details, lines=lines))
        return Scores.join(scores for _, scores in self._score_each([lines], bos, eos, details))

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

        def score(batch: pb.WordIds) -> Scores:
            return messages.read_scores(self._send(info.hash, bos, eos, details, word_ids=batch))

        batches = list(messages.split_ids(ids, lengths, len(info.vocabulary_sizes)))
        if len(batches) == 1:
            return score(batches[0])
        return Scores.join(map_in_flight(score, iter(batches), self._in_flight))

    def decoder(self, *, lookahead: bool = True) -> Decoder:
        return RemoteDecoder(self._call, self._spec(), lookahead)

    def _call(self, method: str, request: Any) -> Any:
        with self._calling():
            return getattr(self._stub, method)(request, timeout=self._timeout)

    def score_ngrams(self, ngrams: Sequence[str]) -> list[float]:
        if isinstance(ngrams, str):
            raise TypeError("expected a list of n-grams")
        scores: list[float] = []
        pinned = ""
        for start in range(0, len(ngrams), _NGRAMS_PER_CALL):
            batch = ngrams[start : start + _NGRAMS_PER_CALL]
            request = pb.ScoreNgramsRequest(model=self._spec(pinned), ngrams=batch)
            with self._calling():
                reply = self._stub.ScoreNgrams(request, timeout=self._timeout)
            pinned = reply.model_hash
            scores += reply.scores
        return scores
