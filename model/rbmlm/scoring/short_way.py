"""The kernels for one sentence, decoder step or word, bound to a model when first used."""

from collections.abc import Callable

from rbmlm.forking import on_first_use
from rbmlm.kernels import single
from rbmlm.kernels.compiler.boundary import bind
from rbmlm.kernels.scoring import empty_memo
from rbmlm.tables.folded_model import FoldedModel
from rbmlm.text.case import LOWER, LetterCase
from rbmlm.text.settings import TextSettings

# On any of these, the calls for batches take over. They have the messages for users.
DECLINED = (single.DeclinedError, TypeError, AttributeError, UnicodeEncodeError)


def _fastest_recase(text: TextSettings) -> Callable[[str], str]:
    """Return the equal of `text.recase` that takes the fewest calls of Python functions."""
    if not text.letter_cases:
        return str.__str__
    if text.factors:
        return text.recase
    return str.lower if text.letter_cases[0] == LetterCase(LOWER) else text.letter_cases[0].apply


class ShortWay:
    """A text must go through `prepare` first, or if it is ASCII, the faster `prepare_ascii`."""

    def __init__(self, folded: FoldedModel, text: TextSettings) -> None:
        self._lookup, self._text = folded.lookup, text
        self._model = folded.lookup, folded.tables, folded.mean_ids, empty_memo()
        self.prepare_ascii: Callable[[str], str] = self.prepare
        if text.keeps_ascii:
            self.prepare_ascii = _fastest_recase(text)

    def prepare(self, sentence: str) -> str:
        """Apply the text settings."""
        if len(sentence) > single.MAX_BYTES:
            raise single.DeclinedError
        return self._text.normalize_sentence(sentence)

    @on_first_use
    def is_known(self) -> Callable[[str], bool]:
        """`single.is_known`."""
        return bind(single.is_known, self._lookup, str)

    @on_first_use
    def score(self) -> Callable[[str, bool, bool], tuple[float, int, int]]:
        """`single.score_text`."""
        return bind(single.score_text, self._model, str, bool, bool)

    @on_first_use
    def extend(self) -> Callable[[bytes, str, bool, bool], tuple[float, bytes, int]]:
        """`single.extend_text`."""
        return bind(single.extend_text, self._model, bytes, str, bool, bool)
