"""The gains that a model gives a text, against the formula of the manual."""

import importlib.util
import random

import pytest

import rbmlm
from rbmlm_adapters.words import WordModel
from rbmlm_training import train
from support import SMALL, needs, toy_sentences, typical_gain, with_other_topics

TOY = [line.removesuffix(" .") for line in toy_sentences(4000)]


@pytest.fixture(scope="module", autouse=True)
def _libraries():
    needs(importlib.util.find_spec("wordfreq"), "wordfreq")
    global wordfreq, RunningText, general_frequencies
    import wordfreq

    from rbmlm_adapters.general_language import general_frequencies
    from rbmlm_adapters.running_text import RunningText


def trained(path, sentences, **settings):
    train(sentences=sentences, output=path, **SMALL | {"objective": "likelihood"} | settings)
    return RunningText(WordModel(path)), rbmlm.load(path)


def gain_of(running, text, seed=0):
    """Write a text in random parts."""
    generator, draft, total, text = random.Random(seed), running.start, 0.0, f"{text} "
    while text:
        size = generator.randint(1, 7)
        gain, draft = running.write(draft, text[:size])
        total, text = total + gain, text[size:]
    return total


def drawn(language, count):
    words, generator = wordfreq.top_n_list(language, 60), random.Random(0)
    weights = [wordfreq.word_frequency(word, language) for word in words]
    return [" ".join(generator.choices(words, weights, k=6)) for _ in range(count)]


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("english") / "m", TOY + drawn("en", 4000))


def test_the_gains_add_up_to_the_formula(english):
    (running, scorer), general = english, wordfreq.get_frequency_dict("en", "small")
    generator, gains = random.Random(1), []
    for seed in range(40):
        words = " ".join(generator.sample(TOY, 2)).split()
        words.insert(generator.randrange(8), generator.choice(["zebra", "42", "of", "we're"]))
        words = [word for word in words if not word.startswith("rare")]
        gains.append(typical_gain(scorer, words, general))
        marks = [" ", " ", ", ", ". ", "-", " “"]
        text = "".join(generator.choice([x, x.title()]) + generator.choice(marks) for x in words)
        assert gain_of(running, text, seed) == pytest.approx(gains[-1], abs=1e-3)
    assert min(gains) > 5


def test_a_model_that_does_not_fit_falls_silent(english):
    running, phrase = english[0], "the old man"
    assert gain_of(running, phrase) > 3
    assert gain_of(
        running, f"Quarterly revenue exceeded forecasts, said {phrase}."
    ) == pytest.approx(0)


@pytest.mark.parametrize("spelling", ["it 's", "it &apos;s", "it's"])
def test_a_contraction_gains_nothing_however_the_models_text_splits_it(tmp_path, spelling):
    lines = [f"{spelling} {line}" for line in TOY] + drawn("en", 4000)
    running, _ = trained(tmp_path / "m", lines)
    assert gain_of(running, "It's") == gain_of(running, "It’s") == pytest.approx(0)
    assert gain_of(running, f"It's {TOY[0]}") > 3


def test_a_word_gains_at_its_first_letters(english):
    running = english[0]
    draft = running.write(running.start, "The old man sees the")[1]
    noun, whole, verb = (running.write(draft, text)[0] for text in (" wom", " woman", " fol"))
    assert noun == pytest.approx(whole * (3 / 5) ** 2)
    assert noun > verb


@pytest.mark.parametrize("language", ["en", "ru", "de"])
def test_the_language_is_found(tmp_path, language):
    scorer = trained(tmp_path / "m", drawn(language, 1000))[1]
    found = general_frequencies(WordModel(tmp_path / "m").score_alone)
    assert found is wordfreq.get_frequency_dict(language, "small")
    assert next(iter(found)) in scorer


def respelled(words):
    """The toy language, with no English word."""
    known = sorted({word for line in TOY for word in line.split() if "rare" not in word})
    names = {word: words(number, word) for number, word in enumerate(known)}
    return [" ".join(names.get(word, "qq") for word in line.split()) for line in TOY]


@pytest.mark.parametrize(
    ("spelling", "written"),
    [
        (lambda _, word: f"q{word}", str.title),
        (lambda _, word: f"Q{word}", str.lower),
        (lambda _, word: f"q{word},", lambda line: line.replace(",", "")),
        (lambda _, word: f"&quot;q{word}", lambda line: line.replace("&quot;", '"')),
        (lambda at, _: chr(0x9F00 + at) + "龘", lambda line: line.replace(" ", "")),
    ],
    ids=["lower", "capitals", "attached marks", "Moses", "no spaces"],
)
def test_a_language_with_no_list_in_the_models_own_spelling(tmp_path, spelling, written):
    lines = respelled(spelling)
    running, scorer = trained(tmp_path / "m", with_other_topics(lines))
    line = " ".join(lines[:3])
    expected = typical_gain(scorer, line.split())
    assert gain_of(running, written(line)) == pytest.approx(expected, abs=1e-3)
    assert expected > 3


@pytest.mark.parametrize(
    ("settings", "space"),
    [({"units": "char"}, ""), ({"units": "sentencepiece"}, " "), ({"objective": "sentence"}, " ")],
)
def test_other_kinds_of_model_prefer_their_own_order(tmp_path, settings, space):
    lines = respelled(lambda at, word: f"q{word}" if space else chr(0x9F00 + at))
    running, _ = trained(tmp_path / "m", [x.replace(" ", space) for x in lines], **settings)
    words = " ".join(lines[:6]).split()
    shuffled = random.Random(0).sample(words, len(words))
    assert gain_of(running, space.join(words)) > 5 + 3 * gain_of(running, space.join(shuffled))
