"""Quantised models, against the plain formula on their own weights and on the trained ones."""

import dataclasses
import random

import numpy as np
import pytest

import rbmlm
from rbmlm import reference
from rbmlm.precision import Saturating
from rbmlm.quantizing import rounding, sharing
from rbmlm.quantizing.calibration import Calibration
from rbmlm_client import Client
from rbmlm_server import Server
from rbmlm_training import train
from support import (
    TRANSLATIONS,
    WORDS,
    likelihood_model,
    ngram_entries,
    ngram_scores,
    random_model,
    saved,
    source_model,
    toy_sentences,
    word_log_probabilities,
)

SENTENCES = [" ".join(random.Random(n).choices([*WORDS, "zebra", "a|NN"], k=n)) for n in range(12)]
UNIT_ERROR, BYTE_ERROR = 0.0005, 0.009  # of log(1 + e^x) in integers, as docs/model.md states


def windows_of(model, sentence, **source):
    if model.formula.is_probability:
        return word_log_probabilities(model, sentence, **source)
    plain = dataclasses.replace(
        model,
        sub_blocks=[
            dataclasses.replace(block, weights=model.precision.decode(block.weights))
            for block in model.sub_blocks
        ],
    )
    return ngram_scores(plain, sentence)


def assert_scores_by_its_weights(scorer, model, sentence, **source):
    actual = [each.score for each in scorer.full_scores(sentence, **source)]
    expected = windows_of(model, sentence, **source)
    error = BYTE_ERROR if isinstance(model.precision, Saturating) else UNIT_ERROR
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=2 * error * model.hidden)


@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize("kind", [{"classes": 3, "embedding": 4}, {"tags": ["NN"]}], ids=str)
def test_no_weight_moves_by_more_than_half_its_units_scale(bits, kind):
    model = random_model(4, 40, **kind)
    model.sub_blocks[-1].weights[1, 2, 7] = 500
    small = rbmlm.quantize(model, bits)
    assert small.precision.bits == bits
    scales = small.precision.multipliers
    assert np.delete(scales, 7).max() < max(5 / 2 ** (bits - 1), 0.002) < scales[7]
    for factor in range(len(model.vocabularies)):
        moved = abs(small.folded_weights(factor) - model.folded_weights(factor))
        assert (moved <= scales * 0.5001).all()


@pytest.mark.parametrize(
    ("make", "bits"),
    [
        (random_model, 8),
        pytest.param(likelihood_model, 8, marks=pytest.mark.quick),
        (random_model, 16),
    ],
)
@pytest.mark.parametrize(("hidden", "scale"), [(1, 1), (33, 2), (20, 17), (40, 300), (1024, 1)])
def test_the_kernel_has_the_formulas_scores(tmp_path, make, bits, hidden, scale):
    """The larger scales put some windows, and then all, beyond what an int16 holds."""
    small = rbmlm.quantize(make(3, hidden, scale), bits)
    scorer = rbmlm.load(saved(small, tmp_path / "m"))
    assert scorer.info.bits == bits
    for sentence in SENTENCES:
        assert_scores_by_its_weights(scorer, rbmlm.read_model(tmp_path / "m"), sentence)


def test_every_pre_activation_is_within_the_stated_error(tmp_path):
    x = np.arange(-63 * 512, 63 * 512) / 512
    model = random_model(3, 1, 0.0, words=[f"w{n}" for n in range(len(x))])
    model.sub_blocks[0].weights[3:, 0, 0] = x
    scorer = rbmlm.load(saved(rbmlm.quantize(model, 16), tmp_path / "m"))
    ids = np.stack([3 + np.arange(len(x)), *np.zeros((2, len(x)), int)], axis=1)
    scores = scorer.score_ids(ids, np.full(len(x), 3), bos=False, eos=False).totals
    assert abs(scores - np.logaddexp(0, x)).max() < UNIT_ERROR


def test_the_counters_hold_the_largest_sum(tmp_path):
    model = random_model(3, 1024, 0.0)
    model.hidden_bias[:] = 63
    scorer = rbmlm.load(saved(rbmlm.quantize(model), tmp_path / "m"))
    assert scorer.score_batch([""]) == pytest.approx([2 * 63 * 1024], abs=1e-3)


def in_bytes(model, monkeypatch):
    """Quantise a model to bytes, however often its sums saturate."""
    monkeypatch.setattr(rounding, "_fits_in_bytes", lambda *_: True)
    return rbmlm.quantize(model)


def test_the_byte_softplus_is_within_the_stated_error():
    x = np.arange(-128, 128)
    assert abs(reference.byte_softplus(x) - np.logaddexp(0, x / 12)).max() < BYTE_ERROR


