"""The decoder calls, over a model in this process."""

from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from rbmlm.api.decoder import Decoder, Extension, State
from rbmlm.arrays import Ints
from rbmlm.errors import InputError
from rbmlm.limits import BOS
from rbmlm.scoring.short_way import DECLINED, ShortWay
from rbmlm.tables.folded_model import Encoded, FoldedModel

_FEW = 200  # steps, below which a batch costs more to set up than it saves


class _CheckedModel(Protocol):
    """The part of `LocalScorer` that a decoder needs."""

    folded: FoldedModel
    short_way: ShortWay

    def encode_lines(self, lines: bytes, *, keep_markers: bool) -> Encoded: ...
    def checked_ids(self, ids: ArrayLike) -> Ints: ...


class LocalDecoder(Decoder):
    """Checks states and phrases, and runs the kernel."""

    def __init__(self, scorer: _CheckedModel, lookahead: bool) -> None:
        self._scorer, self._folded, self._short = scorer, scorer.folded, scorer.short_way
        self._folded.check_left_to_right()
        self._state_ids = (scorer.folded.order - 1) * scorer.folded.factors
        super().__init__(np.full(self._state_ids, BOS, "<u4").tobytes(), lookahead)

    def step(self, state: State, phrase: str) -> tuple[float, State, int]:
        short = self._short
        try:
            prepare = short.prepare_ascii if phrase.isascii() else short.prepare
            return short.extend(state, prepare(phrase), self.lookahead, False)
        except DECLINED:
            return super().extend([(state, phrase)])[0]

    def extend(self, pairs: Iterable[tuple[State, str]]) -> list[Extension]:
        pairs = list(pairs)
        if len(pairs) > _FEW:
            return super().extend(pairs)
        return [Extension(*self.step(state, phrase)) for state, phrase in pairs]

    def end(self, states: Iterable[State]) -> list[float]:
        states = list(states)
        try:
            return [self._short.extend(state, "", self.lookahead, True)[0] for state in states]
        except DECLINED:
            return super().end(states)

    def encode(self, lines: bytes) -> Encoded:
        """Look up phrases, one on each line."""
        ids, lengths, _ = self._scorer.encode_lines(lines, keep_markers=True)
        return self._folded.as_phrases(ids, lengths)

    def unpack(self, states: bytes) -> Ints:
        """Return states, end to end, as checked ids [states, ids]."""
        if len(states) % len(self.begin()):
            raise InputError(
                f"{len(states)} bytes are not whole states of {len(self.begin())} bytes"
            )
        return self._scorer.checked_ids(np.frombuffer(states, "<u4")).reshape(-1, self._state_ids)

    def _extend(self, states: bytes, lines: bytes) -> tuple[Sequence[float], bytes, Sequence[int]]:
        ids, lengths, unknown_counts = self.encode(lines)
        scores, after = self._folded.extend(self.unpack(states), ids, lengths, self.lookahead)
        return scores.tolist(), after.astype("<u4").tobytes(), unknown_counts.tolist()

    def _end(self, states: bytes) -> Sequence[float]:
        return list(self._folded.end(self.unpack(states), self.lookahead).tolist())

    def _estimate(self, lines: bytes) -> Sequence[float]:
        ids, lengths, _ = self.encode(lines)
        return list(self._folded.estimate(ids, lengths).tolist())
