"""Split UTF-8 lines into words, and keep words in a hash table.

Text here always ends with a line feed, so that no scan needs another stop.
"""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Bits, Bytes, Ints, Longs
from rbmlm.kernels.compiler.internals import on_stack
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.ngram_weights import GOLDEN_RATIO
from rbmlm.kernels.simd import equal_bytes, item, load_eight, opaque, prefetch, trailing_zeros
from rbmlm.limits import BOS, EOS, UNK

LINE_FEED = 10
_SHORT_WORD = 11  # bytes that a slot holds. A longer word is compared with its spelling.
_SEGMENT = 512  # bytes whose words are all hashed and prefetched before any is looked up
_SEGMENT_ENDS, _SEGMENT_KEYS = _SEGMENT + 1, 3 * _SEGMENT
_BAR = ord("|")
_ONES = np.uint64(0x0101010101010101)
_PAST_SPACES = np.uint64(0x21) * _ONES
_HIGH_BITS = np.uint64(0x80) * _ONES
_BOS_BYTES = np.uint64(int.from_bytes(b"<s>", "little"))
_EOS_BYTES = np.uint64(int.from_bytes(b"</s>", "little"))


class WordIndex(NamedTuple):
    """An open-addressing table, at most two thirds full, from a word's bytes to its row."""

    slots: Bits  # [2^n, 2]: the word's head; its tail << 32 | its row. See `_word_key`.
    spellings: Bytes  # the text that holds the words
    starts: Longs  # [rows]: where in `spellings` each word is


