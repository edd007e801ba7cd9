"""The kernels against enumeration, finite differences and plain numpy."""

import itertools

import numba
import numpy as np
import pytest

from rbmlm.arrays import aligned_zeros
from rbmlm_training import TrainingOptions, induce_classes, reference, train
from rbmlm_training.corpus import Sentences
from rbmlm_training.kernels.draws import alias_table, draw
from rbmlm_training.kernels.samplers import sample_unit
from rbmlm_training.objectives import SentenceLearner, make_sampler
from rbmlm_training.packing import pack, unpack
from support import random_model, write_lines

KINDS = {
    "plain": {},
    "classes": {"classes": 3},
    "embeddings": {"embedding": 3},
    "all": {"classes": 3, "embedding": 18, "tags": ["NN", "DT"]},
}
DRAWS = 40_000
CHI_SQUARED_LIMIT = 40  # exceeded by chance under once in 10,000 times, with up to 11 degrees


def token_words(model):
    size = len(model.vocabularies[0])
    return np.stack([np.arange(size) % len(words) for words in model.vocabularies], 1).astype(
        np.int32
    )


def chi_squared(draws, probabilities):
    expected = probabilities * len(draws)
    return ((np.bincount(draws, minlength=len(expected)) - expected) ** 2 / expected).sum()


@numba.njit
def draw_many(table, first, stop, stream):
    return np.array([draw(table, first, stop, stream) for _ in range(DRAWS)])


@numba.njit
def move(weights, sampler, hidden, block, units, stream):
    return np.array(
        [sample_unit(weights, sampler, hidden, block, 1, unit, stream) for unit in units]
    )


def test_alias_draws_follow_their_distribution():
    zipf = 1 / np.arange(1.0, 13)
    table, stream = alias_table(np.array([0.0, 5, 0]), zipf), np.array([1], np.uint64)
    assert set(draw_many(table, 0, 3, stream)) == {1}
    assert chi_squared(draw_many(table, 3, 15, stream) - 3, zipf / zipf.sum()) < CHI_SQUARED_LIMIT


def sampler_error(rule, kind, block, steps, spoil=False):
    """Run many chains from one unit, and return how far their ends are from exact."""
    model = random_model(hidden=4, scale=0.7, words="abcdefghi", **kind)
    weights = pack(model, token_words(model), 0.0)
    proposal = alias_table(*(1 / np.arange(1.0, size + 1) for size in np.diff(weights.first_units)))
    if spoil:
        proposal.log_q[:] = 0
    sampler = make_sampler(
        TrainingOptions(sampler=rule, proposals=3, mh_steps=steps), weights, proposal
    )
    hidden = aligned_zeros(16)
    hidden[:4] = 1, 0, 1, 1
    first = weights.first_units[block]
    ends = move(
        weights, sampler, hidden, block, np.full(DRAWS, first, np.int64), np.array([7], np.uint64)
    )
    return chi_squared(
        ends - first, reference.unit_distribution(model.sub_blocks[block], 1, hidden[:4])
    )


@pytest.mark.parametrize("rule", ["gibbs", "mh", "mtmh", "mtmh-published"])
@pytest.mark.parametrize(
    ("kind", "block"), [({}, 0), ({"embedding": 3}, 0), ({"embedding": 3, "classes": 7}, 1)]
)
def test_samplers_reach_the_exact_distribution(rule, kind, block):
    assert sampler_error(rule, kind, block, steps=100) < CHI_SQUARED_LIMIT


