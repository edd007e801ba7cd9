"""A language model for pyctcdecode's beam search."""

import bisect
import json
import logging
from collections.abc import Collection
from numbers import Real
from pathlib import Path
from typing import Any

import pyctcdecode
from pyctcdecode import Alphabet, constants
from pyctcdecode.alphabet import verify_alphabet_coverage
from pyctcdecode.language_model import AbstractLanguageModel

from rbmlm.api.decoder import State
from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.reader import read_lines
from rbmlm.urls import without_secrets
from rbmlm_adapters.words import END, LOG10_E, WordModel

__all__ = ["BeamSearchDecoderCTC", "LanguageModel", "build_ctcdecoder"]

_logger = logging.getLogger("rbmlm")

_SETTINGS = {"alpha": Real, "beta": Real, "unk_score_offset": Real, "score_boundary": bool}
# A saved model's files. The first two are as pyctcdecode writes them for KenLM.
_SETTINGS_FILE, _UNIGRAMS_FILE, _MODEL_FILE = "attrs.json", "unigrams.txt", "model.rbm"
_FEW_KNOWN = 0.1  # the share of the unigrams below which pyctcdecode warns


class LanguageModel(AbstractLanguageModel):  # type: ignore[misc]
    """An rbmlm model for pyctcdecode. The arguments mean what they do for KenLM.

    It can be pickled; the pickle names the model's file.

    Args:
        model_path: A forward likelihood model, or a sentence model.
        unigrams: The words that may be written without a penalty. By default, the model's own.
            A model of pieces or characters needs them.
        alpha: The weight of the model's score.
        beta: The bonus for each word.
        unk_score_offset: What an unknown word adds to the score, in log10.
        score_boundary: Whether to score the sentence's start and end.

    Raises:
        OSError: If the file is not a model, or the model reads backward or needs a source.
        InputError: If the model needs `unigrams`, and has none.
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
        self._text = self._words.scorer.info.text
        listed = self._words.listed_words()
        self._spellings: dict[str, list[str]] = {}  # the model's, for each word in lower case
        for word in listed:
            self._spellings.setdefault(self._fold(word), []).append(word)
        if unigrams is None and not listed:
            raise InputError(
                f"{model_path}: has no list of whole words, and without one pyctcdecode runs words "
                "together; pass the words of its text as unigrams=, or use a model of words"
            )
        known = [
            word for word in unigrams or listed if not listed or self._fold(word) in self._spellings
        ]
        if len(known) < _FEW_KNOWN * len(unigrams or ()):
            _logger.warning(
                "%s knows only %d of the %d unigrams; check that they belong together",
                *(without_secrets(str(model_path)), len(known), len(unigrams or ())),
            )
        self._unigrams = frozenset(map(self._fold, known))
        self._sorted_unigrams = sorted(self._unigrams)

    def _fold(self, word: str) -> str:
        """Normalise a word or a prefix as the model does, and then put it in lower case."""
        return self._text.recase(self._text.fold(word)).lower()

    def _step(self, state: State, word: str) -> tuple[float, State, int]:
        """Score a word. Labels mostly have one case, so a word in one case may stand for any."""
        if not (word.islower() or word.isupper()):
            return self._words.step(state, word)
        usual = (
            [word]
            if self._spellings or self._text.letter_cases
            else {word, word.lower(), word.capitalize()}
        )
        steps = (self._words.step(state, x) for x in self._spellings.get(self._fold(word), usual))
        return max(steps, key=lambda step: (not step[2], step[0], step[1]))

    def _check_alphabet(self, alphabet: Alphabet) -> None:
        """Let pyctcdecode warn if the labels cannot spell the words, in either letter case."""
        if self._unigrams:
            folded = Alphabet(list(map(self._fold, alphabet.labels)), alphabet.is_bpe)
            verify_alphabet_coverage(folded, self._unigrams)

    @property
    def order(self) -> int:
        """N, the words in an n-gram."""
        return self._words.scorer.order

    def reset_params(self, **params: Any) -> None:
        """Change the weights.

        Args:
            **params: Any of `alpha`, `beta`, `unk_score_offset` and `score_boundary`.

        Raises:
            InputError: If a weight is not a number, or `score_boundary` is not a bool.
        """
        for name, kind in _SETTINGS.items():
            if (value := params.get(name)) is not None:
                if not isinstance(value, kind):
                    raise InputError(f"{name} cannot be {value!r}")
                setattr(self, name, value)

    def save_to_dir(self, filepath: PathLike, unigram_encoding: str | None = None) -> None:
        """Save the weights, the unigrams and a copy of the model.

        Args:
            filepath: A folder that exists.
            unigram_encoding: The encoding of the unigrams' file. By default, UTF-8.
        """
        settings = {
            name: (bool if kind is bool else float)(getattr(self, name))
            for name, kind in _SETTINGS.items()
        }
        unigrams = "".join(f"{word}\n" for word in self._sorted_unigrams)
        Path(filepath, _SETTINGS_FILE).write_text(json.dumps(settings), "utf-8")
        Path(filepath, _UNIGRAMS_FILE).write_text(unigrams, unigram_encoding or "utf-8")
        self._words.scorer.copy_to(Path(filepath, _MODEL_FILE))

    @classmethod
    def load_from_dir(
        cls, filepath: PathLike, unigram_encoding: str | None = None
    ) -> "LanguageModel":
        """Load what `save_to_dir` wrote.

        Args:
            filepath: The folder.
            unigram_encoding: The encoding of the unigrams' file. By default, UTF-8.

        Returns:
            The model.

        Raises:
            InputError: If the weights or the unigrams are missing or damaged.
            OSError: If the model is.
        """
        path = Path(filepath, _SETTINGS_FILE)
        try:
            settings = json.loads("\n".join(read_lines(path)))
        except json.JSONDecodeError as error:
            raise InputError(f"{path}, line {error.lineno}: is not JSON ({error.msg})") from None
        if not isinstance(settings, dict) or settings.keys() != _SETTINGS.keys():
            raise InputError(f"{path}: expected an object with {', '.join(_SETTINGS)}")
        unigrams = read_lines(Path(filepath, _UNIGRAMS_FILE), unigram_encoding or "utf-8")
        model = cls(Path(filepath, _MODEL_FILE), list(unigrams))
        model.reset_params(**settings)
        return model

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
        if at < len(words) and words[at].startswith(start):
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
            score, state, unknown = self._step(prev_state, word)
            if unknown or (self._unigrams and self._fold(word) not in self._unigrams):
                score += self.unk_score_offset / LOG10_E
            bonus = self.beta
        if is_last_word and self.score_boundary:
            score += self._words.step(state, END)[0]
        return self.alpha * score + bonus, state


class BeamSearchDecoderCTC(pyctcdecode.BeamSearchDecoderCTC):  # type: ignore[misc]
    """pyctcdecode's decoder, with the same arguments and methods. It loads rbmlm's models."""

    @classmethod
    def load_from_dir(
        cls, filepath: PathLike, unigram_encoding: str | None = None
    ) -> "BeamSearchDecoderCTC":
        """Load what `save_to_dir` wrote.

        Args:
            filepath: The folder.
            unigram_encoding: The encoding of the unigrams' file. By default, UTF-8.

        Returns:
            The decoder.

        Raises:
            ValueError: If a file is missing or damaged.
            OSError: If that is the model's.
        """
        paths = cls.parse_directory_contents(filepath)
        folder = paths["language_model"]
        model = LanguageModel.load_from_dir(folder, unigram_encoding) if folder else None
        return cls(Alphabet.loads(Path(paths["alphabet"]).read_text("utf-8")), model)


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
        kenlm_model_path: A forward likelihood model or a sentence model; None for no model.
        unigrams: The words that may be written without a penalty. By default, the model's own.
            A model of pieces or characters needs them.
        alpha: The weight of the model's score.
        beta: The bonus for each word.
        unk_score_offset: What an unknown word adds to the score, in log10.
        lm_score_boundary: Whether to score the sentence's start and end.

    Returns:
        The decoder. A warning is logged if the labels cannot spell the unigrams.

    Raises:
        OSError: If the file is not a model, or the model reads backward or needs a source.
        InputError: If the model needs `unigrams`, and has none.
    """
    settings = unigrams, alpha, beta, unk_score_offset, lm_score_boundary
    model = None if kenlm_model_path is None else LanguageModel(kenlm_model_path, *settings)
    alphabet = Alphabet.build_alphabet(labels)
    if model:
        model._check_alphabet(alphabet)
    return BeamSearchDecoderCTC(alphabet, model)
