"""The sentence objective's kernel, against finite differences and plain numpy."""

import numpy as np
import pytest

from rbmlm_training import TrainingOptions, reference
from rbmlm_training.data.corpus import Sentences
from rbmlm_training.kernels.draws import alias_table
from rbmlm_training.objectives.sentence import SentenceLearner
from rbmlm_training.parameters.packing import pack, viewed
from support import assert_stepped_down_the_gradient, random_model, token_words

KINDS = {
    "plain": {},
    "classes": {"classes": 3},
    "embeddings": {"embedding": 3},
    "all": {"classes": 3, "embedding": 18, "tags": ["NN", "DT"]},
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("order", "tokens"), [(2, [3]), (3, [3, 4, 4, 0, 6, 5]), (4, [5, 3])])
@pytest.mark.parametrize("dropout", [0.0, 0.4])
def test_the_sentence_gradient_matches_finite_differences(kind, order, tokens, dropout):
    model = random_model(order, 18, 0.4, words="abcde", **KINDS[kind])
    model.offsets = [np.zeros_like(offsets) for offsets in model.offsets]
    words = token_words(model)
    weights = pack(model, words, 0.0)
    options = TrainingOptions(
        optimizer="sgd",
        learning_rate=1.0,
        l2=0.0,
        negatives=3,
        share_negatives=2,
        edit_weight=0.7,
        dropout=dropout,
    )
    noise = alias_table(np.array([1.0, 0, 0, 5, 4, 3, 2, 1]))
    learner = SentenceLearner(options, weights, noise, noise)
    learner.settings = learner.settings._replace(negligible=0.0)
    edge = order - 1
    text = Sentences(
        np.array([1] * edge + tokens + [2] * edge, np.int32),
        np.array([[edge, edge + len(tokens)]], np.int32),
    )
    loss = learner.learn(weights, text, np.random.default_rng(0))
    replacements = learner.batch.tokens[np.repeat(learner.work.noise, 2, axis=0)]
    inserted = learner.batch.tokens[learner.work.inserted]
    kept = learner.batch.exp_bias[: model.hidden] > 0
    assert kept.any()
    assert kept.all() == (dropout == 0)

    def exact_loss():
        return reference.sentence_loss(
            model, words, tokens, replacements, inserted, noise.log_q, 0.7, kept / (1 - dropout)
        )

    assert loss.total == pytest.approx(exact_loss(), rel=1e-4, abs=1e-4)
    assert_stepped_down_the_gradient(model, viewed(weights, model), exact_loss)


def test_a_long_sentence_has_the_same_loss_in_minibatches():
    """With one possible random word, the loss does not depend on the draws."""
    model = random_model(3, 5, 0.4, words="abcde")
    weights, tokens = (
        pack(model, token_words(model), 0.0),
        np.random.default_rng(0).integers(3, 8, 70).tolist(),
    )
    model.offsets[0][:] = 0
    noise = alias_table(np.eye(8)[4])
    noise.log_q[:] = 0
    learner = SentenceLearner(TrainingOptions(negatives=2, edit_weight=1.0), weights, noise, noise)
    text = Sentences(np.array([1, 1, *tokens, 2, 2], np.int32), np.array([[2, 72]], np.int32))
    always = np.full((70, 2), 4)
    expected = reference.sentence_loss(
        model, token_words(model), tokens, always, always, noise.log_q, 1.0
    )
    assert learner.measure(weights, text, np.random.default_rng(0)).total == pytest.approx(
        expected, rel=1e-5
    )
