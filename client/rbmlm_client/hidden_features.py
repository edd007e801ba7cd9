"""Fetch hidden features in replies of a bounded size, however long a sentence is."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from rbmlm.api.batches import BATCH_BYTES
from rbmlm.api.values import ModelInfo
from rbmlm.arrays import Floats, Ints
from rbmlm.limits import MAX_ORDER
from rbmlm.text.lines import check_lines
from rbmlm_proto.v1 import scoring_pb2 as pb

_REPLY_BYTES = 8 << 20
_TOKEN = re.compile(rb"[^ \t\r\n]+")
_OVERLAP = 2 * MAX_ORDER  # tokens: more than any window spans

Fetch = Callable[[bytes], tuple[Floats, Ints]]


def fetch_features(
    call: Callable[[str, Any], Any], spec: pb.ModelSpec, info: ModelInfo, lines: bytes
) -> tuple[Floats, Ints]:
    """Return each word's features, and each line's word count."""

    def fetch(batch: bytes) -> tuple[Floats, Ints]:
        reply = call("GetHiddenFeatures", pb.GetHiddenFeaturesRequest(model=spec, lines=batch))
        rows = np.frombuffer(reply.features, "<f4").reshape(-1, reply.hidden)
        return rows, np.array(reply.word_counts, np.int32)

    words = _REPLY_BYTES // (4 * (info.hidden or 1))  # with none, the server refuses
    size = min(2 * words, BATCH_BYTES)  # a word and its space are two bytes or more
    parts = [
        # The tokeniser looks at a word's neighbours, so its sentences are never cut.
        fetch(batch)
        if len(batch) <= size or info.text.tokenize
        else _in_pieces(fetch, batch, words)
        for batch in _batches(check_lines(lines), size)
    ]
    rows, counts = zip(*parts, strict=True)
    return np.concatenate(rows), np.concatenate(counts)


def _batches(lines: bytes, size: int) -> Iterator[bytes]:
    """Cut text into at least one batch. One that is over the size is a single line."""
    start = 0
    while True:
        end = lines.rfind(b"\n", start, start + size) + 1 or lines.find(b"\n", start) + 1
        yield lines[start:end]
        if (start := end) == len(lines):
            return


def _in_pieces(fetch: Fetch, line: bytes, size: int) -> tuple[Floats, Ints]:
    """Send a sentence as pieces of `size` tokens, each between its neighbours."""
    tokens, kept = _TOKEN.findall(line), []
    for start in range(0, len(tokens) or 1, size):
        stop = start + size
        before, after = tokens[max(0, start - _OVERLAP) : start], tokens[stop : stop + _OVERLAP]
        # Normalising may split a token, so the server counts the neighbours' words, in two more
        # lines. The word x keeps a <s> or </s> at their inner ends from being dropped.
        texts = [*before, *tokens[start:stop], *after], [*before, b"x"], [b"x", *after]
        rows, counts = fetch(b"".join(b" ".join(text) + b"\n" for text in texts))
        kept.append(rows[counts[1] - 1 : counts[0] - (counts[2] - 1)])
    rows = np.concatenate(kept)
    return rows, np.array([len(rows)], np.int32)