@pytest.mark.parametrize("make", [random_model, likelihood_model])
@pytest.mark.parametrize(("hidden", "scale"), [(1, 1), (65, 9), (1024, 30)])
def test_the_byte_kernel_has_the_plain_integers(tmp_path, monkeypatch, make, hidden, scale):
    model = make(3, hidden, scale, **({"direct_order": 0} if make is likelihood_model else {}))
    model.offsets[0][:, -1] -= 20 * hidden * model.formula.is_probability  # far below the cap
    small = in_bytes(model, monkeypatch)
    ngrams = np.random.default_rng(0).integers(3, len(WORDS), size=(200, 3))
    sums = [np.rint(12 * small.hidden_bias).astype(int)]
    for position in range(3):
        sums.append(
            (sums[-1] + small.sub_blocks[0].weights[ngrams[:, position], position]).clip(-128, 127)
        )
    expected = small.folded_biases()[ngrams, range(3)].sum(axis=1) + reference.byte_softplus(
        sums[3]
    ).sum(axis=1)
    if model.formula.is_probability:
        expected -= reference.byte_softplus(sums[2]).sum(axis=1)
    texts = [" ".join(model.vocabularies[0][word] for word in ngram) for ngram in ngrams]
    scorer = rbmlm.load(saved(small, tmp_path / "m"))
    np.testing.assert_allclose(scorer.score_ngrams(texts), expected, rtol=3e-7, atol=1e-4)


def test_bytes_are_chosen_unless_they_would_saturate():
    outlier = random_model(3, 40)
    outlier.sub_blocks[0].weights[5, 1, 7], outlier.counts[0][5] = 30, 0
    models = random_model(3, 40), random_model(3, 40, 6), outlier, source_model(3, 40, 3)
    chosen = [isinstance(rbmlm.quantize(each).precision, Saturating) for each in models]
    assert chosen == [True, False, False, False]


@pytest.mark.parametrize("make", [random_model, likelihood_model])
def test_rare_words_share_rows_and_keep_their_own_biases(tmp_path, monkeypatch, make):
    monkeypatch.setattr(sharing, "SHARED_ROWS", 12)
    model = make(3, 20, words=[f"w{n}" for n in range(300)])
    weights, generator = model.sub_blocks[0].weights, np.random.default_rng(1)
    weights[100:] = weights[100 + np.arange(203) % 3] + generator.normal(0, 0.02, (203, 3, 20))
    model.counts[0][:] = np.where(np.arange(303) < 100, 50, 1)
    small = rbmlm.quantize(model)
    assert len(small.sub_blocks[0].weights) == 100 + 12
    exact, scorer = (
        rbmlm.load(saved(each, tmp_path / each.precision.__class__.__name__))
        for each in (model, small)
    )
    assert len(scorer.engine.folded.tables.rows) <= 3 * (100 + 12 + 1)
    lines = [" ".join(generator.choice(model.vocabularies[0][3:], 3)) for _ in range(200)]
    np.testing.assert_allclose(scorer.score_ngrams(lines), exact.score_ngrams(lines), atol=0.5)
    for line in lines[:10]:
        assert_scores_by_its_weights(scorer, small, line)


@pytest.mark.parametrize("scale", [1, 9])
def test_a_source_is_quantised_too(tmp_path, scale):
    small = rbmlm.quantize(source_model(3, 40, scale, backward=scale > 1))
    scorer = rbmlm.load(saved(small, tmp_path / "m"))
    assert small.source.window.precision.bits == 8
    for source, text, links in TRANSLATIONS:
        assert_scores_by_its_weights(scorer, small, text, source=source, alignment=links)


def test_a_large_ngram_table_keeps_the_larger_of_each_two_weights(monkeypatch):
    monkeypatch.setattr(rounding, "_LARGE_NGRAM_TABLE", 1 << 12)
    model = likelihood_model()
    small, kept, lost = rbmlm.quantize(model), 0, 0
    assert 2 * len(small.direct) == len(model.direct)
    for ngram in np.random.default_rng(0).integers(15, size=(200, 3)):
        for (at, _), (now, _) in zip(
            ngram_entries(model, ngram), ngram_entries(small, ngram), strict=True
        ):
            same = (small.direct[now] == model.direct[at]).all()
            assert same or abs(small.direct[now, 1]) >= abs(model.direct[at, 1])
            kept, lost = kept + same, lost + (not same)
    assert kept > lost > 0
    for whole in (rbmlm.quantize(model, 16), rbmlm.quantize(model, keep_direct=True)):
        assert np.array_equal(whole.direct, model.direct)


