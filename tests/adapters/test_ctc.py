"""Both CTC decoders, with the real libraries, on simulated emissions."""

import gc
import importlib.util
import math
import pickle
import shutil
import string
import tracemalloc
import weakref

import numpy as np
import pytest
from rapidfuzz.distance import Levenshtein

import rbmlm
from rbmlm_training import train
from support import NOUNS, SMALL, needs, toy_sentences, write_arpa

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


@pytest.fixture
def ours():
    needs(importlib.util.find_spec("pyctcdecode"), "pyctcdecode")
    return importlib.import_module("rbmlm_adapters.pyctcdecode")


def test_pyctcdecode_saves_loads_and_pickles(ours, path, tmp_path):
    def beams(decoder):
        emissions = emissions_of(REFERENCES[0], np.random.default_rng(1))
        return [(beam[0], beam[4]) for beam in decoder.decode_beams(emissions)]

    original, folder = shutil.copy(path, tmp_path / "original"), tmp_path / "saved"
    settings = ["a", "the", "café", "dog", "sees"], np.float32(0.75), 2, -4.0, False
    decoder = ours.build_ctcdecoder(LABELS, original, *settings)
    expected = beams(decoder)
    assert expected != beams(ours.build_ctcdecoder(LABELS, original))
    model = pickle.loads(pickle.dumps(ours.LanguageModel(original, *settings)))
    alphabet = ours.Alphabet.build_alphabet(LABELS)
    assert beams(ours.BeamSearchDecoderCTC(alphabet, model)) == expected
    folder.mkdir()
    decoder.save_to_dir(folder)
    original.unlink()
    loaded = beams(ours.BeamSearchDecoderCTC.load_from_dir(folder))
    assert loaded == [(text, pytest.approx(score, abs=1e-4)) for text, score in expected]
    (folder / "language_model/attrs.json").write_text("{\n,")
    with pytest.raises(ValueError, match=r"attrs\.json, line 2"):
        ours.BeamSearchDecoderCTC.load_from_dir(folder)
    with pytest.raises(ValueError, match="alpha"):
        decoder.reset_params(alpha="0.5")


def test_pyctcdecode_checks_the_alphabet_and_the_unigrams(ours, path, caplog):
    def warnings(labels, unigrams):
        caplog.clear()
        ours.build_ctcdecoder(labels, path, unigrams)
        return caplog.text

    words = " ".join(REFERENCES).split()
    assert not warnings([label.upper() for label in LABELS], words)
    assert "don't seem to agree" in warnings(["", " ", *"абвгдежз"], None)
    assert "knows only 0 of the 2 unigrams" in warnings(LABELS, ["zebra", "yak"])


@pytest.mark.parametrize("kind", ["arpa", "mixture", "pieces", "both cases"])
@pytest.mark.parametrize("case", [str.lower, str.upper])
def test_pyctcdecode_keeps_words_apart(ours, tmp_path, kind, case):
    lines = [line.removesuffix(" .") for line in toy_sentences(4000)]
    words, unigrams = sorted({*" ".join(REFERENCES).split(), *NOUNS}), None
    if kind == "both cases":
        lines = [line.capitalize().replace("horse", "Horse") for line in lines]
    units = "sentencepiece" if kind == "pieces" else "word"
    write_arpa(path := tmp_path / "arpa", words)
    if kind != "arpa":
        train(
            sentences=lines,
            output=(path := tmp_path / "m"),
            objective="likelihood",
            units=units,
            **SMALL,
        )
    if kind == "mixture":
        rbmlm.mix([path, tmp_path / "arpa"], path := tmp_path / "mix", weights=[1, 1])
    labels = list(map(case, LABELS))
    if kind == "pieces":
        with pytest.raises(ValueError, match="unigrams="):
            ours.build_ctcdecoder(labels, path)
        unigrams = words
    assert error_rate(ours.build_ctcdecoder(labels, path, unigrams).decode) < 0.03


def flashlight_decoder(path):
    """Return a decoder, its words, and a weak reference to its model, which only it holds."""
    needs(importlib.util.find_spec("flashlight"), "flashlight-text")
    from flashlight.lib.text import decoder as fl
    from flashlight.lib.text.dictionary import Dictionary

    from rbmlm_adapters.flashlight import LanguageModel

    words = [word for word in rbmlm.load(path).vocabulary() if word.isalpha()]
    model, trie = LanguageModel(path, Dictionary([*words, "<unk>"])), fl.Trie(len(LABELS), 1)
    start, ctc = model.start(False), fl.CriterionType.CTC
    for number, word in enumerate(words):
        trie.insert([*map(LABELS.index, f"{word} ")], number, model.score(start, number)[1])
    trie.smear(fl.SmearingMode.MAX)
    options = fl.LexiconDecoderOptions(20, len(LABELS), 15, 1.0, 0, -math.inf, 0, False, ctc)
    decoder = fl.LexiconDecoder(options, trie, model, 1, 0, len(words), [], False)
    return decoder, words, weakref.ref(model)


def test_flashlight(path):
    scorer, (decoder, words, model) = rbmlm.load(path), flashlight_decoder(path)
    gc.collect()

    def decode(emissions, decoder=decoder):
        best = decoder.decode(emissions.ctypes.data, *emissions.shape)[0]
        text = " ".join(words[number] for number in best.words if number >= 0)
        assert best.lmScore * math.log(10) == pytest.approx(scorer.score(text), abs=1e-3)
        return text

    assert error_rate(decode) < 0.03
    del decode, decoder
    assert model() is None


def test_flashlights_model_can_be_pickled(path):
    needs(importlib.util.find_spec("flashlight"), "flashlight-text")
    from flashlight.lib.text.dictionary import Dictionary

    from rbmlm_adapters.flashlight import LanguageModel

    model = pickle.loads(pickle.dumps(LanguageModel(path, Dictionary(["dog", "the"]))))
    state, first = model.score(model.start(False), 1)
    state, second = model.score(state, 0)
    total = (first + second + model.finish(state)[1]) * math.log(10)
    assert total == pytest.approx(rbmlm.load(path).score("the dog"), abs=1e-3)


def test_flashlight_streams_in_bounded_memory(path, monkeypatch):
    needs(importlib.util.find_spec("flashlight"), "flashlight-text")
    monkeypatch.setattr("rbmlm_adapters.flashlight._CACHED", 16)
    (decoder, words, _), generator = flashlight_decoder(path), np.random.default_rng(0)
    said = [line.removesuffix(" .") for line in toy_sentences(200) if "rare" not in line]
    sizes = []
    decoder.decode_begin()
    tracemalloc.start()
    try:
        for text in said:
            emissions = emissions_of(text, generator)
            decoder.decode_step(emissions.ctypes.data, *emissions.shape)
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert sizes[-1] - sizes[20] < 50_000  # keeping every state takes several times that
    decoder.decode_end()
    best = max(decoder.get_all_final_hypothesis(), key=lambda each: each.score)
    text = " ".join(words[number] for number in best.words if number >= 0)
    assert len(text.split()) == len(" ".join(said).split())
    assert best.lmScore * math.log(10) == pytest.approx(rbmlm.load(path).score(text), rel=1e-4)
