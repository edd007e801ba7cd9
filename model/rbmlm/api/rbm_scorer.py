"""What only an rbmlm model has: word ids, windows of a fixed size, and hidden units."""

import abc
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from rbmlm.api.scorer import Scorer
from rbmlm.api.values import Guess, Scores
from rbmlm.arrays import Floats, Ints
from rbmlm.text.lines import batch_lines


class RbmScorer(Scorer):
    """A `Scorer` of one rbmlm model. KenLM's files and mixtures are not of this kind."""

    @abc.abstractmethod
    def score_ids(
        self,
        ids: ArrayLike,
        lengths: ArrayLike,
        *,
        bos: bool = True,
        eos: bool = True,
        details: bool = False,
    ) -> Scores:
        """Score sentences of word ids.

        Args:
            ids: The ids of all sentences, end to end and without padding. A factored model takes
                one id for each factor of a word.
            lengths: The number of words in each sentence.
            bos: Whether the text starts a sentence.
            eos: Whether the text ends a sentence.
            details: Also return each n-gram's score and each word's unknown flag.

        Returns:
            Arrays with an element for each sentence.

        Raises:
            InputError: If an id is out of range, or the lengths do not add up to the ids.
        """

    @abc.abstractmethod
    def score_ngrams(self, ngrams: Sequence[str]) -> list[float]:
        """Score single n-grams.

        Args:
            ngrams: Texts of exactly N words each, in which `<s>` and `</s>` are padding.

        Returns:
            The score of each.

        Raises:
            InputError: If an n-gram has another length.
        """

    @abc.abstractmethod
    def predict(self, prefix: str, top: int = 10, *, bos: bool = True) -> list[Guess]:
        """Find the likeliest next words, normalised exactly over the vocabulary.

        Args:
            prefix: The words so far.
            top: How many words to return.
            bos: Whether the prefix starts a sentence. If not, anything may stand before it.

        Returns:
            The words, likeliest first. `</s>` may be among them.

        Raises:
            InputError: If the model is not a forward likelihood model.
        """

    @abc.abstractmethod
    def hidden_features_of(self, lines: bytes) -> tuple[Floats, Ints]:
        """Like `hidden_features`, for text that is already bytes.

        Args:
            lines: UTF-8 text with one sentence on each line.

        Returns:
            The features of all the words, [words, H]; and the number of words in each line.
        """

    def hidden_features(self, sentences: Iterable[str]) -> list[Floats]:
        """Compute the hidden units' activations for the window that is centred on each word.

        Args:
            sentences: The texts. For even N, a window's extra word is on the left.

        Returns:
            An array [words, H] for each sentence.
        """
        batches = map(self.hidden_features_of, batch_lines(sentences))
        return [part for rows, sizes in batches for part in np.split(rows, np.cumsum(sizes)[:-1])]
