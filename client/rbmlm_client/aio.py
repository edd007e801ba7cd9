"""The asyncio client."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import Any, Self

import grpc

from rbmlm.api.sources import Sources, given_sources
from rbmlm.api.values import Guess, ModelInfo, Scores
from rbmlm.text.lines import batch_lines, check_lines, count_lines
from rbmlm_client import messages
from rbmlm_client.channels import Attempts, Channels
from rbmlm_client.connection import Connection
from rbmlm_client.failures import MAX_RESTARTS, ModelLostError
from rbmlm_proto.limits import DEFAULT_ADDRESS
from rbmlm_proto.v1 import scoring_pb2 as pb


class AsyncClient:
    """`Client`'s scoring methods as coroutines. It is an asynchronous context manager.

    Args:
        address: `HOST:PORT` or `unix:PATH`; or several, separated by commas.
        **options: The other fields of `Connection`, such as `timeout` or `token_file`.

    Attributes:
        connection: The options in force, with the hash that `pin` has set.

    Raises:
        InputError: An address, an option, or a TLS or token file is invalid.
    """

    def __init__(self, address: str = DEFAULT_ADDRESS, **options: Any) -> None:
        self.connection = Connection(address, **options)
        self._channels = Channels(self.connection)

    async def close(self) -> None:
        """Close the connections."""
        await asyncio.to_thread(self._channels.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def _spec(self) -> pb.ModelSpec:
        return pb.ModelSpec(name=self.connection.model, hash=self.connection.model_hash)

    async def _call(self, method: str, request: Any) -> Any:
        attempts = Attempts(self._channels, self.connection)
        while True:
            send, keywords = attempts.next(method)
            try:
                return await _reply(send.future(request, **keywords))
            except grpc.RpcError as error:
                await asyncio.sleep(attempts.pause_after(error, request))

    async def _job(self, method: str, requests: Sequence[Any]) -> list[Any]:
        """Send requests to one model; if that is lost on the way, send them all to the next."""
        for _ in range(0 if self.connection.model_hash else MAX_RESTARTS):
            with contextlib.suppress(ModelLostError):
                return await self._pinned(method, requests)
        return await self._pinned(method, requests)

    async def _pinned(self, method: str, requests: Sequence[Any]) -> list[Any]:
        if not requests:
            return []
        first = await self._call(method, requests[0])
        room = asyncio.Semaphore(self.connection.in_flight)

        async def send(request: Any) -> Any:
            request.model.hash = first.model_hash
            async with room:
                return await self._call(method, request)

        try:
            async with asyncio.TaskGroup() as group:
                others = [group.create_task(send(request)) for request in requests[1:]]
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        return [first, *(task.result() for task in others)]

    async def info(self) -> ModelInfo:
        """Describe the model.

        Returns:
            Its shape, hash, text settings and training record.

        Raises:
            ServerError: No server has the model, or none could be reached.
        """
        return messages.read_info(
            await self._call("GetModelInfo", pb.GetModelInfoRequest(model=self._spec))
        )

    async def pin(self) -> str:
        """From now on, accept only the model that the server has now.

        Returns:
            That model's hash.

        Raises:
            ServerError: No server has the model, or none could be reached.
        """
        model_hash = (await self.info()).hash
        self.connection = dataclasses.replace(self.connection, model_hash=model_hash)
        return model_hash

    async def score_lines(
        self, lines: bytes, *, bos: bool = True, eos: bool = True, details: bool = False
    ) -> Scores:
        """Score lines of text.

        Args:
            lines: UTF-8 text with one sentence on each line.
            bos: Whether the text starts a sentence.
            eos: Whether it ends one.
            details: Also return each n-gram's score, and which words are unknown.

        Returns:
            Each line's score and counts of words, as arrays.

        Raises:
            InputError: The text is not UTF-8, or a line is too long.
            ServerError: No server has the model, or none could be reached.
        """
        requests = list(messages.text_requests(self._spec, [lines], bos, eos, details))
        return Scores.join(map(messages.read_scores, await self._job("Score", requests)))

    async def score_translations(
        self,
        lines: bytes,
        sources: Sources,
        *,
        bos: bool = True,
        eos: bool = True,
        details: bool = False,
    ) -> Scores:
        """Like `score_lines`, with what each line translates.

        Args:
            lines: UTF-8 text with one sentence on each line.
            sources: A source sentence for each line, and perhaps its alignment.
            bos: Whether the text starts a sentence.
            eos: Whether it ends one.
            details: Also return each n-gram's score, and which words are unknown.

        Returns:
            Each line's score and counts of words, as arrays.

        Raises:
            InputError: The text is invalid, or the sources do not fit it.
            ServerError: No server has the model, or none could be reached.
        """
        sources.check_count(count_lines(check_lines(lines)))
        requests = messages.translation_requests(
            await self.info(), self._spec, lines, sources, bos, eos, details
        )
        return Scores.join(map(messages.read_scores, await self._job("Score", requests)))

    async def score_batch(
        self,
        sentences: Iterable[str],
        bos: bool = True,
        eos: bool = True,
        *,
        sources: Iterable[str] | None = None,
        alignments: Iterable[str] | None = None,
    ) -> list[float]:
        """Score any number of sentences.

        Args:
            sentences: The sentences.
            bos: Whether the text starts a sentence.
            eos: Whether it ends one.
            sources: What each translates, for a model that reads the source.
            alignments: Each one's alignment links, such as "0-0 1-2". By default the model aligns.

        Returns:
            The scores, in order. Higher is better.

        Raises:
            InputError: A sentence is invalid, or the sources are missing or do not fit.
            ServerError: No server has the model, or none could be reached.
        """
        lines = b"".join(batch_lines(sentences))
        if given := given_sources(sources, alignments):
            scores = await self.score_translations(lines, given, bos=bos, eos=eos)
        else:
            scores = await self.score_lines(lines, bos=bos, eos=eos)
        return list(scores.totals.tolist())

    async def score(
        self,
        sentence: str,
        bos: bool = True,
        eos: bool = True,
        *,
        source: str | None = None,
        alignment: str | None = None,
    ) -> float:
        """Score one sentence.

        Args:
            sentence: The sentence.
            bos: Whether the text starts a sentence.
            eos: Whether it ends one.
            source: What it translates, for a model that reads the source.
            alignment: Its alignment links, such as "0-0 1-2". By default the model aligns.

        Returns:
            Its score. Higher is better.

        Raises:
            InputError: The sentence is invalid, or the source is missing or does not fit.
            ServerError: No server has the model, or none could be reached.
        """
        sources, alignments = (None if each is None else [each] for each in (source, alignment))
        return (
            await self.score_batch([sentence], bos, eos, sources=sources, alignments=alignments)
        )[0]

    async def predict(self, prefix: str, top: int = 10, *, bos: bool = True) -> list[Guess]:
        """Find the likeliest next words.

        Args:
            prefix: The words so far.
            top: How many words to return.
            bos: Whether the prefix starts a sentence.

        Returns:
            The words with their exact probabilities, the likeliest first.

        Raises:
            InputError: The model is not a forward likelihood model.
            ServerError: No server has the model, or none could be reached.
        """
        request = messages.predict_request(self._spec, prefix, top, bos)
        return messages.read_guesses(await self._call("Predict", request), top)

    async def score_ngrams(self, ngrams: Sequence[str]) -> list[float]:
        """Score single n-grams.

        Args:
            ngrams: Strings of exactly N words, in which `<s>` and `</s>` are padding.

        Returns:
            The scores, in order.

        Raises:
            InputError: An n-gram does not have N words.
            ServerError: No server has the model, or none could be reached.
        """
        requests = [
            pb.ScoreNgramsRequest(model=self._spec, ngrams=batch)
            for batch in messages.ngram_batches(ngrams)
        ]
        return [
            score for reply in await self._job("ScoreNgrams", requests) for score in reply.scores
        ]


async def _reply(call: Any) -> Any:
    """Await a call on a blocking channel. Unlike grpc.aio's, it belongs to no one event loop."""
    ended: Future[None] = Future()
    ended.set_running_or_notify_cancel()  # so that only the call can end it
    call.add_done_callback(lambda _: ended.set_result(None))
    try:
        await asyncio.wrap_future(ended)
    except asyncio.CancelledError:
        call.cancel()
        raise
    return call.result()
