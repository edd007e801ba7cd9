"""Choose which words a model knows."""

from collections import Counter
from collections.abc import Collection

from rbmlm.errors import InputError
from rbmlm.limits import RESERVED_WORDS
from rbmlm.text.settings import TextSettings
from rbmlm_training.encoding import NumberedText

_TINY_CORPUS_SINGLETONS = 0.2


def factor_spellings(text: NumberedText, settings: TextSettings) -> list[list[str]]:
    """Return, for each factor, the word in each distinct token. A missing field is `<unk>`."""
    if not settings.factors:
        return [text.spellings]
    fields = [token.split("|") for token in text.spellings]
    factors = [
        [(parts[column] if column < len(parts) else "") or RESERVED_WORDS[0] for parts in fields]
        for column in settings.factors
    ]
    for column, words in zip(settings.factors, factors, strict=True):
        if set(words) == {RESERVED_WORDS[0]}:
            raise InputError(
                f"--factors {column}: no token has that field; the first is {text.spellings[0]!r}, "
                "and fields are counted from 0"
            )
    return factors


def count_words(words: list[str], text: NumberedText) -> Counter[str]:
    """Return one factor's counts in the training text."""
    counts: Counter[str] = Counter()
    for word, count in zip(words, text.counts.tolist(), strict=True):
        if count:
            counts[word] += count
    return counts


def choose_words(
    counts: Counter[str], size: int, min_count: int | None, listed: Collection[str] | None = None
) -> list[str]:
    """Return the words that get weights of their own, the most frequent first."""
    if min_count is None:
        singletons = sum(count == 1 for count in counts.values())
        is_tiny = singletons > _TINY_CORPUS_SINGLETONS * counts.total()
        min_count = 1 if is_tiny or listed is not None else 2
    return [
        word
        for word, count in counts.most_common()
        if count >= min_count and word not in RESERVED_WORDS and (listed is None or word in listed)
    ][:size]
