"""What KenLM's files and mixtures share: they give words' probabilities, and have no word ids."""

import abc
import re
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from rbmlm.api.decoder import Extension, State, TokenDecoder
from rbmlm.api.scorer import Scorer
from rbmlm.api.values import ModelInfo, Scores
from rbmlm.arrays import Doubles, Flags, Ints
from rbmlm.errors import InputError
from rbmlm.formulas import FORWARD
from rbmlm.text.lines import check_lines, join_lines
from rbmlm.text.settings import TextSettings

_TOKEN = re.compile(r"[^ \t\r\n]+")


class WordScorer(Scorer):
    """A forward model. Its `info` gives 0 for the hidden units and the vocabulary's size."""

    KIND: str  # what messages call it
    has_arpa: bool  # which each process reads into memory of its own, where other files are mapped

    def __init__(
        self, model_hash: str, version: int, order: int, text: TextSettings, record: dict[str, Any]
    ) -> None:
        super().__init__()
        self._info = ModelInfo(
            model_hash, version, order, 0, (0,), text, [], record, FORWARD.name, 0, None, 32
        )

    @property
    def info(self) -> ModelInfo:
        return self._info

    @abc.abstractmethod
    def word_scores(self, lines: bytes, bos: bool, eos: bool) -> tuple[Doubles, Flags, Ints]:
        """Return the log probability of each word and end; each word's unknown flag; and the
        number of words in each line."""

    @abc.abstractmethod
    def decoder(self, *, lookahead: bool = True) -> "WordDecoder": ...

    def score_lines(
        self, lines: bytes, *, bos: bool = True, eos: bool = True, details: bool = False
    ) -> Scores:
        terms, unknown, lengths = self.word_scores(check_lines(lines), bos, eos)
        numbers = np.arange(len(lengths))
        totals = np.bincount(np.repeat(numbers, lengths + bool(eos)), terms, len(lengths))
        counts = np.bincount(np.repeat(numbers, lengths)[unknown], minlength=len(lengths))
        shown = slice(None if details else 0)
        return Scores(
            totals.astype(np.float64),
            lengths,
            counts.astype(np.int32),
            terms[shown],
            unknown[shown],
        )

    def _count_words(self, lines: bytes) -> tuple[int, int]:
        _, unknown, _ = self.word_scores(check_lines(lines), False, False)
        return len(unknown), int(unknown.sum())

    def refusal(self, lack: str = "word ids or hidden units") -> InputError:
        """Return the error for a call that this kind of model cannot answer."""
        return InputError(f"{self.KIND} has no {lack}, which this call needs; use an rbmlm model")

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise self.refusal()

    score_ids = hidden_features_of = fill = explain = align = _refuse

    def score_ngrams(self, ngrams: Sequence[str]) -> NoReturn:
        raise self.refusal("windows of a fixed size")

    def predict(self, prefix: str, top: int = 10, *, bos: bool = True) -> NoReturn:
        raise self.refusal("distribution over a list of words")


class WordDecoder(TokenDecoder):
    """Scores a phrase one token at a time."""

    def __init__(self, first_state: State, no_context: State, text: TextSettings) -> None:
        super().__init__(first_state, lookahead=True)
        self.no_context, self._text = no_context, text

    def step(self, state: State, phrase: str) -> tuple[float, State, int]:
        total, unknown = 0.0, 0
        for token in _TOKEN.findall(self._text.normalize(join_lines([phrase])).decode()):
            score, state, is_unknown = self.step_token(state, token)
            total, unknown = total + score, unknown + is_unknown
        return total, state, unknown

    def extend(self, pairs: Iterable[tuple[State, str]]) -> list[Extension]:
        return [Extension(*self.step(state, phrase)) for state, phrase in pairs]

    def estimate(self, phrases: Iterable[str]) -> list[float]:
        return [self.step(self.no_context, phrase)[0] for phrase in phrases]
