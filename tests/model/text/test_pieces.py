"""Text that is already cut into a model's units, and characters that the model has never seen."""

import pytest

import rbmlm
from rbmlm_adapters import kenlm
from rbmlm_training import train
from support import SMALL, toy_sentences

RAW = [line.capitalize().replace(" .", ".") for line in toy_sentences(600)]
SENTENCE = "The smallest woman follows a happy café."


@pytest.fixture(
    scope="module",
    params=[
        {"units": "char"},
        {"units": "sentencepiece", "piece_count": 50},
        {"units": "sentencepiece", "piece_count": 50, "tokenize": "en", "lowercase": True},
    ],
    ids=str,
)
def scorer(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("units") / "m"
    train(sentences=RAW, output=path, objective="likelihood", **request.param, **SMALL)
    return rbmlm.load(path)


def test_text_in_the_models_units_scores_as_the_raw_text(scorer):
    units, expected = scorer.words_of(SENTENCE), pytest.approx(scorer.score(SENTENCE), abs=1e-4)
    cut = " ".join(units)
    assert scorer.score(cut) == expected
    assert scorer.score_batch([cut, SENTENCE, f"<s> {cut} </s>"]) == [expected] * 3
    assert scorer.words_of(" ".join(units[1:])) == units[1:]  # a phrase may start inside a word
    by_unit = [each[0] / kenlm.LOG10_E for each in kenlm.Model(scorer.path).full_scores(cut)]
    assert by_unit == pytest.approx([each.score for each in scorer.full_scores(SENTENCE)], abs=1e-4)


def test_another_models_pieces_are_joined_and_cut_anew(scorer):
    cut = "▁Th e ▁small est ▁wo man ▁follow s ▁a ▁happy ▁caf é."
    assert scorer.words_of(cut) == scorer.words_of(SENTENCE)


def test_a_corpus_in_pieces_trains_the_raw_texts_model():
    settings = {"units": "sentencepiece", "piece_count": 50, **SMALL}
    raw = train(sentences=RAW, **settings)
    cut = train(sentences=map(raw.text.normalize_sentence, RAW), **settings)
    assert cut.score(SENTENCE) == raw.score(SENTENCE)


def test_each_unseen_character_is_an_unknown_unit(scorer):
    japanese = "猫は馬を見た男の子は赤い犬を見た"
    assert sum(each.unknown for each in scorer.full_scores(japanese)) >= len(japanese)
    assert scorer.score(japanese) < min(scorer.score_batch(RAW[:100]))
