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
