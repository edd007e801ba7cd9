"""The calls for decoders: states and estimates."""

from collections.abc import Sequence

import numpy as np

from rbmlm.arrays import Ints
from rbmlm.errors import InputError
from rbmlm.scoring.local_decoder import LocalDecoder
from rbmlm.tables.vocabulary import Encoded
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server.handlers.fields import check_batch_size, checked_ids, checked_lines
from rbmlm_server.handlers.work import Work


def _phrases(work: Work, phrases: pb.Phrases) -> Encoded:
    lines = checked_lines(phrases.lines, phrases.texts)
    if not phrases.HasField("word_ids"):
        return work.encode(lines, work.engine.encode_phrases)
    ids, lengths, _ = checked_ids(work.engine, phrases.word_ids, lines)
    return work.folded.as_phrases(ids, lengths)


def _states(work: Work, decoder: LocalDecoder, states: bytes, prefixes: Sequence[str]) -> Ints:
    if not prefixes:
        return decoder.unpack(states)
    if states:
        raise InputError("set only one of states and prefixes")
    work.check_reply_size(len(decoder.begin()) * len(prefixes))
    words = work.encode(checked_lines(b"", prefixes), work.engine.encode_phrases)
    starts = decoder.unpack(decoder.begin() * len(prefixes))
    parts = work.map(
        words,
        lambda part, at: work.folded.extend(starts[at], part.ids, part.lengths, False)[1],
        0,
    )
    return np.concatenate(parts)


def begin_reply(work: Work, _: object) -> pb.BeginSentenceResponse:
    """Give the first state."""
    return pb.BeginSentenceResponse(
        model_hash=work.scorer.info.hash, state=LocalDecoder(work.engine, True).begin()
    )


def extend_reply(work: Work, request: pb.ExtendRequest) -> pb.ExtendResponse:
    """Extend states by phrases."""
    folded, decoder = work.folded, LocalDecoder(work.engine, request.lookahead)
    phrases, packed = _phrases(work, request.phrases), request.states
    if not (packed or request.prefixes):
        packed = decoder.begin() * len(request.phrases.texts)
    states = _states(work, decoder, packed, request.prefixes)
    if len(states) != len(phrases.lengths):
        raise InputError(f"there are {len(states)} states but {len(phrases.lengths)} phrases")
    work.check_reply_size(states.nbytes + 10 * len(states))
    parts = work.map(
        phrases,
        lambda part, places: folded.extend(
            states[places], part.ids, part.lengths, request.lookahead
        ),
        0,
    )
    scores, after = map(np.concatenate, zip(*parts, strict=True))
    return pb.ExtendResponse(
        model_hash=work.scorer.info.hash,
        scores=scores.tolist(),
        states=after.astype("<u4").tobytes(),
        unknown_counts=phrases.unknown_counts.tolist(),
    )


def end_reply(work: Work, request: pb.EndSentenceRequest) -> pb.EndSentenceResponse:
    """Close sentences."""
    folded, decoder = work.folded, LocalDecoder(work.engine, request.lookahead)
    states = _states(work, decoder, request.states, request.prefixes)
    check_batch_size(len(states), "states")
    zeros = np.zeros(len(states), np.int32)
    parts = work.map(
        Encoded(zeros[:0], zeros, zeros),
        lambda _, places: folded.end(states[places], request.lookahead),
        folded.formula.extra_windows(folded.order, True, True),
    )
    return pb.EndSentenceResponse(
        model_hash=work.scorer.info.hash, scores=np.concatenate(parts).tolist()
    )


def estimate_reply(work: Work, request: pb.EstimatePhrasesRequest) -> pb.EstimatePhrasesResponse:
    """Estimate phrases without context."""
    folded, phrases = work.folded, _phrases(work, request.phrases)
    parts = work.map(
        phrases, lambda part, _: folded.estimate(part.ids, part.lengths), folded.order - 1
    )
    return pb.EstimatePhrasesResponse(
        model_hash=work.scorer.info.hash,
        scores=np.concatenate(parts).tolist(),
        unknown_counts=phrases.unknown_counts.tolist(),
    )
