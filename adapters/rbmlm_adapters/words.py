"""A model that scores one word at a time, as KenLM does. Every adapter builds on it."""

import contextlib
import math
import os
import re
import shlex
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from rbmlm.api.decoder import State
from rbmlm.errors import InputError, ModelError
from rbmlm.files import PathLike
from rbmlm.formulas import FORMULAS
from rbmlm.limits import NOT_WORDS, RESERVED_WORDS
from rbmlm.loading import load
from rbmlm.text.units import WORD_START, is_unit
from rbmlm.urls import file_name, is_url, pinned_url

LOG10_E = math.log10(math.e)
UNKNOWN, BEGIN, END = RESERVED_WORDS
_BLANK = re.compile(r"\s", re.ASCII)  # what separates words in KenLM
_IN_WORDS, _IN_UNITS = b"\0", b"\1"  # how the caller has cut this sentence


class LoadError(ModelError, OSError):
    """A file is not a model that the adapter can use. KenLM raises OSError for that."""


class WordModel:
    """Scores are in natural-log units. `<s>` and `</s>` are words like any other."""

    def __init__(self, path: PathLike | bytes, *, needs_probabilities: bool = False) -> None:
        name = os.fsdecode(path)
        self._needs_probabilities = needs_probabilities
        remedy = "rbmlm train CORPUS -o {} --objective likelihood".format
        try:
            self.scorer = scorer = load(name)
        except ModelError as error:
            raise LoadError(f"{error}; make a model with: {remedy('MODEL')}") from None
        # What a pickle opens again.
        self.name = pinned_url(name, scorer.info.hash) if is_url(name) else os.path.abspath(name)
        info, formula = scorer.info, FORMULAS[scorer.info.formula]
        fault = "needs a source sentence" if info.source else ""
        try:
            formula.check_predicts() if needs_probabilities else formula.check_left_to_right()
        except InputError:
            fault = f"gives no {'probability' if needs_probabilities else 'score'} of the next word"
        if fault:
            other = shlex.quote(
                f"{os.path.splitext(file_name(name) if is_url(name) else name)[0]}.forward.rbm"
            )
            raise LoadError(f"{name}: this model {fault}; train one with: {remedy(other)}")
        self._decoder = decoder = scorer.decoder()
        self.begin, self.no_context = decoder.begin(), decoder.no_context
        decoder.end([self.begin])  # loads the kernel, for which a first search should not wait
        self._step = decoder.step
        self._end: Callable[[State], float] = lambda state: decoder.end([state])[0]
        self.context_length: Callable[[State], int] = decoder.context_length
        if not info.text.has_whole_words:  # a state then has one more byte, for `_step_in_units`
            self.begin, self.no_context = self.begin + _IN_WORDS, self.no_context + _IN_WORDS
            self._step = self._step_in_units  # type: ignore[assignment]
            self._end = lambda state: decoder.end([state[:-1]])[0]
            self.context_length = lambda state: decoder.context_length(state[:-1])

    def step(self, state: State, word: str) -> tuple[float, State, int]:
        """Return a word's score, the state after it, and 0 if the word is known."""
        if word == END:
            return self._end(state), self.no_context, 0
        if word == BEGIN:
            return 0.0, self.begin, 0
        return self._step(state, word if word.isalnum() or _is_word(word) else UNKNOWN)

    def _step_in_units(self, state: State, token: str) -> tuple[float, State, int]:
        """For a model of subwords or characters, score a whole word or a single unit.

        A unit such as `ing` looks like a word. So once a token has the word-start mark, the state
        records that the rest of the sentence comes in units.
        """
        state, mode, text = state[:-1], state[-1:], self.scorer.info.text
        if token.startswith(WORD_START) or token in NOT_WORDS or mode == _IN_WORDS:
            score, state, unknown = self._decoder.step(state, token)
            return score, state + (_IN_UNITS if token.startswith(WORD_START) else mode), unknown
        token, score, unknown = text.recase(text.fold(token)), 0.0, 0
        for unit in [token] if is_unit(token, text.pieces) else token:
            added, state, is_unknown = self._decoder.step_token(state, unit)
            score, unknown = score + added, unknown + is_unknown
        return score, state + mode, unknown

    def score_alone(self, word: str) -> float:
        """Return a word's score with no context, or minus infinity if it is unknown."""
        score, _, unknown = self.step(self.no_context, word)
        return -math.inf if unknown else score

    def score_units_alone(self, units: Iterable[str]) -> float:
        """Return the summed scores of some units, each with no context."""
        return sum(self._decoder.step_token(self._decoder.no_context, unit)[0] for unit in units)

    def listed_words(self) -> list[str]:
        """Return the whole words that the model knows, or none if it cannot list them."""
        try:
            self.scorer.check_takes_words()
        except ModelError as error:
            raise LoadError(f"{error}, but this adapter needs a model of words") from None
        with contextlib.suppress(InputError):
            if self.scorer.info.text.has_whole_words:
                return self.scorer.vocabulary()[len(RESERVED_WORDS) :]
        return []

    def __contains__(self, word: str) -> bool:
        return word in (BEGIN, END) or (_is_word(word) and word in self.scorer)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(WordModel, needs_probabilities=self._needs_probabilities), (self.name,)


def _is_word(text: str) -> bool:
    return bool(text) and not _BLANK.search(text)
