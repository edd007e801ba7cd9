"""A language model for the decoders of flashlight-text, and so for torchaudio's `ctc_decoder`."""

import functools

from flashlight.lib.text.decoder import LM, LMState
from flashlight.lib.text.dictionary import Dictionary

from rbmlm.api.decoder import State
from rbmlm.files import PathLike
from rbmlm_adapters.words import END, LOG10_E, WordModel

__all__ = ["LanguageModel"]

_END_INDEX = -1


class LanguageModel(LM):  # type: ignore[misc]
    """An rbmlm model for flashlight's decoders. Like flashlight's `KenLM`, it scores in log10.

    It holds one utterance's states, so each decoder needs its own. They share the model's memory.

    Args:
        path: A forward likelihood model, or a default one.
        usr_token_dict: The decoder's words, or its tokens if it has no lexicon.

    Attributes:
        score: Takes a state and a word's index, and returns the next state and the word's score.

    Raises:
        OSError: If the file is not a model, or the model reads backward or needs a source.
    """

    def __init__(self, path: PathLike, usr_token_dict: Dictionary) -> None:
        super().__init__()
        words = self._words = WordModel(path)
        tokens = [*map(usr_token_dict.get_entry, range(usr_token_dict.index_size())), END]
        states: dict[LMState, State] = {}  # flashlight's states cannot carry our data
        self._states = states

        # A search repeats its queries at every frame, and this cache answers those in C.
        @functools.cache
        def score(state: LMState, usr_token_idx: int) -> tuple[LMState, float]:
            after = LMState()
            value, states[after], _ = words.step(states[state], tokens[usr_token_idx])
            return after, value * LOG10_E

        self.score = score

    def start(self, start_with_nothing: bool) -> LMState:
        """Begin an utterance, and forget the states of the one before.

        Args:
            start_with_nothing: Whether to begin with no context instead of `<s>`.

        Returns:
            The first state.
        """
        self.score.cache_clear()
        self._states.clear()
        state = LMState()
        self._states[state] = self._words.no_context if start_with_nothing else self._words.begin
        return state

    def finish(self, state: LMState) -> tuple[LMState, float]:
        """End an utterance.

        Args:
            state: The state after its last word.

        Returns:
            The final state, and the score of `</s>`.
        """
        return self.score(state, _END_INDEX)
