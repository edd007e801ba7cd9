"""The call that measures documents."""

import itertools

import numpy as np

from rbmlm.api.batches import split_documents
from rbmlm.api.documents import NO_PERPLEXITY, DocumentScores, as_perplexities, document_lines
from rbmlm.api.sources import given_sources
from rbmlm.api.values import Scores
from rbmlm.errors import InputError
from rbmlm.formulas import FORMULAS
from rbmlm.text.lines import split_words
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server.handlers.fields import check_batch_size
from rbmlm_server.handlers.sentences import score_request
from rbmlm_server.handlers.work import Work

_REPLY_BYTES_PER_DOCUMENT = 56


def documents_reply(work: Work, request: pb.ScoreDocumentsRequest) -> pb.ScoreDocumentsResponse:
    """Answer a batch of documents."""
    info = work.scorer.info
    if not info.is_probability and (request.want_words or not request.want_counts):
        raise InputError(NO_PERPLEXITY)
    check_batch_size(max(len(request.texts), len(request.sources)), "documents")
    texts, sources = list(request.texts), given_sources(list(request.sources) or None, None)
    check_batch_size(sum(text.count("\n") + 1 for text in texts), "sentences")
    work.check_reply_size(
        _REPLY_BYTES_PER_DOCUMENT * len(texts) + request.want_words * 7 * request.ByteSize()
    )
    if sources:
        sources.check_count(len(texts))

    def score(part: slice) -> DocumentScores:
        lines, sizes = document_lines(texts[part])
        scores = work.scorer.score_document_lines(lines, sizes, sources and sources.part(part))
        words, unknown = int(scores.sums.word_counts.sum()), int(scores.sums.unknown_counts.sum())
        work.shared.text_watch.note_text(work.name, work.scorer, lines, words, unknown)
        return scores

    reply = pb.ScoreDocumentsResponse(model_hash=info.hash)
    for scores in work.in_threads(score, list(split_documents(texts))):
        work.count(*(int(column.sum()) for column in scores.sums[1:]))
        _add_documents(reply, scores, request.want_counts)
    if request.want_words:
        _add_words(work, request, reply)
    return reply


def _add_documents(
    reply: pb.ScoreDocumentsResponse, scores: DocumentScores, want_counts: bool
) -> None:
    sums, characters = scores.sums, np.multiply(scores[1:], want_counts)
    columns = as_perplexities(sums.log_perplexities()), scores.bits(), *sums, *characters
    for perplexity, bits, total, words, unknown, sentences, count, new, new_words in zip(
        *(each.tolist() for each in columns), strict=True
    ):
        reply.documents.add(
            perplexity=perplexity if words else None,
            bits=bits if words else None,
            log_probability=total,
            word_count=words,
            unknown_count=unknown,
            sentence_count=sentences,
            character_count=count,
            new_character_count=new,
            new_word_count=new_words,
        )


def _add_words(
    work: Work, request: pb.ScoreDocumentsRequest, reply: pb.ScoreDocumentsResponse
) -> None:
    info, (lines, sizes) = work.scorer.info, document_lines(request.texts)
    counted = work.words, work.unknown_words, work.ngrams
    sentences = pb.ScoreRequest(want_ngrams=True, sources=request.sources)
    terms = iter(Scores.join(score_request(work, sentences, lines)).ngram_scores.tolist())
    work.words, work.unknown_words, work.ngrams = counted  # the metrics count a word once
    texts = iter(info.text.normalize(lines).decode().split("\n"))
    for document, size in zip(reply.documents, sizes.tolist(), strict=True):
        for words in map(split_words, itertools.islice(texts, size)):
            values = list(itertools.islice(terms, len(words) + 1))
            if words:
                document.words.extend([*words, FORMULAS[info.formula].end_marker])
                document.word_log_probabilities.extend(values)
