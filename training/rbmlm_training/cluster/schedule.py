"""An epoch on Ray: in each step, every worker trains and then merges a part of the rows."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rbmlm_training.cluster.merging import Changes, apply_changes, size_in_bytes
from rbmlm_training.cluster.worker_group import WorkerGroup
from rbmlm_training.kernels.weights import Weights
from rbmlm_training.loop.workers import LearnerSetup, Outcome, Schedule
from rbmlm_training.objectives.base import Objective
from rbmlm_training.parameters.packing import copy_weights, overwrite

_WARM_UP_TOKENS = 250_000
_WARM_UP_SHARE = 0.25  # of a small corpus


class ClusterSchedule(Schedule):
    """The driver's state changes only at the end of a step, so a failed step can be repeated."""

    def __init__(
        self, group: WorkerGroup, setup: LearnerSetup, sizes: Sequence[int], merges: int
    ) -> None:
        self._group, self._setup = group, setup
        self.size, self.steps = sum(sizes), 1 + merges
        self.layout = f"{group.size} workers, {merges} merges"
        budget = min(_WARM_UP_TOKENS, _WARM_UP_SHARE * self.size)
        self._warm_up = np.clip((budget - np.cumsum(sizes) + sizes) / sizes, 0, 1).tolist()
        self._last: Sequence[Changes | None] = [None] * group.size  # the last merge, by part
        # Ray's references to the last merge; None if the workers must load the weights again.
        self._shared: list[Any] | None = None

    def learn(
        self,
        weights: Weights,
        seed: tuple[int, int],
        steps: range,
        advance: Callable[[int], object],
        stop: threading.Event,
    ) -> list[Outcome]:
        outcomes = []
        for step in steps:
            if stop.is_set():
                break
            work = functools.partial(self._step, step) if step else self._start_epoch
            outcomes.append(self._group.attempt(functools.partial(work, weights, seed)))
            advance(self.size // self.steps)
        return outcomes

    def _start_epoch(self, weights: Weights, seed: tuple[int, int], _: bool) -> Outcome:
        """Do step 0, which in the first epoch is a warm-up on one worker at a time.

        If all workers started at once, each would give the hidden units different roles, and their
        weights could not be merged.
        """
        self._last, self._shared = [None] * self._group.size, None
        if seed[1] > 1:
            return Outcome()
        ray, outcomes, warmed = self._group.ray, [], copy_weights(weights)
        for actor, share in zip(self._group.actors, self._warm_up, strict=True):
            if share:
                ray.get(actor.load.remote(self._setup, warmed))
                report, *changes = ray.get(
                    actor.train.remote(seed, 0, (0, share), self._setup.chains)
                )
                apply_changes(warmed, changes)
                outcomes.append(report.outcome)
        overwrite(weights, warmed)
        return Outcome.join(outcomes)

    def _step(self, step: int, weights: Weights, seed: tuple[int, int], again: bool) -> Outcome:
        ray, actors, chains = self._group.ray, self._group.actors, self._setup.chains
        if again or self._shared is None:
            start = ray.put(self._setup), ray.put(weights)
            ray.get([actor.load.remote(*start) for actor in actors])
            last, news = list(self._last), []
        else:
            last = news = self._shared
        results = []
        for actor, warm_up in zip(actors, self._warm_up, strict=True):
            edges = np.linspace(warm_up if seed[1] == 1 else 0, 1, self.steps).tolist()
            train = actor.train.options(num_returns=1 + len(actors))
            results.append(train.remote(seed, step, edges[step - 1 : step + 1], chains, *news))
        pending, *parts = zip(*results, strict=True)
        merged = [
            actor.merge.remote(before, *part)
            for actor, before, part in zip(actors, last, parts, strict=True)
        ]
        reports, changes = ray.get(list(pending)), ray.get(merged)

        apply_changes(weights, changes)
        self._last, self._shared = changes, merged
        Objective.of(self._setup.options).merge_states(chains, [each.chains for each in reports])
        # Each change goes to one worker, and each merged row to all the others and the driver.
        sent = sum(report.bytes_sent for report in reports) + len(actors) * size_in_bytes(changes)
        return Outcome.join(report.outcome for report in reports)._replace(bytes_sent=sent)
