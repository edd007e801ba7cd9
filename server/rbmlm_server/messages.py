"""Turn requests into calls of a scorer, and its results into replies."""

import dataclasses
import json
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rbmlm.errors import InputError, LimitError
from rbmlm.interface import Scores
from rbmlm.scorer import LocalScorer
from rbmlm.text.lines import count_lines, join_lines
from rbmlm_proto.limits import MAX_BATCH_ITEMS, MAX_MESSAGE_BYTES
from rbmlm_proto.v1 import scoring_pb2 as pb

_VOCABULARY_REPLY_BYTES = 1 << 20


def unpack(packed: bytes, field: str) -> NDArray[np.uint32]:
    """Read a field of little-endian uint32 numbers."""
    if len(packed) % 4:
        raise InputError(f"{field} has {len(packed)} bytes, which is not a multiple of 4")
    return np.frombuffer(packed, "<u4")


def check_batch_size(count: int, what: str) -> None:
    """Refuse a batch over the limit."""
    if count > MAX_BATCH_ITEMS:
        raise LimitError(f"{count:,} {what} are over the limit of {MAX_BATCH_ITEMS:,} in a request")


def check_line_count(lines: bytes) -> bytes:
    """Return the lines, unless there are too many."""
    if len(lines) > MAX_BATCH_ITEMS:
        check_batch_size(count_lines(lines) + (not lines.endswith(b"\n")), "sentences")
    return lines


def unpack_sentences(packed: pb.WordIds) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """Return the ids and the lengths."""
    lengths = unpack(packed.lengths, "word_ids.lengths")
    check_batch_size(len(lengths), "sentences")
    return unpack(packed.ids, "word_ids.ids"), lengths


def _score(scorer: LocalScorer, request: pb.ScoreRequest) -> Scores:
    lines, has_ids = request.lines, request.HasField("word_ids")
    if bool(lines) + has_ids + bool(request.sentences) > 1:
        raise InputError("set only one of sentences, lines and word_ids")
    bos, eos, details = not request.omit_bos, not request.omit_eos, request.want_ngrams
    if has_ids:
        ids, lengths = unpack_sentences(request.word_ids)
        return scorer.score_ids(ids, lengths, bos=bos, eos=eos, details=details)
    if not lines:
        check_batch_size(len(request.sentences), "sentences")
        lines = join_lines(list(request.sentences))
    return scorer.score_lines(check_line_count(lines), bos=bos, eos=eos, details=details)


def score_reply(scorer: LocalScorer, request: pb.ScoreRequest) -> pb.ScoreResponse:
    """Answer one batch of sentences."""
    scores = _score(scorer, request)
    reply = pb.ScoreResponse(model_hash=scorer.info.hash, scores=scores.totals.tolist())
    if request.want_counts or request.want_ngrams:
        reply.word_counts.extend(scores.word_counts.tolist())
        reply.unknown_counts.extend(scores.unknown_counts.tolist())
    if request.want_ngrams:
        size = reply.ByteSize() + scores.ngram_scores.nbytes + scores.unknown_flags.nbytes
        if size > MAX_MESSAGE_BYTES - 64:
            raise LimitError(
                f"the reply would be over the limit of {MAX_MESSAGE_BYTES >> 20} MiB; "
                "send fewer words, or do not set want_ngrams"
            )
        reply.ngram_free_energies.extend((-scores.ngram_scores).tolist())
        reply.unknown_flags = scores.unknown_flags.tobytes()
    return reply


def ngrams_reply(scorer: LocalScorer, request: pb.ScoreNgramsRequest) -> pb.ScoreNgramsResponse:
    """Answer a batch of single n-grams."""
    ids = unpack(request.ids, "ids")
    if len(ids) and request.ngrams:
        raise InputError("set only one of ngrams and ids")
    span = scorer.order * scorer.folded.factors
    check_batch_size(len(request.ngrams) + len(ids) // span, "n-grams")
    scores = (
        scorer.score_ngram_ids(ids).tolist() if len(ids) else scorer.score_ngrams(request.ngrams)
    )
    return pb.ScoreNgramsResponse(model_hash=scorer.info.hash, scores=scores)


def info_reply(scorer: LocalScorer, name: str) -> pb.GetModelInfoResponse:
    """Describe a model."""
    info = scorer.info
    return pb.GetModelInfoResponse(
        model_hash=info.hash,
        name=name,
        format_version=info.format_version,
        order=info.order,
        hidden=info.hidden,
        vocabulary_sizes=info.vocabulary_sizes,
        text=pb.TextSettings(**dataclasses.asdict(info.text)),
        details_json=json.dumps({"sub_blocks": info.sub_blocks, "training": info.training}),
    )


def vocabulary_replies(scorer: LocalScorer, factor: int) -> Iterator[pb.GetVocabularyResponse]:
    """List the words, in replies that fit gRPC's default message limit."""
    words = scorer.vocabulary(factor)
    first = size = 0
    for stop, word in enumerate(words, 1):
        size += len(word.encode()) + 4
        if size >= _VOCABULARY_REPLY_BYTES or stop == len(words):
            yield pb.GetVocabularyResponse(
                model_hash=scorer.info.hash, first_id=first, words=words[first:stop]
            )
            first, size = stop, 0
