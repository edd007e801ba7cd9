"""An ARPA file or a KenLM binary, scored by the `kenlm` module."""

import functools
import hashlib
import math
import os
import re
import string
from collections.abc import Iterable
from typing import Any

import numpy as np

from rbmlm.api.decoder import State
from rbmlm.arrays import Doubles, Flags, Ints
from rbmlm.errors import ModelError
from rbmlm.files import PathLike
from rbmlm.mixing.word_scorer import WordDecoder, WordScorer
from rbmlm.storage.container import KENLM_BINARY_START
from rbmlm.text.lines import split_words
from rbmlm.text.settings import TextSettings

_LN_10 = math.log(10)
_BEGIN = b"<s>"
_CACHED_STATES = 1 << 14
# rbmlm reads a marker within a line as an unknown word. KenLM cuts words at these control codes.
_UNKNOWN_TO_BOTH = re.compile(r"^</?s>$|[\0\v\f]")


class KenlmScorer(WordScorer):
    """Lines are cut into words as for any model. It pickles by its path."""

    KIND = "a KenLM model"

    def __init__(self, path: PathLike) -> None:
        self.path = os.path.abspath(path)
        self.model = _open(path)
        with open(path, "rb") as file:
            self.has_arpa = not file.peek().startswith(KENLM_BINARY_START)
            model_hash = hashlib.file_digest(file, "sha256").hexdigest()
        super().__init__(model_hash, 0, self.model.order, TextSettings(), {})
        # The module cannot list the words, so their letter case is judged by the single letters.
        small, capital = (
            sum(map(self.model.__contains__, letters))
            for letters in (string.ascii_lowercase, string.ascii_uppercase)
        )
        self._recase = (
            str.lower if small > 10 * capital else str.upper if capital > 10 * small else str
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self.info.hash)

    def as_known(self, word: str) -> str:
        """Return the word that KenLM is asked about."""
        if _UNKNOWN_TO_BOTH.search(word):
            return "<unk>"
        return word if word in self.model else self._recase(word)

    def word_scores(self, lines: bytes, bos: bool, eos: bool) -> tuple[Doubles, Flags, Ints]:
        terms: list[float] = []
        unknown: list[bool] = []
        lengths = []
        for line in self.info.text.normalize(lines).decode().split("\n")[:-1]:
            lengths.append(len(words := split_words(line)))
            if self._recase(line) != line or "s>" in line or not line.isprintable():
                words = list(map(self.as_known, words))
            if scored := list(self.model.full_scores(" ".join(words), bos, eos)):
                values, _, flags = zip(*scored, strict=True)
                terms += values
                unknown += flags[: len(words)]
        return np.array(terms) * _LN_10, np.array(unknown, np.bool_), np.array(lengths, np.int32)

    def decoder(self, *, lookahead: bool = True) -> WordDecoder:
        return _KenlmDecoder(self)


class _KenlmDecoder(WordDecoder):
    """A state is the last N − 1 words, as text, since KenLM's own states are not bytes."""

    def __init__(self, scorer: KenlmScorer) -> None:
        import kenlm

        super().__init__(_BEGIN, b"", scorer.info.text)
        self._scorer, self._model, self._new_state = scorer, scorer.model, kenlm.State
        self._kenlm_state = functools.lru_cache(_CACHED_STATES)(self._replayed)

    def _replayed(self, state: State) -> Any:
        before, _, last = state.rpartition(b" ")
        after = self._new_state()
        if state in (_BEGIN, b""):
            (self._model.BeginSentenceWrite if state else self._model.NullContextWrite)(after)
        else:
            self._model.BaseScore(self._kenlm_state(before), last.decode(), after)
        return after

    def step_token(self, state: State, token: str) -> tuple[float, State, int]:
        word = self._scorer.as_known(token)
        result = self._model.BaseFullScore(self._kenlm_state(state), word, self._new_state())
        history = [*state.split(), b"<unk>" if result.oov else word.encode()]
        return (
            result.log_prob * _LN_10,
            b" ".join(history[1 - self._model.order :]),
            int(result.oov),
        )

    def end(self, states: Iterable[State]) -> list[float]:
        befores = map(self._kenlm_state, states)
        return [self._model.BaseScore(each, "</s>", self._new_state()) * _LN_10 for each in befores]

    def context_length(self, state: State) -> int:
        return len(state.split())


def _open(path: PathLike) -> Any:
    try:
        import kenlm
    except ImportError:
        raise ModelError(
            f'{path}: is a KenLM model, which needs an extra: pip install ".[kenlm]"'
        ) from None
    config = kenlm.Config()
    config.show_progress, config.arpa_complain = False, kenlm.ARPALoadComplain.NONE
    try:
        return kenlm.Model(os.fsencode(path), config)
    except (OSError, UnicodeError, MemoryError) as error:
        # KenLM's message starts with a place in its own source.
        cause = re.sub(
            r"(?s)^.* threw [\w:]+( because `.*?')?\.?", "", str(error.__cause__ or error)
        )
        raise ModelError(f"{path}: KenLM cannot read it: {' '.join(cause.split())}") from None


def _reopen(path: str, model_hash: str) -> KenlmScorer:
    if (scorer := KenlmScorer(path)).info.hash != model_hash:
        raise ModelError(f"{path}: is no longer the model that was pickled")
    return scorer
