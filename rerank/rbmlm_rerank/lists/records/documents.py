"""A list that is one JSON document: an array, as in HyPoradise, or ESPnet 1's results."""

import json
import re
from collections.abc import Iterator
from typing import Any

from rbmlm.errors import InputError

_START = re.compile(rb'\s*(\[\s*(\{\s*["}]|\]\s*\Z|\Z)|\{\s*(\n|"utts"))')
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}\[\]\n]')


def is_document(head: bytes) -> bool:
    """Say whether a file that starts so is one JSON document, rather than lines."""
    return bool(_START.match(head))


def records_in(text: str, name: str) -> Iterator[tuple[int, Any]]:
    """Yield each sentence's record, with the number of the line where it starts."""
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}, line {error.lineno}: is not valid JSON ({error.msg}, column {error.colno}); "
            "write one array, or one object on each line"
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: {error}") from None
    if isinstance(document, list):
        records, depth = document, 1
    elif isinstance(utterances := document.get("utts"), dict):
        records, depth = [{"id": key, "espnet": each} for key, each in utterances.items()], 2
    else:
        records, depth = [document], 0
    lines = _lines_of_objects(text, depth)
    for record in records:
        yield next(lines, 1), record


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` would keep only the last of two utterances with one id."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"an object has the key {key[:80]!r} twice")
        fields[key] = value
    return fields


def _lines_of_objects(text: str, depth: int) -> Iterator[int]:
    """Yield the lines where objects start that are nested so deep. `json` keeps no positions."""
    line, level = 1, 0
    for match in _STRING_OR_BRACKET.finditer(text):
        if match[0] == "{" and level == depth:
            yield line
        line += match[0] == "\n"
        level += (match[0] in "{[") - (match[0] in "}]")
