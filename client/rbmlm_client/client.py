"""The blocking client."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc
import numpy as np
from grpc_health.v1 import health_pb2
from numpy.typing import ArrayLike

from rbmlm.api.decoder import Decoder
from rbmlm.api.documents import DocumentScores, document_lines
from rbmlm.api.rbm_scorer import RbmScorer
from rbmlm.api.scorer import Scorer
from rbmlm.api.sources import Sources
from rbmlm.api.values import Guess, ModelInfo, Scores
from rbmlm.arrays import Floats, Ints
from rbmlm.errors import InputError
from rbmlm.text.lines import batch_lines, join_lines
from rbmlm.workers import map_in_threads
from rbmlm_client import messages
from rbmlm_client.channels import Attempts, Channels
from rbmlm_client.connection import Connection
from rbmlm_client.decoder import RemoteDecoder
from rbmlm_client.failures import MAX_RESTARTS, ModelLostError, explain
from rbmlm_client.hidden_features import fetch_features
from rbmlm_proto.limits import DEFAULT_ADDRESS
from rbmlm_proto.v1 import scoring_pb2 as pb

Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")

_INFO_SECONDS = 1.0  # for which `info` is not asked for again, unless a reply shows a swap


def _using_one_model(
    method: Callable[Concatenate["Client", Parameters], Result],
) -> Callable[Concatenate["Client", Parameters], Result]:
    """Make a method that needs `info`, or makes several calls, run in `Client._on_one_model`."""

    @functools.wraps(method)
    def wrapped(client: "Client", /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return client._on_one_model(lambda view: method(view, *args, **kwargs))

    return wrapped


class Client(RbmScorer):
    """An `RbmScorer` that scores through servers. It is thread-safe, and a context manager.

    Input of any size is cut into batches, and one call of a method never mixes two models.
    `score_ids` keeps to the model that the last `vocabulary` came from. Besides a local model's
    errors, every method raises `ServerError` if no server can answer it.

    Args:
        address: `HOST:PORT` or `unix:PATH`; or several, separated by commas.
        **options: The other fields of `Connection`, such as `timeout` or `token_file`.

    Attributes:
        connection: The options in force, with the hash that `pin` has set.

    Raises:
        InputError: An address, an option, or a TLS or token file is invalid.
    """

    def __init__(self, address: str = DEFAULT_ADDRESS, **options: Any) -> None:
        super().__init__()
        self.connection = Connection(address, **options)
        self._channels = Channels(self.connection)
        self._info: ModelInfo | None = None
        self._info_expires = 0.0
        self._vocabulary_hash = ""  # of the model whose ids the caller holds
        # Set in a view that is not pinned, but gives up if a reply has another hash.
        self._expected_hash = ""

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(Client, **dataclasses.asdict(self.connection)), ()

    def close(self) -> None:
        """Close the connections."""
        self._channels.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, method: str, request: Any, *, is_stream: bool = False) -> Any:
        attempts = Attempts(self._channels, self.connection)
        while True:
            send, keywords = attempts.next(method)
            try:
                reply: Any = (
                    list(send(request, **keywords)) if is_stream else send(request, **keywords)
                )
            except grpc.RpcError as error:
                time.sleep(attempts.pause_after(error, request))
            else:
                self._note_model((reply[0] if is_stream else reply).model_hash)
                return reply

    def _call_each(self, method: str, requests: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
        """Yield each request with its reply. The first reply pins the model for the others."""
        if (first := next(requests, None)) is None:
            return
        reply = self._call(method, first)
        yield first, reply

        def send(request: Any) -> tuple[Any, Any]:
            request.model.hash = reply.model_hash
            return request, self._call(method, request)

        if (second := next(requests, None)) is not None:  # a small job needs no threads
            rest = itertools.chain([second], requests)
            yield from map_in_threads(send, rest, self.connection.in_flight, ahead=1)

    def _note_model(self, model_hash: str) -> None:
        if self._expected_hash not in ("", model_hash):
            raise ModelLostError(f"{self.connection.address}: the model was replaced")
        if (known := self._info) and known.hash != model_hash:
            self._info = None

    def _spec(self) -> pb.ModelSpec:
        return pb.ModelSpec(name=self.connection.model, hash=self.connection.model_hash)

    def _view(self, **changes: Any) -> Self:
        """Return a client that shares this one's connections. `copy` would open new ones."""
        view = object.__new__(type(self))
        vars(view).update(vars(self), **changes)
        return view

    def _pinned_to(self, model_hash: str) -> Self:
        return self._view(connection=dataclasses.replace(self.connection, model_hash=model_hash))

    def _restarting(self, job: Callable[[], Result]) -> Result:
        """Run a job; if its model is lost on the way, run all of it again on the next."""
        for _ in range(0 if self.connection.model_hash or self._expected_hash else MAX_RESTARTS):
            with contextlib.suppress(ModelLostError):
                return job()
        return job()

    def _on_one_model(self, job: Callable[[Self], Result]) -> Result:
        """Run a job on the servers' present model, with `info` and all replies from that one."""
        if self.connection.model_hash or self._expected_hash:
            return job(self)
        if known := self._info:  # most likely still true, which saves a small job a second call
            # The input may be wrong only for the model that was known.
            with contextlib.suppress(ModelLostError, InputError):
                return job(self._view(_info=known, _expected_hash=known.hash))
        return self._restarting(lambda: job(self.pinned()))

    def is_serving(self) -> bool:
        """Ask the standard health service at each address, without retries.

        Returns:
            Whether any of them reports SERVING.

        Raises:
            ServerError: None of them answered.
        """
        self._channels.check_usable()
        errors, stubs = [], self._channels.health_stubs
        keywords = {
            "timeout": self.connection.timeout / len(stubs),
            "metadata": self._channels.metadata,
        }
        for stub in stubs:
            try:
                reply = stub.Check(health_pb2.HealthCheckRequest(), **keywords)
                if reply.status == reply.SERVING:
                    return True
            except grpc.RpcError as error:
                errors.append(error)
        if len(errors) == len(stubs):
            raise explain(errors[0], self.connection)
        return False

    def _fetch_info(self) -> ModelInfo:
        reply = self._call("GetModelInfo", pb.GetModelInfoRequest(model=self._spec()))
        self._info = info = messages.read_info(reply)
        self._info_expires = time.monotonic() + _INFO_SECONDS
        return info

    @property
    def info(self) -> ModelInfo:
        known, held = self._info, self.connection.model_hash or self._expected_hash
        if known and (known.hash == held if held else time.monotonic() < self._info_expires):
            return known
        return self._fetch_info()

    def pin(self) -> str:
        """From now on, accept only the model that the server has now.

        Returns:
            That model's hash.

        Raises:
            ServerError: No server has the model, or none could be reached.
        """
        model_hash = self._fetch_info().hash
        self.connection = dataclasses.replace(self.connection, model_hash=model_hash)
        return model_hash

    def pinned(self) -> Self:
        """Like `pin`, but this client stays free to follow a new model.

        Returns:
            A pinned client. The two share their connections, so closing one closes both.

        Raises:
            ServerError: No server has the model, or none could be reached.
        """
        return self._pinned_to(self.connection.model_hash or self._fetch_info().hash)

    def processes(self, wanted: int | None = None) -> int:
        return 1

    def members(self, *, pinned: bool = False) -> dict[str, "Client"]:
        """Open a client for each member of an ensemble.

        Args:
            pinned: Pin each to the version that one server has now.

        Returns:
            The new clients, by the members' names. A single model has none.

        Raises:
            ServerError: No server has the model, or none could be reached.
        """
        reply = self._call("GetModelInfo", pb.GetModelInfoRequest(model=self._spec()))
        hashes = reply.member_hashes if pinned else [""] * len(reply.members)
        options = dataclasses.asdict(self.connection)
        return {
            name.rpartition(".")[2]: Client(**options | {"model": name, "model_hash": pin})
            for name, pin in zip(reply.members, hashes, strict=True)
        }

    def vocabulary(self, factor: int = 0) -> list[str]:
        if factor < 0:
            raise InputError(f"no factor {factor}")
        request = pb.GetVocabularyRequest(model=self._spec(), factor=factor)
        replies = self._call("GetVocabulary", request, is_stream=True)
        self._vocabulary_hash = replies[0].model_hash
        return [word for reply in replies for word in reply.words]

    def score(
        self,
        sentence: str,
        bos: bool = True,
        eos: bool = True,
        *,
        source: str | None = None,
        alignment: str | None = None,
    ) -> float:
        if source is not None or alignment is not None:
            return super().score(sentence, bos, eos, source=source, alignment=alignment)
        line = join_lines([sentence])  # from here on, no numpy array is made
        reply = self._call(
            "Score", messages.score_request(self._spec(), bos, eos, False, lines=line)
        )
        if self._watch.is_due(line, reply.word_counts[0], reply.unknown_counts[0]):
            self.check_text()
        return float(reply.scores[0])

    def _score_each(
        self, blocks: Iterable[bytes], bos: bool, eos: bool, details: bool
    ) -> Iterator[tuple[bytes, Scores]]:
        requests = messages.text_requests(self._spec(), blocks, bos, eos, details)
        for request, reply in self._call_each("Score", requests):
            yield request.lines, messages.read_scores(reply)

    def score_lines(
        self, lines: bytes, *, bos: bool = True, eos: bool = True, details: bool = False
    ) -> Scores:
        return self._restarting(
            lambda: Scores.join(part for _, part in self._score_each([lines], bos, eos, details))
        )

    score_translations = _using_one_model(Scorer.score_translations)
    full_scores = _using_one_model(Scorer.full_scores)
    count_words = _using_one_model(Scorer.count_words)

    def _score_with(
        self, lines: bytes, sources: Sources, bos: bool, eos: bool, details: bool
    ) -> Scores:
        if not self.info.source:
            return super()._score_with(lines, sources, bos, eos, details)
        requests = messages.translation_requests(
            self.info, self._spec(), lines, sources, bos, eos, details
        )
        return self._score_requests(requests)

    def _score_requests(self, requests: Sequence[pb.ScoreRequest]) -> Scores:
        def score(request: pb.ScoreRequest) -> Scores:
            return messages.read_scores(self._call("Score", request))

        if len(requests) == 1:
            return score(requests[0])
        return Scores.join(map_in_threads(score, requests, self.connection.in_flight, ahead=1))

    def score_batch(
        self,
        sentences: Iterable[str],
        bos: bool = True,
        eos: bool = True,
        *,
        sources: Iterable[str] | None = None,
        alignments: Iterable[str] | None = None,
    ) -> list[float]:
        if sources is not None or alignments is not None:  # `score_translations` restarts these
            return super().score_batch(sentences, bos, eos, sources=sources, alignments=alignments)
        sentences = sentences if isinstance(sentences, Sequence) else list(sentences)
        return self._restarting(functools.partial(super().score_batch, sentences, bos, eos))

    def score_ids(
        self,
        ids: ArrayLike,
        lengths: ArrayLike,
        *,
        bos: bool = True,
        eos: bool = True,
        details: bool = False,
    ) -> Scores:
        def job(view: Client) -> Scores:
            batches = messages.id_batches(ids, lengths, len(view.info.vocabulary_sizes))
            request = functools.partial(messages.score_request, view._spec(), bos, eos, details)
            return view._score_requests([request(word_ids=batch) for batch in batches])

        if self.connection.model_hash or not (held := self._vocabulary_hash):
            return self._on_one_model(job)
        view = self._pinned_to(held)  # in another, ids mean other words
        try:
            scores = job(view)
        except ModelLostError as error:
            raise ModelLostError(f"{error}; take new ids from vocabulary()") from None
        self._info = self._info or view._info
        return scores

    def score_documents(
        self, texts: Sequence[str], sources: Sequence[str] | None = None
    ) -> DocumentScores:
        def job() -> DocumentScores:
            requests = messages.document_requests(self._spec(), texts, sources)
            replies = [reply for _, reply in self._call_each("ScoreDocuments", requests)]
            return messages.read_documents(replies)

        scores = self._restarting(job)
        self._note(document_lines(texts)[0], scores.sums)
        return scores

    def score_ngrams(self, ngrams: Sequence[str]) -> list[float]:
        batches = messages.ngram_batches(ngrams)

        def job() -> list[float]:
            scores: list[float] = []
            requests = (pb.ScoreNgramsRequest(model=self._spec(), ngrams=each) for each in batches)
            try:
                for _, reply in self._call_each("ScoreNgrams", requests):
                    scores += reply.scores
            except InputError as error:
                if not scores:
                    raise
                raise type(error)(f"after the first {len(scores):,}, {error}") from None
            return scores

        return self._restarting(job)

    def hidden_features(self, sentences: Iterable[str]) -> list[Floats]:
        if not (lines := b"".join(batch_lines(sentences))):
            return []
        rows, sizes = self.hidden_features_of(lines)
        return np.split(rows, np.cumsum(sizes)[:-1])

    @_using_one_model
    def hidden_features_of(self, lines: bytes) -> tuple[Floats, Ints]:
        return fetch_features(self._call, self._spec(), self.info, lines)

    def predict(self, prefix: str, top: int = 10, *, bos: bool = True) -> list[Guess]:
        request = messages.predict_request(self._spec(), prefix, top, bos)
        return messages.read_guesses(self._call("Predict", request), top)

    def decoder(self, *, lookahead: bool = True) -> Decoder:
        return RemoteDecoder(self._call, self._spec(), lookahead)
