"""Every shortcut from text to ids, against normalising and splitting the text in plain Python."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rbmlm
from rbmlm.scoring import encoders
from rbmlm.text.lines import split_words
from support import WORDS, random_model, saved

LONG = ["eleven-byte", "twelve-bytes", "twelve-byteS", "x" * 16, "x" * 17, "x" * 700, "привет-мир"]
UNITS = [*"▁abcdt", "é"]
ODD = [
    "zebra",
    "<s>",
    "</s>",
    "<S>",
    "<unk>",
    "UNK",
    "CAT",
    "cafe\u0301",
    "\ufeff",
    "\ufeffa",
    "a\0",
]
TOKENS = [*WORDS, *LONG, *ODD, "12", "#", "a\xa0b", "\ufb01", "▁a", "twelve-byte", "x" * 699]
LINES = st.lists(st.sampled_from([*TOKENS, *[" "] * 20, "\t", "\r", "\n", "\n"])).map("".join)
KINDS = {
    "one case": ([*WORDS, *LONG[:2], *LONG[3:]], {}),
    "folding": (
        [*WORDS, "#", "fi"],
        {"lowercase": True, "fold_digits": True, "unicode_form": "NFKC"},
    ),
    "a vocabulary that folding would change": ([*WORDS, "CAT", "12"], {"lowercase": True}),
    "both cases": ([*WORDS, *LONG, "CAT"], {}),
    "characters": (UNITS, {"units": "char", "lowercase": True}),
}


@pytest.fixture(scope="module", params=KINDS)
def any_scorer(request, tmp_path_factory):
    words, settings = KINDS[request.param]
    model = random_model(words=list(dict.fromkeys(words)))
    model.text = rbmlm.TextSettings(**settings)
    return rbmlm.load(saved(model, tmp_path_factory.mktemp("encoders") / "m"))


def assert_plain_ids(scorer, text, keep_markers=False):
    lines = f"{text}\n".encode()
    ids = {word: number for number, word in enumerate(scorer.vocabulary())}
    if not keep_markers:
        del ids["<s>"], ids["</s>"]
    sentences = [
        [ids.get(word, 0) for word in split_words(f"<s> {line} </s>" if keep_markers else line)]
        for line in scorer.info.text.normalize(lines).decode().split("\n")[:-1]
    ]
    encoded = scorer.engine.encode_lines(lines, keep_markers=keep_markers)
    assert encoded.ids.tolist() == [word for each in sentences for word in each]
    assert encoded.lengths.tolist() == list(map(len, sentences))
    assert encoded.unknown_counts.tolist() == [each.count(0) for each in sentences]


@pytest.mark.quick
@given(LINES, st.booleans())
def test_any_text(any_scorer, text, keep_markers):
    assert_plain_ids(any_scorer, text, keep_markers)


@pytest.mark.parametrize("odd", [[], ["CAT", "cafe\u0301"], ODD])
def test_words_at_every_offset_of_a_long_text(any_scorer, odd):
    words = random.Random(0).choices([*WORDS, *LONG, *odd, "\n"], k=600)
    for shift in range(0, 70, 3):
        assert_plain_ids(any_scorer, "b" * shift + " " + " ".join(words))


def test_bytes_that_are_not_utf8_are_named_by_their_sentence(any_scorer):
    with pytest.raises(rbmlm.InputError, match="sentence 3: is not valid UTF-8"):
        any_scorer.score_lines(b"a zebra okapi\nb\ncat \xff\n")


def test_each_word_is_cut_once_until_the_cache_is_full(tmp_path, monkeypatch):
    monkeypatch.setattr(encoders, "CACHED_WORDS", 20)
    model = random_model(words=UNITS)
    model.text = rbmlm.TextSettings(units="char")
    scorer, cut = rbmlm.load(saved(model, tmp_path / "m")), []
    normalize = rbmlm.TextSettings.normalize
    with monkeypatch.context() as patch:
        patch.setattr(
            rbmlm.TextSettings,
            "normalize",
            lambda *given: cut.append(given[1]) or normalize(*given),
        )
        scorer.score_batch(["a cat a", "cat bad"])
        scorer.score_batch(["bad cat", "a tab"])
    assert cut == [b"a\ncat\nbad\n", b"tab\n"]
    generator = np.random.default_rng(0)
    for size in (3, 3, 40, 3, 3):
        for _ in range(8):
            words = ("".join(generator.choice(UNITS[1:], size)) for _ in range(4))
            assert_plain_ids(scorer, " ".join(words))
