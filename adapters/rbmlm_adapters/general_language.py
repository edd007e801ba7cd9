"""How common a word is in its language in general, and not in one user's text."""

import math
from collections.abc import Callable, Mapping

import wordfreq

RAREST_LISTED = 1e-6  # wordfreq's small lists end at this frequency
_COMMON_CENTIBELS = 330  # a frequency of 1 in 2,000, which about 200 words of a language reach
_MIN_OVERLAP = 0.1  # a model's own language gives 0.2 to 0.5, and an unrelated one about 0.05


def general_frequencies(log_probability: Callable[[str], float]) -> Mapping[str, float]:
    """Return the word frequencies of a model's language, or none if wordfreq lacks that language.

    A model does not record its language. It is the one whose common words the model finds common.

    Args:
        log_probability: The model's, of a lower-case word with no context.
    """

    def overlap(path: str) -> float:
        bands = enumerate(wordfreq.read_cBpack(path)[:_COMMON_CENTIBELS])
        return sum(
            math.exp(min(log_probability(word), math.log(wordfreq.cB_to_freq(-centibels))))
            for centibels, words in bands
            for word in words
        )

    lists = wordfreq.available_languages("small")
    shared, language = max((overlap(path), language) for language, path in lists.items())
    return wordfreq.get_frequency_dict(language, "small") if shared >= _MIN_OVERLAP else {}
