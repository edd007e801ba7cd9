"""The calls on whole sentences and single n-grams."""

import functools

import numpy as np

from rbmlm.analysis.hidden_features import hidden_features
from rbmlm.errors import InputError
from rbmlm.limits import UNK
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server.fields import (
    check_batch_size,
    checked_ids,
    checked_lines,
    checked_sources,
    unpack,
)
from rbmlm_server.work import Work

_DEFAULT_GUESSES = 10
_GUESS_BYTES = 256


def score_reply(work: Work, request: pb.ScoreRequest) -> pb.ScoreResponse:
    """Answer one batch of sentences."""
    scorer, lines = work.scorer, checked_lines(request.lines, request.sentences)
    if request.HasField("word_ids"):
        encoded = checked_ids(scorer, request.word_ids, lines)
    else:
        encoded = work.encode(lines, scorer.engine.encode_lines)
    bos, eos, details = not request.omit_bos, not request.omit_eos, request.want_ngrams
    sources = checked_sources(request, len(encoded.lengths)) if scorer.info.source else None
    if sources:
        work.text_watch.note_sources(work.name, scorer, request.sources)
    edge = scorer.engine.folded.order - 1
    if details:
        work.claim.add_reply(
            9 * len(encoded.ids) // scorer.engine.folded.factors
            + (8 * edge + 10) * len(encoded.lengths)
        )
    reply = pb.ScoreResponse(model_hash=scorer.info.hash)
    for scores in work.map(
        encoded,
        lambda part, places: scorer.engine.score_encoded(
            part, bos, eos, details, sources and sources.part(places)
        ),
        scorer.engine.folded.formula.extra_windows(scorer.order, bos, eos),
    ):
        reply.scores.extend(scores.totals.tolist())
        if details or request.want_counts:
            reply.word_counts.extend(scores.word_counts.tolist())
            reply.unknown_counts.extend(scores.unknown_counts.tolist())
        if details:
            reply.ngram_free_energies.extend((-scores.ngram_scores).tolist())
    if details:
        reply.unknown_flags = (encoded.ids[:: scorer.engine.folded.factors] == UNK).tobytes()
    return reply


def stream_reply(work: Work, request: pb.ScoreStreamRequest) -> pb.ScoreStreamResponse:
    """Answer one batch of a stream."""
    return pb.ScoreStreamResponse(batch=score_reply(work, request.batch))


def ngrams_reply(work: Work, request: pb.ScoreNgramsRequest) -> pb.ScoreNgramsResponse:
    """Answer a batch of single n-grams."""
    scorer, ids = work.scorer, unpack(request.ids, "ids")
    if request.ngrams:
        if len(ids):
            raise InputError("set only one of ngrams and ids")
        encoder = functools.partial(scorer.engine.encode_lines, keep_markers=True)
        encoded = scorer.engine.checked_ngrams(
            work.encode(checked_lines(b"", request.ngrams), encoder)
        )
    else:
        count, rest = divmod(len(ids), span := scorer.order * scorer.engine.folded.factors)
        if rest:
            raise InputError(f"{len(ids)} ids are not a whole number of n-grams of {span} ids")
        check_batch_size(count, "n-grams")
        encoded = scorer.engine.checked_sentences(ids, np.full(count, scorer.order))
    parts = work.map(
        encoded,
        lambda part, _: scorer.engine.folded.score_ngrams(part.ids),
        1 - scorer.order,
    )
    return pb.ScoreNgramsResponse(
        model_hash=scorer.info.hash, scores=np.concatenate(parts).tolist()
    )


def predict_reply(work: Work, request: pb.PredictRequest) -> pb.PredictResponse:
    """Give the likeliest next words."""
    top = request.top or _DEFAULT_GUESSES
    check_batch_size(count := min(top, work.scorer.info.vocabulary_sizes[0]), "words")
    work.claim.add(_GUESS_BYTES * count)
    guesses = work.scorer.predict(request.prefix, top, bos=not request.omit_bos)
    return pb.PredictResponse(
        model_hash=work.scorer.info.hash,
        words=[guess.word for guess in guesses],
        probabilities=[guess.probability for guess in guesses],
    )


def features_reply(
    work: Work, request: pb.GetHiddenFeaturesRequest
) -> pb.GetHiddenFeaturesResponse:
    """Give each word's hidden activations."""
    folded, info = work.scorer.engine.folded, work.scorer.info
    encoded = work.encode(
        checked_lines(request.lines, request.sentences), work.scorer.engine.encode_lines
    )
    work.claim.add_reply(
        4 * info.hidden * len(encoded.ids) // folded.factors + 2 * len(encoded.lengths)
    )
    parts = work.map(encoded, lambda part, _: hidden_features(folded, part.ids, part.lengths), 0)
    return pb.GetHiddenFeaturesResponse(
        model_hash=info.hash,
        hidden=info.hidden,
        word_counts=encoded.lengths.tolist(),
        features=np.concatenate(parts, dtype="<f4").tobytes(),
    )
