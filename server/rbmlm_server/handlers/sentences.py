"""The calls on whole sentences and single n-grams."""

import functools

import numpy as np

from rbmlm.analysis.hidden_features import hidden_features
from rbmlm.api.values import Scores
from rbmlm.errors import InputError
from rbmlm.scoring.fast_path import DECLINED
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server.handlers.fields import (
    check_batch_size,
    checked_ids,
    checked_lines,
    checked_sources,
    unpack,
)
from rbmlm_server.handlers.work import Work

_DEFAULT_GUESSES = 10
_FAST_PATH_BYTES = 1024


def _one_sentence_reply(
    work: Work, request: pb.ScoreRequest, line: bytes
) -> pb.ScoreResponse | None:
    """Score one sentence with no numpy array, or return None if it needs the general path."""
    bos, eos, info = not request.omit_bos, not request.omit_eos, work.scorer.info
    is_plain = not (request.want_ngrams or info.source or request.HasField("word_ids"))
    if not (is_plain and work.rbm and (bos or eos)):
        return None
    fast, folded = (engine := work.rbm.engine).fast_path, engine.folded
    try:
        prepare = fast.prepare_ascii if line.isascii() else fast.prepare
        score, words, unknown = fast.score(prepare(line.decode().removesuffix("\n")), bos, eos)
    except (*DECLINED, UnicodeDecodeError):
        return None
    work.count(words, unknown, folded.formula.extra_windows(info.order, bos, eos))
    work.shared.text_watch.note_text(work.name, work.scorer, line, words, unknown)
    reply = pb.ScoreResponse(model_hash=info.hash, scores=[score])
    if request.want_counts:
        reply.word_counts.append(words)
        reply.unknown_counts.append(unknown)
    return reply


def score_reply(work: Work, request: pb.ScoreRequest) -> pb.ScoreResponse:
    """Answer one batch of sentences."""
    lines = checked_lines(request.lines, request.sentences)
    is_one_line = 0 < len(lines) <= _FAST_PATH_BYTES and b"\n" not in lines[:-1]
    if is_one_line and (reply := _one_sentence_reply(work, request, lines)):
        return reply
    parts, details = score_request(work, request, lines), request.want_ngrams
    reply = pb.ScoreResponse(model_hash=work.scorer.info.hash)
    for scores in parts:
        reply.scores.extend(scores.totals.tolist())
        if details or request.want_counts:
            reply.word_counts.extend(scores.word_counts.tolist())
            reply.unknown_counts.extend(scores.unknown_counts.tolist())
        if details:
            reply.ngram_free_energies.extend((-scores.ngram_scores).tolist())
    reply.unknown_flags = b"".join(scores.unknown_flags.tobytes() for scores in parts)
    return reply


def score_request(work: Work, request: pb.ScoreRequest, lines: bytes) -> list[Scores]:
    """Score a request's ids, or its text, which is given as `lines`."""
    bos, eos, details = not request.omit_bos, not request.omit_eos, request.want_ngrams
    if request.HasField("word_ids"):
        encoded = checked_ids(work.engine, request.word_ids, lines)
    elif work.rbm:
        encoded = work.encode(lines, work.engine.encode_lines)
    else:
        work.check_reply_size(details * (9 * lines.count(b" ") + 30 * lines.count(b"\n")))
        return work.score_words(lines, bos, eos, details)
    engine, order = work.engine, work.scorer.order
    sources = checked_sources(request, len(encoded.lengths)) if engine.info.source else None
    if sources:
        work.shared.text_watch.note_sources(work.name, work.require_rbm(), request.sources)
    if details:
        words = len(encoded.ids) // work.folded.factors
        work.check_reply_size(9 * words + (8 * order + 2) * len(encoded.lengths))
    return work.map(
        encoded,
        lambda part, places: engine.score_encoded(
            part, bos, eos, details, sources and sources.part(places)
        ),
        work.folded.formula.extra_windows(order, bos, eos),
    )


def stream_reply(work: Work, request: pb.ScoreStreamRequest) -> pb.ScoreStreamResponse:
    """Answer one batch of a stream."""
    return pb.ScoreStreamResponse(batch=score_reply(work, request.batch))


def ngrams_reply(work: Work, request: pb.ScoreNgramsRequest) -> pb.ScoreNgramsResponse:
    """Answer a batch of single n-grams."""
    scorer, ids = work.scorer, unpack(request.ids, "ids")
    if request.ngrams:
        if len(ids):
            raise InputError("set only one of ngrams and ids")
        encoder = functools.partial(work.engine.encode_lines, keep_markers=True)
        encoded = work.engine.checked_ngrams(
            work.encode(checked_lines(b"", request.ngrams), encoder)
        )
    else:
        count, rest = divmod(len(ids), span := scorer.order * work.folded.factors)
        if rest:
            raise InputError(f"{len(ids)} ids are not a whole number of n-grams of {span} ids")
        check_batch_size(count, "n-grams")
        encoded = work.engine.checked_sentences(ids, np.full(count, scorer.order))
    parts = work.map(
        encoded,
        lambda part, _: work.folded.score_ngrams(part.ids),
        1 - scorer.order,
    )
    return pb.ScoreNgramsResponse(
        model_hash=scorer.info.hash, scores=np.concatenate(parts).tolist()
    )


def predict_reply(work: Work, request: pb.PredictRequest) -> pb.PredictResponse:
    """Give the likeliest next words."""
    top, scorer = request.top or _DEFAULT_GUESSES, work.require_rbm()
    check_batch_size(min(top, scorer.info.vocabulary_sizes[0]), "words")
    guesses = scorer.predict(request.prefix, top, bos=not request.omit_bos)
    return pb.PredictResponse(
        model_hash=work.scorer.info.hash,
        words=[guess.word for guess in guesses],
        probabilities=[guess.probability for guess in guesses],
    )


def features_reply(
    work: Work, request: pb.GetHiddenFeaturesRequest
) -> pb.GetHiddenFeaturesResponse:
    """Give each word's hidden activations."""
    folded, info = work.folded, work.scorer.info
    hidden = info.hidden or 0
    encoded = work.encode(checked_lines(request.lines, request.sentences), work.engine.encode_lines)
    words = len(encoded.ids) // folded.factors
    work.check_reply_size(4 * hidden * words + 2 * len(encoded.lengths))
    parts = work.map(encoded, lambda part, _: hidden_features(folded, part.ids, part.lengths), 0)
    return pb.GetHiddenFeaturesResponse(
        model_hash=info.hash,
        hidden=hidden,
        word_counts=encoded.lengths.tolist(),
        features=np.concatenate(parts, dtype="<f4").tobytes(),
    )
