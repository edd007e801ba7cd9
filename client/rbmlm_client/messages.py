"""Cut input into requests of a good size, and read replies."""

import json
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rbmlm.api.batches import BATCH_BYTES, check_lengths, split_documents, split_ids, split_lines
from rbmlm.api.documents import DocumentScores, Sums
from rbmlm.api.sources import Sources
from rbmlm.api.values import Guess, ModelInfo, Scores, SourceInfo, as_whole_numbers
from rbmlm.text.case import LetterCase
from rbmlm.text.lines import batch_lines, join_lines
from rbmlm.text.settings import TextSettings
from rbmlm_client.failures import ServerError
from rbmlm_proto.v1 import scoring_pb2 as pb

_REQUEST_BYTES = 4 * BATCH_BYTES  # a batch with its sources and alignments
_DOCUMENT_COUNTS = operator.attrgetter(
    *("word_count", "unknown_count", "sentence_count"),
    *("character_count", "new_character_count", "new_word_count"),
)


def score_request(
    spec: pb.ModelSpec, bos: bool, eos: bool, details: bool, **batch: Any
) -> pb.ScoreRequest:
    """Return a request for one batch."""
    return pb.ScoreRequest(
        model=spec,
        omit_bos=not bos,
        omit_eos=not eos,
        want_counts=True,
        want_ngrams=details,
        **batch,
    )


def text_requests(
    spec: pb.ModelSpec, blocks: Iterable[bytes], bos: bool, eos: bool, details: bool
) -> Iterator[pb.ScoreRequest]:
    """Cut blocks of lines into batches."""
    for block in blocks:
        for batch in split_lines(block):
            yield score_request(spec, bos, eos, details, lines=batch)


def translation_requests(
    info: ModelInfo,
    spec: pb.ModelSpec,
    lines: bytes,
    sources: Sources,
    bos: bool,
    eos: bool,
    details: bool,
) -> list[pb.ScoreRequest]:
    """Cut lines into batches, in each of which a source stands once."""
    requests: list[pb.ScoreRequest] = []
    for batch, part in sources.along(split_lines(lines)):
        # A server could not name the caller's file and line.
        if info.source and part.alignments is not None:
            part.check(batch, info)
        texts, numbers = part.distinct()
        given = join_lines(texts).split(b"\n")[:-1]  # names what is not text, as a local model does
        request = score_request(
            spec,
            bos,
            eos,
            details,
            lines=batch,
            sources=given,
            source_numbers=numbers.tolist(),
            alignments=part.alignments,
        )
        if len(numbers) <= 1 or request.ByteSize() <= _REQUEST_BYTES:
            requests.append(request)
            continue
        rest = batch.split(b"\n", len(numbers) // 2)[-1]  # long sources: try each half
        for half, own in part.along([batch[: -len(rest)], rest]):
            requests += translation_requests(info, spec, half, own, bos, eos, details)
    return requests


def document_requests(
    spec: pb.ModelSpec, texts: Sequence[str], sources: Sequence[str] | None
) -> Iterator[pb.ScoreDocumentsRequest]:
    """Cut documents into batches."""
    if sources is not None:
        Sources(sources).check_count(len(texts))
    sized = list(map(str.__add__, texts, sources)) if sources else texts
    for part in split_documents(sized):
        request = pb.ScoreDocumentsRequest(model=spec, want_counts=True)
        for field, given in (request.texts, texts), (request.sources, sources or ()):
            field.extend(each.encode(errors="replace").decode() for each in given[part])
        yield request


def read_documents(replies: Iterable[pb.ScoreDocumentsResponse]) -> DocumentScores:
    """Return replies as arrays."""
    documents = [each for reply in replies for each in reply.documents]
    totals = np.array([each.log_probability for each in documents])
    counts = np.array(list(map(_DOCUMENT_COUNTS, documents)), np.int64).reshape(-1, 6).T
    if (counts[3] < counts[0]).any():  # each word has a character
        raise ServerError("the server does not count characters; upgrade it")
    return DocumentScores(Sums(totals, *counts[:3]), *counts[3:])


def id_batches(ids: ArrayLike, lengths: ArrayLike, factors: int) -> list[pb.WordIds]:
    """Cut sentences of ids into batches."""
    words, sizes = as_whole_numbers(ids, "word ids"), as_whole_numbers(lengths, "lengths")
    check_lengths(words, sizes, factors)
    return [
        pb.WordIds(
            ids=words[part].astype("<u4").tobytes(),
            lengths=sizes[sentences].astype("<u4").tobytes(),
        )
        for sentences, part in split_ids(sizes, factors)
    ]


def ngram_batches(ngrams: Sequence[str]) -> list[Sequence[str]]:
    """Cut n-grams into batches."""
    if isinstance(ngrams, str):
        raise TypeError("expected a list of n-grams")
    lines = b"".join(batch_lines(ngrams))
    return [batch.decode().split("\n")[:-1] for batch in split_lines(lines) if batch]


def read_scores(reply: pb.ScoreResponse) -> Scores:
    """Return a reply as arrays."""
    return Scores(
        totals=np.array(reply.scores, np.float64),
        word_counts=np.array(reply.word_counts, np.int32),
        unknown_counts=np.array(reply.unknown_counts, np.int32),
        ngram_scores=-np.array(reply.ngram_free_energies, np.float64),
        unknown_flags=np.frombuffer(reply.unknown_flags, np.bool_),
    )


def predict_request(spec: pb.ModelSpec, prefix: str, top: int, bos: bool) -> pb.PredictRequest:
    """Return a request for at least one next word."""
    text = join_lines([prefix]).decode()  # names what is not text, as a local model does
    return pb.PredictRequest(model=spec, prefix=text, top=min(max(top, 1), 2**31), omit_bos=not bos)


def read_guesses(reply: pb.PredictResponse, top: int) -> list[Guess]:
    """Return a reply's first words, with their probabilities."""
    return list(map(Guess, reply.words, reply.probabilities))[: max(top, 0)]


def read_info(reply: pb.GetModelInfoResponse) -> ModelInfo:
    """Return a reply as the description that a local scorer has."""
    source, details = reply.source, json.loads(reply.details_json)
    return ModelInfo(
        hash=reply.model_hash,
        format_version=reply.format_version or None,
        order=reply.order,
        hidden=reply.hidden or None,
        vocabulary_sizes=tuple(reply.vocabulary_sizes),
        text=_read_text(reply.text),
        sub_blocks=details["sub_blocks"],
        training=details["training"],
        formula=reply.formula,
        direct_order=reply.direct_order if reply.hidden else None,
        source=SourceInfo(
            source.vocabulary_size, _read_text(source.text), source.lexicon_size, source.ahead
        )
        if reply.HasField("source")
        else None,
        bits=reply.bits or None,
    )


def _read_text(text: pb.TextSettings) -> TextSettings:
    fields = {field.name: value for field, value in text.ListFields()}  # the others are defaults
    fields["letter_cases"] = tuple(
        LetterCase(each.case, each.turkic, tuple(each.exceptions)) for each in text.letter_cases
    )
    return TextSettings.among(fields)
