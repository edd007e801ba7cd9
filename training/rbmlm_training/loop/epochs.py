"""The epochs of a run: shuffle, learn, average, validate, keep the best, stop."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from rbmlm.errors import RbmlmError
from rbmlm.progress import progress_bar
from rbmlm_training.data.corpus import Corpus
from rbmlm_training.loop.forecast import Forecast, Needs
from rbmlm_training.loop.state import TrainingState
from rbmlm_training.loop.workers import Outcome, Schedule, Task, ThreadWorkers
from rbmlm_training.objectives.base import Objective
from rbmlm_training.options import TrainingOptions
from rbmlm_training.parameters.packing import parameters, unpack_into

_logger = logging.getLogger("rbmlm")

_ROUNDS_PER_EPOCH = 4  # a round ends with a snapshot for the average
_MAX_ROUND_TOKENS = 10_000_000
_CHECKPOINT_SECONDS = 300
_DIVERGENCE_TEST_TOKENS = 20_000
_DIVERGED_LOSS = 5  # a run has diverged if its loss is this many times that of a random guess


@dataclass
class TrainingLoop:
    """Trains `state` in place. `save` writes a checkpoint; `report` takes an epoch's record."""

    state: TrainingState
    corpus: Corpus
    options: TrainingOptions
    workers: ThreadWorkers  # these compute the validation loss
    schedule: Schedule
    save: Callable[[], None]
    report: Callable[[dict[str, float]], None]
    show_progress: bool

    def run(self) -> None:
        """Train to the end. On Ctrl-C or SIGTERM, save and raise KeyboardInterrupt."""
        progress = self.state.progress
        if progress.step and progress.layout != self.schedule.layout:
            _logger.info("the checkpoint had %s, so its epoch starts over", progress.layout)
            progress.start_epoch()
        progress.layout = self.schedule.layout
        done_steps = len(progress.history) * self.schedule.steps + progress.step
        left = self.schedule.size * (self.options.epochs - done_steps / self.schedule.steps)
        forecast = Forecast(round(left), Needs.of(self.state, self.corpus))
        with _deferred_interrupts() as stop:
            while not self._is_finished():
                epoch, started = len(progress.history) + 1, time.perf_counter()
                done = self._learn(epoch, stop, forecast)
                seconds = time.perf_counter() - started
                record = self._finish_epoch(epoch)
                rates = {"seconds": seconds, "words_per_second": done.words / seconds}
                self.report(
                    record | rates | ({"bytes_sent": done.bytes_sent} if done.bytes_sent else {})
                )
                if not self._is_finished():
                    self.save()
        if len(progress.history) < self.options.epochs:
            _logger.info(
                "stopped early: the validation loss was best at epoch %d", progress.best_epoch
            )

    def _is_finished(self) -> bool:
        done, patience = len(self.state.progress.history), self.options.patience
        return done >= self.options.epochs or 0 < patience <= done - self.state.progress.best_epoch

    def _learn(self, epoch: int, stop: threading.Event, forecast: Forecast) -> Outcome:
        """Finish an epoch's steps."""
        progress, size, steps = self.state.progress, self.schedule.size, self.schedule.steps
        per_round = -(-steps // max(_ROUNDS_PER_EPOCH, size // _MAX_ROUND_TOKENS))
        if not progress.step:
            adapting = "init_hash" in self.state.best.training
            Objective.of(self.options).start_epoch(self.state.weights, adapting=adapting)
        done: list[Outcome] = []
        saved = time.monotonic()
        total, about = size * self.options.epochs, f"epoch {epoch}/{self.options.epochs}"
        before = size * (epoch - 1) + size * progress.step // steps
        with progress_bar(total, " words", self.show_progress, about, initial=before) as bar:

            def advance(tokens: int) -> None:
                bar.update(tokens)
                if message := forecast.advance(tokens):
                    bar.clear()
                    _logger.info("%s", message)

            while progress.step < steps:
                end = min(steps, (progress.step // per_round + 1) * per_round)
                seed, waiting = (self.options.seed, epoch), range(progress.step, end)
                for outcome in self.schedule.learn(
                    self.state.weights, seed, waiting, advance, stop
                ):
                    done.append(outcome)
                    progress.step += 1
                    progress.loss_total += outcome.loss
                    progress.loss_terms += outcome.terms
                    progress.words += outcome.words
                # A sum is finite only if every term is, and needs no copy of the weights.
                with np.errstate(all="ignore"):
                    sums = [array.sum() for array in parameters(self.state.weights)]
                if not np.isfinite(sums).all():
                    raise self._diverged(epoch, "the weights are no longer finite")
                if progress.step == end:
                    self.state.take_snapshot()
                if stop.is_set() or time.monotonic() - saved > _CHECKPOINT_SECONDS:
                    self.save()
                    saved = time.monotonic()
                if stop.is_set():
                    raise KeyboardInterrupt
        return Outcome.join(done)

    def _finish_epoch(self, epoch: int) -> dict[str, float]:
        state, corpus, progress = self.state, self.corpus, self.state.progress
        held_out = len(corpus.validation_chunks) > 0
        chunks = corpus.validation_chunks if held_out else corpus.sample(_DIVERGENCE_TEST_TOKENS)
        # Use the same negative samples in each epoch, so that the losses can be compared.
        tasks = [Task(part, (0, 0, n)) for n, part in enumerate(corpus.tasks(chunks))]
        measured = Outcome.join(self.workers.run(state.average, tasks, learn=False))
        loss, baseline = measured.loss / measured.terms, self.workers.baseline_loss
        if not loss < _DIVERGED_LOSS * baseline:
            sign = f"the loss is {loss:.3g}, and a random guess gives {baseline:.3g}"
            raise self._diverged(epoch, sign)

        record = {
            "epoch": epoch,
            "words": progress.words,
            "train_loss": progress.loss_total / progress.loss_terms,
        }
        if held_out:
            record["valid_loss"] = loss
        choosing = held_out and self.options.patience and progress.best_epoch
        if not choosing or loss < progress.history[progress.best_epoch - 1]["valid_loss"]:
            unpack_into(state.best, state.average)
            progress.best_epoch = epoch
        progress.history.append(record)
        progress.start_epoch()
        return record

    def _diverged(self, epoch: int, sign: str) -> RbmlmError:
        smaller = min(Objective.of(self.options).rate / 5, 0.05)
        return RbmlmError(
            f"training diverged in epoch {epoch}: {sign}. No model was written; "
            f"try a smaller step, such as --learning-rate {smaller:.2g}"
        )


@contextlib.contextmanager
def _deferred_interrupts() -> Iterator[threading.Event]:
    """Turn the first Ctrl-C or SIGTERM into an event, so that a consistent state can be saved."""
    stop = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield stop
        return

    def note(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
