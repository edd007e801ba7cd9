"""A new objective needs one class, and one entry in the registry."""

import dataclasses

import numpy as np

from rbmlm_training import registry, train
from rbmlm_training.objectives.sentence import SentenceObjective
from support import SMALL


class Counting(SentenceObjective):
    """Counts the words that it learns from, in its state."""

    def adagrad_rate(self):
        return 0.125

    def start_state(self, weights, corpus):
        return np.zeros(1, np.int64)

    def learner(self, weights, tables, state):
        learner = super().learner(weights, tables, state)
        learn = learner.learn

        def counted(weights, text, generator):
            state[0] += text.words
            return learn(weights, text, generator)

        learner.learn, Counting.last_state = counted, state
        return learner

    def finish(self, model, corpus, counts):
        return dataclasses.replace(model, training={"learned": int(self.last_state[0])})


def test_an_objective_owns_its_rate_its_state_and_its_last_step(corpus, monkeypatch):
    monkeypatch.setitem(registry.OBJECTIVES, "sentence", f"{__name__}:Counting")
    model = train(corpus, **SMALL)
    assert model.training["options"]["learning_rate"] == 0.125
    assert model.training["learned"] == sum(each["words"] for each in model.training["history"])
    assert not model.offsets[0].any()


def test_an_option_of_another_objective_gets_a_warning(corpus, caplog):
    train(corpus, dropout=0.1, sampler="mh", **SMALL)
    assert "--sampler has no effect with --objective sentence" in caplog.text
    assert "--dropout" not in caplog.text
