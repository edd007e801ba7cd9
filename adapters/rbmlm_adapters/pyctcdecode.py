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

__all__ = ["LanguageModel", "build_ctcdecoder"]


class LanguageModel(AbstractLanguageModel):  # type: ignore[misc]
    """An rbmlm model for pyctcdecode. The arguments mean what they do for KenLM.

    Args:
        model_path: A forward likelihood model, or a default one.
        unigrams: The words that may be written without a penalty. By default, the model's own.
        alpha: The weight of the model's score.
        beta: The bonus for each word.
        unk_score_offset: What an unknown word adds to the score, in log10.
        score_boundary: Whether to score the sentence's start and end.

    Raises:
        OSError: If the file is not a model, or the model reads backward or needs a source.
    """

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
        # With no unigrams, as for a model of characters, no spelling is penalised.
        self._unigrams = frozenset(map(self._fold, unigrams or ()))
        self._sorted_unigrams = sorted(self._unigrams)

    def _fold(self, word: str) -> str:
        """Normalise a word or a prefix as the model does. The labels may be in another case."""
        return self._text.recase(self._text.fold(word))

    @property
    def order(self) -> int:
        """N, the words in an n-gram."""
        return self._words.scorer.order

    def reset_params(self, **params: Any) -> None:
        """Change the weights.

        Args:
            **params: Any of `alpha`, `beta`, `unk_score_offset` and `score_boundary`.
        """
        for name in ("alpha", "beta", "unk_score_offset", "score_boundary"):
            if params.get(name) is not None:
                setattr(self, name, params[name])

    def get_start_state(self) -> State:
        """Begin an utterance.

        Returns:
            The state before its first word.
        """
        return self._words.begin if self.score_boundary else self._words.no_context

    def score_partial_token(self, partial_token: str) -> float:
        """Score a word that is not finished.

        Args:
            partial_token: Its letters so far.

        Returns:
            0 if a known word starts with them, and otherwise a penalty that grows with length.
        """
        start, words = self._fold(partial_token), self._sorted_unigrams
        at = bisect.bisect_left(words, start)
        if not words or (at < len(words) and words[at].startswith(start)):
            return 0.0
        return float(self.unk_score_offset * max(1, len(start) / constants.AVG_TOKEN_LEN))

    def score(
        self, prev_state: State, word: str, is_last_word: bool = False
    ) -> tuple[float, State]:
        """Score a finished word.

        Args:
            prev_state: The state before the word.
            word: The word.
            is_last_word: Whether the utterance ends with it.

        Returns:
            What the word adds to a beam's score, and the state after it.
        """
        score, bonus, state = 0.0, 0.0, prev_state
        if word:  # the last word is empty if the emissions end in a space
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
    """Like pyctcdecode's function of this name, with an rbmlm model instead of KenLM's.

    Args:
        labels: The acoustic model's labels.
        kenlm_model_path: A forward likelihood model or a default one; None for no model.
        unigrams: The words that may be written without a penalty. By default, the model's own.
        alpha: The weight of the model's score.
        beta: The bonus for each word.
        unk_score_offset: What an unknown word adds to the score, in log10.
        lm_score_boundary: Whether to score the sentence's start and end.

    Returns:
        pyctcdecode's decoder.

    Raises:
        OSError: If the file is not a model, or the model reads backward or needs a source.
    """
    settings = unigrams, alpha, beta, unk_score_offset, lm_score_boundary
    model = None if kenlm_model_path is None else LanguageModel(kenlm_model_path, *settings)
    return BeamSearchDecoderCTC(Alphabet.build_alphabet(labels), model)
