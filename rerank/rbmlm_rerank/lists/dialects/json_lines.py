"""One JSON object for each sentence: Sockeye's, a recogniser's, or one with `hypotheses`."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from rbmlm_rerank.features import check_name
from rbmlm_rerank.lists.dialects.base import Dialect, moses_line
from rbmlm_rerank.lists.formats import ListFormat
from rbmlm_rerank.lists.records.layouts import from_speech

_SCORE = "Model0"


class JsonLines(Dialect):
    """The plain form is `{"id": 0, "hypotheses": [...], "scores": [...], "features": {...}}`."""

    def __init__(self, form: ListFormat) -> None:
        self._seen: set[int | str] = set()
        self._sockeyes_first_id = 1

    @staticmethod
    def recognizes(lines: Sequence[bytes]) -> bool:
        return bool(re.match(rb'\s*\{\s*"', lines[0]))

    def convert(self, line: bytes) -> list[bytes]:
        if not line.strip():
            return []
        try:
            record = json.loads(line)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise ValueError(f"is not one whole JSON object ({cause}); write JSON lines") from None
        return self.convert_record(record)

    def convert_record(self, record: Any) -> list[bytes]:
        """Return Moses' lines for one sentence in any known form."""
        record = from_speech(record)
        if isinstance(record, dict) and "hypotheses" not in record and "translation" in record:
            record = self._from_sockeye(record)
        if not isinstance(record, dict) or "hypotheses" not in record:
            raise ValueError(
                'expected an object with "hypotheses", HyPoradise\'s "input" or Sockeye\'s '
                '"translation"'
            )
        return self.lines_of(record)

    def _from_sockeye(self, record: dict[str, Any]) -> dict[str, Any]:
        """Sockeye's scores are costs, a nested list starts with the total, and ids count from 1."""
        texts = record.get("translations", [record["translation"]])
        given = record.get("scores") if "translations" in record else [record.get("score")]
        costs = [each[0] if isinstance(each, list) and each else each for each in _listed(given)]
        _check_values("scores", costs, len(_listed(texts)))
        # An infinite cost pads a short list, or marks an empty input.
        kept = [(text, -cost) for text, cost in zip(texts, costs, strict=True) if abs(cost) < 1e100]
        plain = {"hypotheses": [text for text, _ in kept], "scores": [score for _, score in kept]}
        key = record.get("sentence_id")
        if key == 0 and not self._seen:
            self._sockeyes_first_id = 0
        return plain | {"id": key - self._sockeyes_first_id if type(key) is int else key}

    def lines_of(self, record: Mapping[str, Any]) -> list[bytes]:
        """Return Moses' lines for one sentence in the plain form."""
        key = len(self._seen) if record.get("id") is None else record["id"]
        if type(key) is not int and not (isinstance(key, str) and key.split() == [key]):
            raise ValueError("the id must be a line number, or a string with no spaces")
        if key in self._seen:
            raise ValueError("repeats the id of an earlier sentence")
        self._seen.add(key)
        texts = _listed(record["hypotheses"])
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("each hypothesis must be a string")
        features = record.get("features") or {}
        if not isinstance(features, Mapping) or _SCORE in features:
            raise ValueError(f"the features must map names, other than {_SCORE}, to lists")
        scored = record.get("scores") is not None
        columns = {
            **({_SCORE: record["scores"]} if scored else {"Place0": range(-1, ~len(texts), -1)}),
            **features,
        }
        for name, values in columns.items():
            check_name(name, ValueError)
            _check_values("scores" if name == _SCORE else name, _listed(values), len(texts))
        # A sentence with no hypotheses gets an empty one, so that its id stays in the list.
        rows: list[Any] = [*zip(texts, *columns.values(), strict=True)]
        rows = rows or [("", *[0] * len(columns))]
        try:
            return [
                moses_line(
                    str(key).encode(),
                    text.replace("\n", " ").encode(),
                    " ".join(map("{}= {!r}".format, columns, map(float, values))).encode(),
                    repr(float(values[0])).encode(),
                    named=isinstance(key, str),
                )
                for text, *values in rows
            ]
        except UnicodeEncodeError:
            raise ValueError("holds a lone surrogate, which is not text") from None


def _listed(values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    if isinstance(values, str) or not isinstance(values, Sequence):
        raise ValueError("the hypotheses, their scores and each feature must be lists")
    return list(values)


def _check_values(name: str, values: list[Any], count: int) -> None:
    if len(values) != count:
        raise ValueError(f"there are {count} hypotheses, but {len(values)} values of {name}")
    for value in values:
        if not isinstance(value, Real) or (isinstance(value, float) and math.isnan(value)):
            raise ValueError(f"{name} holds {str(value)[:40]!r}, which is not a number")
        if isinstance(value, int) and abs(value) > 1e100:
            raise ValueError(f"{name} holds a number that is too large")
