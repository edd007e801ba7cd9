"""The one progress bar. It appears only in a long job, and leaves no trace."""

import logging
import sys
from typing import Any

_DELAY_SECONDS = 1.0


def progress_bar(
    total: int | None, unit: str, is_shown: bool | None = None, about: str = "", **more: Any
) -> Any:
    """Return a tqdm bar. By default it is shown on a terminal, if information is being logged."""
    from tqdm import tqdm  # slow to import

    if is_shown is None:
        is_shown = logging.getLogger("rbmlm").isEnabledFor(logging.INFO) and sys.stderr.isatty()
    more |= {"unit_scale": not total or total >= 1000, "leave": False, "delay": _DELAY_SECONDS}
    return tqdm(desc=about, total=total, unit=unit, disable=not is_shown, **more)
