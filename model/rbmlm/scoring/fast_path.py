"""The fast path: one sentence, decoder step or word, with no numpy array made on the way."""

from collections.abc import Callable

from rbmlm.forking import on_first_use
from rbmlm.kernels import fast_path
from rbmlm.kernels.compiler.jit import bind
from rbmlm.kernels.scoring import empty_score_cache
from rbmlm.tables.folded_model import FoldedModel
from rbmlm.text.case import LOWER, LetterCase
from rbmlm.text.settings import TextSettings

# On either of these, the batch path takes over, and names the fault if there is one.
DECLINED = (fast_path.DeclinedError, UnicodeEncodeError)


def _fastest_recase(text: TextSettings) -> Callable[[str], str]:
    """Return the equal of `text.recase` that takes the fewest calls of Python functions."""
    if not text.letter_cases:
        return str.__str__
    if text.factors:
        return text.recase
    return str.lower if text.letter_cases[0] == LetterCase(LOWER) else text.letter_cases[0].apply


class FastPath:
    """The kernels of `kernels.fast_path`, each bound to one model when it is first used.

    A text must go through `prepare` first or, if it is ASCII, through the faster `prepare_ascii`.
    """

    def __init__(self, folded: FoldedModel, text: TextSettings) -> None:
        self._lookup, self._text = folded.words.lookup, text
        self._model = folded.words.lookup, folded.tables, folded.mean_ids, empty_score_cache()
        self.prepare_ascii: Callable[[str], str] = self.prepare
        if text.keeps_ascii:
            self.prepare_ascii = _fastest_recase(text)

    def prepare(self, sentence: str) -> str:
        """Apply the text settings."""
        if len(sentence) > fast_path.MAX_BYTES:
            raise fast_path.DeclinedError
        return self._text.normalize_sentence(sentence)

    @on_first_use
    def is_known(self) -> Callable[[str], bool]:
        """`fast_path.is_known`."""
        return bind(fast_path.is_known, self._lookup, str)

    @on_first_use
    def score(self) -> Callable[[str, bool, bool], tuple[float, int, int]]:
        """`fast_path.score_text`."""
        return bind(fast_path.score_text, self._model, str, bool, bool)

    @on_first_use
    def extend(self) -> Callable[[bytes, str, bool, bool], tuple[float, bytes, int]]:
        """`fast_path.extend_text`."""
        return bind(fast_path.extend_text, self._model, bytes, str, bool, bool)
