"""The calls that give a model's description, words and rows."""

import dataclasses
import functools
import json
from collections.abc import Iterator

import numpy as np

from rbmlm.arrays import Ints
from rbmlm.errors import InputError
from rbmlm.limits import EOS
from rbmlm.storage.export import ROWS_VERSION, check_has_rows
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
        format_version=info.format_version or 0,
        order=info.order,
        hidden=info.hidden or 0,
        vocabulary_sizes=info.vocabulary_sizes,
        text=pb.TextSettings(**dataclasses.asdict(info.text)),
        details_json=json.dumps({"sub_blocks": info.sub_blocks, "training": info.training}),
        formula=info.formula,
        direct_order=info.direct_order or 0,
        source=pb.SourceInfo(**dataclasses.asdict(info.source)) if info.source else None,
        members=members.keys(),
        member_hashes=members.values(),
        bits=info.bits or 0,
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
    if request.rows_version < ROWS_VERSION:
        raise InputError(f"the client must read version {ROWS_VERSION} of the rows; upgrade it")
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
