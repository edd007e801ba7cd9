"""Start and save a picture. It needs the `plot` extra."""

import importlib.util
from pathlib import Path
from typing import Any

from rbmlm.errors import InputError
from rbmlm.files import PathLike, atomic_write

_FORMATS = ("png", "svg", "pdf")
_DPI = 110


def check_plot(path: PathLike, *other_modules: str) -> None:
    """Raise InputError if a plot cannot be drawn. Call it before any long work."""
    if not all(map(importlib.util.find_spec, ("matplotlib", *other_modules))):
        raise InputError('plots need an extra: run pip install ".[plot]" in the rbmlm checkout')
    if Path(path).suffix[1:].lower() not in _FORMATS:
        raise InputError(f"{path}: a plot's name must end in .png, .svg or .pdf")


def new_figure(width: float, height: float) -> Any:
    """Return a figure of so many inches, which needs no screen."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    return FigureCanvasAgg(Figure(figsize=(width, height), dpi=_DPI)).figure


def save_figure(figure: Any, path: PathLike) -> None:
    """Write a figure in the format that the name gives."""
    with atomic_write(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower(), bbox_inches="tight")
