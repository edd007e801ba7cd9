"""Refuse references against which a metric would not measure quality.

Each check compares one column of references with the list, and raises InputError.
"""

import collections
import math
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Doubles
from rbmlm.errors import InputError
from rbmlm.text.unspaced import lacks_word_breaks, words_of
from rbmlm_rerank.lists.nbest import NBestList
from rbmlm_rerank.metrics.counting import METRICS, tokenizer
from rbmlm_rerank.metrics.references import Column

_SAMPLE_LINES = 200
_MIN_CASES = 3  # fewer differences in case or punctuation may be a system's mistakes
_SYSTEMATIC = 0.75  # if this share of the cases differs, the two texts follow different conventions

_FOREIGN_SHARE, _FOREIGN_LETTERS = 0.01, 20  # English has fewer letters beyond ASCII

_NEIGHBOURS = (-4, -3, -2, -1, 1, 2, 3, 4)
_MIN_SENTENCES = 4  # fewer cannot tell a weak system from wrong references
_MIN_WORDS = 40  # fewer cannot tell one language from another
_WINDOW = 20  # sentences in a running mean
_BATCH = 2000  # sentences whose n-grams are in memory at a time
_TOP_HYPOTHESES = 5
# Thresholds for the mean share of neighbouring hypotheses that fit worse: see `_wins`.
_CHANCE, _NEAR_CHANCE, _GOOD_FIT = 0.5, 0.55, 0.96
_TRUST = "If they are right, give --trust-refs"


class _Pair(NamedTuple):
    line: int
    reference: str
    hypothesis: str  # the sentence's first
    alternatives: list[str]  # its first few hypotheses


def _pairs(column: Column, nbest: NBestList) -> list[_Pair]:
    """Return the sentences that have both a reference and a hypothesis."""
    tops = (nbest.hypotheses(sentence)[:_TOP_HYPOTHESES] for sentence in range(nbest.sentences))
    return [
        _Pair(line, reference, top[0], top)
        for line, reference, top in zip(column.line_numbers, column.texts, tops, strict=True)
        if reference and any(top)
    ]


