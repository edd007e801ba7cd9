"""How log records are written to standard error."""

import datetime
import json
import logging

from rbmlm_cli.terminal import escape_controls

_FIELDS = ("event", "model", "hash", "address")


class TextFormatter(logging.Formatter):
    """Plain lines, for people."""

    def format(self, record: logging.LogRecord) -> str:
        level = f"rbmlm: {record.levelname.lower()}: " if record.levelno > logging.INFO else ""
        return level + escape_controls(super().format(record))


class JsonFormatter(logging.Formatter):
    """One object on each line, for log collectors."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.datetime.fromtimestamp(record.created, datetime.UTC).isoformat()
        entry = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        extras = {name: getattr(record, name) for name in _FIELDS if hasattr(record, name)}
        return json.dumps(entry | extras)


FORMATTERS = {"text": TextFormatter, "json": JsonFormatter}


class NoRepeats(logging.Filter):
    """Lets each warning through once, though each pass and each worker process may give it."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[object] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        # Each worker measures a rate on its own part of the text.
        key = record.msg, *(str(each) for each in record.args or () if not isinstance(each, float))
        is_repeat = record.levelno == logging.WARNING and key in self._seen
        self._seen.add(key)
        return not is_repeat
