"""Read and check the fields that several requests share."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rbmlm.api.sources import Sources, given_sources
from rbmlm.errors import InputError, LimitError
from rbmlm.limits import MAX_LINE_BYTES
from rbmlm.scoring.engine import Engine
from rbmlm.tables.vocabulary import Encoded
from rbmlm.text.lines import batch_lines, count_lines
from rbmlm_proto.limits import MAX_BATCH_ITEMS
from rbmlm_proto.v1 import scoring_pb2 as pb

_MAX_SENTENCE_WORDS = MAX_LINE_BYTES // 2


def unpack(packed: bytes, field: str) -> NDArray[np.uint32]:
    """Read a field of little-endian uint32 numbers."""
    if len(packed) % 4:
        raise InputError(f"{field} has {len(packed)} bytes, which is not a multiple of 4")
    return np.frombuffer(packed, "<u4")


def check_batch_size(count: int, what: str) -> None:
    """Refuse a batch over the limit."""
    if count > MAX_BATCH_ITEMS:
        raise LimitError(f"the {what} are over the limit of {MAX_BATCH_ITEMS:,} in a request")


def checked_lines(lines: bytes, sentences: Sequence[str] = ()) -> bytes:
    """Return a request's text, from whichever of its two forms is set."""
    if sentences:
        if lines:
            raise InputError("set only one of lines and the list of strings")
        check_batch_size(len(sentences), "sentences")
        text = io.BytesIO()  # a join would hold all of it twice
        text.writelines(batch_lines(sentences))
        return text.getvalue()
    if len(lines) > MAX_BATCH_ITEMS:
        check_batch_size(count_lines(lines) + (not lines.endswith(b"\n")), "sentences")
    return lines


def checked_sources(request: pb.ScoreRequest, sentences: int) -> Sources | None:
    """Return a source for each of a request's sentences, if it has any."""
    sizes = len(request.sources), len(request.source_numbers), len(request.alignments)
    check_batch_size(max(sizes), "sources")
    texts, numbers = list(request.sources), request.source_numbers
    if numbers:
        if (last := max(numbers)) >= len(texts):
            raise InputError(f"source_numbers holds {last}, but there are {len(texts)} sources")
        texts = [texts[number] for number in numbers]
    sources = given_sources(
        texts if texts or not sentences else None, list(request.alignments) or None
    )
    if sources:
        sources.check_count(sentences)
    return sources


def checked_ids(engine: Engine, packed: pb.WordIds, text: bytes) -> Encoded:
    """Return a request's sentences of ids, unless it has `text` too."""
    if text:
        raise InputError("set only one of word_ids and text")
    lengths = unpack(packed.lengths, "word_ids.lengths")
    check_batch_size(len(lengths), "sentences")
    encoded = engine.checked_sentences(unpack(packed.ids, "word_ids.ids"), lengths)
    if lengths.max(initial=0) > _MAX_SENTENCE_WORDS:
        raise LimitError(f"a sentence is over the limit of {_MAX_SENTENCE_WORDS:,} words")
    return encoded
