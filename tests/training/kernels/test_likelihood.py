"""The likelihood objective's kernel, against finite differences and plain numpy."""

import dataclasses

import numpy as np
import pytest

from rbmlm.model import NGRAM_WEIGHT_SCALE
from rbmlm_training import TrainingOptions, reference
from rbmlm_training.data.corpus import Sentences
from rbmlm_training.kernels.likelihood.candidates import Noise
from rbmlm_training.kernels.likelihood.histories import BIAS_SHARE, lay_out
from rbmlm_training.kernels.likelihood.ngram_weights import SUM, TAG, WEIGHT
from rbmlm_training.objectives.likelihood import LikelihoodLearner
from rbmlm_training.parameters.packing import pack, viewed
from support import assert_stepped_down_the_gradient, likelihood_model, source_model, token_words

RATE = 0.002  # small, since an embedding moves before its last use in a batch
SHARES = np.array([1, 1, 2, 12, 8, 6, 4, 6]) / 40  # whole numbers of the 40 draws
NOISE_TOKENS = np.repeat(np.arange(8), (SHARES * 40).round().astype(int))
NOISE = Noise(np.cumsum(SHARES * 40).round() / 40, np.log(SHARES).astype(np.float32))


def set_up(order, tokens, *, threshold=0.0, ngram_rate=0.0, backward=False, **kind):
    model = likelihood_model(order, 18, 0.4, words="abcde", **kind)
    model.offsets = [np.zeros_like(offsets) for offsets in model.offsets]
    words = token_words(model)
    weights = pack(model, words, 1.0)
    options = TrainingOptions(
        optimizer="sgd", learning_rate=RATE, l2=0.0, negatives=40, direct_order=3, backward=backward
    )
    learner = LikelihoodLearner(options, weights, NOISE)
    learner.cut_probability = 0.0
    learner.settings = learner.settings._replace(
        threshold=threshold, ngram_rate=ngram_rate, context_rate=ngram_rate
    )
    edge = order - 1
    padded = np.array([1] * edge + tokens + [2] * edge, np.int32)
    text = Sentences(padded, np.array([[edge, edge + len(tokens)]], np.int32))

    def exact_loss():
        first = model.sub_blocks[0]
        if first.projections is not None:  # its one bias counts at the last position only
            model.offsets[0][:, :-1] = -first.biases
        read = tokens[::-1] if backward else tokens
        return reference.likelihood_loss(model, words, read, NOISE_TOKENS, NOISE.log_q)

    return model, weights, learner, text, exact_loss


@pytest.mark.parametrize(
    "kind",
    [{"direct_order": 0}, {"classes": 3}, {"classes": 3, "embedding": 18, "tags": ["NN", "DT"]}],
    ids=str,
)
@pytest.mark.parametrize(("order", "tokens"), [(2, [3]), (3, [3, 4, 4, 0, 6, 5]), (5, [5, 3])])
def test_the_gradient_matches_finite_differences(kind, order, tokens):
    model, weights, learner, text, exact_loss = set_up(order, tokens, **kind)
    loss = learner.learn(weights, text, np.random.default_rng(0))
    assert loss.total == pytest.approx(exact_loss(), rel=1e-4)
    stepped = viewed(weights, model)
    for old, new in zip(model.sub_blocks, stepped.sub_blocks, strict=True):
        new.biases[:] = old.biases + (new.biases - old.biases) / BIAS_SHARE
    assert_stepped_down_the_gradient(model, stepped, exact_loss, RATE)


