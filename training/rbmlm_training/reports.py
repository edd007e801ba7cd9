"""Tell the user how a run goes: a line for each epoch, a JSON-lines log and a learning curve."""

import importlib.util
import json
import logging
from pathlib import Path

from rbmlm.errors import InputError
from rbmlm.files import PathLike, atomic_write

_logger = logging.getLogger("rbmlm")
_PICTURE_FORMATS = ("png", "svg", "pdf")


def picture_format(path: PathLike) -> str:
    """Return the format for a plot's file name, or say why it cannot be drawn."""
    if importlib.util.find_spec("matplotlib") is None:
        raise InputError('plots need matplotlib: pip install ".[plot]" in the rbmlm checkout')
    if (suffix := Path(path).suffix[1:].lower()) not in _PICTURE_FORMATS:
        raise InputError(f"{path}: a plot's name must end in .png, .svg or .pdf")
    return suffix


class Reporter:
    """Rewrites the log and the plot, whole, after each epoch."""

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
            with atomic_write(self._log) as file:
                file.writelines(json.dumps(each).encode() + b"\n" for each in self._records)
        if self._plot:
            self._draw(self._plot)

    def _draw(self, path: PathLike) -> None:
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        figure = Figure(figsize=(6, 4), layout="constrained")
        axes = figure.subplots()
        epochs = [record["epoch"] for record in self._records]
        for key, label in (("train_loss", "training"), ("valid_loss", "validation")):
            if key in self._records[0]:
                axes.plot(epochs, [record[key] for record in self._records], "o-", label=label)
        axes.set(xlabel="epoch", ylabel="loss")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
        with atomic_write(path) as file:
            figure.savefig(file, format=picture_format(path), dpi=120)
