"""What every adapter needs: a model that is asked for one word at a time, as KenLM is."""

import math
import os
import shlex
import struct

from rbmlm.api.decoder import State
from rbmlm.errors import ModelError
from rbmlm.files import PathLike
from rbmlm.formulas import FORWARD
from rbmlm.limits import BOS, EOS, NOT_WORDS, RESERVED_WORDS, UNK
from rbmlm.scoring.local_scorer import load
from rbmlm.text.units import WORD_START, is_unit

LOG10_E = math.log10(math.e)
UNKNOWN, BEGIN, END = RESERVED_WORDS
_IN_UNITS = b"\1"  # ends a state whose sentence is being given unit by unit


class LoadError(ModelError, OSError):
    """A file is not a model that the adapter can use. KenLM raises OSError for that."""


class WordModel:
    """Scores are in natural-log units. `<s>` and `</s>` are words like any other."""

    def __init__(self, path: PathLike | bytes, *, needs_probabilities: bool = False) -> None:
        name = os.fsdecode(path)
        remedy = "rbmlm train CORPUS -o {} --objective likelihood".format
        try:
            self.scorer = scorer = load(name)
        except ModelError as error:
            raise LoadError(f"{error}; make a model with: {remedy('MODEL')}") from None
        info = scorer.info
        if info.source or scorer.engine.folded.formula.backward:
            fault = "needs a source sentence" if info.source else "reads sentences from their end"
        elif needs_probabilities and info.formula != FORWARD.name:
            fault = "gives no probabilities"
        else:
            fault = ""
        if fault:
            other = shlex.quote(f"{os.path.splitext(name)[0]}.forward.rbm")
            raise LoadError(f"{name}: this model {fault}; train one with: {remedy(other)}")
        self._decoder = scorer.decoder()
        self._step = self._decoder.step if info.text.has_whole_words else self._step_in_units
        self.begin = self._decoder.begin()
        self._ids = struct.Struct(f"<{len(self.begin) // 4}I")
        # A likelihood model has learned that `</s>` in a history means "not known".
        unknown_history = self._ids.pack(*[EOS] * (len(self.begin) // 4))
        self.no_context = unknown_history if info.is_probability else self.begin

    def step(self, state: State, word: str) -> tuple[float, State, int]:
        """Return a word's score, the state after it, and 0 if the word is known."""
        if word == END:
            return self._decoder.end([state[: self._ids.size]])[0], self.no_context, 0
        if word == BEGIN:
            return 0.0, self.begin, 0
        return self._step(state, word if word and " " not in word else UNKNOWN)

    def _step_in_units(self, state: State, token: str) -> tuple[float, State, int]:
        """Take a word, or a unit of text that the caller has cut.

        By itself, a unit such as `ing` looks like a word. So the state remembers that a unit with
        the mark of a word's start came before it.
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
        """Return how many words a state knows, of which `<s>` is one."""
        ids = self._ids.unpack_from(state)[:: self.scorer.engine.folded.factors]
        return sum(each == UNK or each > EOS for each in ids) + (BOS in ids)

    def __contains__(self, word: str) -> bool:
        return word in (BEGIN, END) or word in self.scorer
