"""Print users' text safely, so that a terminal does not obey control characters in it."""

import json
import re
import sys

# C0 without tab and line feed, DEL, C1, and the marks that reorder the rest of a line.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_controls(text: str) -> str:
    """Spell out control characters other than tab and line feed. JSON stays valid."""
    return _CONTROLS.sub(_spelled_out, text)


def _spelled_out(match: re.Match[str]) -> str:
    code = ord(match[0])
    # `json.dumps` has already escaped codes below 0x20, so JSON only ever gets the \\u form.
    return f"\\x{code:02x}" if code < 0x20 else f"\\u{code:04x}"


def for_terminal(text: str) -> str:
    """Return text for standard output: escaped if that is a terminal, and otherwise exact."""
    return escape_controls(text) if sys.stdout.isatty() else text


def bytes_for_terminal(text: bytes) -> bytes:
    """Like `for_terminal`, for UTF-8."""
    return escape_controls(text.decode()).encode() if sys.stdout.isatty() else text


def show(text: str) -> None:
    """Print a line that may hold users' text."""
    print(for_terminal(text))


def show_json(record: object) -> None:
    """Print a JSON line at once."""
    print(for_terminal(json.dumps(record, ensure_ascii=False)), flush=True)
