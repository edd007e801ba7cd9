"""Refuse a corpus that is not sentences, judging by its first lines.

The test knows no format by name. A sentence is a run of words, and these set other lines apart:

1. A delimiter cuts them into columns.
2. One position in them holds an id, a value or a tag, while other positions hold words.
3. Many start or end with markup, or only give a key its value.
4. No spaces divide them into words.
"""

import itertools
import json
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rbmlm.errors import InputError
from rbmlm.records.opening import Record
from rbmlm.records.tables import DELIMITERS, TAB, Table, has_header
from rbmlm.text.lines import printable
from rbmlm_training.data import token_kinds as kinds

SAMPLE_BYTES = 1 << 18
_SAMPLE_LINES = 1000

# The share of lines that must show a sign.
_NEARLY_ALL = 0.9
_MOST = 0.6
_MANY = 0.15
# The fewest lines in which a strong sign, and a weak sign, is not a coincidence.
_FEW_LINES = 3
_SOME_LINES = 10
_POSITIONS = 8  # ids and values are looked for in this many tokens at a line's start
_UNSPACED_BYTES = 45  # a line with more bytes than this for each word lacks spaces

_NOT_DELIMITERS = re.compile(rf"&#?\w+;|{kinds.SPECIAL_TOKEN.pattern}")
_LINE_NUMBER = re.compile(r"[(\[]?([0-9]{1,18})[)\].:,]?")
_LAST_LETTERS = re.compile(r"(?<![^\W\d_])[^\W\d_]+$")
_QUOTED_ITEM = re.compile(r"""["'].*["'],""")
_KEY_WITH_NUMBER = re.compile(r"([-#\w ]{1,30})[:=] ?(?=\S*[0-9])\S+")
_TAKE_OUT = "Take the text out first; --field reads JSON lines, and --column reads TSV and CSV"


class _Line(NamedTuple):
    number: int
    text: str
    tokens: list[str]


class _Fault(NamedTuple):
    line: int
    cause: str
    remedy: str


def check_sentences(
    sample: Sequence[Record], name: str, needs_spaces: bool, part: str | None = None
) -> None:
    """Refuse text that is not sentences.

    Args:
        sample: The text's first lines, blank ones too, each with its line in the file.
        name: What the error calls the file.
        needs_spaces: Whether the model's units are the words between spaces.
        part: The field or column that the text was taken from, if any.

    Raises:
        InputError: Naming the line, the cause and the remedy.
    """
    sample = sample[:_SAMPLE_LINES]
    lines = [_Line(line, text.strip(), kinds.plain_tokens(text)) for line, text in sample]
    if not (lines := [line for line in lines if line.tokens]):
        return
    # A file may show several signs. They are ordered so that the first has the best remedy.
    faults = itertools.chain(
        _json_objects(lines),
        _columns(sample),
        _data_before_words(lines),
        _markup(lines),
        _keys(lines),
        _data_after_words(lines),
        _annotated_words(lines),
        _no_spaces(lines) if needs_spaces else (),
    )
    for line, cause, remedy in faults:
        if any(each.text == "\\data\\" for each in lines):  # no column of an ARPA file is a corpus
            remedy = "It is an ARPA model; train on the text that it was made from"
        if part:
            cause = f"in {part}, {cause}"
            remedy = remedy if "--units" in remedy else "Choose another, or clean its text first"
        raise InputError(
            f"{name}, line {line}: this is not a sentence on each line: {cause}. {remedy}. "
            "To train on it as it is, pass --as-is"
        )


def _shown(text: str) -> str:
    return f"`{printable(text[:40])}`"


def _found(
    lines: Sequence[_Line], share: float, test: Callable[[_Line], object], least: int = 1
) -> list[_Line]:
    """Return the lines that pass a test, or none if they are under `share` of all or `least`."""
    found = list(filter(test, lines))
    return found if len(found) >= max(least, share * len(lines)) else []


def _having(lines: Sequence[_Line], position: int, test: Callable[[str], object]) -> list[_Line]:
    """Return the lines whose token at one position passes a test, if nearly all do."""
    return _found(
        lines,
        _NEARLY_ALL,
        lambda line: len(line.tokens) > max(position, 0) and test(line.tokens[position]),
        _FEW_LINES,
    )


def _json_objects(lines: Sequence[_Line]) -> Iterator[_Fault]:
    """Find JSON lines. `_markup` would find them too, but this error can name the field."""
    words: Counter[str] = Counter()
    for line in lines[:_SOME_LINES]:
        try:
            fields = json.loads(line.text).items()
        except (ValueError, RecursionError, AttributeError):
            if line is lines[0]:
                return
            continue
        words.update({key: len(text.split()) for key, text in fields if isinstance(text, str)})
    field = max(words, key=words.__getitem__, default="NAME")
    remedy = f"Name the field that holds the text, as in --field {shlex.quote(printable(field))}"
    yield _Fault(lines[0].number, "its lines are JSON objects", remedy)