@pytest.mark.parametrize("backward", [False, True])
def test_the_sources_gradient_matches_finite_differences(backward):
    model, tokens = source_model(3, 18, 0.4, words="abcde", direct_order=0), [3, 4, 4, 6]
    window, words = model.source.window, token_words(model)
    model.offsets[0][:] = window.offsets[0][:] = 0
    seen = np.random.default_rng(0).integers(1, 8, (8, 5)).astype(np.int32)
    options = TrainingOptions(
        optimizer="sgd",
        learning_rate=RATE,
        l2=0.0,
        negatives=40,
        source_dropout=0.0,
        backward=backward,
    )
    weights = pack(model, words, 1.0)
    learner = LikelihoodLearner(options, weights, NOISE)
    learner.cut_probability, learner.settings = 0.0, learner.settings._replace(threshold=0.0)
    text = Sentences(np.array([1, 1, *tokens, 2, 2], np.int32), np.array([[2, 6]], np.int32), seen)
    read, places = (tokens[::-1], [5, 4, 3, 2, 6]) if backward else (tokens, range(2, 7))

    def exact_loss():
        return reference.likelihood_loss(
            model, words, read, NOISE_TOKENS, NOISE.log_q, seen[places]
        )

    loss = learner.learn(weights, text, np.random.default_rng(0))
    assert loss.total == pytest.approx(exact_loss(), rel=1e-4)
    stepped = viewed(weights, model).source.window
    for old, new in zip(window.sub_blocks, stepped.sub_blocks, strict=True):
        new.biases[:] = old.biases + (new.biases - old.biases) / BIAS_SHARE
    # The window has no b of its own, so a copy of it takes the nudges.
    nudged = dataclasses.replace(window, hidden_bias=window.hidden_bias.copy())
    assert_stepped_down_the_gradient(nudged, stepped, exact_loss, RATE)


def test_hashed_ngram_weights_step_down_their_gradient():
    rate = 1e-3
    model, weights, learner, text, exact_loss = set_up(3, [3, 4, 4, 6], ngram_rate=rate)
    weights.ngrams[:, SUM] = 1e4  # so that Adagrad's step stays at a hundredth of the rate
    learner.settings = learner.settings._replace(ngram_rate=100 * rate, context_rate=100 * rate)
    before = weights.ngrams.copy()
    learner.learn(weights, text, np.random.default_rng(0))
    moved = np.flatnonzero((weights.ngrams != before)[:, WEIGHT] & (before[:, TAG] != 0))
    assert len(moved) > 20
    for at in moved[::4]:
        losses = []
        for change in (8, -16, 8):
            model.direct[at, 1] += change
            losses.append(exact_loss())
        slope = (losses[0] - losses[1]) / (16 * NGRAM_WEIGHT_SCALE)
        step = (before - weights.ngrams)[at, WEIGHT] / rate
        assert step == pytest.approx(slope, rel=0.02, abs=0.003)


def test_subsampled_gradients_are_right_on_average():
    def step(threshold, seed):
        _, weights, learner, text, _ = set_up(3, [3, 4, 6], threshold=threshold, direct_order=0)
        before = weights.table.copy()
        learner.learn(weights, text, np.random.default_rng(seed))
        return weights.table - before

    exact, sampled = step(0.0, 0), [step(8.0, seed) for seed in range(300)]
    assert np.abs(sampled[0] - exact).max() > 5 * np.abs(np.mean(sampled, axis=0) - exact).max()


@pytest.mark.parametrize("backward", [False, True])
def test_a_sentence_of_many_batches_has_the_same_loss(backward):
    tokens = np.random.default_rng(0).integers(3, 8, 150).tolist()
    _, weights, learner, text, exact_loss = set_up(3, tokens, backward=backward)
    loss = learner.measure(weights, text, np.random.default_rng(0))
    assert loss == (pytest.approx(exact_loss(), rel=1e-5), 151)


def test_a_cut_makes_the_history_unknown_while_there_is_room():
    padded, spans = np.array([1, 1, 5, 6, 7, 2, 2], np.int32), np.array([[2, 5]], np.int32)
    text, origins = np.zeros((2, 10), np.int32)
    size = lay_out(padded, spans, 3, False, 1.0, np.ones(1, np.uint64), text, origins)
    assert text[:size].tolist() == [~2, ~2, 5, ~2, ~2, 6, 7, 2]
    assert origins[:size][text[:size] >= 0].tolist() == [2, 3, 4, 5]
