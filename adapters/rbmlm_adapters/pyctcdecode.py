"""A language model for pyctcdecode's beam search."""

import bisect
from collections.abc import Collection
from typing import Any

from pyctcdecode import Alphabet, BeamSearchDecoderCTC, constants
from pyctcdecode.language_model import AbstractLanguageModel

from rbmlm.api.decoder import State
from rbmlm.files import PathLike
from rbmlm.limits import RESERVED_WORDS
from rbmlm_adapters.words import END, LOG10_E, WordModel


class LanguageModel(AbstractLanguageModel):  # type: ignore[misc]
    """The arguments mean what they do for KenLM. `unigrams` default to the model's own words."""

    def __init__(
        self,
        model_path: PathLike,
        unigrams: Collection[str] | None = None,
        alpha: float = constants.DEFAULT_ALPHA,
        beta: float = constants.DEFAULT_BETA,
        unk_score_offset: float = constants.DEFAULT_UNK_LOGP_OFFSET,
        score_boundary: bool = constants.DEFAULT_SCORE_LM_BOUNDARY,
    ) -> None:
        self._words = WordModel(model_path)
        self.alpha, self.beta = alpha, beta
        self.unk_score_offset, self.score_boundary = unk_score_offset, score_boundary
        self._text = text = self._words.scorer.info.text
        if unigrams is None and text.has_whole_words:
            unigrams = self._words.scorer.vocabulary()[len(RESERVED_WORDS) :]
        # With none, as for a model of characters, any word may be spelled.
        self._unigrams = frozenset(map(self._fold, unigrams or ()))
        self._sorted_unigrams = sorted(self._unigrams)

    def _fold(self, word: str) -> str:
        """Spell a word, or its start, as the model does: the labels may be in another case."""
        return self._text.recase(self._text.fold(word))

    @property
    def order(self) -> int:
        """N, the words in an n-gram."""
        return self._words.scorer.order

    def reset_params(self, **params: Any) -> None:
        """Set any of `alpha`, `beta`, `unk_score_offset` and `score_boundary`."""
        for name in ("alpha", "beta", "unk_score_offset", "score_boundary"):
            if params.get(name) is not None:
                setattr(self, name, params[name])

    def get_start_state(self) -> State:
        """Return the state before the first word."""
        return self._words.begin if self.score_boundary else self._words.no_context

    def score_partial_token(self, partial_token: str) -> float:
        """Charge for letters that no word starts with, and more for many."""
        start, words = self._fold(partial_token), self._sorted_unigrams
        at = bisect.bisect_left(words, start)
        if not words or (at < len(words) and words[at].startswith(start)):
            return 0.0
        return float(self.unk_score_offset * max(1, len(start) / constants.AVG_TOKEN_LEN))

    def score(
        self, prev_state: State, word: str, is_last_word: bool = False
    ) -> tuple[float, State]:
        """Return what a word adds to a beam, and the state after it."""
        score, bonus, state = 0.0, 0.0, prev_state
        if word:  # the last is empty if the emissions end in a space
            score, state, unknown = self._words.step(prev_state, word)
            if unknown or (self._unigrams and self._fold(word) not in self._unigrams):
                score += self.unk_score_offset / LOG10_E
            bonus = self.beta
        if is_last_word and self.score_boundary:
            score += self._words.step(state, END)[0]
        return self.alpha * score + bonus, state


def build_ctcdecoder(
    labels: list[str],
    kenlm_model_path: PathLike | None = None,
    unigrams: Collection[str] | None = None,
    alpha: float = constants.DEFAULT_ALPHA,
    beta: float = constants.DEFAULT_BETA,
    unk_score_offset: float = constants.DEFAULT_UNK_LOGP_OFFSET,
    lm_score_boundary: bool = constants.DEFAULT_SCORE_LM_BOUNDARY,
) -> BeamSearchDecoderCTC:
    """Like pyctcdecode's function of this name, with an rbmlm model in the place of KenLM's."""
    settings = unigrams, alpha, beta, unk_score_offset, lm_score_boundary
    model = None if kenlm_model_path is None else LanguageModel(kenlm_model_path, *settings)
    return BeamSearchDecoderCTC(Alphabet.build_alphabet(labels), model)