def _columns(sample: Sequence[Record]) -> Iterator[_Fault]:
    texts = [text.rstrip("\r") for _, text in sample]
    for delimiter in DELIMITERS:
        if not any(delimiter in text for text in texts):
            continue
        table, _ = Table.fit(texts, delimiter)
        rows = list(table.rows(texts))
        stops = [row.line for row in rows[1:]] + [len(texts) + 1]
        cut = [
            row
            for row, stop in zip(rows, stops, strict=False)
            if _has_columns(" ".join(texts[row.line - 1 : stop - 1]), row.cells, table)
        ]
        share, least = (_MOST, 2) if delimiter in (TAB, "|||") else (_NEARLY_ALL, _FEW_LINES)
        if len(cut) >= max(least, share * len(rows)):
            column = _text_column([row.cells for row in rows if len(row.cells) == table.width])
            separator = "tabs" if delimiter == TAB else _shown(delimiter)
            yield _Fault(
                sample[cut[0].line - 1].line,
                f"its lines have columns, separated by {separator}",
                f"Name the one that holds the text, as in --column {column}",
            )


def _has_columns(text: str, cells: Sequence[str], table: Table) -> bool:
    """Say whether a record's delimiters separate cells, and are not a part of a sentence."""
    delimiter, is_regular = table.delimiter, len(cells) == table.width > 1
    if delimiter == TAB and 3 < len(cells) == len(text.split()) and not re.search("[0-9_]", text):
        return False  # tabs stand for the spaces between words
    if delimiter in (TAB, "|||"):
        return is_regular and sum(bool(cell.strip()) for cell in cells) > 1
    if delimiter == "|":
        words = text.split()
        is_factored = all("|" in word[1:] for word in words)
        is_spelled = all(len(word) == 1 for word in words)  # letters, with a bar after each word
        return is_regular and not (is_factored or is_spelled)
    # Punctuation has a space after it, unless it is within a number or the text has no spaces.
    glued = rf'(?<![0-9]){delimiter}"?\w|{delimiter}"?[^\W\d]|{delimiter}"\w'
    return (is_regular or " " in text) and bool(re.search(glued, _NOT_DELIMITERS.sub(" ", text)))


def _text_column(rows: Sequence[Sequence[str]]) -> str:
    """Return the name, or with no header the number, of the column that has the most words."""

    def size(index: int) -> tuple[int, int]:
        words = [word for cells in rows for word in cells[index].split()]
        return sum(map(str.isalpha, words)), sum(map(len, words))

    index = max(range(len(rows[0])), key=size)
    return rows[0][index].strip() if has_header(rows, index) else str(index + 1)


def _data_before_words(lines: Sequence[_Line]) -> Iterator[_Fault]:
    data = {
        position: found
        for position in range(_POSITIONS)
        if (found := _having(lines, position, kinds.is_datum))
    }
    varied = {
        position for position in data if len({line.tokens[position] for line in data[position]}) > 1
    }
    if 0 in varied:
        position, found = 0, data[0]
    elif found := _numbered(lines):
        position = 0
    elif paired := [position for position in varied if {position - 1, position + 1} & set(data)]:
        # One value may be a part of a sentence, but two side by side are not.
        position, found = min(paired), data[min(paired)]
    else:
        return
    if not _has_words(lines):
        return
    start = position + 1
    while start in data or _having(lines, start, kinds.SPECIAL_TOKEN.fullmatch):
        start += 1
    remedy = f"To read only the words from number {start + 1} on, pass --column {start + 1}-"
    if _ends_in_a_word(found, start - 1):
        remedy = "Put a tab between them and the words, and pass --column 2"
    example = _shown(found[0].tokens[position])
    cause = f"its lines have ids or values before the words, such as {example}"
    yield _Fault(found[0].number, cause, remedy)


def _has_words(lines: Sequence[_Line]) -> bool:
    """Say whether there is any text but numbers, or codes such as `ni3 hao3` and `dog_NN`."""
    tokens = [token for line in lines for token in line.tokens]
    return sum(map(kinds.is_word, tokens)) > sum(map(kinds.is_id, tokens)) / 3


def _numbered(lines: Sequence[_Line]) -> list[_Line]:
    """Return the lines that start with line numbers. Unlike numbers in prose, those go up."""
    found = _having(lines, 0, _LINE_NUMBER.fullmatch)
    numbers = [int(_LINE_NUMBER.sub(r"\1", line.tokens[0])) for line in found]
    steps = [after - before for before, after in itertools.pairwise(numbers)]
    counts_up = len(found) >= _SOME_LINES and steps.count(1) >= _NEARLY_ALL * len(steps)
    return found if counts_up or (len(found) >= 4 * _SOME_LINES and min(steps) > 0) else []


