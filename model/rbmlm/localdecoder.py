"""The decoder calls, over a model in this process."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from rbmlm.arrays import Ints
from rbmlm.decoder import Decoder
from rbmlm.errors import InputError
from rbmlm.folded import Encoded
from rbmlm.limits import BOS
from rbmlm.text.lines import check_lines

if TYPE_CHECKING:
    from rbmlm.scorer import LocalScorer


class LocalDecoder(Decoder):
    """Checks states and phrases, and runs the kernel. The server uses the packed calls."""

    def __init__(self, scorer: "LocalScorer", lookahead: bool) -> None:
        self._scorer, self._folded = scorer, scorer.folded
        self._state_ids = (scorer.order - 1) * scorer.folded.factors
        super().__init__(np.full(self._state_ids, BOS, "<u4").tobytes(), lookahead)

    def encode(self, lines: bytes) -> Encoded:
        """Look up phrases, one on each line."""
        return self._folded.encode_phrases(self._scorer.info.text.normalize(check_lines(lines)))

    def _unpack(self, states: bytes) -> Ints:
        if len(states) % len(self.begin()):
            raise InputError(
                f"{len(states)} bytes are not whole states of {len(self.begin())} bytes"
            )
        return self._scorer.checked_ids(np.frombuffer(states, "<u4")).reshape(-1, self._state_ids)

    def extend_packed(
        self, states: bytes, phrases: Encoded
    ) -> tuple[list[float], bytes, list[int]]:
        """Return the scores, the states after, end to end, and the counts of unknown words."""
        before = self._unpack(states)
        if len(before) != len(phrases.lengths):
            raise InputError(f"there are {len(before)} states but {len(phrases.lengths)} phrases")
        scores, after = self._folded.extend(before, phrases.ids, phrases.lengths, self.lookahead)
        return scores.tolist(), after.astype("<u4").tobytes(), phrases.unknown_counts.tolist()

    def end_packed(self, states: bytes) -> list[float]:
        """Like `end`, for states end to end."""
        scores: list[float] = self._folded.end(self._unpack(states), self.lookahead).tolist()
        return scores

    def estimate_encoded(self, phrases: Encoded) -> list[float]:
        """Like `estimate`, for phrases as ids."""
        scores: list[float] = self._folded.estimate(phrases.ids, phrases.lengths).tolist()
        return scores

    def _extend(self, states: bytes, lines: bytes) -> tuple[Sequence[float], bytes, Sequence[int]]:
        return self.extend_packed(states, self.encode(lines))

    def _end(self, states: bytes) -> Sequence[float]:
        return self.end_packed(states)

    def _estimate(self, lines: bytes) -> Sequence[float]:
        return self.estimate_encoded(self.encode(lines))
