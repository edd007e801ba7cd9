"""The fast path's kernels: one sentence, decoder step or word, straight from a Python string.

They are compiled with `bind`, and keep all their arrays on the stack. They decline input that is
too long for that, or that is wrong.
"""

from typing import Any, NamedTuple

import numpy as np

from rbmlm.arrays import Bytes, Ints, Longs
from rbmlm.kernels.compiler.internals import new_bytes, on_stack, pinned_value
from rbmlm.kernels.compiler.jit import inlined
from rbmlm.kernels.decoding import extend_state
from rbmlm.kernels.scoring import pad_sentence, sum_windows
from rbmlm.kernels.words import LINE_FEED, WordIndex, encode_lines
from rbmlm.limits import EOS, MAX_FACTORS, MAX_ORDER, UNK

MAX_BYTES = 4000
_STATE_IDS = MAX_ORDER * MAX_FACTORS
_STACK_IDS = MAX_BYTES + 2 * _STATE_IDS


class DeclinedError(Exception):
    """The fast path cannot take this input. The batch path scores it, or names the fault."""


class Lookup(NamedTuple):
    """What `encode_lines` needs of a model."""

    words: WordIndex
    first_rows: Longs
    columns: Longs | None


@inlined
def _encode(lookup: Lookup, text: Bytes, keep_markers: bool, ids: Ints) -> tuple[int, int]:
    """Write the ids of a text, and return its counts of words and of unknown words."""
    if len(text) * (len(lookup.first_rows) - 1) > MAX_BYTES:
        raise DeclinedError
    line = on_stack(np.uint8, _STACK_IDS)
    for at in range(len(text)):
        line[at] = np.uint8(ord(" ")) if text[at] == LINE_FEED else text[at]
    line[len(text)] = LINE_FEED
    length, unknown = on_stack(np.int32, 1), on_stack(np.int32, 1)
    words, first_rows, columns = lookup
    own = line[: len(text) + 1]
    encode_lines(words, first_rows, columns, own, keep_markers, UNK, ids, length, unknown, own[:0])
    return int(length[0]), int(unknown[0])


def is_known(pinned: Any, text: Bytes) -> bool:
    """Say whether a text is one word of the vocabulary. It is bound to a `Lookup`."""
    length, unknown = _encode(pinned_value(pinned), text, False, on_stack(np.int32, _STACK_IDS))
    return length == 1 and unknown == 0


def score_text(pinned: Any, text: Bytes, bos: bool, eos: bool) -> tuple[float, int, int]:
    """Return a sentence's score, and its counts of words and of unknown words.

    It is bound to a `Lookup`, the tables, the mean words' ids and a score cache. The GIL guards
    the cache.
    """
    lookup, tables, _, score_cache = pinned_value(pinned)
    ids, padded = on_stack(np.int32, _STACK_IDS), on_stack(np.int32, _STACK_IDS)
    length, unknown = _encode(lookup, text, False, ids)
    windows = pad_sentence(tables, ids[: length * len(tables.last_cells)], bos, eos, padded)
    total = sum_windows(tables, padded, windows, score_cache)
    return total, length, unknown


def extend_text(
    pinned: Any, packed: Bytes, text: Bytes, lookahead: bool, ends: bool
) -> tuple[float, bytes, int]:
    """Return what a phrase, or with `ends` the sentence's end, adds to a state; the state after it;
    and the count of unknown words. It is bound as `score_text` is.
    """
    lookup, tables, mean_ids, score_cache = pinned_value(pinned)
    factors = len(tables.last_cells)
    size = len(tables.first_cells) - factors
    if len(packed) != 4 * size:
        raise DeclinedError
    state, ids = on_stack(np.int32, _STATE_IDS), on_stack(np.int32, _STACK_IDS)
    given = packed.view(np.uint32)
    for at in range(size):
        state[at] = word = given[at]
        if word >= lookup.first_rows[at % factors + 1] - lookup.first_rows[at % factors]:
            raise DeclinedError
    length, unknown = _encode(lookup, text, True, ids)[0], 0
    for at in range(length * factors):
        if ids[at] <= EOS:  # a phrase may be inside a sentence
            ids[at] = UNK
            unknown += at % factors == 0
    if ends:
        length = tables.formula.padding(tables.order, True, True)[2]
        ids[: length * factors] = EOS
    phrase, scratch = ids[: length * factors], on_stack(np.int32, _STACK_IDS)
    score = extend_state(tables, state, phrase, mean_ids, lookahead, scratch, score_cache)
    return score, new_bytes(state, 4 * size), unknown
