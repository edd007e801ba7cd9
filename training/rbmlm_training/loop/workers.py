"""Run tasks on all cores. The kernels release the GIL and update shared weights without locks."""

import abc
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Ints, Longs
from rbmlm_training.data.corpus import Corpus, Replay
from rbmlm_training.kernels.weights import Weights
from rbmlm_training.loop.replication import Replicator
from rbmlm_training.objectives.base import Learner, NoiseTables, Objective
from rbmlm_training.options import TrainingOptions


class LearnerSetup(NamedTuple):
    """What all of a run's learners share, here or on another machine."""

    options: TrainingOptions
    tables: NoiseTables  # the objective's `noise_tables`
    chains: Ints  # the objective's state
    replay: Replay | None


class Task(NamedTuple):
    """Some chunks of the corpus, and the seed for all randomness in training on them."""

    chunks: Longs
    seed: tuple[int, ...]
    epochs_done: float = 0.0  # when the task is half done
    share: float = 0.0  # of an epoch


class Outcome(NamedTuple):
    """The totals of some training or validation."""

    loss: float = 0.0  # summed over the terms
    terms: int = 0
    words: int = 0
    bytes_sent: int = 0  # between machines

    @classmethod
    def join(cls, parts: Iterable["Outcome"]) -> "Outcome":
        """Return the sum."""
        return cls._make(map(sum, zip(cls(), *parts, strict=True)))


class Schedule(abc.ABC):
    """Trains an epoch in steps. A run can be saved between any two steps."""

    size: int  # tokens in an epoch
    steps: int
    layout: str  # describes the workers and steps; a checkpoint's step needs the same layout

    @abc.abstractmethod
    def learn(
        self,
        weights: Weights,
        seed: tuple[int, int],
        steps: range,
        advance: Callable[[int], object],
        stop: threading.Event,
    ) -> list[Outcome]:
        """Do some steps of an epoch, or the first few if `stop` is set.

        `seed` is the run's seed, and the epoch's number from 1.
        """


class ThreadWorkers(Schedule):
    """One thread for each learner."""

    def __init__(self, setup: LearnerSetup, threads: int, weights: Weights, corpus: Corpus) -> None:
        objective = Objective.of(setup.options)
        learners = [objective.learner(weights, setup.tables, setup.chains) for _ in range(threads)]
        self._learners, self._corpus = learners, corpus
        self._replicator: Replicator | None = None
        self.baseline_loss = learners[0].baseline_loss
        self.size, self.layout = corpus.size(corpus.training_chunks), "one process"
        self.steps = len(corpus.tasks(corpus.training_chunks))

    def learn(
        self,
        weights: Weights,
        seed: tuple[int, int],
        steps: range,
        advance: Callable[[int], object],
        stop: threading.Event,
    ) -> list[Outcome]:
        shuffled = np.random.default_rng(seed).permutation(self._corpus.training_chunks)
        parts = self._corpus.tasks(shuffled)
        done = [seed[1] - 1 + (step + 0.5) / len(parts) for step in range(len(parts))]
        tasks = [Task(parts[step], (*seed, 1 + step), done[step], 1 / len(parts)) for step in steps]
        return self.run(weights, tasks, learn=True, advance=advance, stop=stop)

    def run(
        self,
        weights: Weights,
        tasks: Sequence[Task],
        *,
        learn: bool,
        advance: Callable[[int], object] = int,
        stop: threading.Event | None = None,
    ) -> list[Outcome]:
        """Return the outcomes of the tasks, or of the first few if `stop` is set meanwhile."""
        waiting = iter(enumerate(tasks))
        outcomes: dict[int, Outcome] = {}

        def work(learner: Learner, own: Weights) -> None:
            step = learner.learn if learn else learner.measure
            while not (stop and stop.is_set()) and (entry := next(waiting, None)):
                number, task = entry
                generator, size = np.random.default_rng(task.seed), self._corpus.size(task.chunks)
                replaying = generator if learn else None
                text = self._corpus.sentences(task.chunks, weights.order, replaying)
                learner.set_progress(task.epochs_done, task.share)
                loss = step(own, text, generator)
                outcomes[number] = Outcome(*loss, text.words)
                advance(size)

        with self._for_threads(weights, learn) as each, ThreadPoolExecutor(len(each)) as pool:
            list(pool.map(work, self._learners, each))
        return [outcomes[number] for number in range(len(outcomes))]

    def _for_threads(self, weights: Weights, learn: bool) -> AbstractContextManager[list[Weights]]:
        threads = len(self._learners)
        if not (learn and threads > 1 and self._learners[0].supports_replicas):
            return nullcontext([weights] * threads)
        self._replicator = self._replicator or Replicator(weights, self._corpus.counts)
        return self._replicator.for_threads(weights, threads)
