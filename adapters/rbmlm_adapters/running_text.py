"""Reward the words of a text, while it is being written, that are typical of a model's own text."""

import bisect
import functools
import html
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import regex

from rbmlm.api.decoder import State
from rbmlm.formulas import FORMULAS
from rbmlm.text.unspaced import UNSPACED
from rbmlm_adapters.general_language import RAREST_LISTED, general_frequencies
from rbmlm_adapters.words import WordModel

# The smallest parts of a word: a letter of a script with no spaces, or a run of other letters
# with any apostrophes before them.
_ATOM = regex.compile(rf"[{UNSPACED}]\p{{M}}*|(?:'?[^\W_{UNSPACED}]+)+")
_UNSPACED_LETTER = regex.compile(f"[{UNSPACED}]")
_BREAK = regex.compile(r"[^\w']+")
_MAX_ATOMS = 8  # in one word of a vocabulary
_COMPLETIONS = 3  # of an unfinished word, the commonest of which are scored
_CACHED = 1 << 15

# These are in nats, and were chosen on recorded speech.
NEW_SENTENCE_COST = 3.0  # a sentence has about e³ words
MARGIN = 1.0  # what context gives a word under any model, and the recogniser knows already
MAX_RARITY = 5.0  # how much rarer in general than in the model's text a word may count as
FIRST_DEBT, MAX_DEBT, UNKNOWN_DEBT = 2.0, 15.0, 4.0


class History(NamedTuple):
    """What the model has read."""

    state: State
    debt: float = FIRST_DEBT


class Draft(NamedTuple):
    """A text so far."""

    history: History
    tail: str = ""  # the unfinished word, which is not in the history yet
    advance: float = 0.0  # what has been given out for the tail


class _Word(NamedTuple):
    plain: str
    spelling: str  # the model's
    general: float | None  # log P_general, or None if the model does not know the word


class RunningText:
    """Gives out a text's gain in steps, which add up to the same however the text is cut.

    A word's evidence is log P(word | history) − log P_general(word) − MARGIN. Negative evidence is
    never charged, but adds to a debt that later words must pay off before they gain. So a model
    that does not fit the text soon falls silent.

    Words are read in lower case and without marks, so a text's gain depends on neither. A new
    sentence may start at any word.

    A search must see a word's gain when it chooses the word, and not one step later, when a space
    shows that the word is whole. So an unfinished word gets a part of its best completion's gain in
    advance, and later steps correct that.
    """

    def __init__(self, model: WordModel) -> None:
        self._model, info = model, model.scorer.info
        self._has_whole_words = info.text.has_whole_words
        self.start = Draft(History(model.begin))
        listed = sorted((model.score_alone(word), word) for word in model.listed_words())
        self._listed = {_plain(html.unescape(word)): (score, word) for score, word in listed}
        self._vocabulary = sorted(self._listed)
        self._costs = np.array([-self._listed[word][0] for word in self._vocabulary])
        self._general = (
            general_frequencies(lambda word: self._likeliest_spelling(word)[0])
            if FORMULAS[info.formula].is_probability
            else {}
        )
        self._word = functools.lru_cache(_CACHED)(self._look_up)
        self._words_of = functools.lru_cache(_CACHED)(self._cut)
        self._completions_of = functools.lru_cache(_CACHED)(self._complete)
        self._read = functools.lru_cache(_CACHED)(self._read_word)

    def write(self, draft: Draft, text: str) -> tuple[float, Draft]:
        """Return what some more text gains, and the longer draft. A space finishes a word."""
        *finished, tail = _BREAK.split(draft.tail + _folded(text))
        words = [word for part in finished for word in self._words_of(part)]
        # In a script with no spaces the tail would grow. No later text changes its first words.
        if settled := self._words_of(tail)[:-_MAX_ATOMS]:
            words, tail = [*words, *settled], tail[sum(len(word.plain) for word in settled) :]
        gain, history = self._read_all(draft.history, words)
        advance = self._estimate(history, self._words_of(tail))
        return gain + advance - draft.advance, Draft(history, tail, advance)

    def _estimate(self, history: History, words: tuple[_Word, ...]) -> float:
        if not words:
            return 0.0
        gain, history = self._read_all(history, words[:-1])
        completions = self._completions_of(words[-1])
        return gain + max(share * self._read(history, each)[0] for each, share in completions)

    def _read_all(self, history: History, words: Iterable[_Word]) -> tuple[float, History]:
        total = 0.0
        for word in words:
            gain, history = self._read(history, word)
            total += gain
        return total, history

    def _read_word(self, history: History, word: _Word) -> tuple[float, History]:
        first, fresh, _ = self._model.step(self._model.begin, word.spelling)
        going_on = self._model.step(history.state, word.spelling)[:2]
        score, state = max(going_on, (first - NEW_SENTENCE_COST, fresh))
        if "'" in word.plain:  # each text and list splits such a word in its own way
            evidence = 0.0
        elif word.general is not None:
            evidence = score - word.general - MARGIN
        else:  # the model's text may spell numbers out, so digits say nothing about its fit
            evidence = 0.0 if any(map(str.isdigit, word.plain)) else -UNKNOWN_DEBT
        balance = evidence - history.debt
        return max(balance, 0.0), History(state, min(max(-balance, 0.0), MAX_DEBT))

    def _cut(self, text: str) -> tuple[_Word, ...]:
        """Cut a text with no spaces into the longest parts that the model knows."""
        atoms, words = _ATOM.findall(text), []
        longest = _MAX_ATOMS if self._has_whole_words else len(atoms)
        while atoms:
            for size in range(min(longest, len(atoms)), 0, -1):
                if (word := self._word("".join(atoms[:size]))).general is not None:
                    break
            words.append(word)
            del atoms[:size]
        return tuple(words)

    def _look_up(self, plain: str) -> _Word:
        alone, spelling = self._likeliest_spelling(plain)
        if alone == -math.inf:
            return _Word(plain, spelling, None)
        if not self._has_whole_words and _UNSPACED_LETTER.search(plain):
            # This is a whole clause, which no list has. Its units' own frequencies stand in.
            units = self._model.scorer.words_of(spelling)
            return _Word(plain, spelling, self._model.score_units_alone(units))
        if not self._general:
            return _Word(plain, spelling, alone)
        general = math.log(self._general.get(plain, RAREST_LISTED))
        return _Word(plain, spelling, max(general, alone - MAX_RARITY))

    def _likeliest_spelling(self, plain: str) -> tuple[float, str]:
        """Return the score with no context of a word's likeliest spelling, and that spelling."""
        if self._listed:
            return self._listed.get(plain, (-math.inf, plain))
        return max((self._model.score_alone(x), x) for x in {plain, plain.title(), plain.upper()})

    def _complete(self, word: _Word) -> list[tuple[_Word, float]]:
        """Return a word and the commonest that start with it, each with its share in advance."""
        low = bisect.bisect_right(self._vocabulary, word.plain)
        high = bisect.bisect_left(self._vocabulary, word.plain + "\U0010ffff", low)
        commonest = low + np.argsort(self._costs[low:high], kind="stable")[:_COMPLETIONS]
        longer = (self._word(self._vocabulary[at]) for at in commonest)
        # With a larger share, the first letters of likely words crowd others out of the beam.
        return [(each, (len(word.plain) / len(each.plain)) ** 2) for each in (word, *longer)]


def _folded(text: str) -> str:
    return text.lower().replace("’", "'")


def _plain(word: str) -> str:
    return "".join(_ATOM.findall(_folded(word)))
