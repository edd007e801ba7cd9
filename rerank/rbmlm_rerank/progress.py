"""Log the progress of a long job."""

import logging
import time

_logger = logging.getLogger("rbmlm")

_SECONDS_BETWEEN_LINES = 5.0


class Progress:
    """Logs a line every few seconds, so a short job says nothing and a log file stays readable."""

    def __init__(self, what: str, total: int | None = None) -> None:
        self._what, self._total = what, total
        self._done, self._last_line = 0, time.monotonic()

    def advance(self, note: str = "") -> None:
        """Count one more step."""
        self._done += 1
        if time.monotonic() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            total = f" of {self._total:,}" if self._total else ""
            _logger.info("%s %s%s%s", self._what, f"{self._done:,}", total, note and f": {note}")
