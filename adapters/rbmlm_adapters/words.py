"""A model that scores one word at a time, as KenLM does. Every adapter builds on it."""

import math
import os
import re
import shlex
import shutil
import struct
from functools import partial
from typing import Any

import numpy as np

from rbmlm.api.decoder import State
from rbmlm.errors import InputError, ModelError
from rbmlm.files import PathLike
from rbmlm.limits import BOS, EOS, NOT_WORDS, RESERVED_WORDS, UNK
from rbmlm.loading import load
from rbmlm.text.units import WORD_START, is_unit

LOG10_E = math.log10(math.e)
UNKNOWN, BEGIN, END = RESERVED_WORDS
_BLANK = re.compile(r"\s", re.ASCII)  # what separates words in KenLM
_IN_UNITS = b"\1"  # appended to a state if the caller has cut this sentence into units


class LoadError(ModelError, OSError):
    """A file is not a model that the adapter can use. KenLM raises OSError for that."""


class WordModel:
    """Scores are in natural-log units. `<s>` and `</s>` are words like any other."""

    def __init__(self, path: PathLike | bytes, *, needs_probabilities: bool = False) -> None:
        name = os.fsdecode(path)
        self._path, self._needs_probabilities = os.path.abspath(name), needs_probabilities
        remedy = "rbmlm train CORPUS -o {} --objective likelihood".format
        try:
            self.scorer = scorer = load(name)
        except ModelError as error:
            raise LoadError(f"{error}; make a model with: {remedy('MODEL')}") from None
        info, formula = scorer.info, scorer.engine.folded.formula
        fault = "needs a source sentence" if info.source else ""
        try:
            formula.check_predicts() if needs_probabilities else formula.check_left_to_right()
        except InputError:
            fault = f"gives no {'probability' if needs_probabilities else 'score'} of the next word"
        if fault:
            other = shlex.quote(f"{os.path.splitext(name)[0]}.forward.rbm")
            raise LoadError(f"{name}: this model {fault}; train one with: {remedy(other)}")
        self._decoder = scorer.decoder()
        self._step = self._decoder.step if info.text.has_whole_words else self._step_in_units
        self.begin = self._decoder.begin()
        self._ids = struct.Struct(f"<{len(self.begin) // 4}I")
        # The state before a fragment. A free-energy model has only that of a sentence's start.
        self.no_context = formula.unknown_context(np.frombuffer(self.begin, "<i4")).tobytes()

    def step(self, state: State, word: str) -> tuple[float, State, int]:
        """Return a word's score, the state after it, and 0 if the word is known."""
        if word == END:
            return self._decoder.end([state[: self._ids.size]])[0], self.no_context, 0
        if word == BEGIN:
            return 0.0, self.begin, 0
        return self._step(state, word if word.isalnum() or _is_word(word) else UNKNOWN)

    def _step_in_units(self, state: State, token: str) -> tuple[float, State, int]:
        """For a model of subwords or characters, score a whole word or a single unit.

        A unit such as `ing` looks like a word. So once a token has the word-start mark, the state
        records that the rest of the sentence comes in units.
        """
        ids, text = state[: self._ids.size], self.scorer.info.text
        if token.startswith(WORD_START) or (token in NOT_WORDS and state != ids):
            score, ids, unknown = self._decoder.step(ids, token)
        elif state == ids:
            return self._decoder.step(ids, token)
        else:
            token = text.recase(text.fold(token))
            units = token if is_unit(token, text.pieces) else " ".join(token)
            score, ids, unknown = self.scorer.engine.fast_path.extend(ids, units, True, False)
        return score, ids + _IN_UNITS, unknown

    def context_length(self, state: State) -> int:
        """Return how many words of context a state holds. `<s>` counts as one."""
        ids = self._ids.unpack_from(state)[:: self.scorer.engine.folded.factors]
        return sum(each == UNK or each > EOS for each in ids) + (BOS in ids)

    def copy_to(self, path: PathLike) -> None:
        """Copy the model's file, so that the copy opens by itself."""
        shutil.copy(self._path, path)

    def __contains__(self, word: str) -> bool:
        return word in (BEGIN, END) or (_is_word(word) and word in self.scorer)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(WordModel, needs_probabilities=self._needs_probabilities), (self._path,)


def _is_word(text: str) -> bool:
    return bool(text) and not _BLANK.search(text)
