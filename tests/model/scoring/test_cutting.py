"""The kernel that cuts words, against SentencePiece itself."""

import base64
import io
import random

import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from rbmlm import TextSettings
from rbmlm.scoring.cutting import with_fast_cutting
from support import toy_sentences

RUNS = [each * size for each in (".", "0", "猫", "ab") for size in range(1, 8)]  # with tied cuts
ODD = ["犬", "😀", "\0", "\x0b", "▁", "<unk>", "<s>", "[OOV]", "<unk"]
PARTS = [*RUNS, *ODD, "the", "horse", "café", *"   \t\r\n"]


def settings_of(**options):
    model, lines = io.BytesIO(), toy_sentences(300) + random.Random(0).choices(RUNS, k=300)
    options = {"normalization_rule_name": "identity", "hard_vocab_limit": False} | options
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=300, minloglevel=2, **options
    )
    return TextSettings(units="sentencepiece", pieces=base64.b64encode(model.getvalue()).decode())


@pytest.fixture(scope="module", params=["char", "sentencepiece"])
def both(request):
    plain = TextSettings(units="char") if request.param == "char" else settings_of()
    fast = with_fast_cutting(plain)
    assert fast is not plain
    return plain, fast


@pytest.mark.quick
@given(st.lists(st.sampled_from(PARTS), min_size=8).map("".join))
def test_any_text_is_cut_alike(both, text):
    plain, fast = both
    assert fast.cut_words(text) == plain.cut_words(text)


@pytest.mark.parametrize("text", ["犬 " * 5000, "the" * 5000, "\n" * 50, "0" * 3000 + "." * 3000])
def test_the_longest_results_fit(both, text):
    plain, fast = both
    assert fast.cut_words(text) == plain.cut_words(text)


@pytest.mark.parametrize(
    "options",
    [
        {"model_type": "bpe"},
        {"normalization_rule_name": "nmt_nfkc"},
        {"byte_fallback": True},
        {"user_defined_symbols": ["or"]},
        {"add_dummy_prefix": False},
        {"treat_whitespace_as_suffix": True},
    ],
    ids=str,
)
def test_a_users_own_kind_of_model_is_left_to_sentencepiece(options):
    plain = settings_of(**options)
    assert with_fast_cutting(plain) is plain