def empty_index(spellings: Bytes, words: int) -> WordIndex:
    """Return a table with room for so many words."""
    slots = np.zeros((1 << (3 * words // 2).bit_length(), 2), np.uint64)
    return WordIndex(slots, spellings, np.empty(words, np.int64))


@inlined
def _low_bytes(text: Bytes, at: int, count: int) -> np.uint64:
    """Return up to eight bytes as one number, or 0 if `count` is not positive."""
    count = max(0, min(count, 8))
    if at + 8 <= len(text):
        half = np.uint64(4 * count)  # a single shift by 64 would be undefined
        return np.uint64(load_eight(text, at) & ((np.uint64(1) << half << half) - np.uint64(1)))
    bits = np.uint64(0)
    while count:
        count = opaque(count - 1)
        bits = bits << np.uint64(8) | np.uint64(text[np.uint64(at + count)])
    return bits


@inlined
def is_blank(byte: int) -> bool:
    """Say whether a character is a space, a tab or a carriage return."""
    return (byte == 32) | (byte == 9) | (byte == 13)


@inlined
def _next_span(text: Bytes, at: int) -> tuple[int, int]:
    while is_blank(text[np.uint64(at)]):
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
        if is_blank(byte) | (byte == LINE_FEED):
            return at, end
        end += 1


@inlined
def _marker(text: Bytes, start: int, end: int) -> int:
    """Return BOS for `<s>`, EOS for `</s>`, and UNK for any other word."""
    if text[np.uint64(start)] == 60:
        head = _low_bytes(text, start, end - start)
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
        while is_blank(text[after]):
            after += 1
        if not (at == line_start if marker == BOS else text[after] == LINE_FEED):
            return start, end
        at = end


@inlined
def _word_key(text: Bytes, start: int, end: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Return a word's head, its tail and its hash.

    The head is its first eight bytes. A short word's tail is its length and its other bytes, so
    the two identify it. A long word's is its length, with the top bit set.
    """
    size = end - start
    head = _low_bytes(text, start, size)
    tail = np.uint64(size << 24) | _low_bytes(text, start + 8, size - 8)
    mixed = head * GOLDEN_RATIO
    if size > _SHORT_WORD:
        tail = np.uint64(size | 1 << 31)
        for at in range(start + 8, end, 8):
            mixed = (
                mixed ^ (mixed >> np.uint64(29)) ^ _low_bytes(text, at, end - at)
            ) * GOLDEN_RATIO
    return head, tail, (mixed ^ (mixed >> np.uint64(32)) ^ tail) * GOLDEN_RATIO >> np.uint64(32)


@inlined
def _probe(
    index: WordIndex,
    text: Bytes,
    span: tuple[int, int],
    key: tuple[np.uint64, np.uint64, np.uint64],
    rows: tuple[int, int],
) -> tuple[int, int]:
    start, size, mask = span[0], span[1] - span[0], np.uint64(len(index.slots) - 1)
    slot = key[2] & mask
    while index.slots[slot, 1]:
        row = int(np.int64(index.slots[slot, 1] & np.uint64(0xFFFFFFFF)))
        is_same = (index.slots[slot, 0] == key[0]) & (
            index.slots[slot, 1] >> np.uint64(32) == key[1]
        )
        if is_same & (rows[0] <= row) & (row < rows[1]):
            at = 8 if size > _SHORT_WORD else size
            while is_same and at < size:
                stored = _low_bytes(index.spellings, index.starts[row] + at, size - at)
                is_same, at = stored == _low_bytes(text, start + at, size - at), at + 8
            if is_same:
                return int(np.int64(slot)), row
        slot = (slot + np.uint64(1)) & mask
    return int(np.int64(slot)), -1


@inlined
def find_slot(
    index: WordIndex, text: Bytes, start: int, end: int, first_row: int, stop_row: int
) -> tuple[int, int]:
    """Return the word's slot and its row among the given rows, or a free slot and -1."""
    return _probe(index, text, (start, end), _word_key(text, start, end), (first_row, stop_row))


@inlined
def fill_slot(index: WordIndex, slot: int, start: int, end: int, row: int) -> None:
    """Give a free slot to the word at `index.spellings[start:end]`."""
    index.slots[slot, 0], tail, _ = _word_key(index.spellings, start, end)
    index.slots[slot, 1] = tail << np.uint64(32) | np.uint64(row)
    index.starts[row] = start


@kernel
def index_words(index: WordIndex, start: int, first_row: int, stop_row: int) -> None:
    """Give rows to the words that stand one on each line, from `index.spellings[start]` on."""
    for row in range(first_row, stop_row):
        end = start
        while index.spellings[end] != LINE_FEED:
            end += 1
        slot = _word_key(index.spellings, start, end)[2]
        while index.slots[slot & np.uint64(len(index.slots) - 1), 1]:
            slot += np.uint64(1)
        fill_slot(index, int(np.int64(slot & np.uint64(len(index.slots) - 1))), start, end, row)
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
def _separators(text: Bytes, at: int) -> np.uint64:
    """Return a bit for each of up to 64 bytes, which is set for a blank or a line feed."""
    bits = np.uint64(0)
    if at + 64 <= len(text):
        for byte in (32, 9, 13, LINE_FEED):
            bits |= equal_bytes(text, at, byte)
        return bits
    last = len(text)
    while last > at:
        last = opaque(last - 1)
        byte = text[np.uint64(last)]
        bits = bits << np.uint64(1) | np.uint64(is_blank(byte) | (byte == LINE_FEED))
    return bits


@inlined
def _ends_line(text: Bytes, at: int) -> bool:
    while is_blank(text[np.uint64(at)]):
        at += 1
    return bool(text[np.uint64(at)] == LINE_FEED)


@inlined
def _add_line(word: Bytes, lines: Bytes, at: int) -> int:
    """Write a word and a line feed at lines[at], unless `lines` is empty. Return their end."""
    if not len(lines):
        return 0
    for byte in word:
        lines[np.uint64(at)] = byte
        at = opaque(at + 1)
    lines[at] = LINE_FEED
    return at + 1


@kernel
def encode_lines(
    index: WordIndex,
    first_rows: Longs,
    columns: Longs | None,
    text: Bytes,
    keep_markers: bool,
    missing: int,
    ids: Ints,
    lengths: Ints,
    unknown_counts: Ints,
    missed: Bytes,
) -> tuple[int, int]:
    """Write each token's ids, one for each factor. `columns` is None for plain text.

    A word outside the vocabulary gets the id `missing`, and a line in `missed` unless that is
    empty. Without `keep_markers`, a `<s>` that opens a line and a `</s>` that closes it are
    skipped, and others are outside the vocabulary. Return the counts of ids and of missed bytes.
    """
    ends, keys = on_stack(np.int64, _SEGMENT_ENDS), on_stack(np.uint64, _SEGMENT_KEYS)
    factors, own_rows = 1 if columns is None else len(columns), (0, first_rows[1])
    written = missed_bytes = line = tokens = length = unknown = count = 0
    ends[0] = -1
    for segment in range(0, len(text), _SEGMENT):
        ends[0], count = ends[count], 0
        for at in range(segment, min(segment + _SEGMENT, len(text)), 64):
            separators = _separators(text, at)
            while separators:
                end = at + trailing_zeros(separators)
                separators &= separators - np.uint64(1)
                key = _word_key(text, ends[np.uint64(count)] + 1, end)
                prefetch(index.slots, 2 * int(np.int64(key[2] & np.uint64(len(index.slots) - 1))))
                for part in range(3):
                    keys[np.uint64(3 * count + part)] = item(key, part)
                count += 1
                ends[np.uint64(count)] = end
        for number in range(count):
            start, end = ends[np.uint64(number)] + 1, ends[np.uint64(number + 1)]
            if start < end:
                at = 3 * number
                key = keys[np.uint64(at)], keys[np.uint64(at + 1)], keys[np.uint64(at + 2)]
                token = _probe(index, text, (start, end), key, own_rows)[1]
                is_marker, tokens = BOS <= token <= EOS, tokens + 1
                if (
                    not is_marker
                    or keep_markers
                    or not (tokens == 1 if token == BOS else _ends_line(text, end))
                ):
                    length += 1
                    for factor in range(factors):
                        word = token
                        if columns is not None and not is_marker:
                            left, right = _factor_span(text, start, end, columns[factor])
                            first, stop = first_rows[factor], first_rows[factor + 1]
                            word = find_slot(index, text, left, right, first, stop)[1] - first
                        if word <= EOS:
                            if word < 0 or (word != UNK and not keep_markers):
                                word = missing
                                missed_bytes = _add_line(text[start:end], missed, missed_bytes)
                            unknown += factor == 0 and word <= UNK
                        ids[np.uint64(written)] = word
                        written += 1
            if text[np.uint64(end)] == LINE_FEED:
                lengths[line], unknown_counts[line] = length, unknown
                line, tokens, length, unknown = line + 1, 0, 0, 0
    return written, missed_bytes
