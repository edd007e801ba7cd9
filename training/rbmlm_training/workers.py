"""Run tasks on all cores. The kernels release the GIL and update shared weights without locks."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from rbmlm.arrays import Longs
from rbmlm_training.corpus import Corpus
from rbmlm_training.kernels.weights import Weights
from rbmlm_training.objectives import Learner, Loss


class Task(NamedTuple):
    """Some blocks of the corpus, and the seed of all that is random in their training."""

    blocks: Longs
    seed: tuple[int, ...]


class ThreadWorkers:
    """One thread for each learner."""

    def __init__(self, learners: Sequence[Learner], corpus: Corpus) -> None:
        self._learners, self._corpus = learners, corpus
        self.chance_loss = learners[0].chance_loss

    def run(
        self,
        weights: Weights,
        tasks: Sequence[Task],
        *,
        learn: bool,
        advance: Callable[[int], object] = int,
        stop: threading.Event | None = None,
    ) -> list[Loss]:
        """Return the losses of the tasks, or of the first few if `stop` is set meanwhile."""
        waiting = iter(enumerate(tasks))
        losses: dict[int, Loss] = {}

        def work(learner: Learner) -> None:
            step = learner.learn if learn else learner.measure
            while not (stop and stop.is_set()) and (entry := next(waiting, None)):
                number, task = entry
                text = self._corpus.sentences(task.blocks, weights.order)
                losses[number] = step(weights, text, np.random.default_rng(task.seed))
                advance(self._corpus.size(task.blocks))

        with ThreadPoolExecutor(len(self._learners)) as pool:
            list(pool.map(work, self._learners))
        return [losses[number] for number in range(len(losses))]