def _ends_in_a_word(lines: Sequence[_Line], position: int) -> bool:
    """Say whether the tokens at a position have the first word attached, as `utt1:The` does."""
    tokens = (token for line in lines for token in line.tokens[position : position + 1])
    endings = [match[0] for match in map(_LAST_LETTERS.search, tokens) if match]
    words = {token.lower() for line in lines for token in line.tokens[position + 1 :]}
    known = [ending for ending in endings if ending.lower() in words]
    return len(set(known)) > 1 and len(known) > _MANY * len(lines)


def _markup_in(line: _Line) -> str | None:
    """Return the token that shows a line to be markup, if it is."""
    if _QUOTED_ITEM.fullmatch(line.text):
        return line.tokens[-1]
    found = list(filter(kinds.is_markup, line.tokens)) if kinds.SYNTAX.search(line.text) else []
    is_at_an_end = found and (found[0] == line.tokens[0] or found[-1] == line.tokens[-1])
    return found[0] if is_at_an_end or len(found) > max(1, len(line.tokens) / 10) else None


def _markup(lines: Sequence[_Line]) -> Iterator[_Fault]:
    if found := _found(lines, _MANY, _markup_in, min(_FEW_LINES, len(lines))):
        share, example = len(found) / len(lines), _shown(_markup_in(found[0]) or "")
        cause = f"{share:.0%} of its first lines have markup, such as {example}"
        yield _Fault(found[0].number, cause, _TAKE_OUT)


def _keys(lines: Sequence[_Line]) -> Iterator[_Fault]:
    """Find a key that recurs in records of several lines, as `id: 7` does in YAML."""
    by_key: dict[str, list[_Line]] = {}
    for line in lines:
        if match := _KEY_WITH_NUMBER.fullmatch(line.text):
            by_key.setdefault(match[1], []).append(line)
    for found in by_key.values():
        if len(found) >= max(_SOME_LINES, _MANY * len(lines)):
            cause = f"many lines only give a key its value, as {_shown(found[0].text)} does"
            yield _Fault(found[0].number, cause, _TAKE_OUT)


def _data_after_words(lines: Sequence[_Line]) -> Iterator[_Fault]:
    found = _having(lines, -1, lambda token: kinds.is_id(token) or kinds.is_score(token))
    varies = len({line.tokens[-1] for line in found}) > _MOST * len(lines)
    if varies and _has_words(lines):
        example = _shown(found[0].tokens[-1])
        cause = f"its lines have ids or values after the words, such as {example}"
        yield _Fault(found[0].number, cause, "Put a tab before them, and pass --column 1")


def _annotated_words(lines: Sequence[_Line]) -> Iterator[_Fault]:
    """Find a table of single words, each with its tags or its count."""
    ((width, _),) = Counter(len(line.tokens) for line in lines).most_common(1)
    found = _found(lines, _NEARLY_ALL, lambda line: len(line.tokens) == width, 2 * _SOME_LINES)
    words = [
        set(column)
        for column in zip(*(line.tokens for line in found), strict=True)
        if sum(map(kinds.is_annotation, column)) < _NEARLY_ALL * len(column)
        or len({token for token in column if token[0].isalnum()}) < 2
    ]
    if width > 1 and len(words) == 1 and len(words[0]) >= _SOME_LINES:
        yield _Fault(
            found[0].number,
            f"each line has one word and its tags or numbers, such as {_shown(found[0].text)}",
            "Write each sentence on one line first. For tags, write word|TAG and pass --factors",
        )


def _is_unspaced(line: _Line) -> bool:
    if len("".join(line.tokens).encode()) > _UNSPACED_BYTES * len(line.tokens):
        return True
    last = line.text[-1]  # a short Chinese or Japanese sentence ends in a wide punctuation mark
    is_wide_stop = unicodedata.east_asian_width(last) in "WF" and unicodedata.category(last) == "Po"
    return len(line.tokens) == 1 and is_wide_stop


def _no_spaces(lines: Sequence[_Line]) -> Iterator[_Fault]:
    single = _found(lines, _NEARLY_ALL, lambda line: len(line.tokens) == 1 or _is_unspaced(line))
    is_list = len({line.text for line in single}) >= 2 * _SOME_LINES
    if found := _found(lines, _MOST, _is_unspaced) or (single if is_list else []):
        yield _Fault(
            found[0].number,
            f"its lines have no spaces between words, as in {_shown(found[0].text)}",
            "To learn from their parts, pass --units char or --units sentencepiece",
        )
