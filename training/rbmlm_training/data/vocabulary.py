"""Choose which words a model knows."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from rbmlm.arrays import Ints
from rbmlm.errors import InputError
from rbmlm.limits import EOS, NOT_WORDS, RESERVED_WORDS, UNK
from rbmlm.model import WORDS, Model
from rbmlm.text.settings import TextSettings
from rbmlm_training.data.numbering import NumberedText
from rbmlm_training.data.word_files import marks_among
from rbmlm_training.options import TrainingOptions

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


def count_words(words: list[str], text: NumberedText, settings: TextSettings) -> Counter[str]:
    """Return one factor's counts in the training text.

    Other tools' marks for an unknown word count as `<unk>`. So they enter no vocabulary, and
    every scorer finds them unknown.
    """
    counts: Counter[str] = Counter()
    for word, count in zip(words, text.counts.tolist(), strict=True):
        if count:
            counts[word] += count
    for mark in marks_among(counts, settings):
        counts[RESERVED_WORDS[UNK]] += counts.pop(mark)
    return counts


def choose_words(
    counts: Counter[str], size: int, min_count: int | None, listed: Collection[str] | None = None
) -> list[str]:
    """Return the words that get weights of their own, the most frequent first."""
    if min_count is None:
        singletons = sum(count == 1 and word not in NOT_WORDS for word, count in counts.items())
        is_tiny = singletons > _TINY_CORPUS_SINGLETONS * counts.total()
        min_count = 1 if is_tiny or listed is not None else 2
    return [
        word
        for word, count in counts.most_common()
        if count >= min_count and word not in NOT_WORDS and (listed is None or word in listed)
    ][:size]


@dataclasses.dataclass
class Vocabulary:
    """One factor's words, and each word's unit. Words without their own weights have UNK."""

    words: list[str]
    units: Ints

    @classmethod
    def of(cls, model: Model, factor: int) -> "Vocabulary":
        """Return a trained model's vocabulary for one factor."""
        words = model.vocabularies[factor]
        own = (b.units for b in model.sub_blocks if (b.factor, b.role) == (factor, WORDS))
        return cls(words, next(own, np.arange(len(words), dtype=np.int32)))

    def extended(self, trained: Sequence[str], others: Iterable[str] = ()) -> "Vocabulary":
        """Return it with `trained` words, which get weights, and `others`, which only get an id."""
        others = (word for word in others if word not in NOT_WORDS)
        words = list(dict.fromkeys(itertools.chain(self.words, trained, others)))
        units = np.pad(self.units, (0, len(words) - len(self.units)))
        ids = Vocabulary(words, units).ids(trained)
        new = ids[units[ids] == UNK]
        units[new] = units.max() + 1 + np.arange(len(new))
        return Vocabulary(words, units)

    def ids(self, spellings: Sequence[str]) -> Ints:
        """Look up words. Inside a line, `<s>` and `</s>` are unknown."""
        index = {word: number for number, word in enumerate(self.words) if number > EOS}
        return np.array([index.get(word, UNK) for word in spellings], np.int32)


def choose_vocabularies(
    counts: Sequence[Counter[str]],
    options: TrainingOptions,
    listed: Collection[str] | None = None,
    class_maps: Sequence[Mapping[str, str]] = (),
    base: Model | None = None,
) -> list[Vocabulary]:
    """Choose each factor's words. The user's word list and class maps apply to the first."""
    vocabs = []
    for factor, factor_counts in enumerate(counts):
        only = None if factor else listed
        trained = choose_words(factor_counts, options.vocab_size, options.min_count, only)
        others: Iterable[str] = () if factor else itertools.chain(listed or (), *class_maps)
        if options.spelling and not factor:  # rarer words are still told apart, by their spelling
            others = itertools.chain(
                others, choose_words(factor_counts, options.vocab_size, 1, only)
            )
        empty = Vocabulary(list(RESERVED_WORDS), np.arange(len(RESERVED_WORDS), dtype=np.int32))
        vocabs.append((Vocabulary.of(base, factor) if base else empty).extended(trained, others))
    if vocabs[0].units.max() == EOS:
        raise InputError(
            "no word of the corpus is in the vocabulary; check --min-count and --vocab"
        )
    return vocabs