@pytest.mark.parametrize("rule", ["mh", "mtmh", "mtmh-published"])
def test_the_statistic_notices_a_wrong_acceptance_ratio(rule):
    assert sampler_error(rule, {}, 0, steps=100, spoil=True) > 10 * CHI_SQUARED_LIMIT


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("order", "tokens"), [(2, [3]), (3, [3, 4, 4, 0, 6, 5]), (4, [5, 3])])
def test_the_sentence_gradient_matches_finite_differences(kind, order, tokens):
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
        dropout=0.0,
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

    def exact_loss():
        return reference.sentence_loss(
            model, words, tokens, replacements, inserted, noise.log_q, 0.7
        )

    assert loss.total == pytest.approx(exact_loss(), rel=1e-4, abs=1e-4)
    stepped = unpack(weights, model)
    pairs = [(model.hidden_bias, stepped.hidden_bias)]
    for old, new in zip(model.sub_blocks, stepped.sub_blocks, strict=True):
        pairs += [
            (getattr(old, name), getattr(new, name))
            for name in ("weights", "biases", "projections")
            if getattr(old, name) is not None
        ]
    generator = np.random.default_rng(0)
    for tensor, after in pairs:
        start, direction = tensor.copy(), generator.standard_normal(tensor.shape)
        losses = []
        for step in (1e-3, -1e-3):
            tensor[...] = start + step * direction
            losses.append(exact_loss())
        tensor[...] = start
        assert ((start - after) * direction).sum() == pytest.approx(
            (losses[0] - losses[1]) / 2e-3, rel=5e-3, abs=5e-3
        )


def test_a_long_sentence_has_the_same_loss_in_pieces():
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


def exact_log_likelihood(model, sentences):
    """The mean over bigrams. The partition function sums over every hidden vector."""
    hidden = np.array(list(itertools.product([0, 1], repeat=model.hidden)), float)
    index = {word: number for number, word in enumerate(model.vocabularies[0])}
    ids = np.array(
        [
            pair
            for text in sentences
            for pair in itertools.pairwise([1, *map(index.get, text.split()), 2])
        ]
    )
    free = joint = hidden @ model.hidden_bias
    for block, k in itertools.product(model.sub_blocks, range(2)):
        shared = block.projections is not None
        rows = block.weights @ block.projections[k].T if shared else block.weights[:, k]
        strengths = block.biases[:, [0 if shared else k]] + rows @ hidden.T
        free = free + np.logaddexp.reduce(strengths, axis=0)
        joint = joint + strengths[block.units[ids[:, k]]]
    return np.logaddexp.reduce(joint, axis=1).mean() - np.logaddexp.reduce(free)


@pytest.mark.parametrize(
    "kind", [{"classes": [0]}, {"classes": [2]}, {"classes": [2], "embedding_size": 4}], ids=str
)
@pytest.mark.parametrize(
    "method",
    [
        {"objective": "cd", "sampler": "gibbs"},
        {"objective": "cd", "sampler": "mtmh", "cd_steps": 3},
        {"objective": "pcd", "sampler": "mh", "mh_steps": 3},
        {"objective": "pcd", "sampler": "mtmh-published"},
    ],
    ids=lambda method: "-".join(map(str, method.values())),
)
def test_contrastive_divergence_raises_the_exact_likelihood(tmp_path, method, kind):
    sentences = ["a b c d", "e f a b", "c d e f"] * 500
    corpus = write_lines(tmp_path / "c", sentences)
    common = {"order": 2, "hidden": 8, "proposals": 3, "threads": 1, **method, **kind}
    untrained = train(corpus, epochs=1, learning_rate=1e-9, **common)
    trained = train(corpus, epochs=4, **common)
    assert (
        exact_log_likelihood(trained, sentences) > exact_log_likelihood(untrained, sentences) + 0.5
    )


def test_no_single_move_improves_the_induced_classes(tmp_path):
    generator = np.random.default_rng(0)
    sentences = [
        generator.choice(list("aaabbcdefghij"), generator.integers(1, 8)).tolist()
        for _ in range(60)
    ]
    classes = induce_classes(write_lines(tmp_path / "c", map(" ".join, sentences)), 3)

    def likelihood(mapping):
        return reference.class_likelihood(
            [[mapping[word] for word in words] for words in sentences]
        )

    assert set(classes.values()) == {1, 2, 3}
    for word, target in itertools.product(classes, (1, 2, 3)):
        assert likelihood(classes | {word: target}) <= likelihood(classes) + 1e-6
