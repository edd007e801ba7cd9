"""Cut words into the likeliest pieces of a unigram model, by the Viterbi algorithm.

Text here is an array of code points that ends with a line feed.
"""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Floats, Ints, Longs
from rbmlm.kernels.compiler.jit import inlined, kernel
from rbmlm.kernels.ngram_weights import GOLDEN_RATIO
from rbmlm.kernels.simd import opaque
from rbmlm.kernels.words import is_blank
from rbmlm.text.units import WORD_START

_SPACE, _LINE_FEED, _WORD_START = map(ord, " \n" + WORD_START)
_ROOT = -1
_CODE_BITS = 21


class PieceTrie(NamedTuple):
    """A trie in an open-addressing table. A node is the slot of the edge that leads to it.

    A word that is never cut is entered with a space before it.
    """

    edges: Longs  # [2^n]: made of the parent and a character, or 0 in a free slot
    scores: Floats  # [2^n]: the log probability of the piece that ends here, or −∞
    unseen_score: float  # of a character that is no piece


@inlined
def _child(trie: PieceTrie, node: int, code: int) -> tuple[int, int]:
    """Return the slot of an edge, or the free one where it belongs; and the edge."""
    edge, mask = (node - _ROOT + 1) << _CODE_BITS | code, np.uint64(len(trie.edges) - 1)
    slot = np.uint64(edge) * GOLDEN_RATIO >> np.uint64(32) & mask
    while (trie.edges[slot] != edge) & (trie.edges[slot] != 0):
        slot = slot + np.uint64(1) & mask
    return int(np.int64(slot)), edge


@kernel
def add_pieces(trie: PieceTrie, pieces: Ints, scores: Floats) -> None:
    """Enter the pieces, which stand one on each line."""
    node, line = _ROOT, 0
    for code in pieces:
        if code == _LINE_FEED:
            trie.scores[node] = scores[line]
            node, line = _ROOT, line + 1
        else:
            node, edge = _child(trie, node, code)
            trie.edges[node] = edge


@inlined
def _is_kept_whole(trie: PieceTrie, word: Ints) -> bool:
    node = _child(trie, _ROOT, _SPACE)[0]
    for code in word:
        node = _child(trie, node, code)[0]
        if not trie.edges[np.uint64(node)]:
            return False
    return bool(trie.scores[node] > -np.inf)


@inlined
def _search(trie: PieceTrie, word: Ints, best: Floats, starts: Ints) -> None:
    """Find where the last piece starts, in the best cut of each beginning of `▁word`."""
    size = len(word) + 1
    best[0] = 0
    best[1 : size + 1] = -np.inf
    for start in range(size):
        code = word[np.uint64(start - 1)] if start else _WORD_START
        node, end, before = _child(trie, _ROOT, code)[0], start + 1, best[np.uint64(start)]
        score = max(trie.scores[np.uint64(node)], np.float32(trie.unseen_score))
        while True:
            total, to = before + score, np.uint64(end)
            starts[to] = start if total > best[to] else starts[to]
            best[to] = max(total, best[to])
            if end == size:
                break
            node, end = _child(trie, node, word[np.uint64(end - 1)])[0], end + 1
            if not trie.edges[np.uint64(node)]:
                break
            score = trie.scores[np.uint64(node)]


@inlined
def _write_pieces(word: Ints, starts: Ints, cut: Ints, written: int) -> int:
    """Follow `starts` back from the word's end, and write the pieces with a space after each."""
    end = len(word) + 1
    while end:  # mark the ends of the best cut's pieces
        start = starts[np.uint64(end)]
        starts[np.uint64(end)], end = -1, start
    for at in range(len(word) + 1):
        cut[np.uint64(written)] = word[np.uint64(at - 1)] if at else _WORD_START
        cut[np.uint64(written + 1)] = _SPACE
        written = opaque(written + 1 + (starts[np.uint64(at + 1)] < 0))
    return written


@kernel
def cut_text(trie: PieceTrie, text: Ints, best: Floats, starts: Ints, cut: Ints) -> int:
    """Write the lines with a space between pieces, and return their length.

    `best` and `starts` are scratch space, one longer than the text. `cut` is four times as long.
    """
    first = written = line_start = 0
    for at, code in enumerate(text):
        if code > _SPACE or not (is_blank(code) or code == _LINE_FEED):
            continue
        word, first = text[first:at], at + 1
        if len(word) and _is_kept_whole(trie, word):
            for each in word:
                cut[written], written = each, written + 1
            cut[written], written = _SPACE, written + 1
        elif len(word):
            _search(trie, word, best, starts)
            written = _write_pieces(word, starts, cut, written)
        if code == _LINE_FEED:
            written += written == line_start  # otherwise the line feed replaces the last space
            cut[written - 1], line_start = _LINE_FEED, written
    return written
