"""Random draws, against the exact distributions."""

import numpy as np
import pytest

from rbmlm.arrays import aligned_zeros
from rbmlm.kernels.compiler.jit import inlined
from rbmlm_training import TrainingOptions, reference
from rbmlm_training.kernels.draws import alias_table, draw
from rbmlm_training.kernels.samplers import sample_unit
from rbmlm_training.objectives.contrastive import make_sampler
from rbmlm_training.parameters.packing import pack
from support import random_model, token_words

DRAWS = 40_000


CHI_SQUARED_LIMIT = 40  # exceeded by chance under once in 10,000 times, with up to 11 degrees


def chi_squared(draws, probabilities):
    expected = probabilities * len(draws)
    return ((np.bincount(draws, minlength=len(expected)) - expected) ** 2 / expected).sum()


@inlined
def fill_with_draws(table, first, stop, stream, draws):
    for at in range(len(draws)):
        draws[at] = draw(table, first, stop, stream)


def draw_many(table, first, stop, stream):
    fill_with_draws(table, first, stop, stream, draws := np.empty(DRAWS, np.int64))
    return draws


@inlined
def move(weights, sampler, hidden, block, units, stream):
    for at in range(len(units)):
        units[at] = sample_unit(weights, sampler, hidden, block, 1, units[at], stream)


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
    ends = np.full(DRAWS, first, np.int64)
    move(weights, sampler, hidden, block, ends, np.array([7], np.uint64))
    return chi_squared(
        ends - first, reference.unit_distribution(model.sub_blocks[block], 1, hidden[:4])
    )


@pytest.mark.parametrize("rule", ["gibbs", "mh", "mtmh", "mtmh-published"])
@pytest.mark.parametrize(
    ("kind", "block"), [({}, 0), ({"embedding": 3}, 0), ({"embedding": 3, "classes": 7}, 1)]
)
def test_samplers_reach_the_exact_distribution(rule, kind, block):
    assert sampler_error(rule, kind, block, steps=40) < CHI_SQUARED_LIMIT


@pytest.mark.parametrize("rule", ["mh", "mtmh", "mtmh-published"])
def test_the_statistic_notices_a_wrong_acceptance_ratio(rule):
    assert sampler_error(rule, {}, 0, steps=40, spoil=True) > 10 * CHI_SQUARED_LIMIT
