"""Match references to a list's sentences."""

import itertools
import logging
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rbmlm.errors import InputError
from rbmlm.files import PathLike
from rbmlm.text.reader import read_lines
from rbmlm.text.streams import source_name
from rbmlm.text.subwords import join_subwords, subwords_in
from rbmlm_rerank.lists.hypotheses import strip_sentence_marks
from rbmlm_rerank.lists.nbest import NBestList, subwords_left
from rbmlm_rerank.lists.records.documents import is_document, records_in
from rbmlm_rerank.lists.records.layouts import from_speech

_logger = logging.getLogger("rbmlm")


class Column(NamedTuple):
    """One reference for each sentence, or "" if it has none. The other fields serve messages."""

    name: str
    texts: list[str]
    line_numbers: Sequence[int]


class References:
    """References that are held in memory, for `Judge`.

    Args:
        texts: For each sentence in the list's order, one reference or a sequence of several.

    Raises:
        InputError: If `texts` is a single string, or a sentence has no reference.
    """

    def __init__(self, texts: Iterable[str | Sequence[str]]) -> None:
        self.texts = [[each] if isinstance(each, str) else list(each) for each in texts]
        if isinstance(texts, str) or not all(self.texts):
            raise InputError("give a list with one or more references for each sentence")


def columns_in_memory(references: References, nbest: NBestList) -> list[Column]:
    """Return a column of each sentence's first reference, one of its second, and so on."""
    if (count := len(references.texts)) != nbest.sentences:
        raise InputError(f"there are {nbest.sentences} sentences, but references for {count}")
    return [
        Column(f"reference {number}", list(texts), range(1, count + 1))
        for number, texts in enumerate(itertools.zip_longest(*references.texts, fillvalue=""), 1)
    ]


class _Line(NamedTuple):
    number: int
    text: str


def read_references(
    paths: Sequence[PathLike], nbest: NBestList, encoding: str, num_refs: int | None, partial: bool
) -> list[Column]:
    """Read files with a line for each sentence, and return their columns in the list's order.

    A line may hold `num_refs` references, separated by tabs. If `partial`, the files may have ids
    that the list lacks. Raises InputError if a file does not fit the list.
    """
    columns = []
    for path in paths:
        name = source_name(path)
        lines = [
            _Line(number, text.lstrip("\ufeff"))
            for number, text in enumerate(read_lines(path, encoding), 1)
        ]
        if is_document((document := "\n".join(line.text for line in lines)).encode()):
            lines = _lines_of_records(document, name, nbest)
        elif document.startswith('{"'):
            raise InputError(f"{name}, line 1: is JSON; write each reference as a line of text")
        matched = _by_id(lines, name, nbest, partial) or _by_position(lines, name, nbest)
        found = _columns(matched, name, num_refs)
        numbers = [line.number for line in matched]
        for number, texts in enumerate(found, 1):
            columns.append(
                Column(f"{name}, column {number}" if found[1:] else name, texts, numbers)
            )
    return columns


def _lines_of_records(document: str, name: str, nbest: NBestList) -> list[_Line]:
    """Return the references in a JSON document, each after its id if the list has names."""
    lines = []
    for number, record in records_in(document, name):
        try:
            record = from_speech(record)
        except ValueError as error:
            raise InputError(f"{name}, line {number}: {error}") from None
        if not isinstance(record, dict) or not isinstance(record.get("reference"), str):
            raise InputError(
                f'{name}, line {number}: has no reference: expected HyPoradise\'s "output", '
                'ESPnet\'s "text", or "reference"'
            )
        key = [str(record["id"])] if nbest.keys and record.get("id") is not None else []
        lines.append(_Line(number, " ".join(key + record["reference"].split())))
    return lines


def _first_word(text: str) -> str:
    return "".join(text.split(None, 1)[:1])


def _start_like_hypotheses(lines: list[_Line], nbest: NBestList) -> bool:
    """Say whether the lines, in the list's order, mostly start as one of their hypotheses does."""
    alike = sum(
        _first_word(line.text).lower() in {_first_word(each).lower() for each in texts}
        for sentence, line in enumerate(lines[: nbest.sentences])
        for texts in [nbest.hypotheses(sentence)]
    )
    return 2 * alike > nbest.sentences


