"""Score text while it is being written, whatever its case and punctuation."""

import bisect
import functools
from typing import NamedTuple

import numpy as np
import regex

from rbmlm.api.decoder import State
from rbmlm.text.unspaced import UNSPACED
from rbmlm_adapters.words import END, UNKNOWN, WordModel

# The smallest parts of a word: a run of letters, a letter of a script with no spaces, or a sign.
_ATOM = regex.compile(rf"{UNKNOWN}|[{UNSPACED}]\p{{M}}*|[^\W_{UNSPACED}]+|\S")
_MAX_ATOMS = 8  # in one word of a vocabulary
_LETTER = regex.compile(r"[^\W_]")
_SPACE = regex.compile(r"(\s)")
_MAY_END_SENTENCE = regex.compile(r"[\p{Sentence_Terminal}\n]")
_MOSES_ESCAPES = str.maketrans({"'": "&apos;", '"': "&quot;", "&": "&amp;"})
_COMPLETIONS = 3  # of an unfinished word, the commonest of which are scored
_CACHED = 1 << 15
# An n-gram model likes a phrase as much the second time, and so would reward a decoder that loops.
_REPEATED_WORDS, _REPEAT_COST, _RECENT_CHARACTERS = 4, 10.0, 300


class History(NamedTuple):
    """What the model has read of a sentence."""

    state: State
    is_empty: bool = True
    may_end: bool = False  # whether the next word may start a new sentence


class Draft(NamedTuple):
    """A text so far."""

    history: History
    tail: str = ""  # the text since the last space, which is not in the history yet
    advance: float = 0.0  # the estimate of the tail's score that has been given out
    recent: str = " "  # the last finished words, each with a space after it


class _Word(NamedTuple):
    """A part of a text, as the model spells it."""

    spelling: str  # empty for punctuation that the model lacks
    has_letters: bool
    may_end: bool
    length: int = 0  # in the text


class RunningText:
    """Gives out a text's score in steps, which add up to the same however the text is cut.

    That total is `weight` times the model's score, in which each unknown word costs
    `unknown_penalty` more, plus `word_bonus` for each word. A word that repeats a recent run of
    four costs more too.

    A search must see a word's score when it chooses the word, and not one step later, when a space
    shows that the word is whole. So an unfinished word gets the score of its best completion at
    once, and later steps correct that.
    """

    def __init__(
        self, model: WordModel, weight: float, word_bonus: float, unknown_penalty: float
    ) -> None:
        self._model, self._text = model, model.scorer.info.text
        self._weight, self._bonus, self._penalty = weight, word_bonus, unknown_penalty
        self.start = Draft(History(model.begin))
        self._vocabulary = sorted(model.listed_words())
        self._costs = np.array([-model.step(model.no_context, w)[0] for w in self._vocabulary])
        self._words_of = functools.lru_cache(_CACHED)(self._cut)
        self._spelling_of = functools.lru_cache(_CACHED)(self._known_spelling)
        self._completions_of = functools.lru_cache(_CACHED)(self._complete)
        self._read = functools.lru_cache(_CACHED)(self._read_words)

    def write(self, draft: Draft, text: str) -> tuple[float, Draft]:
        """Return what some more text adds to the score, and the longer draft."""
        history, total, recent = draft.history, -draft.advance, draft.recent
        *finished, tail = _SPACE.split(draft.tail + text)
        for part in finished:
            score, history = self._read(history, self._words_of(part))
            total += score
            if word := "".join(_LETTER.findall(part)).lower():
                recent = f"{recent}{word} "[-_RECENT_CHARACTERS:]
                total -= self._weight * _REPEAT_COST * _ends_in_a_repeat(recent)
        words = self._words_of(tail)
        # In a script with no spaces the tail would grow. No later text changes its first words.
        if settled := words[:-_MAX_ATOMS]:
            score, history = self._read(history, settled)
            total, tail = total + score, tail[sum(word.length for word in settled) :]
        advance = self._estimate(history, words[-_MAX_ATOMS:])
        return total + advance, Draft(history, tail, advance, recent)

    def finish(self, draft: Draft) -> float:
        """Return what the text's end adds to the score."""
        score, after = self.write(draft, " ")
        if not after.history.is_empty:
            score += self._weight * self._model.step(after.history.state, END)[0]
        return score

    def _estimate(self, history: History, words: tuple[_Word, ...]) -> float:
        if not (words and words[-1].has_letters):
            return self._read(history, words)[0]
        score, history = self._read(history, words[:-1])
        return score + max(
            self._read_word(history, each)[0] for each in self._completions_of(words[-1])
        )

    def _read_words(self, history: History, words: tuple[_Word, ...]) -> tuple[float, History]:
        total = 0.0
        for word in words:
            score, history = self._read_word(history, word)
            total += score
        return total, history

    def _read_word(self, history: History, word: _Word) -> tuple[float, History]:
        if not word.spelling:
            return 0.0, history._replace(may_end=history.may_end or word.may_end)
        step = self._model.step
        score, state, unknown = step(history.state, word.spelling)
        if history.may_end and word.has_letters and not history.is_empty:
            # A full stop may also end an abbreviation, so the likelier reading counts.
            first, fresh, _ = step(self._model.begin, word.spelling)
            score, state = max((score, state), (step(history.state, END)[0] + first, fresh))
        score = self._weight * (score - self._penalty * bool(unknown))
        may_end = word.may_end or (history.may_end and not word.has_letters)
        return score + self._bonus * word.has_letters, History(state, False, may_end)

    def _cut(self, text: str) -> tuple[_Word, ...]:
        """Cut a text with no spaces into the longest parts that the model knows."""
        if text == "\n":
            return (_Word("", False, True),)
        atoms, words = _ATOM.findall(text), []
        longest = _MAX_ATOMS if self._text.has_whole_words else len(atoms)
        while atoms:
            for size in range(min(longest, len(atoms)), 0, -1):
                if spelling := self._spelling_of(part := "".join(atoms[:size])):
                    break
            has_letters = bool(_LETTER.search(part))
            may_end = bool(_MAY_END_SENTENCE.match(part[-1]))
            words.append(_Word(spelling or part * has_letters, has_letters, may_end, len(part)))
            del atoms[:size]
        return tuple(words)

    def _known_spelling(self, word: str) -> str:
        plain = word.replace("’", "'")
        spellings = dict.fromkeys(
            [word, plain, plain.translate(_MOSES_ESCAPES), plain.lower(), plain.upper()]
        )
        step, state = self._model.step, self._model.begin
        return next((each for each in spellings if not step(state, each)[2]), "")

    def _complete(self, word: _Word) -> tuple[_Word, ...]:
        """Return a word, and the commonest longer ones that start with it."""
        for start in (self._text.recase(self._text.fold(word.spelling)), word.spelling.lower()):
            low = bisect.bisect_right(self._vocabulary, start)
            if low < (high := bisect.bisect_left(self._vocabulary, start + "\U0010ffff", low)):
                break
        commonest = low + np.argsort(self._costs[low:high], kind="stable")[:_COMPLETIONS]
        return word, *(_Word(self._vocabulary[at], True, False) for at in commonest)


def _ends_in_a_repeat(words: str) -> bool:
    """Say whether the last few words have stood together before. Spaces surround each word."""
    start = len(words.rsplit(" ", _REPEATED_WORDS + 1)[0])
    return words[start:] in words[:-1]
