"""Score a sentence as a decoder builds it."""

import abc
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from rbmlm.errors import InputError
from rbmlm.text.lines import batch_lines, join_lines

State: TypeAlias = bytes
"""A decoder's state: the last N − 1 tokens, packed. Hypotheses with equal states recombine."""

_BATCH = 20_000


class Extension(NamedTuple):
    """The result of extending a state by a phrase.

    Attributes:
        score: What the phrase adds.
        state: The state after the phrase.
        unknown_count: The phrase's unknown words.
    """

    score: float
    state: State
    unknown_count: int


class Decoder(abc.ABC):
    """Scores a sentence as a search builds it. Get one from `Scorer.decoder`.

    However a sentence is cut into phrases, `extend` and `end` add up to its score.

    With look-ahead, a step also scores the windows that reach past the phrase, with a mean word in
    the unknown positions, and the next step takes that back. Unfinished hypotheses then compare
    fairly, even if one has no word yet. A likelihood model has no such windows.

    A state that is not this model's raises InputError.
    """

    def __init__(self, first_state: State, lookahead: bool) -> None:
        self._first_state = first_state
        self.lookahead = lookahead

    def begin(self) -> State:
        """Start a sentence.

        Returns:
            The state before its first word.
        """
        return self._first_state

    @abc.abstractmethod
    def extend(self, pairs: Iterable[tuple[State, str]]) -> list[Extension]:
        """Extend many states.

        Args:
            pairs: States, each with a phrase.

        Returns:
            The result for each pair.
        """

    def step(self, state: State, phrase: str) -> tuple[float, State, int]:
        """Extend one state. This is the fastest way to do so.

        Args:
            state: The state before the phrase.
            phrase: Any number of words.

        Returns:
            The fields of an `Extension`, as a tuple.
        """
        return self.extend([(state, phrase)])[0]

    @abc.abstractmethod
    def end(self, states: Iterable[State]) -> list[float]:
        """End sentences.

        Args:
            states: The states after their last words.

        Returns:
            The score that each end adds.
        """

    @abc.abstractmethod
    def estimate(self, phrases: Iterable[str]) -> list[float]:
        """Score phrases whose context is not known, for future costs.

        Args:
            phrases: The texts.

        Returns:
            An estimate of what each adds to a sentence.
        """


class TokenDecoder(Decoder):
    """A decoder in this process, with what mixtures and adapters need besides."""

    no_context: State  # before a fragment

    @abc.abstractmethod
    def step_token(self, state: State, token: str) -> tuple[float, State, int]:
        """Like `step`, for one word or unit, which is not tokenised or cut any further."""

    @abc.abstractmethod
    def context_length(self, state: State) -> int:
        """Return how many words of context a state holds. `<s>` counts as one."""


class BatchDecoder(Decoder):
    """A decoder whose states all have one size, and which works on many at once."""

    def extend(self, pairs: Iterable[tuple[State, str]]) -> list[Extension]:
        pairs, size = list(pairs), len(self._first_state)
        extensions: list[Extension] = []
        for start in range(0, len(pairs), _BATCH):
            states, phrases = zip(*pairs[start : start + _BATCH], strict=True)
            scores, after, unknown = self._extend(
                self._join(states), join_lines(list(phrases), start + 1)
            )
            extensions += map(
                Extension,
                scores,
                (after[at : at + size] for at in range(0, len(after), size)),
                unknown,
            )
        return extensions

    def end(self, states: Iterable[State]) -> list[float]:
        states = list(states)
        batches = (self._join(states[at : at + _BATCH]) for at in range(0, len(states), _BATCH))
        return [score for batch in batches for score in self._end(batch)]

    def estimate(self, phrases: Iterable[str]) -> list[float]:
        return [score for lines in batch_lines(phrases) for score in self._estimate(lines)]

    def _join(self, states: Sequence[State]) -> bytes:
        if set(map(len, states)) != {len(self._first_state)}:
            raise InputError("a state is not one of this model's")
        return b"".join(states)

    @abc.abstractmethod
    def _extend(
        self, states: bytes, lines: bytes
    ) -> tuple[Sequence[float], bytes, Sequence[int]]: ...

    @abc.abstractmethod
    def _end(self, states: bytes) -> Sequence[float]: ...

    @abc.abstractmethod
    def _estimate(self, lines: bytes) -> Sequence[float]: ...
