"""Number the distinct tokens of a block of text, and lay out sentences for training."""

import numpy as np

from rbmlm.arrays import Ints, Longs
from rbmlm.kernels.compiler.jit import kernel
from rbmlm.kernels.words import WordIndex, fill_slot, find_slot, next_word
from rbmlm.limits import BOS, EOS

END = -1  # after each sentence, in position of a number


@kernel
def number_tokens(index: WordIndex, lengths: Longs, numbers: Ints) -> tuple[int, int]:
    """Write a number for each token of `index.spellings`, and END after each line that has any.

    Return how many were written and how many tokens are distinct; or -1, -1 if `index` is full.
    """
    text = index.spellings
    at = written = distinct = 0
    while at < len(text):
        line_start, line_written = at, written
        while True:
            start, at = next_word(text, at, line_start, True)
            if start == at:
                break
            slot, number = find_slot(index, text, start, at, 0, distinct)
            if number < 0:
                if distinct == len(lengths):
                    return -1, -1
                number = distinct
                fill_slot(index, slot, start, at, number)
                lengths[number] = at - start
                distinct += 1
            numbers[np.uint64(written)] = number
            written += 1
        if written > line_written:
            numbers[written] = END
            written += 1
        at += 1
    return written, distinct


@kernel
def cut_chunks(tokens: Ints, size: int, bounds: Longs) -> int:
    """Cut at the first sentence end after every `size` tokens. Return the number of chunks."""
    chunks = at = 0
    while at < len(tokens):
        at = min(at + size, len(tokens))
        while tokens[at - 1] != EOS:
            at += 1
        chunks += 1
        bounds[chunks] = at
    return chunks


@kernel
def pad_sentences(tokens: Ints, order: int, padded: Ints, spans: Ints) -> None:
    """Copy EOS-ended sentences with their padding, and note each one's start and stop."""
    at = to = 0
    for sentence in range(len(spans)):
        for position in range(order - 1):
            padded[to + position] = BOS
        spans[sentence, 0] = to = to + order - 1
        while tokens[at] != EOS:
            padded[to] = tokens[at]
            at, to = at + 1, to + 1
        spans[sentence, 1] = to
        for position in range(order - 1):
            padded[to + position] = EOS
        at, to = at + 1, to + order - 1
