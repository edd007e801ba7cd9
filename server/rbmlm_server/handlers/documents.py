"""The call that gives documents' perplexities."""

import itertools

from rbmlm.api.documents import NO_PERPLEXITY, DocumentScores, as_perplexities, document_lines
from rbmlm.api.values import Scores
from rbmlm.errors import InputError
from rbmlm.formulas import FORMULAS
from rbmlm.text.lines import split_words
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server.handlers.fields import check_batch_size, checked_lines
from rbmlm_server.handlers.sentences import score_request
from rbmlm_server.handlers.work import Work

_REPLY_BYTES_PER_DOCUMENT = 40


def documents_reply(work: Work, request: pb.ScoreDocumentsRequest) -> pb.ScoreDocumentsResponse:
    """Answer a batch of documents."""
    info = work.scorer.info
    if not info.is_probability:
        raise InputError(NO_PERPLEXITY)
    check_batch_size(len(request.texts), "documents")
    lines, sizes = document_lines(request.texts)
    work.check_reply_size(
        _REPLY_BYTES_PER_DOCUMENT * len(sizes) + request.want_words * 7 * len(lines)
    )
    sentences = pb.ScoreRequest(want_ngrams=request.want_words)
    scores = Scores.join(score_request(work, sentences, checked_lines(lines)))
    sums, reply = DocumentScores.of(scores, sizes), pb.ScoreDocumentsResponse(model_hash=info.hash)
    columns = sums.totals, sums.word_counts, sums.unknown_counts, sums.sentence_counts
    perplexities = as_perplexities(sums.log_perplexities())
    for perplexity, total, words, unknown, count in zip(
        *(each.tolist() for each in (perplexities, *columns)), strict=True
    ):
        reply.documents.add(
            perplexity=perplexity if words else None,
            log_probability=total,
            word_count=words,
            unknown_count=unknown,
            sentence_count=count,
        )
    if request.want_words:
        texts = iter(info.text.normalize(lines).decode().split("\n"))
        terms, end = iter(scores.ngram_scores.tolist()), FORMULAS[info.formula].end_marker
        for document, text in zip(reply.documents, request.texts, strict=True):
            for words in map(split_words, itertools.islice(texts, text.count("\n") + 1)):
                values = list(itertools.islice(terms, len(words) + 1))
                if words:
                    document.words.extend([*words, end])
                    document.word_log_probabilities.extend(values)
    return reply