def _by_id(lines: list[_Line], name: str, nbest: NBestList, partial: bool) -> list[_Line] | None:
    """Match lines of `id words` to the list, and strip the ids. Return None if they have none."""
    keys = nbest.keys or list(map(str, range(nbest.sentences)))
    filled = [line for line in lines if line.text.strip()]
    firsts = [_first_word(line.text) for line in filled]
    if nbest.keys is None:
        if sorted(firsts) != sorted(keys) or _start_like_hypotheses(lines, nbest):
            return None
    elif (
        len(lines) >= len(keys) >= len(filled)
        and not {*keys} & {word.strip("()") for line in filled for word in line.text.split()}
        and _start_like_hypotheses(lines, nbest)
    ):
        _logger.warning("%s has no ids, so it is taken in the order of %s", name, nbest.name)
        return None
    keyed: dict[str, _Line] = {}
    for key, line in zip(firsts, filled, strict=True):
        if key in keyed:
            raise InputError(
                f"{name}, line {line.number}: repeats the id {key[:80]} of line "
                f"{keyed[key].number}; each line must be `id words`, with an id of its own"
            )
        keyed[key] = _Line(line.number, line.text.lstrip()[len(key) + 1 :])
    for sentence, key in enumerate(keys):
        if key not in keyed:
            raise InputError(
                f"{nbest.name}, line {nbest.line_numbers[nbest.starts[sentence]]}: "
                f"{name} has no line that starts with {key[:80]}"
            )
    if (unused := keyed.keys() - {*keys}) and not partial:
        first = min(unused, key=keyed.__getitem__)
        raise InputError(
            f"{name}, line {keyed[first].number}: {nbest.name} has no hypothesis for {first[:80]}, "
            f"and lacks {len(unused):,} of the ids in all; to score only the sentences that it "
            "has, give --partial"
        )
    return [keyed[key] for key in keys]


def _by_position(lines: list[_Line], name: str, nbest: NBestList) -> list[_Line]:
    """Match the first line to sentence 0, and so on."""
    while len(lines) > nbest.sentences and not lines[-1].text.strip():
        lines.pop()
    if len(lines) < nbest.sentences:
        beyond = min(int(nbest.starts[len(lines)]), len(nbest.texts) - 1)
        raise InputError(
            f"{nbest.name}, line {nbest.line_numbers[beyond]}: "
            f"id {max(len(lines), nbest.owners[beyond])} "
            f"has no reference: {name} has only {len(lines)} lines, and ids count from 0. If the "
            "ids are names, which the references start with, give --ids names"
        )
    if len(lines) > nbest.sentences:
        raise InputError(
            f"{name}, line {nbest.sentences + 1}: there are {len(lines)} references, but the last "
            f"id of {nbest.name} is {nbest.sentences - 1}; if they belong together and the last "
            f"sentences have no hypothesis, pass --sentences {len(lines)}"
        )
    firsts = {_first_word(line.text) for line in lines}
    looks_keyed = len(firsts) == len(lines) > 1 and all(re.search(r"\d", each) for each in firsts)
    if looks_keyed and not _start_like_hypotheses(lines, nbest):
        raise InputError(
            f"{name}, line 1: the lines start with ids, such as {min(firsts)[:80]}, that "
            f"{nbest.name} does not have; cut them off"
        )
    return lines


def _columns(lines: list[_Line], name: str, num_refs: int | None) -> list[list[str]]:
    """Split lines at tabs, into one list for each column of references."""
    rows = [line.text.split("\t") for line in lines]
    sizes = {line.number: len(row) for line, row in zip(lines, rows, strict=True) if any(row)}
    if num_refs is None and 2 * sum("\t" in line.text.strip() for line in lines) <= len(sizes):
        num_refs = 1  # few lines have tabs, so read those as spaces
    if num_refs == 1:
        return [[line.text for line in lines]]
    wanted = num_refs or next(iter(sizes.values()))
    for number, size in sizes.items():
        if size > wanted or (size < wanted and not num_refs):
            raise InputError(
                f"{name}, line {number}: has {size} columns, not {wanted}; give --num-refs N for "
                "up to N references between tabs, or --num-refs 1 if tabs are spaces"
            )
    most = max(sizes.values(), default=1)
    return [["".join(row[at : at + 1]).strip() for row in rows] for at in range(most)]


def as_plain_words(column: Column, nbest: NBestList) -> Column:
    """Return references prepared as the hypotheses were: no sentence marks, and no subwords."""
    texts = [" ".join(text.split()) for text in column.texts]
    subwords = None if subwords_left(nbest) else subwords_in(texts)
    joined = join_subwords(
        strip_sentence_marks("\n".join(texts).encode(errors="replace")), subwords
    )
    return column._replace(texts=[text.strip() for text in joined.decode().split("\n")])
