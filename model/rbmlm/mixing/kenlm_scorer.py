"""An ARPA file or a KenLM binary, scored by the `kenlm` module."""

import functools
import hashlib
import itertools
import math
import os
import re
import shutil
import string
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from rbmlm.api.decoder import State
from rbmlm.api.values import ModelInfo
from rbmlm.arrays import Doubles, Flags, Ints
from rbmlm.errors import InputError, ModelError
from rbmlm.files import PathLike, stamp_of
from rbmlm.forking import on_first_use
from rbmlm.formulas import FORWARD
from rbmlm.limits import RESERVED_WORDS
from rbmlm.mixing.kenlm_files import is_binary, open_kenlm, stored_words
from rbmlm.mixing.word_scorer import WordDecoder, WordScorer
from rbmlm.text.lines import split_words
from rbmlm.text.normal_form import in_form
from rbmlm.text.settings import TextSettings
from rbmlm.text.subwords import are_pieces
from rbmlm.text.units import WORD_START

_LN_10 = math.log(10)
_BEGIN = b"<s>"
_CACHED_STATES = 1 << 14
_SAMPLED_WORDS = 100_000  # about as many as the largest models of pieces have
# rbmlm reads a marker within a line as an unknown word. KenLM cuts words at these control codes.
_UNKNOWN_IN_A_MIXTURE = re.compile(r"^</?s>$|[\0\v\f]")


class KenlmScorer(WordScorer):
    """Gives KenLM's own scores, for text as it stands. It pickles by its path."""

    def __init__(self, path: PathLike, may_map: bool = True) -> None:
        """A binary that is mapped is shared among processes, but breaks if it is written to."""
        self.path, self._may_map, stamp = os.path.abspath(path), may_map, stamp_of(path)
        self.model, self._is_binary = open_kenlm(path, may_map=may_map), is_binary(path)
        with open(path, "rb") as file:
            model_hash = hashlib.file_digest(file, "sha256").hexdigest()
        text = TextSettings(unicode_form="none")
        super().__init__(ModelInfo(model_hash, self.model.order, text, FORWARD.name, {}))
        sample = list(itertools.islice(stored_words(path, self.model), _SAMPLED_WORDS))
        self._is_in_pieces = are_pieces(sample) if sample else WORD_START in self.model
        self._stamp = stamp
        if stamp_of(path) != stamp:
            raise ModelError(f"{path}: changed while it was being opened; try again")

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (type(self), self.path, self._may_map, self.info.hash)

    def vocabulary(self, factor: int = 0) -> list[str]:
        if stamp_of(self.path) != self._stamp:
            raise InputError("a KenLM model cannot list its words once its file has changed")
        if not (words := list(stored_words(self.path, self.model))):
            raise InputError("this KenLM binary was built with -v, so it cannot list its words")
        return [*RESERVED_WORDS, *sorted(set(words).difference(RESERVED_WORDS))]

    def processes(self, wanted: int | None = None) -> int:
        return super().processes(wanted) if self._is_binary else wanted or 1

    def copy_to(self, path: PathLike) -> None:
        shutil.copy(self.path, path)

    def check_takes_words(self) -> None:
        if self._is_in_pieces:
            raise ModelError(f"{self.path}: is a KenLM model of SentencePiece pieces")

    def as_known(self, word: str) -> str:
        """Return the word that KenLM is asked about."""
        return "<unk>" if "\0" in word else word

    def _needs_a_look(self, line: str) -> bool:
        """Say whether `as_known` may change any of a line's words."""
        return not line.isprintable()

    def word_scores(self, lines: bytes, bos: bool, eos: bool) -> tuple[Doubles, Flags, Ints]:
        text = self.info.text.normalize(lines).decode()
        if self._is_in_pieces and bos and WORD_START not in text and split_words(text):
            raise InputError(
                f"{self.path}: is a KenLM model of SentencePiece pieces, but the text is not cut "
                f"into any: it has no {WORD_START}. Cut it with the SentencePiece model that goes "
                "with that file, or train with --units sentencepiece, which takes raw text"
            )
        if self._may_map and self._is_binary:
            self._check_unchanged()
        terms: list[float] = []
        unknown: list[bool] = []
        lengths = []
        for line in text.split("\n")[:-1]:
            lengths.append(len(words := split_words(line)))
            if self._needs_a_look(line):
                words = list(map(self.as_known, words))
            scored = list(self.model.full_scores(" ".join(words), bos, eos))
            if "\f" in line or "\v" in line:
                scored = _by_word(scored, words)
            if scored:
                values, _, flags = zip(*scored, strict=True)
                terms += values
                unknown += flags[: len(words)]
        return np.array(terms) * _LN_10, np.array(unknown, np.bool_), np.array(lengths, np.int32)

    def _check_unchanged(self) -> None:
        """Refuse a file that was written to. Renaming another over it does no harm."""
        now = stamp_of(self.path)
        if now and self._stamp and now[:2] == self._stamp[:2] and now != self._stamp:
            raise ModelError(f"{self.path}: was overwritten while it was in use; open it again")

    def decoder(self, *, lookahead: bool = True) -> WordDecoder:
        return _KenlmDecoder(self)


class KenlmMember(KenlmScorer):
    """As a mixture's member, it reads words as the others do.

    So a word that it lacks is tried in NFC, and in the model's letter case if that has only one.
    """

    @on_first_use
    def _recase(self) -> Callable[[str], str]:
        small, capital = (
            sum(map(self.model.__contains__, letters))
            for letters in (string.ascii_lowercase, string.ascii_uppercase)
        )
        return str.lower if small > 10 * capital else str.upper if capital > 10 * small else str

    def as_known(self, word: str) -> str:
        if _UNKNOWN_IN_A_MIXTURE.search(word):
            return "<unk>"
        if word in self.model or (word := in_form("NFC", word)) in self.model:
            return word
        return self._recase(word)

    def _needs_a_look(self, line: str) -> bool:
        return self._recase(in_form("NFC", line)) != line or "s>" in line or not line.isprintable()


def _by_word(scored: list[Any], words: list[str]) -> list[Any]:
    """Add up the scores of each word's parts, where KenLM has cut it at a form feed or the like."""
    remaining, sums = iter(scored), []
    for word in words:
        parts = list(itertools.islice(remaining, len(word.encode().split())))
        sums.append((sum(each[0] for each in parts), 0, any(each[2] for each in parts)))
    return [*sums, *remaining]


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


def _reopen(kind: type[KenlmScorer], path: str, may_map: bool, model_hash: str) -> KenlmScorer:
    if (scorer := kind(path, may_map)).info.hash != model_hash:
        raise ModelError(f"{path}: is no longer the model that was pickled")
    return scorer
