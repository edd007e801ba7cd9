"""Both CTC decoders, with the real libraries, on simulated emissions."""

import importlib.util
import math
import string

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

import rbmlm
from rbmlm_training import train
from support import SMALL, needs, toy_sentences

LABELS = ["", " ", "é", *string.ascii_lowercase]
REFERENCES = [line.removesuffix(" .") for line in toy_sentences(12, seed=7)]


@pytest.fixture(scope="module", params=["sentence", "likelihood"])
def path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("ctc") / "m"
    sentences = (line.removesuffix(" .") for line in toy_sentences(4000))
    train(sentences=sentences, output=path, objective=request.param, **SMALL)
    return path


def emissions_of(text, generator):
    """A frame for each letter and a blank after it. Some letters lose narrowly to another."""
    logits = np.zeros((2 * len(text) + 2, len(LABELS)), np.float32)
    logits[1::2, 0] = 12
    for at, letter in enumerate(f"{text} "):
        logits[2 * at, LABELS.index(letter)] = 12
        if letter != " " and generator.random() < 0.1:
            logits[2 * at, generator.integers(3, len(LABELS))] = 12.5
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def error_rate(decode):
    generator = np.random.default_rng(0)
    heard = [decode(emissions_of(text, generator)).lower().split() for text in REFERENCES]
    said = [text.split() for text in REFERENCES]
    return sum(map(Levenshtein.distance, heard, said)) / sum(map(len, said))


def test_pyctcdecode(path):
    needs(importlib.util.find_spec("pyctcdecode"), "pyctcdecode")
    from rbmlm_adapters.pyctcdecode import build_ctcdecoder

    decoder = build_ctcdecoder([label.upper() for label in LABELS], path)
    assert error_rate(build_ctcdecoder(LABELS).decode) > 0.2
    assert error_rate(decoder.decode) < 0.03
    decoder.reset_params(alpha=0.25, beta=2.0)
    emissions = emissions_of(REFERENCES[0], np.random.default_rng(1))
    for frames in (emissions, emissions[:-2]):  # with and without a space at the end
        text, _, _, acoustic, total = decoder.decode_beams(frames)[0]
        expected = 0.25 * rbmlm.load(path).score(text) + 2 * len(text.split())
        assert total - acoustic == pytest.approx(expected, abs=1e-3)


def test_flashlight(path):
    needs(importlib.util.find_spec("flashlight"), "flashlight-text")
    from flashlight.lib.text import decoder as fl
    from flashlight.lib.text.dictionary import Dictionary

    from rbmlm_adapters.flashlight import LanguageModel

    scorer, ctc = rbmlm.load(path), fl.CriterionType.CTC
    words = [word for word in scorer.vocabulary() if word.isalpha()]
    model, trie = LanguageModel(path, Dictionary([*words, "<unk>"])), fl.Trie(len(LABELS), 1)
    start = model.start(False)
    for number, word in enumerate(words):
        trie.insert([*map(LABELS.index, f"{word} ")], number, model.score(start, number)[1])
    trie.smear(fl.SmearingMode.MAX)
    options = fl.LexiconDecoderOptions(20, len(LABELS), 15, 1.0, 0, -math.inf, 0, False, ctc)
    decoder = fl.LexiconDecoder(options, trie, model, 1, 0, len(words), [], False)

    def decode(emissions):
        best = decoder.decode(emissions.ctypes.data, *emissions.shape)[0]
        text = " ".join(words[number] for number in best.words if number >= 0)
        assert best.lmScore * math.log(10) == pytest.approx(scorer.score(text), abs=1e-3)
        return text

    assert error_rate(decode) < 0.03
