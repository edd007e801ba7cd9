"""What KenLM's files and mixtures share: they give words' probabilities, and have no word ids."""

import abc
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from rbmlm.api.decoder import Extension, State, TokenDecoder
from rbmlm.api.sources import Sources
from rbmlm.api.values import Scores
from rbmlm.arrays import Doubles, Flags, Ints
from rbmlm.limits import UNK
from rbmlm.scoring.loaded_scorer import LoadedScorer
from rbmlm.scoring.new_characters import unit_sizes
from rbmlm.text.lines import check_lines, join_lines, split_words
from rbmlm.text.settings import TextSettings

_TOKEN = re.compile(r"[^ \t\r\n]+")


class WordScorer(LoadedScorer):
    """A forward model that scores word by word."""

    @abc.abstractmethod
    def word_scores(self, lines: bytes, bos: bool, eos: bool) -> tuple[Doubles, Flags, Ints]:
        """Return the log probability of each word and end; each word's unknown flag; and the
        number of words in each line."""

    def weighted_members(self) -> list[tuple[LoadedScorer, float]]:
        """Return the models whose weighted sum this is."""
        return [(self, 1.0)]

    def score_lines(
        self, lines: bytes, *, bos: bool = True, eos: bool = True, details: bool = False
    ) -> Scores:
        terms, unknown, lengths = self.word_scores(check_lines(lines), bos, eos)
        numbers = np.arange(len(lengths))
        totals = np.bincount(np.repeat(numbers, lengths + bool(eos)), terms, len(lengths))
        counts = np.bincount(np.repeat(numbers, lengths)[unknown], minlength=len(lengths))
        shown = slice(None if details else 0)
        sums = totals.astype(np.float64), lengths, counts.astype(np.int32)
        return Scores(*sums, terms[shown], unknown[shown])

    def _score_units(self, lines: bytes, sources: Sources | None) -> tuple[Scores, Ints, Ints]:
        scores, text = self.score_lines(lines, details=True), self.info.text
        sentences = map(split_words, text.normalize(lines).decode().split("\n"))
        numbers = defaultdict[str, int](itertools.count(UNK + 1).__next__, {"": UNK})
        units = np.fromiter(map(numbers.__getitem__, itertools.chain(*sentences)), np.int32)
        units[scores.unknown_flags] = UNK
        return scores, units, unit_sizes(list(numbers), text.has_whole_words)

    def count_words(self, lines: bytes) -> tuple[int, int]:
        _, unknown, _ = self.word_scores(check_lines(lines), False, False)
        return len(unknown), int(unknown.sum())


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
