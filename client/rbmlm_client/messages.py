"""Cut input into requests of a good size, and read replies."""

import itertools
import json
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from rbmlm.errors import InputError
from rbmlm.interface import ModelInfo, Scores, as_whole_numbers
from rbmlm.text.lines import check_lines
from rbmlm.text.settings import TextSettings
from rbmlm_proto.v1 import scoring_pb2 as pb

# Small enough to be under every limit, even if each byte is an empty sentence.
BATCH_BYTES = 1 << 18


def split_lines(lines: bytes) -> Iterator[bytes]:
    """Cut text at line ends into at least one batch."""
    lines = check_lines(lines)
    start = 0
    while len(lines) - start > BATCH_BYTES:
        end = lines.index(b"\n", start + BATCH_BYTES) + 1
        if end == len(lines):
            break
        yield lines[start:end]
        start = end
    yield lines[start:]


def split_ids(ids: ArrayLike, lengths: ArrayLike, factors: int) -> Iterator[pb.WordIds]:
    """Cut sentences of ids into batches."""
    words, sizes = as_whole_numbers(ids, "word ids"), as_whole_numbers(lengths, "lengths")
    starts = np.concatenate([[0], np.cumsum(sizes, dtype=np.int64) * factors])
    if starts[-1] != len(words):
        raise InputError(f"the lengths call for {starts[-1]} ids, but there are {len(words)}")
    batches = (starts[:-1] + np.arange(len(sizes))) // (BATCH_BYTES // 4)
    cuts = np.flatnonzero(np.diff(batches, prepend=-1, append=-1))
    for first, stop in itertools.pairwise(cuts):
        yield pb.WordIds(
            ids=words[starts[first] : starts[stop]].astype("<u4").tobytes(),
            lengths=sizes[first:stop].astype("<u4").tobytes(),
        )


def read_scores(reply: pb.ScoreResponse) -> Scores:
    """Return a reply as arrays."""
    return Scores(
        totals=np.array(reply.scores[:], np.float64),
        word_counts=np.array(reply.word_counts[:], np.int32),
        unknown_counts=np.array(reply.unknown_counts[:], np.int32),
        ngram_scores=-np.array(reply.ngram_free_energies[:], np.float64),
        unknown_flags=np.frombuffer(reply.unknown_flags, np.bool_),
    )


def read_info(reply: pb.GetModelInfoResponse) -> ModelInfo:
    """Return a reply as the description that a local scorer has."""
    text, details = reply.text, json.loads(reply.details_json)
    return ModelInfo(
        hash=reply.model_hash,
        format_version=reply.format_version,
        order=reply.order,
        hidden=reply.hidden,
        vocabulary_sizes=tuple(reply.vocabulary_sizes),
        text=TextSettings(
            lowercase=text.lowercase,
            fold_digits=text.fold_digits,
            unicode_form="NFKC" if text.unicode_form == "NFKC" else "NFC",
            tokenize=text.tokenize or None,
            factors=tuple(text.factors),
        ),
        sub_blocks=details["sub_blocks"],
        training=details["training"],
    )
