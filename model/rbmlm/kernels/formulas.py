"""What the scoring kernels must know of a formula. Each is a class with the same methods."""

from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Ints, Shorts
from rbmlm.kernels.compiler.jit import compiled_method, inlined
from rbmlm.kernels.simd import prefetch
from rbmlm.limits import BOS, EOS
from rbmlm.model import DIRECT_STEP

# No real history holds `</s>`, so training uses it there for "the words before are not known".
NO_HISTORY = EOS
# The word number under which a history has a direct weight of its own. `<s>` is never predicted.
ANY_WORD = BOS
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inlined
def extend_history(key: np.uint64, word: int) -> np.uint64:
    """Return the hash of a history that starts one word earlier. An empty one's is 0."""
    key = (key ^ np.uint64(word + 1)) * _GOLDEN
    return key ^ (key >> np.uint64(32))


@inlined
def direct_index(key: np.uint64, word: int, size: int) -> np.uint64:
    """Return where a word's weight after a history is. One history's words lie side by side."""
    return (key + np.uint64(word)) & np.uint64(size - 1)


@inlined
def direct_tag(key: np.uint64) -> int:
    """Return the 15 bits, never all 0, by which an entry shows whose it is."""
    return int(np.int64(key >> np.uint64(49)) | 1)


class FreeEnergy(NamedTuple):
    """A window scores −F. A sentence has every window that holds one of its words."""

    backward: bool = False

    @compiled_method
    def is_conditional(self) -> bool:
        """Say whether a window's last word is scored given the others."""
        return False

    @compiled_method
    def capped(self, score: float) -> float:
        """Return a window's score, lowered to the largest that this formula allows."""
        return score

    @compiled_method
    def padding(self, order: int, bos: bool, eos: bool) -> tuple[int, int, int]:
        """Return the id that opens a sentence, how often it does, and how many `</s>` close it."""
        return BOS, (order - 1) * bos, (order - 1) * eos

    @compiled_method
    def direct_sum(self, ids: Ints, last: int, factors: int) -> float:
        """Return the direct weights of the window whose last token starts at ids[last]."""
        return 0.0

    @compiled_method
    def prefetch_direct(self, ids: Ints, last: int, factors: int) -> None:
        """Ask memory for what `direct_sum` will read."""


class NextWord(NamedTuple):
    """A window scores log P(its last word | the others): the others' −F is taken off."""

    backward: bool
    direct: Shorts
    direct_order: int

    def is_conditional(self) -> bool:
        return True

    def capped(self, score: float) -> float:
        # Training only makes the probabilities sum to about 1, so a likely word can exceed it.
        return min(score, 0.0)

    def padding(self, order: int, bos: bool, eos: bool) -> tuple[int, int, int]:
        if self.backward:
            bos, eos = eos, bos
        return BOS if bos else NO_HISTORY, order - 1, int(eos)

    def direct_sum(self, ids: Ints, last: int, factors: int) -> float:
        key, total = np.uint64(0), 0
        for back in range(1, self.direct_order):
            key = extend_history(key, ids[np.uint64(last - back * factors)])
            for word in (np.int64(ANY_WORD), np.int64(ids[np.uint64(last)])):
                at = direct_index(key, int(word), len(self.direct))
                total += self.direct[at, 1] * (self.direct[at, 0] == direct_tag(key))
        return total * DIRECT_STEP

    def prefetch_direct(self, ids: Ints, last: int, factors: int) -> None:
        key = np.uint64(0)
        for back in range(1, self.direct_order):
            key = extend_history(key, ids[np.uint64(last - back * factors)])
            for word in (np.int64(ANY_WORD), np.int64(ids[np.uint64(last)])):
                prefetch(self.direct, 2 * int(direct_index(key, int(word), len(self.direct))))
