"""Refuse a file whose start shows for certain that it is not in the format that was asked for.

Sentences can look like almost anything. So a sign is a format's own signature, or a pattern that
every one of many lines has.
"""

import contextlib
import re
from collections.abc import Iterator

from rbmlm.errors import InputError
from rbmlm.files import format_suffix
from rbmlm.text.lines import listed
from rbmlm_records.formats import BrokenRecordError, json_object
from rbmlm_records.table_layout import NAMED_DELIMITERS

_FEWEST_LINES, _MOST_LINES = 20, 1000  # for a pattern in every line
_TAKE_OUT = "take the text out first"

# No flag reads these.
_UNREAD_FORMATS = {
    r"ARROW1\0|FEA1.?\0|\ufffd{4}.{1,3}\0": "is an Arrow or Feather file; write it as Parquet, "
    "with `to_parquet` of `datasets` or pandas",
    r"WARC/\d+\.\d+\r?\n": "is a WARC file; read it with datatrove's WarcReader or with warcio, "
    "and write JSON lines",
    r"PAR1[\0-\x1f]": "is Parquet, which is read only from a file that is not compressed again",
    r'\s*\[\s*(\{\s*"|"([^"\\\n]|\\.)*+"\s*(,\s*"|]\s*\Z))': "is a JSON array; `jq -c '.[]'` makes "
    "JSON lines of its objects, and `jq -r '.[]'` lines of its strings",
}
_NOT_SENTENCES = {
    r"\s*\\data\\\s": "is an ARPA model, and not text",
    r"WEBVTT\b|\s*\d+\r?\n[\d:,]+ --> ": f"holds subtitles with their times; {_TAKE_OUT}",
    r"(?i)\s*<(\?xml|!doctype|html)\b": f"is XML or HTML; {_TAKE_OUT}",
    r"(?i)(.*\n)*?(<doc( [^<\n]*)?>|</doc>)\r?\n": "has <doc> lines around its documents; remove "
    "them, or run WikiExtractor with --json",
}
_ELEMENT = re.compile(r"<(?!s>)([a-z]+)\b[^<>]*>.*</\1>", re.IGNORECASE)
_ID = re.compile(r"(?=.*[0-9])(?=.*[-_a-z])[-\w./]+", re.ASCII | re.IGNORECASE)


def check_start(start: str, name: str, field: str | None, column: int | str | None) -> None:
    """Raise InputError, given a file's first characters and the flags that say where its text is.

    The text of a field or a column is never judged.
    """
    faults = list(_matches(_UNREAD_FORMATS, start))
    if field is None:
        faults += _json_lines(start)
    if field is None and column is None:
        if format_suffix(name) in NAMED_DELIMITERS:
            faults.append("is a table; name its column of text with --column")
        lines = list(filter(None, map(str.strip, start.split("\n")[:-1])))
        faults += [*_matches(_NOT_SENTENCES, start), *_in_every_line(lines[:_MOST_LINES])]
    if faults:
        raise InputError(f"{name}: {faults[0]}. To read it as it is, pass --as-is")


def _matches(signatures: dict[str, str], start: str) -> Iterator[str]:
    return (fault for signature, fault in signatures.items() if re.match(signature, start))


def _json_lines(start: str) -> Iterator[str]:
    if re.match(r'\s*\{\s*"[^"\n]*"\s*:(?!.*}\t)', start):  # before a tab it is a cell
        remedy = "--field reads an object on each line"
        with contextlib.suppress(BrokenRecordError):
            fields = json_object(start.lstrip().partition("\n")[0])
            remedy = f"give --field one of: {listed(fields)}"
        yield f"its lines are JSON; {remedy}"


def _in_every_line(lines: list[str]) -> Iterator[str]:
    if len(lines) < _FEWEST_LINES:
        return
    for delimiter in ("\t", "|||"):
        counts = {line.count(delimiter) for line in lines}
        if len(counts) == 1 and counts != {0} and any(" " in line for line in lines):
            yield f"each line has columns, separated by {delimiter!r}; name one with --column"
    if all(map(_ELEMENT.fullmatch, lines)):
        yield f"each line is an XML element; {_TAKE_OUT}"
    words = [[*line.split(None, 2), ""] for line in lines]
    if len({each[0] for each in words if _ID.fullmatch(each[0])}) == len(lines) and any(
        each[1].isalpha() for each in words
    ):
        yield "each line starts with an id of its own; --column 2- reads the words after it"
