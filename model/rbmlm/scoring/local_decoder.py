"""The decoder calls, over a model in this process."""

from collections.abc import Iterable, Sequence

import numpy as np

from rbmlm.api.decoder import BatchDecoder, Extension, State, TokenDecoder
from rbmlm.arrays import Ints
from rbmlm.errors import InputError
from rbmlm.limits import BOS, EOS, UNK
from rbmlm.scoring.engine import Engine
from rbmlm.scoring.fast_path import DECLINED
from rbmlm.text.normal_form import in_form

_FEW = 200  # steps, below which a batch costs more to set up than it saves


class LocalDecoder(BatchDecoder, TokenDecoder):
    """Checks states and phrases, and runs the kernel."""

    def __init__(self, engine: Engine, lookahead: bool) -> None:
        self._engine, self._folded, self._fast = engine, engine.folded, engine.fast_path
        self._folded.check_needs_no_source()
        self._folded.formula.check_left_to_right()
        self._state_ids = (self._folded.order - 1) * self._folded.factors
        super().__init__(np.full(self._state_ids, BOS, "<u4").tobytes(), lookahead)
        # A sentence model has only the context of a sentence's start.
        start = np.frombuffer(self.begin(), "<i4")
        self.no_context = self._folded.formula.unknown_context(start).tobytes()

    def step_token(self, state: State, token: str) -> tuple[float, State, int]:
        text = self._engine.info.text
        if text.has_whole_words:
            is_normal = token.isascii() or text.unicode_form == "none"
            token = text.recase(text.fold(token if is_normal else in_form("NFC", token)))
        return self._fast.extend(state, token, self.lookahead, False)

    def context_length(self, state: State) -> int:
        ids = memoryview(state).cast("I")[:: self._folded.factors].tolist()
        return sum(each == UNK or each > EOS for each in ids) + (BOS in ids)

    def step(self, state: State, phrase: str) -> tuple[float, State, int]:
        if isinstance(state, bytes) and isinstance(phrase, str):
            fast = self._fast
            try:
                prepare = fast.prepare_ascii if phrase.isascii() else fast.prepare
                return fast.extend(state, prepare(phrase), self.lookahead, False)
            except DECLINED:
                pass
        return super().extend([(state, phrase)])[0]

    def extend(self, pairs: Iterable[tuple[State, str]]) -> list[Extension]:
        pairs = list(pairs)
        if len(pairs) > _FEW:
            return super().extend(pairs)
        return [Extension(*self.step(state, phrase)) for state, phrase in pairs]

    def end(self, states: Iterable[State]) -> list[float]:
        states = list(states)
        try:
            return [
                self._fast.extend(bytes(state), "", self.lookahead, True)[0] for state in states
            ]
        except DECLINED:
            return super().end(states)

    def unpack(self, states: bytes) -> Ints:
        """Return states, end to end, as checked ids [states, ids]."""
        if len(states) % len(self.begin()):
            raise InputError(
                f"{len(states)} bytes are not whole states of {len(self.begin())} bytes"
            )
        return self._engine.checked_ids(np.frombuffer(states, "<u4")).reshape(-1, self._state_ids)

    def _extend(self, states: bytes, lines: bytes) -> tuple[Sequence[float], bytes, Sequence[int]]:
        ids, lengths, unknown_counts = self._engine.encode_phrases(lines)
        scores, after = self._folded.extend(self.unpack(states), ids, lengths, self.lookahead)
        return scores.tolist(), after.astype("<u4").tobytes(), unknown_counts.tolist()

    def _end(self, states: bytes) -> Sequence[float]:
        return list(self._folded.end(self.unpack(states), self.lookahead).tolist())

    def _estimate(self, lines: bytes) -> Sequence[float]:
        ids, lengths, _ = self._engine.encode_phrases(lines)
        return list(self._folded.estimate(ids, lengths).tolist())
