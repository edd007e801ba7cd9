"""The ways in which a model's weights give a sentence its score. docs/model.md has the maths.

These classes answer what Python code asks of a formula. `kernels.formulas` has the arithmetic.
"""

import abc
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from rbmlm.arrays import Ints, Longs, Numbers, run_starts
from rbmlm.errors import InputError
from rbmlm.limits import BOS, EOS, NO_HISTORY


@dataclass(frozen=True)
class Formula(abc.ABC):
    """The defaults here are those of a formula that reads from left to right."""

    name: ClassVar[str]
    code: ClassVar[int]  # in the cache and in the rows file
    is_probability: ClassVar[bool]  # each window gives log P(its last word | the others)
    scored_positions: ClassVar[slice]  # of a window: those whose words are not only context
    backward: ClassVar[bool] = False
    end_marker: ClassVar[str] = "</s>"  # what is scored after the words

    @abc.abstractmethod
    def end_windows(self, order: int) -> int:
        """Return how many windows score the end of a sentence."""

    @abc.abstractmethod
    def unscored_words(self, order: int, bos: bool) -> int:
        """Return how many of a sentence's first words end no window."""

    @abc.abstractmethod
    def unknown_context(self, mean_ids: Ints) -> Ints:
        """Return the token that stands for a neighbour that is not known, given the mean word."""

    def scores_end(self, bos: bool, eos: bool) -> bool:
        """Say whether `end_marker` is scored."""
        return eos

    def extra_windows(self, order: int, bos: bool, eos: bool) -> int:
        """Return how many more windows than words a sentence has, if it is long enough."""
        return self.end_windows(order) * self.scores_end(bos, eos) - self.unscored_words(order, bos)

    def in_reading_order(self, tokens: Numbers) -> Numbers:
        """Return a sentence's tokens, or anything that lines up with them, as they are read."""
        return tokens

    def reading_order(self, lengths: Ints) -> Longs:
        """Return the indices of sentences' words and ends, as they are read. An end stays last."""
        return np.arange(lengths.sum() + len(lengths))

    def windows_as_read(self, windows: Ints) -> Ints:
        """Return padded n-grams of the text, [n, N, factors], as the kernels score them."""
        return windows

    def check_left_to_right(self) -> None:  # noqa: B027
        """Raise InputError if the model cannot score a sentence from its start, word by word."""

    def check_predicts(self) -> None:
        """Raise InputError if the model gives no probability of the next word."""
        self.check_left_to_right()


class FreeEnergy(Formula):
    """−ΣF over every window that holds one of the sentence's words."""

    name, code, is_probability = "free-energy", 0, False
    scored_positions = slice(None)

    def end_windows(self, order: int) -> int:
        return order - 1

    def unscored_words(self, order: int, bos: bool) -> int:
        return 0 if bos else order - 1

    def unknown_context(self, mean_ids: Ints) -> Ints:
        return mean_ids

    def check_predicts(self) -> None:
        raise InputError(
            "this model gives no probability of the next word; train one with "
            "`rbmlm train --objective likelihood`, or try `rbmlm fill`"
        )


class Forward(Formula):
    """The log probability of each word, and of the sentence's end, given the words before."""

    name, code, is_probability = "forward", 1, True
    scored_positions = slice(-1, None)

    def end_windows(self, order: int) -> int:
        return 1

    def unscored_words(self, order: int, bos: bool) -> int:
        return 0

    def unknown_context(self, mean_ids: Ints) -> Ints:
        return np.full_like(mean_ids, NO_HISTORY)


class Backward(Forward):
    """The same on the reversed sentence."""

    name, code, backward, end_marker = "backward", 2, True, "<s>"

    def scores_end(self, bos: bool, eos: bool) -> bool:
        return bos

    def in_reading_order(self, tokens: Numbers) -> Numbers:
        return tokens[::-1]

    def reading_order(self, lengths: Ints) -> Longs:
        order = super().reading_order(lengths)
        starts = np.repeat(run_starts(lengths + 1), lengths + 1)
        ends = starts + np.repeat(lengths, lengths + 1)
        return np.where(order < ends, starts + ends - 1 - order, order)

    def windows_as_read(self, windows: Ints) -> Ints:
        is_padding = (windows == BOS) | (windows == EOS)
        return np.where(is_padding, BOS + EOS - windows, windows)[:, ::-1]

    def check_left_to_right(self) -> None:
        raise InputError(
            "this model reads sentences from their end, so it scores only whole ones; "
            "to decode or predict, train one without --backward"
        )


FREE_ENERGY, FORWARD, BACKWARD = FreeEnergy(), Forward(), Backward()
FORMULAS = {formula.name: formula for formula in (FREE_ENERGY, FORWARD, BACKWARD)}