def test_an_ensemble_stays_near_the_trained_one_in_every_use(cli, ensemble, tmp_path):
    report = cli("quantize", ensemble, "-o", tmp_path / "small").out
    trained, small = rbmlm.load_ensemble(ensemble), rbmlm.load_ensemble(tmp_path / "small")
    assert list(small) == list(trained)
    assert "8 bits already" in cli("quantize", tmp_path / "small", "-o", ensemble, status=1).err
    assert list(rbmlm.load_ensemble(ensemble)) == list(trained)
    assert report.count(" MB, from ") == report.count(" rms, ") == 4
    sentences = toy_sentences(50, seed=1)
    sources = [each[::-1].upper() for each in sentences]
    with Server(tmp_path / "small", "127.0.0.1:0") as server:
        for name, scorer in small.items():
            scores = scorer.score_batch(sentences, sources=sources)
            exact = trained[name].score_batch(sentences, sources=sources)
            assert 0 < abs(np.subtract(scores, exact)).max() < 1
            with Client(server.address, model=f"small.{name}") as client:
                assert client.score_batch(sentences, sources=sources) == scores
                assert client.info == scorer.info
    for name, call in [
        ("forward", lambda each: [guess.probability for guess in each.predict("a red", 5)]),
        (
            "default",
            lambda each: [guess.probability for guess in each.fill("a ___ sees a dog .", 5)],
        ),
        ("default", lambda each: each.hidden_features(sentences[:1])[0]),
        ("default", lambda each: each.decoder().estimate(["red man", "sees"])),
    ]:
        np.testing.assert_allclose(call(small[name]), call(trained[name]), atol=0.25)


def test_the_reported_error_is_the_real_one(model_path, scorer, tmp_path):
    model = rbmlm.read_model(model_path)
    small = rbmlm.load(saved(rbmlm.quantize(model), tmp_path / "m"))
    words = np.random.default_rng(5).choice(model.vocabularies[0], (500, 20), p=model.word_shares())
    lines = list(map(" ".join, words))
    errors = np.subtract(small.score_batch(lines), scorer.score_batch(lines))
    reported = Calibration(model).sentence_errors(rbmlm.quantize(model))
    assert np.mean(reported**2) == pytest.approx(np.mean(errors**2), rel=0.3)


@pytest.mark.parametrize(("order", "hidden", "is_in_bytes"), [(3, 128, True), (3, 512, False)])
def test_the_mean_error_of_a_word_on_real_text(data, tmp_path, order, hidden, is_in_bytes):
    shape = {"order": order, "hidden": hidden, "epochs": 2, "threads": 1}
    model = train(data / "multi30k/train.en", tmp_path / "m", objective="likelihood", **shape)
    small = rbmlm.quantize(model)
    assert isinstance(small.precision, Saturating) == is_in_bytes
    scorers = rbmlm.load(saved(small, tmp_path / "small")), rbmlm.load(tmp_path / "m")
    for name in ("multi30k/dev.en", "kyoto/dev.en"):
        text = (data / name).read_bytes()
        errors = np.subtract(*(one.score_lines(text, details=True).ngram_scores for one in scorers))
        assert abs(errors.mean()) <= 0.01


@pytest.mark.parametrize("make", [random_model, likelihood_model])
def test_an_error_that_all_hidden_units_share_is_taken_out(tmp_path, monkeypatch, make):
    model = make(3, 256, 0.15)
    model.hidden_bias[:] = -3.4  # where the bytes' softplus has a corner
    small = in_bytes(model, monkeypatch)
    lines = [" ".join(random.Random(n).choices(WORDS[:-1], k=20)) for n in range(300)]
    scorers = [rbmlm.load(saved(each, tmp_path / str(n))) for n, each in enumerate([small, model])]
    assert abs(np.subtract(*(one.score_batch(lines) for one in scorers)).mean() / 21) <= 0.01


def test_what_cannot_be_done_is_refused(cli, corpus, model_path, ensemble, tmp_path):
    small = tmp_path / "small"
    cli("quantize", model_path, "-o", small, "--bits", 16)
    assert "16 bits" in cli("info", small).out
    huge = saved(random_model(scale=1e6), tmp_path / "huge")
    for model, output, cause in [
        (small, tmp_path / "again", f"{small}: the model is quantised to 16 bits"),
        (huge, tmp_path / "again", "too large"),
        (model_path, model_path, "is also an input"),
        (ensemble, ensemble, "is also an input"),
        (ensemble, small, "needs a folder"),
    ]:
        assert cause in cli("quantize", model, "-o", output, status=1).err
    assert len(rbmlm.load_ensemble(ensemble)) == 4
    with pytest.raises(rbmlm.InputError, match="is quantised"):
        train(corpus, init=small)
