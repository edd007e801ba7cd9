"""A language model for the decoders of flashlight-text, and so for torchaudio's `ctc_decoder`."""

import array
import copyreg
import functools
import weakref
from typing import Any

from flashlight.lib.text import decoder
from flashlight.lib.text.decoder import LM, LMState
from flashlight.lib.text.dictionary import Dictionary

from rbmlm.api.decoder import State
from rbmlm.files import PathLike
from rbmlm_adapters.words import END, LOG10_E, WordModel

__all__ = ["LanguageModel"]

_END_INDEX = -1
_CACHED = 1 << 14  # queries; a search needs only those of its last few frames
_LEAF = LMState()


class LanguageModel(LM):  # type: ignore[misc]
    """An rbmlm model for flashlight's decoders. Like flashlight's `KenLM`, it scores in log10.

    Several decoders may share it, and its memory is bounded however long a stream is. A pickle
    holds the model's path.

    Args:
        path: A forward likelihood model, or a sentence model.
        usr_token_dict: The decoder's words, or its tokens if it has no lexicon.

    Attributes:
        score: Takes a state and a word's index, and returns the next state and the word's score.

    Raises:
        OSError: If the file is not a model, or the model reads backward or needs a source.
    """

    def __init__(self, path: PathLike, usr_token_dict: Dictionary) -> None:
        entries = map(usr_token_dict.get_entry, range(usr_token_dict.index_size()))
        self.__setstate__((WordModel(path), [*entries, END]))

    def __reduce__(self) -> tuple[Any, ...]:
        return copyreg.__newobj__, (type(self),), (self._words, self._tokens)  # type: ignore[attr-defined]

    def __setstate__(self, state: tuple[WordModel, list[str]]) -> None:
        super().__init__()
        words, tokens = self._words, self._tokens = state
        unpack = functools.lru_cache(_CACHED)(_unpacked)

        # A search repeats its queries at every frame, and this cache answers those in C. It also
        # gives equal histories one state, by which the search merges them.
        @functools.lru_cache(_CACHED)
        def score(state: LMState, usr_token_idx: int) -> tuple[LMState, float]:
            value, after, _ = words.step(unpack(state), tokens[usr_token_idx])
            return _packed(after), value * LOG10_E

        self.score = score

    def start(self, start_with_nothing: bool) -> LMState:
        """Begin an utterance.

        Args:
            start_with_nothing: Whether to begin with no context instead of `<s>`.

        Returns:
            The first state.
        """
        return _packed(self._words.no_context if start_with_nothing else self._words.begin)

    def finish(self, state: LMState) -> tuple[LMState, float]:
        """End an utterance.

        Args:
            state: The state after its last word.

        Returns:
            The final state, and the score of `</s>`.
        """
        return self.score(state, _END_INDEX)


def _packed(state: State) -> LMState:
    """Store a state in the only field that flashlight's has: the keys of its children.

    A table of ours could not tell when the search drops a state. Each key has a position and two
    bytes, and a last one has the length. All are negative, so no word's index is among them.
    """
    pairs = memoryview(state + b"\0" * (len(state) % 2)).cast("H")
    keys = [~(at << 16 | value) for at, value in enumerate([*pairs, len(state)])]
    packed = LMState()
    packed.children = dict.fromkeys(keys, _LEAF)
    return packed


def _unpacked(packed: LMState) -> State:
    *pairs, length = (~key & 0xFFFF for key in sorted(packed.children, reverse=True) if key < 0)
    return array.array("H", pairs).tobytes()[:length]


def _keep_models_alive(decoder_class: Any) -> None:
    """Make a decoder hold our model. By itself it holds only the C++ half of a Python model.

    Python would free the other half of `LexiconDecoder(..., LanguageModel(...), ...)`, and the
    first search would fail. The model cannot see which decoders hold it, and torchaudio makes its
    own, so a subclass would not do. The only other way is never to free a model.
    """
    initialize = decoder_class.__init__

    @functools.wraps(initialize)
    def holding(self: Any, *arguments: Any, **keywords: Any) -> None:
        initialize(self, *arguments, **keywords)
        for each in (*arguments, *keywords.values()):
            if isinstance(each, LanguageModel):
                weakref.finalize(self, id, each)

    decoder_class.__init__ = holding


for _name in ("Lexicon", "LexiconFree", "LexiconSeq2Seq", "LexiconFreeSeq2Seq"):
    _keep_models_alive(getattr(decoder, f"{_name}Decoder"))
