"""Tell the user how a run goes: a line for each epoch, a JSON-lines log and a learning curve."""

import json
import logging

from rbmlm.files import PathLike, atomic_write, is_stream
from rbmlm_training.plots import draw_learning_curve

_logger = logging.getLogger("rbmlm")


class Reporter:
    """Rewrites the log and the plot after each epoch. A log on a pipe is appended to."""

    def __init__(
        self, history: list[dict[str, float]], log: PathLike | None, plot: PathLike | None
    ) -> None:
        self._records = list(history)
        self._log, self._plot = log, plot

    def __call__(self, record: dict[str, float]) -> None:
        self._records.append(record)
        validation = f", validation {record['valid_loss']:.4f}" if "valid_loss" in record else ""
        _logger.info(
            "epoch %d: loss %.4f%s, %s words/s",
            record["epoch"],
            record["train_loss"],
            validation,
            f"{record['words_per_second']:,.0f}",
        )
        if self._log:
            records = [record] if is_stream(self._log) else self._records
            with atomic_write(self._log) as file:
                file.writelines(json.dumps(each).encode() + b"\n" for each in records)
        if self._plot:
            draw_learning_curve(self._records, self._plot)
