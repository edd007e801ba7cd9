"""The workers as Ray actors: start them, and replace those that die."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import rbmlm
from rbmlm.errors import RbmlmError
from rbmlm_training.cluster.shard import Shard

_logger = logging.getLogger("rbmlm")
Result = TypeVar("Result")

_ATTEMPTS = 5  # consecutive failures after which a run gives up
_PATIENCE_SECONDS = 60


class WorkerGroup:
    """By default, each node has one worker, and the workers of a node share its cores equally."""

    def __init__(self, ray: Any, workers: int | None, threads: int | None) -> None:
        self.ray = ray
        if not (nodes := self._cores()):
            raise RbmlmError("the Ray cluster has no node with a CPU")
        self.size = workers or len(nodes)
        self.threads = threads or max(1, min(nodes) // -(-self.size // len(nodes)))
        self._calls: list[tuple[str, Sequence[tuple[Any, ...]]]] = []
        self.actors: list[Any] = [None] * self.size
        self._all_alive = False

    def _cores(self) -> list[int]:
        cores = (node["Resources"].get("CPU", 0) for node in self.ray.nodes() if node["Alive"])
        return [int(count) for count in cores if count >= 1]

    def close(self) -> None:
        """Stop the workers."""
        for actor in filter(None, self.actors):
            self.ray.kill(actor)

    def set_up(self, method: str, arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a method on each worker now, and later on any replacement for it."""
        results = self.attempt(
            lambda _: self.ray.get(self._call(method, arguments, range(self.size)))
        )
        self._calls.append((method, arguments))
        return list(results)

    def _call(
        self, method: str, arguments: Sequence[tuple[Any, ...]], numbers: Sequence[int]
    ) -> list[Any]:
        return [getattr(self.actors[n], method).remote(*arguments[n]) for n in numbers]

    def attempt(self, work: Callable[[bool], Result]) -> Result:
        """Call `work`, and again if a worker is lost. Its argument says whether this is a retry."""
        for attempt in range(_ATTEMPTS):
            try:
                if not self._all_alive:
                    self._replace_dead_workers()
                return work(attempt > 0)
            except self.ray.exceptions.RayError as error:
                cause = getattr(error, "cause", None) or error
                if isinstance(cause, RbmlmError):
                    raise cause from None
                self._all_alive = False
        reason = str(cause).strip().rpartition("\n")[2] or type(cause).__name__
        raise RbmlmError(
            f"the Ray workers failed {_ATTEMPTS} times in a row: {reason}; "
            "check that each node has rbmlm, the corpus and enough memory"
        )

    def _replace_dead_workers(self) -> None:
        empty = [number for number in range(self.size) if not self._is_alive(number)]
        # Where the cluster is too small, or has lost a node, workers share cores rather than wait.
        fits = sum(cores // self.threads for cores in self._cores()) >= self.size
        if not fits:
            _logger.warning("the cluster has too few cores, so some workers share theirs")
        kind = self.ray.remote(num_cpus=self.threads * fits, scheduling_strategy="SPREAD")(Shard)
        for number in empty:
            self.actors[number] = kind.remote(number, self.size)
        try:
            self._check_versions(empty)
            for method, arguments in self._calls:
                self.ray.get(self._call(method, arguments, empty))
        except BaseException:
            for number in empty:  # a half-prepared worker must not be used
                self.ray.kill(self.actors[number])
                self.actors[number] = None
            raise
        self._all_alive = True

    def _check_versions(self, numbers: Sequence[int]) -> None:
        answers = self._call("identify", [()] * self.size, numbers)
        while (
            answers
            and self.ray.wait(answers, num_returns=len(answers), timeout=_PATIENCE_SECONDS)[1]
        ):
            _logger.warning("waiting for Ray to find %d free cores for each worker", self.threads)
        for number, (location, version) in zip(numbers, self.ray.get(answers), strict=True):
            if version != rbmlm.__version__:
                raise RbmlmError(f"{location}: has rbmlm {version}, not {rbmlm.__version__}")
            _logger.info("worker %d is on %s", number + 1, location)

    def _is_alive(self, number: int) -> bool:
        if (actor := self.actors[number]) is None:
            return False
        try:
            self.ray.get(actor.identify.remote())
        except self.ray.exceptions.RayError:
            _logger.warning("worker %d died; starting a replacement", number + 1)
            self.ray.kill(actor)
            return False
        return True
