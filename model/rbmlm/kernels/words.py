"""Split UTF-8 lines into words, eight bytes at a time, and keep words in a hash table.

Text here always ends with a line feed, so that no scan needs another stop.
"""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Bits, Bytes, Ints, Longs
from rbmlm.kernels.compiler.internals import on_stack
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.ngram_weights import GOLDEN_RATIO
from rbmlm.kernels.simd import load_eight, opaque, trailing_zeros
from rbmlm.limits import BOS, EOS, UNK

LINE_FEED = 10
_NOTED_WORDS = 256
_BAR = ord("|")
_ONES = np.uint64(0x0101010101010101)
_PAST_SPACES = np.uint64(0x21) * _ONES
_HIGH_BITS = np.uint64(0x80) * _ONES
_BOS_BYTES = np.uint64(int.from_bytes(b"<s>", "little"))
_EOS_BYTES = np.uint64(int.from_bytes(b"</s>", "little"))


class WordIndex(NamedTuple):
    """An open-addressing table, at most two thirds full, from a word's bytes to its row."""

    slots: Bits  # [2^n, 2]: the word's first eight bytes; its length << 32 | its row
    spellings: Bytes  # the text that holds the words
    starts: Longs  # [rows]: where in `spellings` each word is


def empty_index(spellings: Bytes, words: int) -> WordIndex:
    """Return a table with room for so many words."""
    slots = np.zeros((1 << (3 * words // 2).bit_length(), 2), np.uint64)
    return WordIndex(slots, spellings, np.empty(words, np.int64))


@inlined
def _eight_bytes(text: Bytes, at: int, end: int) -> np.uint64:
    """Return text[at:end], which is not empty, cut or zero-filled to eight bytes."""
    if at + 8 <= len(text):
        spare = np.uint64(64 - 8 * min(end - at, 8))
        return np.uint64(load_eight(text, at) << spare >> spare)
    bits = np.uint64(0)
    for offset in range(end - at):
        bits |= np.uint64(text[at + offset]) << np.uint64(8 * offset)
    return bits


@inlined
def _is_blank(byte: int) -> bool:
    return (byte == 32) | (byte == 9) | (byte == 13)


@inlined
def _next_span(text: Bytes, at: int) -> tuple[int, int]:
    while _is_blank(text[np.uint64(at)]):
        at += 1
    end = at
    while True:
        if end + 8 <= len(text):
            eight = load_eight(text, end)
            # The lowest bit set marks the first byte that is a space or a control character.
            low = (eight - _PAST_SPACES) & ~eight & _HIGH_BITS
            end += trailing_zeros(low) >> 3
            if low == 0:
                continue
        byte = text[np.uint64(end)]
        if _is_blank(byte) | (byte == LINE_FEED):
            return at, end
        end += 1


@inlined
def _marker(text: Bytes, start: int, end: int) -> int:
    """Return BOS for `<s>`, EOS for `</s>`, and UNK for any other word."""
    if text[np.uint64(start)] == 60:
        head = _eight_bytes(text, start, end)
        if end - start == 3 and head == _BOS_BYTES:
            return BOS
        if end - start == 4 and head == _EOS_BYTES:
            return EOS
    return UNK


@inlined
def next_word(text: Bytes, at: int, line_start: int, unwrap: bool) -> tuple[int, int]:
    """Return the next word's span, or an empty span at the line feed.

    With `unwrap`, pass over a `<s>` that opens the line and a `</s>` that closes it.
    """
    while True:
        start, end = _next_span(text, at)
        marker = _marker(text, start, end)
        if marker == UNK or not unwrap:
            return start, end
        after = end
        while _is_blank(text[after]):
            after += 1
        if not (at == line_start if marker == BOS else text[after] == LINE_FEED):
            return start, end
        at = end


@inlined
def find_slot(
    index: WordIndex, text: Bytes, start: int, end: int, first_row: int, stop_row: int
) -> tuple[int, int]:
    """Return the word's slot and its row among the given rows, or a free slot and -1."""
    head = _eight_bytes(text, start, end)
    mixed = head * GOLDEN_RATIO
    for at in range(start + 8, end, 8):
        mixed = (mixed ^ (mixed >> np.uint64(29)) ^ _eight_bytes(text, at, end)) * GOLDEN_RATIO
    mixed = (mixed ^ (mixed >> np.uint64(32))) * GOLDEN_RATIO
    mask = np.uint64(len(index.slots) - 1)
    slot = (mixed >> np.uint64(32)) & mask
    while True:
        entry = np.int64(index.slots[slot, 1])
        if entry == 0:
            return int(np.int64(slot)), -1
        row = int(entry & 0xFFFFFFFF)
        if (
            index.slots[slot, 0] == head
            and entry >> 32 == end - start
            and first_row <= row < stop_row
        ):
            same = True
            for at in range(start + 8, end, 8):
                shift = index.starts[row] - start
                stored = _eight_bytes(index.spellings, at + shift, end + shift)
                same &= stored == _eight_bytes(text, at, end)
            if same:
                return int(np.int64(slot)), row
        slot = (slot + np.uint64(1)) & mask


@inlined
def fill_slot(index: WordIndex, slot: int, start: int, end: int, row: int) -> None:
    """Give a free slot to the word at `index.spellings[start:end]`."""
    index.slots[slot, 0] = _eight_bytes(index.spellings, start, end)
    index.slots[slot, 1] = (end - start) << 32 | row
    index.starts[row] = start


@kernel
def index_words(index: WordIndex) -> None:
    """Enter the words of `index.spellings`, one on each line, in an empty table."""
    start = 0
    for row in range(len(index.starts)):
        end = start
        while index.spellings[end] != LINE_FEED:
            end += 1
        slot, _ = find_slot(index, index.spellings, start, end, 0, 0)
        fill_slot(index, slot, start, end, row)
        start = end + 1


@inlined
def _factor_span(text: Bytes, start: int, end: int, column: int) -> tuple[int, int]:
    """Return the span of one `|`-separated field of a token; empty if there is none."""
    for at in range(start, end):
        if text[at] == _BAR:
            if column == 0:
                return start, at
            column -= 1
            start = at + 1
    return (start, end) if column == 0 else (end, end)


@inlined
def _shared_bytes(text: Bytes, earlier: int, later: int, enough: int) -> int:
    """Return for how many bytes two parts of a text agree. It may stop early."""
    shared = 0
    while shared < enough and later + shared + 8 <= len(text):
        different = load_eight(text, earlier + shared) ^ load_eight(text, later + shared)
        if different:
            return shared + int(trailing_zeros(different) >> 3)
        shared += 8
    return shared


@kernel
def encode_lines(
    index: WordIndex,
    first_rows: Longs,
    columns: Longs,
    text: Bytes,
    keep_markers: bool,
    missing: int,
    ids: Ints,
    lengths: Ints,
    unknown_counts: Ints,
) -> int:
    """Write each token's ids, one for each factor, and return how many were written.

    `columns` is empty for plain text. A word outside the vocabulary gets the id `missing`.
    """
    factors = len(first_rows) - 1
    # The hypotheses of an n-best list often start alike, and then take the ids of the line before.
    ends = on_stack(np.int64, _NOTED_WORDS)  # of that line's first `noted` words, from its start
    at = written = line_start = first_id = noted = 0
    for line in range(len(lengths)):
        shared = _shared_bytes(text, line_start, at, ends[noted - 1] + 1) if noted else 0
        length = unknown = 0
        while length < noted and ends[np.uint64(length)] < shared:
            unknown += ids[np.uint64(first_id + length * factors)] <= UNK
            length = opaque(length + 1)
        for offset in range(length * factors):
            ids[np.uint64(written + offset)] = ids[np.uint64(first_id + opaque(offset))]
        line_start, first_id, noted = at, written, length
        at += ends[length - 1] if length else 0
        written += length * factors
        while True:
            start, at = next_word(text, at, line_start, not keep_markers)
            if start == at:
                break
            is_word = _marker(text, start, at) == UNK  # a marker's meaning depends on what follows
            if noted == length and noted < _NOTED_WORDS and is_word:
                ends[np.uint64(noted)] = at - line_start
                noted += 1
            length += 1
            for factor in range(factors):
                left, right = start, at
                if len(columns) and is_word:
                    left, right = _factor_span(text, start, at, columns[factor])
                word, first, stop = -1, first_rows[factor], first_rows[factor + 1]
                if left < right:
                    word = find_slot(index, text, left, right, first, stop)[1] - first
                if word <= EOS:
                    if word < 0 or (word != UNK and not keep_markers):
                        word = missing
                    unknown += factor == 0 and word <= UNK
                ids[np.uint64(written)] = word
                written += 1
        lengths[line] = length
        unknown_counts[line] = unknown
        at += 1
    return written
