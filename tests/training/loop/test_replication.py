"""Replicas of the most used rows."""

import itertools

import numpy as np
import pytest

from rbmlm_training import train
from rbmlm_training.kernels.replicas import synchronize_after_batch
from rbmlm_training.loop import replication
from rbmlm_training.loop.workers import ThreadWorkers
from rbmlm_training.parameters.packing import pack
from support import SMALL, random_model, token_words


@pytest.fixture
def weights():
    model = random_model(classes=3)
    return pack(model, token_words(model), 0.1)


def test_the_commonest_units_are_replicated_and_no_threads_learning_is_lost(weights, monkeypatch):
    monkeypatch.setattr(replication, "MAX_REPLICAS", 2)
    counts = np.ones(len(weights.units), np.int64)
    counts[7] = 100
    busy, expected = replication.Replicator(weights, counts), weights.table.copy()
    busiest = weights.units[7]
    with busy.for_threads(weights, 4) as threads:
        synchronizer, other = threads[1::2]
        assert threads[0] is threads[2] is weights
        assert set(synchronizer.replicas.originals) == set(busiest)
        assert set(other.units[7]) == {len(weights.table), len(weights.table) + 1}
        weights.table[busiest] += 1
        other.replicas.rows[:] += 10
        for thread, learned in ((other, 1), (synchronizer, 10)):
            for _ in range(thread.replicas.period):
                synchronize_after_batch(weights.table, thread.replicas)
            expected[busiest] += learned
            np.testing.assert_allclose(weights.table, expected, atol=1e-5)
        np.testing.assert_array_equal(
            other.replicas.rows, weights.table[synchronizer.replicas.originals]
        )
        other.replicas.rows[:] += 100
    expected[busiest] += 100
    np.testing.assert_allclose(weights.table, expected, atol=1e-4)


@pytest.mark.parametrize("kind", [{}, {"objective": "likelihood"}, {"embedding_size": 8}], ids=str)
def test_replicas_change_nothing_for_a_thread_that_works_alone(corpus, monkeypatch, kind):
    monkeypatch.setattr(replication, "MAX_REPLICAS", 12)
    settings = SMALL | {"classes": [6], "epochs": 1} | kind
    in_place, run = train(corpus, **settings), ThreadWorkers.run

    def on_copies(workers, weights, tasks, **options):
        counts = np.arange(len(weights.units))
        with replication.Replicator(weights, counts).for_threads(weights, 2) as (_, own):
            return run(workers, own, tasks, **options)

    monkeypatch.setattr(ThreadWorkers, "run", on_copies)
    copied = train(corpus, **settings)
    np.testing.assert_array_equal(copied.folded_weights(), in_place.folded_weights())


@pytest.mark.parametrize("objective", ["sentence", "likelihood"])
def test_threads_that_take_turns_learn_as_well_as_one(data, monkeypatch, objective):
    """Real threads interleave by luck, so here the tasks go round 16 threads' weights in order."""

    def loss():
        settings = SMALL | {"objective": objective, "hidden": 32, "classes": [0]}
        return train(data / "multi30k/train.en", **settings).training["history"][-1]["valid_loss"]

    def in_turns(workers, weights, tasks, **options):
        with replication.Replicator(weights, workers._corpus.counts).for_threads(
            weights, 16
        ) as own:
            turns = zip(itertools.cycle(own), tasks)
            return [run(workers, each, [task], **options)[0] for each, task in turns]

    alone, run = loss(), ThreadWorkers.run
    monkeypatch.setattr(ThreadWorkers, "run", in_turns)
    assert alone != loss() < 1.05 * alone


@pytest.mark.parametrize("objective", ["sentence", "likelihood", "pcd"])
def test_real_threads_train_on_every_word_once(corpus, objective):
    alone, together = (
        train(corpus, **SMALL | {"objective": objective, "threads": threads}).training["history"]
        for threads in (1, 4)
    )
    assert [epoch["words"] for epoch in together] == [epoch["words"] for epoch in alone]
