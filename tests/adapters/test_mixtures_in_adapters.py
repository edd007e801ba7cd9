"""Every adapter takes a mixture with a KenLM member."""

import importlib.util
import itertools
import math

import numpy as np
import pytest

import rbmlm
from rbmlm_adapters import kenlm
from support import likelihood_model, needs, saved, typical_gain, write_arpa

SENTENCE = "a dog zebra cat"


@pytest.fixture
def mixture(tmp_path):
    """Its file, and the sentence's log probability."""
    write_arpa(tmp_path / "arpa", ["a", "dog"])
    members = [saved(likelihood_model(), tmp_path / "m"), tmp_path / "arpa"]
    rbmlm.mix(members, tmp_path / "mix", weights=[2, 1])
    return tmp_path / "mix", pytest.approx(rbmlm.load(tmp_path / "mix").score(SENTENCE), abs=1e-3)


def test_the_kenlm_module(mixture):
    model = kenlm.Model(mixture[0])
    scores, _, unknown = zip(*model.full_scores(SENTENCE), strict=True)
    assert [model.score(SENTENCE) * math.log(10), sum(scores) * math.log(10)] == [mixture[1]] * 2
    assert (unknown, "dog" in model) == ((False, False, True, False, False), True)


def test_members_in_characters(tmp_path):
    for seed in (0, 1):
        model = likelihood_model(words=[*"▁acdgot"][: 5 + 2 * seed], seed=seed)
        model.text = rbmlm.TextSettings(units="char")
        saved(model, tmp_path / str(seed))
    rbmlm.mix([tmp_path / "0", tmp_path / "1"], tmp_path / "mix", weights=[2, 1])
    model = kenlm.Model(tmp_path / "mix")
    for text in (SENTENCE, " ".join("▁a▁dog▁zebra▁cat")):
        total = sum(score for score, _, _ in model.full_scores(text))
        assert total == pytest.approx(model.score(SENTENCE), abs=1e-3)
    assert 1e299 < model.perplexity("z" * 5000) < np.inf


def test_pyctcdecode_saves_the_members(mixture, tmp_path):
    needs(importlib.util.find_spec("pyctcdecode"), "pyctcdecode")
    from rbmlm_adapters.pyctcdecode import LanguageModel

    (folder := tmp_path / "saved").mkdir()
    LanguageModel(mixture[0], alpha=1.0, beta=0.0, unk_score_offset=0.0).save_to_dir(folder)
    for name in ("m", "arpa", "mix"):
        (tmp_path / name).unlink()
    model, total = LanguageModel.load_from_dir(folder.rename(tmp_path / "moved")), 0
    state = model.get_start_state()
    for word in SENTENCE.split():
        score, state = model.score(state, word, is_last_word=word == "cat")
        total += score
    assert total == mixture[1]


def test_flashlight(mixture):
    needs(importlib.util.find_spec("flashlight"), "flashlight-text")
    from flashlight.lib.text.dictionary import Dictionary

    from rbmlm_adapters.flashlight import LanguageModel

    model, total = LanguageModel(mixture[0], Dictionary(SENTENCE.split())), 0
    state = model.start(False)
    for index in range(4):
        state, score = model.score(state, index)
        total += score
    assert (total + model.finish(state)[1]) * math.log(10) == mixture[1]


def test_the_text_of_the_logits_processor(mixture):
    needs(importlib.util.find_spec("wordfreq"), "wordfreq")
    from rbmlm_adapters.running_text import RunningText
    from rbmlm_adapters.words import WordModel

    text = RunningText(WordModel(mixture[0]))
    scorer, gains = rbmlm.load(mixture[0]), []
    start = text.start._replace(history=text.start.history._replace(debt=0.0))
    for words in itertools.permutations(SENTENCE.split()):
        gains.append(text.write(start, f"{', '.join(words).title()}.")[0])
        assert gains[-1] == pytest.approx(typical_gain(scorer, words, debt=0), abs=1e-4)
    assert max(gains) > 0