def check_word_breaks(column: Column, nbest: NBestList, metric: str, tokenize: str) -> None:
    """Refuse text with no spaces between its words, under a metric that counts words."""
    cut = tokenizer(tokenize)
    for name, texts in {column.name: column.texts, nbest.name: nbest.texts}.items():
        if lacks_word_breaks("\n".join(map(cut, texts[:: 1 + len(texts) // _SAMPLE_LINES]))):
            raise InputError(
                f"{name}: has no spaces between its words, so {METRICS[metric]} would count whole "
                "phrases; give --metric cer or --metric chrf, or else --tokenize zh for Chinese, "
                "or --tokenize char"
            )


def check_case(column: Column, nbest: NBestList) -> None:
    """Refuse references if the words that they share with the list mostly differ in capitals."""
    shared, capitalised, differing = 0, 0, []
    for number, reference, hypothesis, _ in _pairs(column, nbest):
        words = words_of(hypothesis)
        spellings = {word.casefold(): word for word in words} | {word: word for word in words}
        for word in words_of(reference):
            if (other := spellings.get(word) or spellings.get(word.casefold())) is not None:
                shared += 1
                capitalised += word != other or word != word.lower()
                differing += [(number, word, other)] * (word != other)
    # A few names among many words change no result.
    if differing and len(differing) >= max(
        _SYSTEMATIC * capitalised, 0.02 * shared, min(_MIN_CASES, shared)
    ):
        number, word, other = differing[0]
        raise InputError(
            f"{column.name}, line {number}: has {word[:40]!r} where {nbest.name} has "
            f"{other[:40]!r}, and {len(differing) / shared:.0%} of their common words differ in "
            "case alone; give --lowercase, or to count those as errors, --no-lowercase"
        )


def check_punctuation(column: Column, nbest: NBestList) -> None:
    """Refuse references if only one side has spaces before its full stops and commas."""
    pairs = _pairs(column, nbest)
    shares = []
    for name, texts in (
        (column.name, [pair.reference for pair in pairs]),
        (nbest.name, [pair.hypothesis for pair in pairs]),
    ):
        spaces = re.findall(r"\w( ?)[.,](?!\S)", "\n".join(texts))
        if len(spaces) < max(_MIN_CASES, 0.2 * len(pairs)):
            return
        shares.append((spaces.count(" ") / len(spaces), name))
    (low, raw), (high, tokenised) = sorted(shares)
    if high - low >= _SYSTEMATIC:
        raise InputError(
            f"{tokenised} is tokenised, but {raw} has its punctuation attached to words; give "
            "--tokenize 13a, or to count those as errors, --tokenize none"
        )


def check_plain_words(column: Column, nbest: NBestList) -> None:
    """Refuse references if only one side has punctuation, as with Whisper's transcripts."""
    pairs = _pairs(column, nbest)
    (few, plain), (many, punctuated) = sorted(
        (sum(bool(re.search(r"\w[.,?!](?!\S)|\s[.,?!]", text)) for text in texts), name)
        for name, texts in (
            (column.name, [pair.reference for pair in pairs]),
            (nbest.name, [pair.hypothesis for pair in pairs]),
        )
    )
    if many >= _MIN_CASES and many - few >= len(pairs) / 2 and few <= (1 - _SYSTEMATIC) * many:
        raise InputError(
            f"{punctuated} has punctuation, but {plain} has plain words; give --normalize speech, "
            "to `nbest add` as well, or to count those as errors, --tokenize none"
        )


def check_english(column: Column) -> None:
    """Refuse references from which the English normaliser would strip many marks and accents."""
    letters = [each for each in "".join(column.texts[:_BATCH]) if each.isalpha()]
    foreign = sum(not each.isascii() for each in letters)
    if foreign >= max(_FOREIGN_LETTERS, _FOREIGN_SHARE * len(letters)):
        raise InputError(
            f"{column.name}: {foreign / len(letters):.0%} of its letters are not English, and "
            "--normalize speech has English rules; for other languages give --normalize basic"
        )


def check_sentences(column: Column, nbest: NBestList) -> None:
    """Refuse references of other sentences, in another order, or in another language.

    The score itself cannot tell, since a weak system's is low too. But even a weak system's
    hypothesis is nearer to its own reference than the hypotheses of the sentences around it are.
    """
    pairs = _pairs(column, nbest)
    if not pairs:
        return
    # Two halves of the references show how much vocabulary two texts of this size should share.
    even, odd = (_word_counts(pair.reference for pair in pairs[half::2]) for half in (0, 1))
    found = _overlap(even + odd, _word_counts(pair.hypothesis for pair in pairs))
    if (even + odd).total() >= _MIN_WORDS and found < _overlap(even, odd) / 3:
        raise InputError(
            f"{column.name}, line {pairs[0].line}: these references have only {found:.0%} of their "
            f"words in common with {nbest.name}; check their language and their subwords. {_TRUST}"
        )
    wins = np.concatenate([_wins(pairs[at : at + _BATCH]) for at in range(0, len(pairs), _BATCH)])
    numbers = np.array([pair.line for pair in pairs])[~np.isnan(wins)]
    if (start := _start_of_mismatch(wins[~np.isnan(wins)])) is not None:
        raise InputError(
            f"{column.name}, line {numbers[start]}: from about here, the references fit other "
            f"sentences of {nbest.name} as well as their own; check that they are for this list, "
            f"in its order, with no line missing or added. {_TRUST}"
        )


def _folded_words(text: str) -> list[str]:
    return words_of(unicodedata.normalize("NFC", text).casefold())


def _word_counts(texts: Iterable[str]) -> collections.Counter[str]:
    return collections.Counter(word for text in texts for word in _folded_words(text))


def _overlap(one: collections.Counter[str], other: collections.Counter[str]) -> float:
    """Return the share that two texts' word distributions have in common."""
    size, other_size = one.total(), other.total()
    return sum(
        min(one[word] / size, other[word] / other_size) for word in one.keys() & other.keys()
    )


def _wins(pairs: list[_Pair]) -> Doubles:
    """Return, for each reference, the share of nearby hypotheses that fit it worse than its own.

    Similarity is the cosine of character n-grams, weighted by inverse document frequency. A tie
    counts half. Neighbours with the same text are left out, and if none is left, the share is NaN.
    """
    wanted = [_ngrams(pair.reference) for pair in pairs]
    found = [_ngrams(" ".join(pair.alternatives)) for pair in pairs]
    counts = collections.Counter(ngram for each in found for ngram in each)
    weight = {ngram: math.log(1 + len(found) / count) for ngram, count in counts.items()}
    norms = [math.sqrt(math.fsum(map(weight.__getitem__, each))) or 1.0 for each in found]

    def similarity(reference: int, hypothesis: int) -> float:
        common = wanted[reference] & found[hypothesis]
        return math.fsum(map(weight.__getitem__, common)) / norms[hypothesis]

    wins = np.full(len(found), np.nan)
    for own in range(len(found)):
        rivals = [
            similarity(own, other)
            for other in {(own + step) % len(found) for step in _NEIGHBOURS}
            if wanted[other] != wanted[own] and found[other] != found[own]
        ]
        if rivals:
            wins[own] = (1 + np.sign(similarity(own, own) - np.array(rivals)).mean()) / 2
    return wins


def _ngrams(text: str) -> set[str]:
    text = f" {' '.join(_folded_words(text))} "
    return {text[at : at + size] for size in (2, 4) for at in range(len(text) - size + 1)}


def _start_of_mismatch(wins: Doubles) -> int | None:
    """Return the first of a run of sentences whose references fit no better than by chance."""
    if len(wins) < _MIN_SENTENCES:
        return None
    # With wrong references the shares are about uniform, so three standard errors of the mean are
    # 0.9 / √sentences. On few sentences that would also refuse weak systems, so it is capped.
    if wins.mean() < _CHANCE + min(0.9 / len(wins) ** 0.5, 0.018 * len(wins), 0.18):
        return 0
    # A run of poor matches is evidence only if the references match well elsewhere.
    bad = _running_means(wins, min(_WINDOW, len(wins))) < _NEAR_CHANCE
    good = _running_means(wins, min(3 * _WINDOW, len(wins) // 3)) >= _GOOD_FIT
    return int(bad.argmax()) if bad.any() and good.any() else None


def _running_means(values: Doubles, size: int) -> Doubles:
    return np.convolve(values, np.ones(size) / size, "valid")
