"""The calls that give a model's description, words and rows."""

import dataclasses
import functools
import json
from collections.abc import Iterator

import numpy as np

from rbmlm.api.values import ModelInfo
from rbmlm.arrays import Ints
from rbmlm.errors import InputError
from rbmlm.limits import EOS
from rbmlm.storage.export import check_has_rows
from rbmlm.tables.folded_model import FoldedModel
from rbmlm_proto.v1 import scoring_pb2 as pb
from rbmlm_server.handlers.fields import checked_lines
from rbmlm_server.handlers.work import Work

_REPLY_BYTES = 1 << 20  # for each reply of a stream, to stay within gRPC's default limit


def info_reply(
    work: Work, request: pb.GetModelInfoRequest | pb.GetRowsRequest
) -> pb.GetModelInfoResponse:
    """Describe a model."""
    info, members = work.scorer.info, work.shared.models.members(request.model.name)
    return pb.GetModelInfoResponse(
        model_hash=info.hash,
        name=work.name,
        format_version=info.format_version,
        order=info.order,
        hidden=info.hidden,
        vocabulary_sizes=info.vocabulary_sizes,
        text=pb.TextSettings(**dataclasses.asdict(info.text)),
        details_json=json.dumps({"sub_blocks": info.sub_blocks, "training": info.training}),
        formula=info.formula,
        direct_order=info.direct_order,
        source=pb.SourceInfo(**dataclasses.asdict(info.source)) if info.source else None,
        members=members.keys(),
        member_hashes=members.values(),
        bits=info.bits,
    )


def models_reply(work: Work, _: pb.ListModelsRequest) -> pb.ListModelsResponse:
    """List the server's models."""
    return pb.ListModelsResponse(
        models=[
            pb.ListedModel(name=name, hash=info.hash, formula=info.formula, order=info.order)
            for name, info in work.shared.models.infos().items()
        ]
    )


def vocabulary_replies(
    work: Work, request: pb.GetVocabularyRequest
) -> Iterator[pb.GetVocabularyResponse]:
    """List the words."""
    words = work.scorer.vocabulary(request.factor)
    first = size = 0
    for stop, word in enumerate(words, 1):
        size += len(word.encode()) + 4
        if size >= _REPLY_BYTES or stop == len(words):
            yield pb.GetVocabularyResponse(
                model_hash=work.scorer.info.hash, first_id=first, words=words[first:stop]
            )
            first, size = stop, 0


def rows_replies(work: Work, request: pb.GetRowsRequest) -> Iterator[pb.GetRowsResponse]:
    """Stream the header, the rows of all words or of those listed, and what else the model has."""
    scorer, folded = work.scorer, work.folded
    reply = functools.partial(pb.GetRowsResponse, model_hash=scorer.info.hash)
    check_has_rows(scorer.info.text)
    if max(request.rows_version, 1) < (needed := _rows_version(scorer.info, folded)):
        raise InputError(
            f"this model needs version {needed} of the rows, which is newer than the "
            "client reads; upgrade the client"
        )
    listed = work.encode(checked_lines(b"", request.words), work.engine.encode_lines).ids
    header = _header(folded)
    header.info.CopyFrom(info_reply(work, request))
    yield reply(header=header)
    for rows in _word_rows(folded, listed if request.words else None):
        yield reply(rows=rows)
    for rows in _word_rows(folded.source.window, None) if folded.source else ():
        yield reply(source_rows=rows)
    for start in range(0, len(folded.direct), _REPLY_BYTES // 4):
        yield reply(direct=folded.direct[start : start + _REPLY_BYTES // 4].astype("<i2").tobytes())


def _rows_version(info: ModelInfo, folded: FoldedModel) -> int:
    """Return the oldest version of the rows that can hold a model, as scoring.proto lists them."""
    if folded.tables.SATURATES:
        return 6
    texts = info.text, info.source_text
    if info.order > 8 or any(
        text.turkic_case or text.keep_tokens or text.unicode_form == "none" for text in texts
    ):
        return 5
    return 4 if info.bits < 32 else 3 if info.source else 2 if info.is_probability else 1


def _header(folded: FoldedModel) -> pb.RowsHeader:
    means = [_rows(folded, factor, folded.mean_ids[[factor]]) for factor in range(folded.factors)]
    return pb.RowsHeader(
        hidden_bias=folded.tables.hidden_bias.tolist(),
        in_logs=folded.tables.IN_LOGS,
        mean_words=means,
        direct_size=len(folded.direct),
        steps=np.trim_zeros(folded.tables.scales).tolist(),
        source=_header(folded.source.window) if folded.source else None,
    )


def _word_rows(folded: FoldedModel, listed: Ints | None) -> Iterator[pb.Rows]:
    step = _REPLY_BYTES // (folded.order * (4 * len(folded.tables.hidden_bias) + 8) + 32)
    for factor in range(folded.factors):
        words = folded.vocabulary(factor)
        ids = np.arange(len(words), dtype=np.int32)
        if listed is not None:
            ids = np.union1d(ids[: EOS + 1], listed[factor :: folded.factors])
        for start in range(0, len(ids), step):
            part = _rows(folded, factor, ids[start : start + step])
            part.ids.extend(ids[start : start + step].tolist())
            part.words.extend(words[number] for number in part.ids)
            yield part


def _rows(folded: FoldedModel, factor: int, ids: Ints) -> pb.Rows:
    weights, biases = folded.word_rows(factor, ids)
    return pb.Rows(
        factor=factor,
        weights=weights.tobytes(),
        biases=biases.astype("<f8").tobytes(),
    )
