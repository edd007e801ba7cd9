"""Stands in for the `kenlm` module: `from rbmlm_adapters import kenlm`. Scores are in log10."""

import enum
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from rbmlm.files import PathLike
from rbmlm.urls import without_secrets
from rbmlm_adapters.words import BEGIN, END, LOG10_E, UNKNOWN, WordModel

__all__ = [
    "ARPALoadComplain",
    "Config",
    "FullScoreReturn",
    "LanguageModel",
    "LoadMethod",
    "Model",
    "State",
]

_MAX_POWER = 300  # of ten, in a perplexity. A long word in small units could overflow.
_MARKER = re.compile(r"(<(?<!\S<)/?s>)(?!\S)", re.ASCII)
_UNDECODED_WORD = re.compile(r"(?<!\S)\S*?[\udc80-\udcff]\S*", re.ASCII)

LoadMethod = enum.IntEnum(
    "LoadMethod", "LAZY POPULATE_OR_LAZY POPULATE_OR_READ READ PARALLEL_READ", start=0
)
"""KenLM's values for `Config.load_method`."""

ARPALoadComplain = enum.IntEnum("ARPALoadComplain", "ALL EXPENSIVE NONE", start=0)
"""KenLM's values for `Config.arpa_complain`."""


@dataclass
class Config:
    """KenLM's loading options. They are ignored, because a model is always mapped into memory.

    Attributes:
        load_method: A `LoadMethod`.
        show_progress: Whether KenLM would show a progress bar.
        arpa_complain: An `ARPALoadComplain`.
    """

    load_method: int = LoadMethod.POPULATE_OR_READ
    show_progress: bool = True
    arpa_complain: int = ARPALoadComplain.ALL


class FullScoreReturn(NamedTuple):
    """One word's score, with details.

    Attributes:
        log_prob: Its log10 probability.
        ngram_length: 1 plus the words of context that the model saw; 1 for an unknown word.
        oov: Whether the word is unknown.
    """

    log_prob: float
    ngram_length: int
    oov: bool


@dataclass(order=True, unsafe_hash=True, slots=True)
class State:
    """The context of the next word. A new state has none. Equal states give equal scores.

    Attributes:
        ids: The last words' ids, packed.
    """

    ids: bytes = b""

    def __copy__(self) -> "State":
        return State(self.ids)

    def __deepcopy__(self, memo: object = None) -> "State":
        return State(self.ids)


class Model:
    """A forward likelihood model, with the methods of `kenlm.Model`. `word in model` works too.

    Args:
        path: The model's file or URL, or a mixture's file.
        config: Ignored.

    Attributes:
        path: The file's absolute path, or its URL without any token, as bytes.

    Raises:
        OSError: If the file is not a forward likelihood model, or the model needs a source.
    """

    def __init__(self, path: PathLike | bytes, config: Config | None = None) -> None:
        self._words = WordModel(path, needs_probabilities=True)
        self.path = os.fsencode(without_secrets(self._words.name))

    @property
    def order(self) -> int:
        """N, the words in an n-gram."""
        return self._words.scorer.order

    def score(self, sentence: str | bytes, bos: bool = True, eos: bool = True) -> float:
        """Score a sentence.

        Args:
            sentence: Words, separated by spaces.
            bos: Whether the words start a sentence.
            eos: Whether they end one, so that `</s>` is scored too.

        Returns:
            Its log10 probability.
        """
        text, score, total = _as_text(sentence), self._words.scorer.score, 0.0
        if "\f" in text or "\v" in text:  # KenLM takes these as spaces too
            text = " ".join(_split(text))
        if "s>" in text:  # KenLM scores `<s>` and `</s>` anywhere, so they cut the text into parts
            *parts, text = _MARKER.split(text)
            for words, marker in zip(parts[::2], parts[1::2], strict=True):
                if marker == END or words.strip():
                    total += score(words, bool(bos), marker == END)
                bos = marker != END
        return (total + score(text, bool(bos), bool(eos))) * LOG10_E

    def perplexity(self, sentence: str | bytes) -> float:
        """Compute a sentence's perplexity.

        Args:
            sentence: Words, separated by spaces.

        Returns:
            The perplexity for each word between spaces, whatever the model's units are. `</s>`
            counts as a word.
        """
        return float(10.0 ** min(-self.score(sentence) / (len(_split(sentence)) + 1), _MAX_POWER))

    def full_scores(
        self, sentence: str | bytes, bos: bool = True, eos: bool = True
    ) -> Iterator[tuple[float, int, bool]]:
        """Score each word of a sentence.

        Args:
            sentence: Words, separated by spaces.
            bos: Whether the words start a sentence.
            eos: Whether they end one, so that `</s>` is scored too.

        Yields:
            The fields of `FullScoreReturn` for each word, and with `eos` for `</s>`.
        """
        words, order, length = self._words, self.order, 0
        state = words.begin if bos else words.no_context
        for word in _split(sentence) + ([END] if eos else []):
            if length < order:  # a full context stays full, up to a `<s>` or a `</s>`
                length = 1 + words.context_length(state)
            score, state, unknown = words.step(state, word)
            yield score * LOG10_E, 1 if unknown else length, bool(unknown)
            if word in (BEGIN, END):
                length = 0

    def BeginSentenceWrite(self, state: State) -> None:
        """Set a state to the start of a sentence.

        Args:
            state: The state to overwrite.
        """
        state.ids = self._words.begin

    def NullContextWrite(self, state: State) -> None:
        """Set a state to have no context.

        Args:
            state: The state to overwrite.
        """
        state.ids = b""

    def BaseScore(self, in_state: State, word: str, out_state: State) -> float:
        """Score one word.

        Args:
            in_state: The context.
            word: The word, or `</s>`.
            out_state: Overwritten with the state after the word.

        Returns:
            The word's log10 probability.
        """
        words = self._words
        score, out_state.ids, _ = words.step(in_state.ids or words.no_context, word)
        return score * LOG10_E

    def BaseFullScore(self, in_state: State, word: str, out_state: State) -> FullScoreReturn:
        """Score one word, with details.

        Args:
            in_state: The context.
            word: The word, or `</s>`.
            out_state: Overwritten with the state after the word.

        Returns:
            The word's log10 probability, its n-gram's length, and whether it is unknown.
        """
        before = in_state.ids or self._words.no_context
        score, out_state.ids, unknown = self._words.step(before, word)
        length = 1 if unknown else 1 + self._words.context_length(before)
        return FullScoreReturn(score * LOG10_E, length, bool(unknown))

    def __contains__(self, word: str | bytes) -> bool:
        return _as_text(word) in self._words

    def __repr__(self) -> str:
        return f"<Model from {os.path.basename(self.path)!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._words.name,)


class LanguageModel(Model):
    """KenLM's other name for `Model`, with the same arguments and methods."""


def _as_text(text: str | bytes) -> str:
    if isinstance(text, str):
        return text
    try:
        return str(text, "utf-8")
    except UnicodeDecodeError:  # KenLM compares bytes, so to it such a word is merely unknown
        return _UNDECODED_WORD.sub(UNKNOWN, str(text, "utf-8", "surrogateescape"))


def _split(sentence: str | bytes) -> list[str]:
    return list(map(bytes.decode, _as_text(sentence).encode().split()))
