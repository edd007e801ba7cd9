"""A function for each call of scoring.proto, from its request to its reply or replies."""

from collections.abc import Callable
from typing import Any

from rbmlm_server.handlers import decoding, describing, documents, sentences
from rbmlm_server.handlers.work import Work

HANDLERS: dict[str, Callable[[Work, Any], Any]] = {
    "Score": sentences.score_reply,
    "ScoreStream": sentences.stream_reply,
    "ScoreNgrams": sentences.ngrams_reply,
    "ScoreDocuments": documents.documents_reply,
    "ListModels": describing.models_reply,
    "GetHiddenFeatures": sentences.features_reply,
    "Predict": sentences.predict_reply,
    "GetModelInfo": describing.info_reply,
    "GetVocabulary": describing.vocabulary_replies,
    "GetRows": describing.rows_replies,
    "BeginSentence": decoding.begin_reply,
    "Extend": decoding.extend_reply,
    "EndSentence": decoding.end_reply,
    "EstimatePhrases": decoding.estimate_reply,
}
