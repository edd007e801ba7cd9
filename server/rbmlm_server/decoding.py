"""The calls for decoders: states, estimates and rows."""

from collections.abc import Iterator

import numpy as np

from rbmlm.arrays import Ints
from rbmlm.errors import InputError
from rbmlm.folded import Encoded
from rbmlm.limits import EOS, UNK
from rbmlm.localdecoder import LocalDecoder
from rbmlm.scorer import LocalScorer
from rbmlm.text.lines import join_lines
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server.messages import (
    check_batch_size,
    check_line_count,
    info_reply,
    unpack_sentences,
)

_ROWS_REPLY_BYTES = 1 << 20


def _phrases(scorer: LocalScorer, decoder: LocalDecoder, phrases: pb.Phrases) -> Encoded:
    if not phrases.HasField("word_ids"):
        return decoder.encode(check_line_count(phrases.lines))
    if phrases.lines:
        raise InputError("set only one of lines and word_ids")
    ids, lengths, _ = scorer.checked_sentences(*unpack_sentences(phrases.word_ids))
    ids[ids <= EOS] = UNK
    return scorer.folded.with_unknown_counts(ids, lengths)


def begin_reply(scorer: LocalScorer) -> pb.BeginSentenceResponse:
    """Give the first state."""
    return pb.BeginSentenceResponse(model_hash=scorer.info.hash, state=scorer.decoder().begin())


def extend_reply(scorer: LocalScorer, request: pb.ExtendRequest) -> pb.ExtendResponse:
    """Extend states by phrases."""
    decoder = LocalDecoder(scorer, request.lookahead)
    scores, states, unknown = decoder.extend_packed(
        request.states, _phrases(scorer, decoder, request.phrases)
    )
    return pb.ExtendResponse(
        model_hash=scorer.info.hash, scores=scores, states=states, unknown_counts=unknown
    )


def end_reply(scorer: LocalScorer, request: pb.EndSentenceRequest) -> pb.EndSentenceResponse:
    """Close sentences."""
    decoder = LocalDecoder(scorer, request.lookahead)
    check_batch_size(len(request.states) // len(decoder.begin()), "states")
    return pb.EndSentenceResponse(
        model_hash=scorer.info.hash, scores=decoder.end_packed(request.states)
    )


def estimate_reply(
    scorer: LocalScorer, request: pb.EstimatePhrasesRequest
) -> pb.EstimatePhrasesResponse:
    """Estimate phrases without context."""
    decoder = LocalDecoder(scorer, True)
    phrases = _phrases(scorer, decoder, request.phrases)
    return pb.EstimatePhrasesResponse(
        model_hash=scorer.info.hash,
        scores=decoder.estimate_encoded(phrases),
        unknown_counts=phrases.unknown_counts.tolist(),
    )


def rows_replies(
    scorer: LocalScorer, name: str, request: pb.GetRowsRequest
) -> Iterator[pb.GetRowsResponse]:
    """Stream the header, and then the rows of all words or of those listed."""
    folded, info = scorer.folded, scorer.info
    check_batch_size(len(request.words), "words")
    listed = scorer.encode_lines(join_lines(list(request.words))).ids.reshape(-1, folded.factors)

    def rows(factor: int, ids: Ints) -> pb.Rows:
        weights, biases = folded.word_rows(factor, ids)
        return pb.Rows(
            factor=factor,
            weights=weights.astype("<f4").tobytes(),
            biases=biases.astype("<f8").tobytes(),
        )

    header = pb.RowsHeader(
        info=info_reply(scorer, name),
        hidden_bias=folded.tables.bias.tolist(),
        in_logs=folded.tables.in_logs,
        mean_words=[rows(factor, folded.mean_ids[[factor]]) for factor in range(folded.factors)],
    )
    yield pb.GetRowsResponse(model_hash=info.hash, header=header)
    step = _ROWS_REPLY_BYTES // (info.order * (4 * info.hidden + 8) + 32)
    for factor in range(folded.factors):
        words = scorer.vocabulary(factor)
        ids = np.arange(len(words), dtype=np.int32)
        if request.words:
            ids = np.union1d(ids[: EOS + 1], listed[:, factor])
        for start in range(0, len(ids), step):
            part = rows(factor, ids[start : start + step])
            part.ids.extend(ids[start : start + step].tolist())
            part.words.extend(words[number] for number in part.ids)
            yield pb.GetRowsResponse(model_hash=info.hash, rows=part)
