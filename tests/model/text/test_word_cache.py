"""Tokenising word by word gives what the tokeniser makes of whole lines."""

import random

import pytest
from sacremoses import MosesTokenizer

from rbmlm.text import word_cache
from rbmlm.text.tokenizer import tokenize

PARTS = [
    *".,'''\"`-()!?;:”“_$\x01\xa0",
    "...",
    "Mr",
    "No",
    "U.S",
    "the",
    "Cat",
    "s",
    "l",
    "é",
    "5",
    "²",
]


@pytest.mark.quick
@pytest.mark.parametrize("language", ["en", "fr", "de"])
def test_lines_of_awkward_punctuation(language):
    moses, generator = MosesTokenizer(language), random.Random(0)
    for _ in range(3000):
        line = "".join(generator.choices([*PARTS, *" " * 14], k=generator.randrange(14)))
        expected = moses.tokenize(line, escape=False)
        assert tokenize(line, language, keep_tokens=False).split() == expected, line


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(word_cache, "MAX_WORDS", 10)
    calls = []
    cache = word_cache.WordCache(lambda word: calls.append(word) or word.upper())
    assert [cache[word] for word in "abab"] == list("ABAB")
    assert calls == ["a", "b"]
    for word in [*map(str, range(100)), "x" * 1000]:
        assert cache[word] == word.upper()
        assert len(cache) <= 10
    assert "x" * 1000 not in cache
